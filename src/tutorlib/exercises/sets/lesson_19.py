from collections.abc import Iterator

import torch

from tutorlib.exercises.budgets import at_most_passes, at_most_sectors
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.mistakes import TILES, Mistake
from tutorlib.exercises.runs import Draw, Inputs
from tutorlib.exercises.sets import probes
from tutorlib.exercises.sets.shapes import RAGGED, ROUND, SEVERAL
from tutorlib.models.gpus import WARP

_FLOATS = 8  # in a sector
# The rows of the last case are whole sectors, and it nearly fills tiles of any size up to 128.
_M, _N, _K = 123, 120, 56
_SIZES = {ROUND: (64, 128, 32), RAGGED: (37, 21, 50), "one row": (1, 19, 5), SEVERAL: (_M, _N, _K)}
_THIN = {
    "one element": (1, 1, 1),
    "just over a tile": (65, 66, 17),
    "a long sum": (9, 13, 301),
    "many rows": (9001, 5, 5),
    "many columns": (5, 9001, 5),
}
_STEPS = 128 * 128 * 64 // WARP  # multiply-adds by a whole warp, with the last tiles filled up
_STORED = _M * _N // _FLOATS
_BATCHES = {ROUND: (2, 16, 64, 32), RAGGED: (3, 11, 21, 13), SEVERAL: (3, 35, 56, 40)}


def _loaded(tile: int) -> int:
    """Sectors, for a block that computes a square of this side."""
    return 2 * 128 * 128 * 64 // tile // _FLOATS


def _one_output_each(batch: int, m: int, n: int, k: int) -> int:
    """Sectors, at one for `a` and four for `b` in each step of a warp."""
    return batch * m * n * k // WARP * 5


def _matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a @ b


def _linear(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return x @ w.T


def _batch(draw: Draw, z: int, m: int, n: int, k: int) -> Inputs:
    return draw(z, m, k), draw(z, k, n)


def _layer(draw: Draw, m: int, n: int, k: int) -> Inputs:
    return draw(m, k), draw(n, k)


def _factors(draw: Draw, m: int, n: int, k: int) -> Inputs:
    return draw(m, k), draw(k, n)


def _last_slab(a: torch.Tensor, b: torch.Tensor) -> Iterator[torch.Tensor]:
    starts = {(len(b) - 1) // depth * depth for depth in TILES}
    return (a[:, start:] @ b[start:] for start in starts)


def _whole_slabs(a: torch.Tensor, b: torch.Tensor) -> Iterator[torch.Tensor]:
    return (a[:, :stop] @ b[:stop] for stop in {len(b) // depth * depth for depth in TILES})


_LAST_SLAB = "accumulator overwritten", "Only the last slab counts. Zero the sums before the loop."
_WHOLE_SLABS = "last slab dropped", "The loop stops before the part of K that fills no whole slab."
_LAST_PRODUCT = "accumulator overwritten", "Only the last product counts. Add each to the sum."

TASKS = [
    KernelTask(
        "cuda_batched_matmul",
        _matmul,
        probes.of(_batch, _BATCHES),
        lambda draw: draw.several(2, 16, 512, 512),
        [at_most_sectors(3 * _one_output_each(*_BATCHES[SEVERAL]) // 2)],
        mistakes=[
            Mistake(*_LAST_PRODUCT, lambda a, b: [a[:, :, -1:] @ b[:, -1:]]),
            Mistake(
                "batch ignored",
                "Every pair uses the first matrix of a, or of b. Move all three pointers.",
                lambda a, b: [a[0] @ b, a @ b[0], (a[0] @ b[0]).expand(len(a), -1, -1)],
            ),
        ],
        language="CUDA",
        probes=probes.of(
            _batch,
            {
                "one element": (1, 1, 1, 1),
                "a long sum": (1, 3, 5, 1100),
                "a large batch": (3001, 2, 3, 5),
            },
        ),
    ),
    KernelTask(
        "cuda_linear",
        _linear,
        probes.of(_layer, _SIZES),
        lambda draw: draw.several(2, 4096, 256),
        # Tiles of 16 × 16 pass. A step takes two passes, and a conflict would add a third.
        [at_most_sectors(_loaded(16) + _STORED), at_most_passes(5 * _STEPS // 2)],
        mistakes=[
            Mistake(*_LAST_SLAB, lambda x, w: _last_slab(x, w.T)),
            Mistake(*_WHOLE_SLABS, lambda x, w: _whole_slabs(x, w.T)),
            Mistake(
                "weights not transposed",
                "w is N × K, so its element [n, k] is at n * K + k.",
                lambda x, w: [x @ w.reshape(w.T.shape)],
            ),
        ],
        language="CUDA",
        probes=probes.of(_layer, _THIN),
    ),
    KernelTask(
        "cuda_register_matmul",
        _matmul,
        probes.of(_factors, _SIZES),
        lambda draw: (draw(4096, 256), draw(256, 4096)),
        # A thread may store four neighbours one at a time, as the lesson's last rungs do.
        [at_most_sectors(_loaded(64) + 4 * _STORED), at_most_passes(_STEPS * 65 // 100)],
        mistakes=[
            Mistake(*_LAST_SLAB, _last_slab),
            Mistake(*_WHOLE_SLABS, _whole_slabs),
        ],
        language="CUDA",
        probes=probes.of(_factors, _THIN),
    ),
]
