"""Whose each file is, going by its name and by those of the folders and zips around it."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from tutorlib.classroom.grading import Graded
from tutorlib.classroom.handins import NOTEBOOK_ENDING
from tutorlib.classroom.roster import Student, Words, words
from tutorlib.measure import shelf

_COPY = re.compile(r" ?\(\d+\)|^Copy of |-Copy\d+", re.IGNORECASE)

Labels = dict[Graded, tuple[list[str], list[str]]]  # of a file's own path, and of what all share


@dataclass(frozen=True)
class Portfolio:
    """A student's files. With a `doubt`, it is one file that the roster does not account for."""

    student: Student
    files: list[Graded] = field(default_factory=list)
    doubt: str = ""


def portfolios(results: Sequence[Graded], roster: Sequence[Student] | None) -> list[Portfolio]:
    paths = [Path(os.path.abspath(each.hand_in.path)) for each in results]
    works = [path for path, each in zip(paths, results, strict=True) if each.hand_in.may_hold_work]
    shared = Path(os.path.commonpath([path.parent for path in works or paths]))
    labels = {
        each: (_labels(path.relative_to(shared).parts), _labels(shared.parts[-2:]))
        for path, each in zip(paths, results, strict=True)
        if path.is_relative_to(shared)
    }
    return list(_by_folder(labels) if roster is None else _by_roster(labels, roster))


@cache
def _lesson_names() -> re.Pattern[str]:
    names = (path.stem for path in shelf.folder_of(shelf.DEFAULT).glob("[0-9]*.json"))
    return re.compile("|".join(name.replace("_", "[_ -]") for name in names), re.IGNORECASE)


def _labels(parts: Sequence[str]) -> list[str]:
    """What the parts of a path say besides a lesson's name and a type of file."""
    stems = (re.sub(r"\.(zip|py|html?|pdf)$", "", part, flags=re.IGNORECASE) for part in parts)
    bare = (_lesson_names().sub("", _COPY.sub("", NOTEBOOK_ENDING.sub("", s))) for s in stems)
    return [label for each in bare if (label := each.strip("_-. /"))]


def _by_folder(labels: Labels) -> Iterator[Portfolio]:
    """With no roster, each folder, zip or name at the top is a student."""
    names = {file: own or shared[-1:] for file, (own, shared) in labels.items()}
    for name, files in _grouped(names, 0):
        if any(file.hand_in.may_hold_work for file in files):
            yield Portfolio(Student(name or files[0].hand_in.path.name), files)


def _grouped(names: dict[Graded, list[str]], depth: int) -> Iterator[tuple[str, list[Graded]]]:
    groups: dict[str, list[Graded]] = {}
    for file, parts in names.items():
        groups.setdefault("".join(parts[depth : depth + 1]), []).append(file)
    for name, files in groups.items():
        marked = [mark.exercise for file in files for mark in file.marks if mark.exercise]
        if len(set(marked)) == len(marked) or not name:
            yield name, files
        else:  # one lesson twice may be two people's, as in a folder of late work
            inner = _grouped({file: names[file] for file in files}, depth + 1)
            yield from ((f"{name}/{more}".rstrip("/"), theirs) for more, theirs in inner)


def _by_roster(labels: Labels, roster: Sequence[Student]) -> Iterator[Portfolio]:
    known: dict[Words, list[Student]] = {}
    for student in roster:
        for key in _keys(student):
            known.setdefault(key, []).append(student)
    found, doubtful = {student: Portfolio(student) for student in roster}, []
    is_one_students = not any(_named_in(own, known) for own, _ in labels.values())
    for file, (own, shared) in labels.items():
        owners = _named_in(shared if is_one_students else own, known)
        if len(owners) == 1:
            found[owners[0]].files.append(file)
        elif file.hand_in.may_hold_work:
            whom = " and ".join(each.id for each in owners) or "nobody on the roster"
            doubtful.append(Portfolio(Student(str(file.hand_in.path)), [file], f"Matches {whom}."))
    yield from found.values()
    yield from doubtful


def _keys(student: Student) -> set[Words]:
    """A name may be turned round, as in "Last, First", and written as one word."""
    keys = {words(student.id)}
    for alias in map(words, student.aliases):
        turns = [alias[n:] + alias[:n] for n in range(len(alias))]
        if not any(word.isdigit() for word in alias):
            keys.update(turns, [("".join(turn),) for turn in turns])
        keys.add(alias)
    return keys - {()}


def _named_in(labels: Iterable[str], known: dict[Words, list[Student]]) -> list[Student]:
    """A name inside a longer one does not count, nor a name that two share beside an id."""
    found: list[list[Student]] = []
    for text in map(words, labels):
        spans = [(a, b) for b in range(len(text) + 1) for a in range(b) if text[a:b] in known]
        found += [
            known[text[a:b]]
            for a, b in spans
            if not any(c <= a and b <= d and (a, b) != (c, d) for c, d in spans)
        ]
    everyone = list(dict.fromkeys(student for students in found for student in students))
    return [each for each in everyone if all(each in students for students in found)] or everyone
