"""Pictures drawn from a trace."""

from collections.abc import Iterator

import numpy as np

from tutorlib.tracing.footprint import UNTOUCHED, Footprint, footprints, tiles_visited
from tutorlib.tracing.tracer import Trace
from tutorlib.views.base import EMPTY, INK, MUTED, PAPER, TINTS, View
from tutorlib.views.svg import MARGIN, WIDTH, Canvas

_VERBS = {"load": "read", "store": "written", "atomic": "updated"}
_REPEATED = "#c9cdd2", "#aeb4bc", "#929aa5"  # for up to 3 touches, up to 7, and more
_GAP = 20


def rectangles(marks: np.ndarray) -> Iterator[tuple[int, int, int, int, int]]:
    """(row, column, rows, columns, mark) of rectangles that cover the marked elements."""
    changes = np.flatnonzero((marks[1:] != marks[:-1]).any(axis=1)) + 1
    growing: dict[tuple[int, int, int], int] = {}
    for row in [0, *changes, len(marks)]:
        runs = set()
        if row < len(marks):
            cuts = [0, *(np.flatnonzero(np.diff(marks[row])) + 1), marks.shape[1]]
            runs = {(a, b, int(marks[row, a])) for a, b in zip(cuts, cuts[1:], strict=False)}
        for a, b, mark in sorted(growing.keys() - runs):
            start = growing.pop((a, b, mark))
            if mark != UNTOUCHED:
                yield start, a, row - start, b - a, mark
        growing |= dict.fromkeys(runs - growing.keys(), row)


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
    # Marks below UNTOUCHED stand for the number of times that an element was touched.
    pieces = list(rectangles(np.where(print_.times > 1, -print_.times, print_.first)))
    for r, c, h, w, mark in pieces:
        fill = TINTS[mark % (2 if by_order else len(TINTS))]
        if mark < 0:
            fill = _REPEATED[(-mark > 3) + (-mark > 7)]
        canvas.rect(x + c * dx, y + r * dy, w * dx, h * dy, fill, "none")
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
    elif any((p.times == 1).any() for p in prints):
        yield f"The colour changes with each {'program' if whole else 'access'}."
    if repeats:
        yield f"{repeats[0]}: touched {repeats[0][:-1]} times."
    elif any(p.times.max(initial=0) > 1 for p in prints):
        yield "Grey: touched more than once."
    if any(not p.times.all() for p in prints):
        yield "Pale: not touched."


def accesses(trace: Trace, program: int | None = None) -> View:
    """Each tensor, marked with the programs that touched it, or with one `program`'s accesses."""
    prints = footprints(trace, program)
    whole = program is None
    canvas = Canvas(
        f"Program {program or 0} of {trace.programs}"
        if not whole or trace.programs == 1
        else f"All {trace.programs} programs"
    )
    if not prints:
        return canvas.finish(30, "No Triton kernel loaded or stored anything.")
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
            wide, tall = max(dx, 22 * (cols <= 6)), max(dy, 14 * (rows <= 6))
            labels += _draw(canvas, print_, x, y, wide, tall, by_order=not whole)
            x, bottom = x + max(cols * dx, narrowest) + _GAP, max(bottom, y + rows * tall)
        y = bottom
    return canvas.finish(y, " ".join(["Traced.", *_key(prints, labels, whole)]))


def score_tiles(trace: Trace) -> View:
    """For attention on one head: the tiles of the score matrix that each program worked through."""
    visits = tiles_visited(trace)
    queries = max(rows.stop for _, rows, _ in visits)
    keys = max(cols.stop for _, _, cols in visits)
    canvas = Canvas(f"The tile walk over {queries} queries and {keys} keys")
    left, top, scale = 96, 58, 256 / max(queries, keys)
    canvas.text(left, 47, "keys →", fill=MUTED)
    canvas.text(MARGIN, 47, "queries ↓", fill=MUTED)
    canvas.rect(left, top, keys * scale, queries * scale, PAPER, MUTED)
    steps: dict[int, int] = {}
    for program, rows, cols in visits:
        steps[program] = steps.get(program, 0) + 1
        x, y, w, h = (n * scale for n in (cols.start, rows.start, len(cols), len(rows)))
        label = steps[program] if min(w, h) >= 14 else ""
        canvas.box(left + x, top + y, w, h, TINTS[program % 2], label, 10)
        if steps[program] == 1 and h >= 12:
            canvas.text(left - 6, top + y + h / 2, f"program {program}", size=11, anchor="end")
    covered = sum(len(rows) * len(cols) for _, rows, cols in visits) / (queries * keys)
    facts = [
        f"{trace.programs} programs visit {len(visits)} tiles,",
        f"which cover {covered:.0%} of the score matrix.",
        "",
        f"{trace.bytes_loaded:,} bytes are loaded,",
        f"and {trace.bytes_stored:,} are stored.",
    ]
    for index, fact in enumerate(facts):
        canvas.text(400, 80 + 20 * index, fact, size=13, fill=INK)
    return canvas.finish(
        top + queries * scale,
        "Traced. Each band is one program. Numbers: the order of its key tiles. White: skipped.",
    )
