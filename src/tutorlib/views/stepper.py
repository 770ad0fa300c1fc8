"""One moment in an online softmax."""

from collections.abc import Sequence

from tutorlib.views.base import EMPTY, INK, MUTED, RED, TINTS, View
from tutorlib.views.svg import MARGIN, WIDTH, Canvas


def softmax_step(
    row: Sequence[float], terms: Sequence[float], fresh: int, top: float, sums: Sequence[str]
) -> View:
    """`terms` holds exp(x - top) for the values read so far, the last `fresh` of them just now."""
    canvas = Canvas(f"After reading {len(terms)} of {len(row)} values")
    left = 120
    w = (WIDTH - left - MARGIN) / len(row)
    canvas.text(MARGIN, 57, "the row, x")
    canvas.text(MARGIN, 130, "terms of the sum,")
    canvas.text(MARGIN, 146, "exp(x − max)")
    for index, value in enumerate(row):
        x = left + index * w
        fill = EMPTY if index >= len(terms) else TINTS[index >= len(terms) - fresh]
        canvas.box(x, 44, w, 26, fill, f"{value:g}")
        if index < len(terms):
            height = 90 * terms[index]
            canvas.rect(x + 4, 196 - height, w - 8, height, fill, MUTED)
            canvas.text(x + w / 2, 188 - height, f"{terms[index]:.2f}", size=10, anchor="middle")
    if top in row[: len(terms)]:
        canvas.text(
            left + (row.index(top) + 0.5) * w, 80, "max", anchor="middle", fill=RED, bold=True
        )
    canvas.line(left, 196, WIDTH - MARGIN, 196)
    for index, line in enumerate(sums):
        canvas.text(left, 218 + 20 * index, line, size=13, fill=INK)
    return canvas.finish(
        206 + 20 * len(sums),
        "Computed here. Orange: the newest tile. Blue: earlier tiles. Pale: not read yet.",
    )
