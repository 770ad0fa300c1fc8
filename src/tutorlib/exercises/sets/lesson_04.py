from collections.abc import Iterator

import torch

from tutorlib.exercises.budgets import Rule, at_most_passes, at_most_sectors
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.layouts import Layout, columns, runs
from tutorlib.exercises.mistakes import Mistake
from tutorlib.exercises.sets import memory_estimates, probes
from tutorlib.exercises.sets.shapes import RAGGED, ROUND, SEVERAL

_ROWS, _COLS = 125, 187  # just short of whole tiles of 32 or 64, so that both cost the same
_FIELDS, _PARTICLES = 8, 3001


def _tile(name: str, cols: int, *, spare: int, most: int, width: int = 4) -> Layout:
    requests = {f"{32 // cols} rows": runs(32, cols), "a column": columns(32, cols)}
    space = (32 * cols + spare,)
    return Layout(
        name, ("row", "column"), (32, cols), space, requests, "wavefronts", most, width=width
    )


def _transpose(x: torch.Tensor) -> torch.Tensor:
    return x.T


def _tiles_not_turned(x: torch.Tensor) -> Iterator[torch.Tensor]:
    rows, cols = x.shape
    for side in (16, 32, 64):
        if rows % side == cols % side == 0:
            tiles = x.reshape(rows // side, side, cols // side, side)
            yield tiles.permute(2, 1, 0, 3).reshape(cols, rows)


def _budget(floats: int, *, sectors: float, passes: float) -> list[Rule]:
    """As multiples of the least that it takes to move each float in and out once."""
    return [
        at_most_sectors(round(sectors * 2 * floats / 8)),
        at_most_passes(round(passes * 2 * floats / 32)),
    ]


_COPIED = Mistake(
    "copied, not transposed",
    "Each element went to the offset that it came from. [r, c] must go to [c, r].",
    lambda x: [x.reshape(x.T.shape)],
)

TASKS = [
    memory_estimates.count_passes,
    _tile("swizzle_vectors", 8, spare=0, most=4, width=16),
    _tile("pad_narrow", 16, spare=16, most=1),
    _tile("swizzle_narrow", 16, spare=0, most=1),
    KernelTask(
        "cuda_transpose",
        _transpose,
        lambda draw: {
            ROUND: (draw(64, 128),),
            RAGGED: (draw(70, 37),),
            "one row": (draw(1, 19),),
            "one column": (draw(45, 1),),
            SEVERAL: (draw(_ROWS, _COLS),),
        },
        lambda draw: (draw(4096, 4096),),
        # In a block of 16 × 16 a warp spans two rows, which costs more sectors, and two passes.
        _budget(_ROWS * _COLS, sectors=1.75, passes=2.25),
        mistakes=[
            _COPIED,
            Mistake(
                "tiles moved but not turned",
                "Each tile is in the right place, but was read in the order that it was written.",
                _tiles_not_turned,
            ),
        ],
        language="CUDA",
        probes=probes.matrices(probes.alike(1)),
        contiguous=True,
    ),
    KernelTask(
        "cuda_interleave",
        _transpose,
        lambda draw: {
            ROUND: (draw(_FIELDS, 512),),
            RAGGED: (draw(_FIELDS, 37),),
            SEVERAL: (draw(_FIELDS, _PARTICLES),),
        },
        lambda draw: (draw(_FIELDS, 2**21),),
        _budget(_FIELDS * _PARTICLES, sectors=1.3, passes=1.25),
        mistakes=[_COPIED],
        language="CUDA",
        probes=probes.of(probes.alike(1), {"many particles": (_FIELDS, probes.MANY)}),
        contiguous=True,
    ),
]
