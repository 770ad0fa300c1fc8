"""Inputs that several exercises share."""

from collections.abc import Callable

import torch

from tutorlib.exercises.runs import Draw, Inputs

ROUND, RAGGED, SEVERAL = "round sizes", "ragged sizes", "several tiles"
LARGE, NEGATIVE, TRANSPOSED = "large values", "large negative values", "a transposed view"
PEAK = "one high value at the start"
VECTOR = 1501
ROWS, COLS = 4, 781
ROW_BYTES = 4 * ROWS * COLS
SPARE = 512  # bytes, for one result a row and a few loads of single numbers


def vectors(count: int) -> Callable[[Draw], dict[str, Inputs]]:
    sizes = {ROUND: 2048, RAGGED: 37, "one element": 1, SEVERAL: VECTOR}
    return lambda draw: {label: draw.several(count, n) for label, n in sizes.items()}


def score_rows(draw: Draw) -> dict[str, torch.Tensor]:
    """Rows for a softmax. Each input is the first to show one mistake."""
    return {
        ROUND: draw(2, 512),
        RAGGED: draw(5, 50),
        "one column": draw(3, 1),
        LARGE: 5 * draw(2, 200) + 1000,
        NEGATIVE: draw(2, 100) - 300,
        PEAK: draw(1, 300) + 150 * (torch.arange(300) == 0),
        "long rows": 2 * draw(ROWS, COLS) + torch.linspace(0, 4, COLS),
    }
