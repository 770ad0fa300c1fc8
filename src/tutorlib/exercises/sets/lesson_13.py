from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import layer_norm

from tutorlib.exercises.budgets import COALESCED, at_most_bytes
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.mistakes import OFFSET, TILES, Mistake, padded
from tutorlib.exercises.runs import Draw, Inputs
from tutorlib.exercises.sets import probes, system_estimates
from tutorlib.exercises.sets.shapes import COLS, LARGE, RAGGED, ROUND, ROW_BYTES, ROWS, SPARE


def _add_norm(x: Tensor, residual: Tensor) -> Tensor:
    return layer_norm(x + residual, x.shape[1:])


def _rows(draw: Draw, *shape: int, mean: float = 1) -> Inputs:
    return draw(*shape) + mean, draw(*shape)


def _padding_in_the_variance(x: Tensor, residual: Tensor) -> Iterator[Tensor]:
    total, n = x + residual, x.shape[1]
    for tile in TILES:
        centred = padded(total, tile) - total.mean(1, True)
        yield centred[:, :n] / (centred.square().sum(1, True) / n + 1e-5).sqrt()


TASKS = [
    system_estimates.adam_bytes,
    system_estimates.activation_bytes,
    system_estimates.largest_batch,
    system_estimates.attention_takes_over,
    KernelTask(
        "add_norm",
        _add_norm,
        lambda draw: {
            ROUND: _rows(draw, 2, 512),
            RAGGED: _rows(draw, 5, 50),
            OFFSET: _rows(draw, 2, 200, mean=1000),
            LARGE: tuple(1000 * x for x in _rows(draw, 2, 200)),
            "rows that do not vary": (torch.ones(2, 40), torch.ones(2, 40)),
            "one column": _rows(draw, 3, 1),
            "rows that hardly vary": tuple(x / 1000 for x in _rows(draw, 2, 100)),
            "long rows": _rows(draw, ROWS, COLS),
        },
        lambda draw: _rows(draw, 4096, 4096),
        [at_most_bytes(3 * ROW_BYTES + SPARE), COALESCED],
        "one whole row",
        [
            Mistake(
                "padding in the variance",
                "A lane past the end holds minus the mean, once that is subtracted. Zero it again.",
                _padding_in_the_variance,
            ),
            Mistake(
                "divided by the tile's width",
                "The mean and the variance are over the n real elements.",
                lambda x, r: (
                    _add_norm(padded(x, t), padded(r, t))[:, : x.shape[1]] for t in TILES
                ),
            ),
            Mistake(
                "no square root",
                "Divide by the square root of the variance.",
                lambda x, r: [_add_norm(x, r) / (x + r).std(1, correction=0, keepdim=True)],
            ),
            Mistake(
                "1e-5 left out",
                "It keeps a row that hardly varies from being blown up.",
                lambda x, r: [layer_norm(x + r, x.shape[1:], eps=0)],
            ),
            Mistake(
                "variance over n - 1",
                "A layer norm divides the sum of the squares by n.",
                lambda x, r: [_add_norm(x, r) * (1 - 1 / x.shape[1]) ** 0.5],
            ),
            Mistake("residual not added", "Add it first.", lambda x, r: [_add_norm(x, 0 * r)]),
        ],
        probes=probes.rows(_rows),
    ),
]
