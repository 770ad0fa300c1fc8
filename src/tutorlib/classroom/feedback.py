"""A page for each student, which needs no other file and can be sent as it is."""

import html
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tutorlib.classroom.gradebook import Row, number
from tutorlib.exercises.verdict import FAILED, NOT_ATTEMPTED, PASSED

_HEAD = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="generator" content="tutorlib grade">
"""
_STYLE = """\
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font-family: system-ui, sans-serif; max-width: 50rem; margin: 2rem auto; padding: 0 1rem }
section { border-left: 4px solid #888; padding-left: 1rem }
section.passed { border-color: #2a7d46 }
section.failed { border-color: #b3362b }
h2 { font-size: 1.1rem }
pre { white-space: pre-wrap; overflow-wrap: anywhere }
</style>
"""


def is_page(path: Path) -> bool:
    """Whether this file is one that an earlier run wrote."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_HEAD)) == _HEAD.encode()


def _text(text: str) -> str:
    return html.escape("".join(c if c.isprintable() or c == "\n" else " " for c in text))


def _section(row: Row, name: str) -> str:
    mark = row.marks.get(name)
    status, detail = (mark.status, mark.detail) if mark else ("not handed in", "")
    if status == NOT_ATTEMPTED and not detail:
        detail = "Its cell is as it was handed out."
    points = f"{number(row.points(name)) or 0} of {number(row.worth[name])}"
    return (
        f'<section class="{status if status in (PASSED, FAILED) else "open"}">\n'
        f"<h2>{_text(name)}: {status}, {points}</h2>\n<pre>{_text(detail)}</pre>\n</section>"
    )


def _page(row: Row) -> str:
    student = row.portfolio.student
    title = _text(f"Feedback for {student.id}" + (f" ({student.name})" if student.name else ""))
    parts = [
        f"<title>{title}</title>\n<h1>{title}</h1>",
        f"<p>Points: {number(row.total)} of {number(row.possible)}.</p>",
        *(f"<p>{_text(note)}</p>" for note in row.notes()),
        *(_section(row, name) for name in row.worth),
    ]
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
        yield name, _page(row)
