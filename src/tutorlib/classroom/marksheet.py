"""A class's marks as text and as CSV. What a notebook says is never more than text in either."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

from tutorlib.classroom.grading import Graded
from tutorlib.classroom.jobs import Mark
from tutorlib.exercises.verdict import PASSED


def plain(text: object) -> str:
    """On one line, with nothing that a terminal would obey."""
    return " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())


def _cell(text: object) -> str:
    line = plain(text)
    return f"'{line}" if line.startswith(("=", "+", "-", "@")) else line


def table(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def lines(graded: Graded) -> Iterator[str]:
    path, marks = plain(graded.hand_in.path), graded.marks
    if not marks:
        yield f"{path}: left out. {plain(graded.hand_in.problem)}"
    elif not marks[0].exercise:
        yield f"{path}: {marks[0].status}. {plain(marks[0].detail)}"
    else:
        yield f"{path}: {sum(mark.status == PASSED for mark in marks)} of {len(marks)} passed"
        for mark in marks:
            yield f"  {mark.status:15}{plain(mark.exercise):17} {_why_not(mark)}".rstrip()


def _why_not(mark: Mark) -> str:
    return "" if mark.status == PASSED else plain(mark.detail)


def as_csv(results: Iterable[Graded]) -> str:
    rows = [
        (graded.hand_in.path, mark.exercise, mark.status, _why_not(mark))
        for graded in results
        for mark in graded.marks
    ]
    return table([("notebook", "exercise", "result", "reason"), *rows])
