"""A CUDA kernel's source, with what each line cost under it."""

import re
from collections.abc import Iterator, Sequence
from html import escape

from tutorlib.tracing.line_costs import LineCost
from tutorlib.tracing.tracer import Trace
from tutorlib.views.base import EMPTY, INK, MUTED, PAPER, RULE, TINTS, View
from tutorlib.views.text import note, stacked

_HEADINGS = "access", "requests", "lanes", "cost", "least"
_FIGURE, _CODE = "text-align:right;white-space:pre", "text-align:left;font-family:monospace"
_MOST_ROWS = 24
_LOOP = re.compile(r"\s*(for|while)\b")
_NOTED = 1.3  # times the least
_KEY = (
    "Traced. A request is one warp's access, and “lanes” is how many of its 32 take part. The cost "
    "is in sectors for a tensor and in passes for shared memory; “least” is for the same bytes, "
    "side by side. Where a loop's length differs by lane, a GPU may split a request in two."
)
_MERGED = (
    "† The assembler may join a thread's neighbouring accesses into wider ones, and then a GPU "
    "counts fewer requests and passes."
)


def _figures(line: LineCost) -> list[str]:
    one, many = ("sector", "sectors") if line.space == "global" else ("pass", "passes")
    ratio = line.cost / line.least
    return [
        f"{line.kind} {line.array}{' †' * line.may_merge}",
        f"{line.requests:,}",
        f"{line.lanes / line.requests:.3g}",
        f"{line.cost:,} {one if line.cost == 1 else many}",
        f"{line.least:,}" + (f" ({ratio:.3g}×)" if ratio >= _NOTED else ""),
    ]


def _cell(text: str, style: str = _FIGURE, span: str = "") -> str:
    return f'<td{span} style="padding:0 6px;vertical-align:top;{style}">{escape(text)}</td>'


def _row(cells: str, style: str = "") -> str:
    return f'<tr style="background:{PAPER};{style}">{cells}</tr>'


def _rows(number: int, text: str, own: list[LineCost], chosen: LineCost | None) -> Iterator[str]:
    """A line of source, which stays indented if it wraps. Under it is a row for each access."""
    indent = len(text) - len(text.lstrip())
    code = f"{_CODE};padding-left:{indent + 4}ch;text-indent:-4ch"
    source = _cell(str(number), f"{_FIGURE};color:{MUTED}")
    yield _row(source + _cell(text.strip(), code, f' colspan="{len(_HEADINGS)}"'))
    for line in own:
        look = f"{_FIGURE};background:{TINTS[1] if line.cost >= _NOTED * line.least else EMPTY}"
        access, *counts = _figures(line)
        if line is chosen:
            access, look = f"▶ {access}", f"{look};font-weight:bold"
        yield _row(_cell("") + "".join(_cell(each, look) for each in (access, *counts)))


def _shown(lines: Sequence[LineCost]) -> tuple[str, dict[int, str]]:
    """What to call the listing, and its lines by number. A long kernel is abridged."""
    kernel, room = lines[0].kernel, _MOST_ROWS - 1 - len(lines)
    whole = {n: text for n, text in enumerate(kernel.source.split("\n"), 1) if text.strip()}
    if len(whole) <= room:
        return kernel.__name__, whole
    wanted = {line.line for line in lines}
    loops = {n for n, text in whole.items() if _LOOP.match(text)}
    if len(wanted | loops) <= room:
        wanted |= loops
    return f"{kernel.__name__}, abridged", {n: text for n, text in whole.items() if n in wanted}


def _listing(lines: Sequence[LineCost], chosen: LineCost | None) -> View:
    kernel, (title, source) = lines[0].kernel, _shown(lines)
    head = _cell(title, "text-align:left", ' colspan="2"') + "".join(map(_cell, _HEADINGS[1:]))
    rows = [_row(head, f"font-weight:bold;border-bottom:1px solid {RULE}")]
    for number, text in source.items():
        rows += _rows(number, text, [line for line in lines if line.line == number], chosen)
    look = f"margin:4px 0;table-layout:auto;border-collapse:collapse;color:{INK};font-size:12px"
    words = [" | ".join([kernel.__name__, *_HEADINGS])]
    words += [" | ".join([f"line {line.line}", *_figures(line)]) for line in lines]
    return View(f'<table style="{look};line-height:1.5">{"".join(rows)}</table>', "\n".join(words))


def annotated(lines: Sequence[LineCost], chosen: LineCost | None = None) -> View:
    if not lines:
        return note("info", "No CUDA kernel loaded or stored anything.")
    kernels = dict.fromkeys(line.kernel for line in lines)
    listings = [_listing([e for e in lines if e.kernel is kernel], chosen) for kernel in kernels]
    key = f"{_KEY} {_MERGED}" if any(line.may_merge for line in lines) else _KEY
    small = f'<div style="font-size:12px;line-height:1.4;max-width:760px"><i>{key}</i></div>'
    return stacked(*listings, View(small, key))


def line_costs(trace: Trace) -> View:
    """Each CUDA kernel's source, with its requests, sectors and passes against the least."""
    return annotated(trace.lines)
