from collections.abc import Callable, Iterator
from functools import partial

import torch

from tutorlib.exercises.budgets import COALESCED, at_most_bytes, at_most_stored
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.mistakes import TILES, Mistake
from tutorlib.exercises.runs import Draw, Inputs
from tutorlib.exercises.sets import kernel_estimates, probes
from tutorlib.exercises.sets.shapes import LARGE, RAGGED, ROUND, SEVERAL
from tutorlib.models import matmul_traffic
from tutorlib.models.units import ceil_div

_M, _N, _K = 90, 107, 139
_SIZES = {
    ROUND: (32, 64, 128),
    RAGGED: (37, 21, 50),
    "one row": (1, 19, 5),
    "one column": (7, 1, 1),
    SEVERAL: (_M, _N, _K),
}


def _tiled(m: int, n: int, k: int, tile: int) -> int:
    return matmul_traffic(m, n, k, block_m=tile, block_n=tile, itemsize=4).total


def _cases(make: Callable[..., Inputs], draw: Draw) -> dict[str, Inputs]:
    *small, largest = probes.of(make, _SIZES)(draw).items()
    beyond_fp16 = tuple(300 * x for x in make(draw, 20, 24, 40))  # the sums, and not the factors
    return dict([*small, (LARGE, beyond_fp16), largest])


def _factors(draw: Draw, m: int, n: int, k: int) -> Inputs:
    return draw(m, k), draw(k, n)


def _matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a @ b


def _last_slab(a: torch.Tensor, b: torch.Tensor) -> Iterator[torch.Tensor]:
    starts = {(len(b) - 1) // tile * tile for tile in TILES}
    return (a[:, start:] @ b[start:] for start in starts)


def _whole_slabs(a: torch.Tensor, b: torch.Tensor) -> Iterator[torch.Tensor]:
    return (a[:, :stop] @ b[:stop] for stop in {len(b) // tile * tile for tile in TILES})


def _step_of_one(a: torch.Tensor, b: torch.Tensor) -> Iterator[torch.Tensor]:
    return (a * torch.arange(1, len(b) + 1).clamp(max=tile) @ b for tile in TILES)


_LAST_SLAB = "accumulator overwritten", "Only the last slab counts. Add each product to the rest."
_WHOLE_SLABS = "last slab dropped", "The loop stops before the part of K that fills no whole slab."


def _linear_relu(x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return (x @ w.T + bias).relu()


def _layer(draw: Draw, m: int, n: int, k: int) -> Inputs:
    return draw(m, k), draw(n, k), draw(n, scale=3)


def _relu_each_slab(x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor) -> Iterator[torch.Tensor]:
    for tile in TILES:
        for first in (bias, 0 * bias):
            acc = first
            for a, b in zip(x.split(tile, 1), w.split(tile, 1), strict=True):
                acc = (acc + a @ b.T).relu()
            yield (acc + bias - first).relu()


def _gram(x: torch.Tensor) -> torch.Tensor:
    return x.T @ x


TASKS = [
    kernel_estimates.matmul_loads,
    KernelTask(
        "matmul",
        _matmul,
        partial(_cases, _factors),
        lambda draw: draw.several(2, 2048, 2048),
        # Whole tiles, for a kernel that wraps its offsets round in place of masking them. The
        # stores admit one that splits K among a few programs.
        [at_most_stored(4 * 4 * _M * _N), at_most_bytes(_tiled(96, 112, 144, 16)), COALESCED],
        "16 × 16, with slabs 16 deep",
        [
            Mistake(*_LAST_SLAB, _last_slab),
            Mistake(*_WHOLE_SLABS, _whole_slabs),
            Mistake("slabs overlap", "The loop must step by the slab's depth.", _step_of_one),
        ],
        probes=probes.products(_factors),
    ),
    kernel_estimates.blocks_an_sm,
    KernelTask(
        "linear_relu",
        _linear_relu,
        partial(_cases, _layer),
        lambda draw: (draw(2048, 2048), draw(2048, 2048), draw(2048)),
        [at_most_stored(4 * _M * _N), at_most_bytes(_tiled(96, 112, 144, 16)), COALESCED],
        "16 × 16, with slabs 16 deep",
        [
            Mistake(
                "ReLU forgotten", "Negative values remain.", lambda x, w, bias: [x @ w.T + bias]
            ),
            Mistake(
                "bias forgotten, or added after the ReLU",
                "The ReLU comes last.",
                lambda x, w, bias: [(x @ w.T).relu(), (x @ w.T).relu() + bias],
            ),
            Mistake(
                "ReLU inside the loop",
                "A partial sum may be negative and still end up positive. Wait for the whole sum.",
                _relu_each_slab,
            ),
            Mistake(
                "bias added inside the loop",
                "It is added once for every slab.",
                lambda x, w, bias: (
                    _linear_relu(x, w, ceil_div(x.shape[1], t) * bias) for t in TILES
                ),
            ),
            Mistake(
                "weights not transposed",
                "w is N × K, so its element [n, k] is at n * K + k.",
                lambda x, w, bias: [(x @ w.reshape(w.T.shape) + bias).relu()],
            ),
        ],
        probes=probes.products(_layer),
    ),
    KernelTask(
        "gram",
        _gram,
        partial(_cases, lambda draw, m, n, k: (draw(k, m),)),
        lambda draw: (draw(2048, 2048),),
        [at_most_bytes(_tiled(96, 96, 144, 32)), COALESCED],
        "32 × 32, with slabs 16 deep",
        [
            Mistake(*_LAST_SLAB, lambda x: _last_slab(x.T, x)),
            Mistake(*_WHOLE_SLABS, lambda x: _whole_slabs(x.T, x)),
        ],
        probes=probes.of(
            probes.alike(1),
            {"a square": (33, 33), "a long sum": (4201, 13), "many columns": (5, 700)},
            huge=(24, 9001),
        ),
    ),
]
