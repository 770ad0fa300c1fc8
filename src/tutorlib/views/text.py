"""Notes, tables and source listings. They take the notebook's own text and background colours."""

import inspect
import textwrap
from collections.abc import Mapping
from html import escape
from typing import Any

from IPython.display import Markdown

from tutorlib.measure.reading import Reading
from tutorlib.models.units import pretty
from tutorlib.views.base import GREEN, ORANGE, RED, SKY, View, provenance, split_unit

_MARKS = {"holds": ("✓", GREEN), "false": ("✗", RED), "skipped": ("○", ORANGE), "info": ("→", SKY)}


def note(status: str, message: str, detail: str = "") -> View:
    mark, colour = _MARKS[status]
    return View(
        f'<div style="border-left:4px solid {colour};padding:2px 10px;margin:2px 0;'
        'line-height:1.5;white-space:pre-wrap">'
        f"<b>{mark}</b> {escape(message)} <i>{escape(detail)}</i></div>",
        f"{mark} {message} {detail}".strip(),
    )


def stacked(*views: View) -> View:
    return View("".join(view.html for view in views), "\n".join(view.text for view in views))


def cell_text(value: Any, unit: str) -> str:
    if isinstance(value, Reading) and value.missing:
        return repr(value)
    if isinstance(value, int) and not unit:
        return f"{value:,}"
    if isinstance(value, int | float):
        return pretty(value, unit).replace(" ", "\N{NO-BREAK SPACE}")
    return str(value)


def quantity(value: float, unit: str = "", source: str = "computed") -> str:
    """A number in words, with where it came from. `source` speaks for a plain number."""
    text = cell_text(value, unit)
    return text if getattr(value, "missing", False) else f"{text} ({provenance([value], source)})"


def _footnote(origins: Mapping[str, list[str]]) -> str:
    """Where each column came from. The largest group goes unnamed, if it is a long one."""
    if len(origins) < 2:
        return "".join(origins)
    names = {origin: ", ".join(f"“{c}”" for c in columns) for origin, columns in origins.items()}
    commonest = max(reversed(list(origins)), key=lambda origin: len(origins[origin]))
    if len(origins[commonest]) > 2:
        del names[commonest]
        names[commonest] = "other figures"
    return " · ".join(f"{columns}: {origin}" for origin, columns in names.items())


def table(rows: Mapping[Any, Mapping[str, Any]], title: str = "", source: str = "modelled") -> View:
    """One row for each key. A column named "time [s]" is shown in a fitting multiple of seconds.

    The footnote says where each column came from; `source` speaks for plain numbers.
    """
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    grid = [[title, *(split_unit(column)[0] for column in columns)]]
    for label, row in rows.items():
        grid.append([str(label), *(cell_text(row.get(c, ""), split_unit(c)[1]) for c in columns)])

    origins: dict[str, list[str]] = {}
    for column in columns:
        numbers = [v for row in rows.values() if isinstance(v := row.get(column), int | float)]
        if numbers:
            origins.setdefault(provenance(numbers, source), []).append(split_unit(column)[0])
    footnote = _footnote(origins)

    def side(column: str) -> str:
        cells = [row[column] for row in rows.values() if column in row]
        words = sum(isinstance(cell, str) and cell[:1].isalpha() for cell in cells)
        return "left" if 2 * words > len(cells) else "right"

    sides = ["left", *map(side, columns)]

    def html_row(cells: list[str], tag: str) -> str:
        style = "padding:3px 10px;line-height:1.4;text-align:"
        pairs = zip(sides, cells, strict=True)
        return (
            "<tr>"
            + "".join(f'<{tag} style="{style}{s}">{escape(c)}</{tag}>' for s, c in pairs)
            + "</tr>"
        )

    body = "".join(html_row(cells, "td") for cells in grid[1:])
    return View(
        f'<table style="margin:4px 0"><thead>{html_row(grid[0], "th")}</thead><tbody>{body}</tbody>'
        f'</table><div style="font-size:12px;line-height:1.4"><i>{escape(footnote)}</i></div>',
        "\n".join([*(" | ".join(cells) for cells in grid), footnote]),
    )


def _line_with(text: str, lines: list[str]) -> int:
    for number, line in enumerate(lines):
        if text in line:
            return number
    raise ValueError(f"No line of that source has {text!r}.")


def source(*functions: Any, start: str = "", stop: str = "", folded: str = "") -> Markdown:
    """The source of these functions or Triton kernels, exactly as it runs; or given as text.

    It is shown from the first line that has `start`, up to the next line that has `stop`. With
    `folded`, it opens at a click on those words.
    """
    texts = (f if isinstance(f, str) else inspect.getsource(getattr(f, "fn", f)) for f in functions)
    lines = "\n\n".join(texts).splitlines()
    lines = lines[_line_with(start, lines) :]
    if stop:
        lines = lines[: 1 + _line_with(stop, lines[1:])]
    code = textwrap.dedent("\n".join(lines)).rstrip()
    listing = f'<div class="tutorlib-listing">\n\n```python\n{code}\n```\n\n</div>'
    if folded:
        listing = f"<details><summary>{escape(folded)}</summary>\n\n{listing}\n\n</details>"
    return Markdown(listing)
