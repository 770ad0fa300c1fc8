"""Pictures drawn from a trace."""

from collections.abc import Iterator

from tutorlib.models.units import counted
from tutorlib.tracing.footprint import Footprint, footprints
from tutorlib.tracing.tile_walk import tile_walk
from tutorlib.tracing.tracer import Trace
from tutorlib.views.base import EMPTY, INK, MUTED, PAPER, TINTS, View
from tutorlib.views.rectangles import rectangles
from tutorlib.views.svg import MARGIN, WIDTH, Canvas

_VERBS = {"load": "read", "store": "written", "atomic": "updated"}
_GAP = 20


def _fill(mark: int, by_order: bool) -> str:
    if mark >= 0:
        return TINTS[mark % (2 if by_order else len(TINTS))]
    times = -mark  # the more, the darker the grey
    if times <= 3:
        return "#c9cdd2"
    return "#aeb4bc" if times <= 7 else "#929aa5"


def _draw(
    canvas: Canvas, print_: Footprint, x: float, y: float, dx: float, dy: float, by_order: bool
) -> list[str]:
    """Draw one tensor. Returns the labels for which there was room."""
    rows, cols = print_.first.shape
    canvas.text(x, y - 24, f"{print_.name}, {_VERBS[print_.kind]}", bold=True)
    sides = [str(side) for side in print_.shape if side != 1] or ["1"]
    shape = " × ".join(sides) if len(sides) > 1 else f"length {sides[0]}"
    canvas.text(x, y - 10, f"{shape}; {print_.nbytes:,} bytes", size=11, fill=MUTED)
    canvas.rect(x, y, cols * dx, rows * dy, EMPTY)
    pieces = list(rectangles(print_.marks))
    for r, c, h, w, mark in pieces:
        canvas.rect(x + c * dx, y + r * dy, w * dx, h * dy, _fill(mark, by_order), "none")
    if min(dx, dy) >= 6:
        for r in range(1, rows):
            canvas.line(x, y + r * dy, x + cols * dx, y + r * dy, "#ffffff90")
        for c in range(1, cols):
            canvas.line(x + c * dx, y, x + c * dx, y + rows * dy, "#ffffff90")
    labels = []
    for r, c, h, w, mark in pieces:
        canvas.rect(x + c * dx, y + r * dy, w * dx, h * dy, "none", MUTED)
        label = f"{-mark}×" if mark < 0 else str(mark + 1) if by_order else f"p{mark}"
        if h * dy >= 9 and w * dx >= 6 * len(label):
            size = min(12, h * dy, 1.7 * w * dx / len(label))
            canvas.text(
                x + (c + w / 2) * dx, y + (r + h / 2) * dy, label, size=size, anchor="middle"
            )
            labels.append(label)
    return labels


def _key(prints: list[Footprint], labels: list[str], whole: bool) -> Iterator[str]:
    repeats = [label for label in labels if label.endswith("×")]
    if len(labels) > len(repeats):
        yield "p0: touched by program 0." if whole else "Numbers give the order of its accesses."
    elif any(p.has_once for p in prints):
        yield f"The colour changes with each {'program' if whole else 'access'}."
    if repeats:
        yield f"{repeats[0]}: touched {repeats[0][:-1]} times."
    elif any(p.has_repeats for p in prints):
        yield "Grey: touched more than once."
    if any(p.has_gaps for p in prints):
        yield "Pale: not touched."


def _title(programs: int, program: int | None) -> str:
    if programs == 1:
        return "The only program"
    if program is None:
        return f"All {programs} programs"
    return f"Program {program}, of programs 0 to {programs - 1}"


def accesses(trace: Trace, program: int | None = None) -> View:
    """Each tensor, marked with the programs that touched it, or with one `program`'s accesses."""
    prints = footprints(trace, program)
    whole = program is None
    canvas = Canvas(_title(trace.programs, program))
    if not prints:
        return canvas.finish(30, "No kernel loaded or stored anything.")
    span = WIDTH - 2 * MARGIN
    tallest = max(p.first.shape[0] for p in prints)
    stacked = max(p.first.shape[1] for p in prints) >= 6 * tallest  # long, flat tensors
    bands = (
        [[p] for p in prints] if stacked else [prints[i : i + 4] for i in range(0, len(prints), 4)]
    )
    narrowest = 140  # room for a heading
    dx = min(22.0, 250 / tallest)
    while any(
        sum(max(p.first.shape[1] * dx, narrowest) + _GAP for p in b) > span + _GAP for b in bands
    ):
        dx *= 0.97
    dy = max(dx, min(24.0, 112 / tallest)) if stacked else dx
    y, labels = 34.0, []
    for band in bands:
        x, y, bottom = float(MARGIN), y + 42, y
        for print_ in band:
            rows, cols = print_.first.shape  # a few rows or columns are drawn with room for a label
            wide = max(dx, 22) if cols <= 6 else dx
            tall = max(dy, 14) if rows <= 6 else dy
            labels += _draw(canvas, print_, x, y, wide, tall, by_order=not whole)
            x, bottom = x + max(cols * dx, narrowest) + _GAP, max(bottom, y + rows * tall)
        y = bottom
    return canvas.finish(y, " ".join(["Traced.", *_key(prints, labels, whole)]))


def score_tiles(trace: Trace) -> View:
    """For attention on one head: the tiles of the score matrix that each program worked through."""
    walk = tile_walk(trace)
    queries, keys = walk.queries, walk.keys
    canvas = Canvas(f"The tile walk over {queries} queries and {keys} keys")
    left, top, scale = 96, 58, 256 / max(queries, keys)
    canvas.text(left, 47, "keys →", fill=MUTED)
    canvas.text(MARGIN, 47, "queries ↓", fill=MUTED)
    canvas.rect(left, top, keys * scale, queries * scale, PAPER, MUTED)
    for visit in walk.visits:
        x, y = left + scale * visit.keys.start, top + scale * visit.queries.start
        w, h = scale * len(visit.keys), scale * len(visit.queries)
        label = visit.step if min(w, h) >= 14 else ""
        canvas.box(x, y, w, h, TINTS[visit.program % 2], label, 10)
        if visit.step == 1 and h >= 12:
            canvas.text(left - 6, y + h / 2, f"program {visit.program}", size=11, anchor="end")
    facts = [
        f"{counted(len(walk.visits), 'tile')}, in {counted(trace.programs, 'program')},",
        f"covering {walk.covered:.0%} of the score matrix.",
        "",
        f"{trace.bytes_loaded:,} bytes are loaded,",
        f"and {trace.bytes_stored:,} are stored.",
    ]
    if (reads := walk.reads / len(walk.visits)) > 1:
        times = "twice" if reads == 2 else f"{reads:.3g} times"
        facts += ["", f"K is read {times} for each tile."]
    for index, fact in enumerate(facts):
        canvas.text(400, 80 + 20 * index, fact, size=13, fill=INK)
    return canvas.finish(
        top + queries * scale,
        "Traced. Each band is one program. Numbers: the order of its key tiles. White: skipped.",
    )
