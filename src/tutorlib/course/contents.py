"""What the contents notebook says of a learner's progress."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from nbformat.v4 import new_output

from tutorlib.classroom.notebooks import NotebookError, read
from tutorlib.course import runner
from tutorlib.exercises.progress import CONTENTS_TAG, passes

NOTEBOOK = "contents.ipynb"


class _Exercise(NamedTuple):
    name: str
    lesson: str
    address: str

    @property
    def link(self) -> str:
        return f"[`{self.name}`]({self.address})"


def _exercises(notebooks: Path) -> Iterator[_Exercise]:
    """In the course's order. Each one's address is that of the cell that states it."""
    for path in runner.lessons(notebooks):
        cells = read(path).cells
        title = cells[0].source.partition("\n")[0].removeprefix("# ")
        for statement, cell in pairwise(cells):
            for tag in cell.metadata.get("tags", []):
                if tag.startswith("answer:"):
                    address = f"{path.name}#cell-id={statement.id}"
                    yield _Exercise(tag.removeprefix("answer:"), title, address)


def _saved_passes(folder: Path) -> Iterator[str]:
    """Those that the saved notebooks show, which a lost or younger progress file lacks."""
    for path in folder.glob(runner.LESSON_FILES):
        with suppress(NotebookError, OSError):
            for cell in read(path).cells:
                for output in cell.get("outputs", []):
                    text = str(output.get("data", {}).get("text/plain", ""))
                    yield from re.findall(r"^✓ (\w+): passed\.", text)


def _table(exercises: list[_Exercise], passed: set[str]) -> list[str]:
    rows = ["| Lesson | Passed | Left |", "|:--|:--|:--|"]
    for lesson in dict.fromkeys(each.lesson for each in exercises if each.name in passed):
        own = [each for each in exercises if each.lesson == lesson]
        done = ", ".join(f"✓ {each.link}" for each in own if each.name in passed)
        left = ", ".join(each.link for each in own if each.name not in passed)
        rows.append(f"| {lesson} | {done} | {left} |")
    return rows


def progress_in(folder: Path, notebooks: Path) -> str:
    """In Markdown, for the learner's `folder` and the course's own `notebooks`."""
    exercises = list(_exercises(notebooks))
    names = [each.name for each in exercises]
    dated = [(name, date) for name, date in passes(folder) if name in names]
    passed = {name for name, _ in dated} | set(_saved_passes(folder)).intersection(names)
    if not passed:
        first = runner.lessons(notebooks)[0].name
        return f"You have passed none of the {len(names)} exercises yet. [Start here]({first})."
    said = f"You have passed {len(passed)} of the {len(names)} exercises"
    said += f", the last on {dated[-1][1]}." if dated else "."
    # The next is the first after the latest, since a learner may have skipped lessons on purpose.
    latest = names.index(dated[-1][0]) if dated else max(map(names.index, passed))
    ahead = exercises[latest:] + exercises[:latest]
    if unsolved := next((each for each in ahead if each.name not in passed), None):
        said += f" **Next:** {unsolved.link}, in lesson {unsolved.lesson}."
    return "\n".join([said, "", *_table(exercises, passed)])


def fill_in(notebook: Any, folder: Path, notebooks: Path) -> None:
    """Give the contents notebook the output that it would have if it were run in `folder`."""
    for cell in notebook.cells:
        if CONTENTS_TAG in cell.metadata.get("tags", []):
            text = progress_in(folder, notebooks)
            cell.outputs = [new_output("display_data", {"text/markdown": text})]
