"""Sketches of how a model is kept in fewer bytes: rounded weights, and a cache in pages."""

from collections.abc import Mapping, Sequence

from tutorlib.models.units import ceil_div
from tutorlib.views.base import BLUE, EMPTY, INK, MUTED, RED, RULE, TINTS, View
from tutorlib.views.svg import MARGIN, WIDTH, Canvas

Numbers = Sequence[float]


def rounding(groups: Mapping[str, tuple[Numbers, Numbers]]) -> View:
    """For each named group, its weights and what they became, joined across two number lines."""
    canvas = Canvas("Where rounding moves each weight")
    values = [0.0, *(float(x) for pair in groups.values() for numbers in pair for x in numbers)]
    low, high = min(values), max(values)
    left, right = MARGIN + 70, WIDTH - MARGIN - 8

    def place(x: float) -> float:
        return left + (right - left) * (float(x) - low) / (high - low or 1)

    for index, (name, (before, after)) in enumerate(groups.items()):
        top, bottom = 78 + 104 * index, 122 + 104 * index
        used = len({float(x) for x in after})
        canvas.text(MARGIN, top - 24, f"{name}: {len(before)} weights on {used} values", bold=True)
        for y, label in ((top, "before"), (bottom, "after")):
            canvas.text(MARGIN, y, label, fill=MUTED)
            canvas.line(left, y, right, y, RULE)
        for old, new in zip(before, after, strict=True):
            canvas.line(place(old), top, place(new), bottom)
            canvas.rect(place(old) - 1, top - 7, 2, 7, BLUE, "none")
            canvas.rect(place(new) - 2, bottom, 4, 8, RED, "none")
        canvas.text(place(0), bottom + 18, "0", anchor="middle", fill=MUTED)
    return canvas.finish(38 + 104 * len(groups), f"The lines run from {low:.1f} to {high:.1f}.")


def pages(table: Sequence[Sequence[int]], lengths: Sequence[int], page_size: int) -> View:
    """A page table above the pool that it leads into, with each page as full as `lengths` says."""
    canvas = Canvas(f"A cache in pages of {page_size} tokens")
    rows = [[int(page) for page in row] for row in table]
    count, left, pool = max(map(max, rows)) + 1, 190, 92 + 30 * len(rows)
    step = (WIDTH - 2 * MARGIN) / count
    canvas.text(left, 50, "The page table", bold=True)
    canvas.text(MARGIN, pool - 12, "The pool", bold=True)
    for page in range(count):
        canvas.rect(MARGIN + page * step, pool, step - 4, 40, EMPTY, MUTED)
        canvas.text(MARGIN + (page + 0.5) * step - 2, pool + 52, page, anchor="middle", fill=MUTED)
    for sequence, (row, length) in enumerate(zip(rows, lengths, strict=True)):
        name, tint, y = chr(ord("A") + sequence), TINTS[sequence % len(TINTS)], 62 + 30 * sequence
        canvas.text(MARGIN, y + 12, f"sequence {name}, {length} tokens")
        for entry, page in enumerate(row):
            in_use = entry < ceil_div(length, page_size)
            canvas.box(left + 44 * entry, y, 44, 24, tint if in_use else EMPTY, page)
            if in_use:
                x, full = MARGIN + page * step, min(length / page_size - entry, 1)
                canvas.rect(x, pool, full * (step - 4), 40, tint, MUTED)
                canvas.text(
                    x + step / 2 - 2, pool + 20, f"{name}{entry}", anchor="middle", fill=INK
                )
    return canvas.finish(
        pool + 58, "A sketch. A1 is the second page of A. Grey room holds no token."
    )
