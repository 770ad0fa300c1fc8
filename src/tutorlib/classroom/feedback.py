"""A page for each student, which needs no other file and can be sent as it is."""

import html
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tutorlib.classroom.gradebook import Row, number
from tutorlib.classroom.jobs import Mark
from tutorlib.exercises import catalog
from tutorlib.exercises.verdict import FAILED, NOT_GRADED, PASSED

_HEAD = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="generator" content="tutorlib grade">
"""
_STYLE = """\
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 1rem/1.45 system-ui, sans-serif; max-width: 46rem; margin: 2rem auto; padding: 0 1rem;
  overflow-wrap: anywhere }
h1 { font-size: 1.6rem }
h2 { font-size: 1.2rem; margin-top: 2rem }
h3 { font-size: 1rem; margin: 0 }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; padding: .25rem .4rem; border-bottom: 1px solid #ddd;
  overflow-wrap: normal }
section { border-left: 4px solid #888; padding-left: 1rem; margin: 1.5rem 0 }
section p, pre { margin: .4rem 0 }
pre { white-space: pre-wrap; background: #f3f3f3; padding: .4rem .6rem }
section.passed { border-color: #2a7d46 }
section.failed { border-color: #b3362b }
td.passed { color: #2a7d46 }
td.failed { color: #b3362b }
.aside { color: #555; font-size: .9rem }
</style>
"""
_QUOTED_LINE = re.compile(r"(In [\w<>]+(?:, line \d+)?:) (.+)")
_UNDECIDED = "The grader could not tell whether this is right. Ask your teacher to look at it."


def is_page(path: Path) -> bool:
    """Whether this file is one that an earlier run wrote."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_HEAD)) == _HEAD.encode()


def _text(text: str) -> str:
    return html.escape("".join(c if c.isprintable() or c == "\n" else " " for c in text))


def _paragraph(line: str) -> str:
    """One line of a verdict, with the student's own code set apart."""
    if quoted := _QUOTED_LINE.fullmatch(line):
        return f"<p>{_text(quoted[1])}</p><pre>{_text(quoted[2])}</pre>"
    if line.startswith("Likely cause:"):
        return f"<p><strong>{_text(line)}</strong></p>"
    return f"<p>{_text(line)}</p>"


def _table_row(row: Row, name: str) -> str:
    status = row.marks[name].status if name in row.marks else "not handed in"
    points = "–" if status == NOT_GRADED else number(row.points(name)) or 0
    lesson = "" if catalog.is_own(name) else catalog.find(name)[0]
    return (
        f'<tr><td>{lesson}</td><td>{_text(name)}</td><td class="{status}">{status}</td>'
        f"<td>{points} of {number(row.worth[name])}</td></tr>"
    )


def _section(row: Row, mark: Mark) -> str:
    name, lines = _text(mark.exercise), mark.detail.splitlines()
    if mark.status == NOT_GRADED:
        lines.append(_UNDECIDED)
    aside = f"From {_text(row.file_with(mark))}."
    if mark.status == FAILED and not catalog.is_own(mark.exercise):
        aside += f' For a hint, run <code>tutorlib.hint("{name}")</code> there.'
    return "\n".join(
        [
            f'<section class="{mark.status}"><h3>{name}: {mark.status}</h3>',
            *map(_paragraph, lines),
            f'<p class="aside">{aside}</p></section>',
        ]
    )


def _page(row: Row) -> str:
    student = row.portfolio.student
    title = _text(f"Feedback for {student.id}" + (f" ({student.name})" if student.name else ""))
    parts = [
        f"<title>{title}</title>\n<h1>{title}</h1>",
        f"<p><strong>Points: {number(row.total)} of {number(row.possible)}.</strong></p>",
        *(f"<p>{_text(note)}</p>" for note in row.notes_on_files()),
        "<table><tr><th>Lesson</th><th>Exercise</th><th>Result</th><th>Points</th></tr>",
        *(_table_row(row, name) for name in row.worth),
        "</table>",
    ]
    explained = [mark for mark in row.marks.values() if mark.detail]
    for heading, marks in {
        "To look at again": [mark for mark in explained if mark.status != PASSED],
        "What passed": [mark for mark in explained if mark.status == PASSED],
    }.items():
        if marks:
            parts += [f"<h2>{heading}</h2>", *(_section(row, mark) for mark in marks)]
    return _HEAD + _STYLE + "\n".join(parts) + "\n</html>\n"


def pages(rows: Sequence[Row]) -> Iterator[tuple[str, str]]:
    """Each with a name for its file. A hand-in whose owner is in doubt has none."""
    taken = set()
    for row in (row for row in rows if not row.portfolio.doubt):
        stem = re.sub(r"[^\w@.-]+", "_", row.portfolio.student.id)[-50:].strip("._-") or "student"
        name, count = f"{stem}.html", 1
        while name.casefold() in taken:
            count += 1
            name = f"{stem}~{count}.html"
        taken.add(name.casefold())
        yield os.fsdecode(name.encode()), _page(row)  # in UTF-8, whatever the locale
