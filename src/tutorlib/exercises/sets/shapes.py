"""Inputs that several exercises share."""

from collections.abc import Callable

import torch

from tutorlib.exercises.mistakes import FAR_DOWN, FAR_OUT
from tutorlib.exercises.runs import Draw, Inputs

ROUND, RAGGED, SEVERAL = "round sizes", "ragged sizes", "several tiles"
LARGE, NEGATIVE, TRANSPOSED = "large values", "large negative values", "a transposed view"
PEAK = "one high value at an end"
VECTOR = 1501
ROWS, COLS = 4, 781
ROW_BYTES = 4 * ROWS * COLS
SPARE = 512  # bytes, for one result a row and a few loads of single numbers


Cases = Callable[[Draw], dict[str, Inputs]]


def vectors(count: int) -> Cases:
    def cases(draw: Draw) -> dict[str, Inputs]:
        return {
            ROUND: draw.several(count, 2048),
            RAGGED: draw.several(count, 37),
            "one element": draw.several(count, 1),
            LARGE: tuple(300 * x for x in draw.several(count, 200)),
            "some zeros": tuple(x.round() for x in draw.several(count, 100)),
            SEVERAL: draw.several(count, VECTOR),
        }

    return cases


def far_down(draw: Draw, *shape: int) -> torch.Tensor:
    """Below any -1e9 that stands for minus infinity, and so far apart that one wins each row."""
    return -(2.0**32) * (shape[-1] + draw(*shape).argsort(-1)).float()


def far_out(draw: Draw, cols: int) -> dict[str, Inputs]:
    return {FAR_OUT: (1e12 * (draw(2, cols) + torch.tensor([[20.0], [-20.0]])),)}


def score_rows(draw: Draw) -> dict[str, torch.Tensor]:
    """Rows for a softmax. Each input is the first to show one mistake."""
    return {
        ROUND: draw(2, 512),
        RAGGED: draw(5, 50),
        "one column": draw(3, 1),
        LARGE: 5 * draw(2, 200) + 1000,
        NEGATIVE: draw(2, 100) - 300,
        FAR_DOWN: far_down(draw, 2, 100),
        "equal values": torch.zeros(2, 40),
        PEAK: draw(2, 300) + 150 * (torch.arange(300) == torch.tensor([[0], [299]])),
        "long rows": 2 * draw(ROWS, COLS) + torch.linspace(0, 4, COLS),
    }
