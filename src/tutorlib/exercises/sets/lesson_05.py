from collections.abc import Iterator

import torch

from tutorlib.exercises.budgets import COALESCED, at_most_bytes, tiles_of_at_most
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.mistakes import (
    SLICED,
    STRIDES_IGNORED,
    TILES,
    Mistake,
    as_contiguous,
    padded,
)
from tutorlib.exercises.runs import Draw, Inputs
from tutorlib.exercises.sets import probes
from tutorlib.exercises.sets.shapes import (
    COLS,
    RAGGED,
    ROUND,
    ROW_BYTES,
    ROWS,
    SEVERAL,
    SPARE,
    TRANSPOSED,
    far_out,
)

_M, _N = 99, 141


def _add_bias(x: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return x + bias


def _bias_cases(draw: Draw) -> dict[str, Inputs]:
    return {
        ROUND: (draw(64, 128), draw(128)),
        RAGGED: (draw(37, 50), draw(50)),
        TRANSPOSED: (draw(45, 21).T, draw(45)),
        SLICED: (draw(30, 100)[3::2, 7::3], draw(31)),
        "an expanded view": (draw(1, 40).expand(19, 40), draw(40)),
        "one column": (draw(21, 1), draw(1)),
        SEVERAL: (draw(_M, _N), draw(_N)),
    }


def _bias_by_row(x: torch.Tensor, bias: torch.Tensor) -> Iterator[torch.Tensor]:
    if len(x) <= len(bias):
        yield x + bias[: len(x), None]


def _transpose(x: torch.Tensor) -> torch.Tensor:
    return x.T


def _tiles_not_turned(x: torch.Tensor) -> Iterator[torch.Tensor]:
    for tile in (tile for tile in TILES if tile <= max(x.shape)):
        whole = padded(padded(x, tile).T, tile).T
        tiles = whole.reshape(len(whole) // tile, tile, -1, tile)
        yield tiles.permute(2, 1, 0, 3).reshape(whole.T.shape)[: x.shape[1], : x.shape[0]]


def _row_range(x: torch.Tensor) -> torch.Tensor:
    return x.amax(1) - x.amin(1)


def _range_cases(draw: Draw) -> dict[str, Inputs]:
    return {
        ROUND: (draw(2, 512),),
        RAGGED: (draw(5, 50),),
        "rows far from zero": (draw(2, 300) + torch.tensor([[20.0], [-20.0]]),),
        **far_out(draw, 300),
        "one column": (draw(3, 1),),
        "long rows": (draw(ROWS, COLS),),
    }


def _range_with(x: torch.Tensor, value: float) -> Iterator[torch.Tensor]:
    """With `value` in the masked lanes or the starting values, of either extreme or of both."""
    for more in (padded(x, 512, value), padded(x, 4096, value)):
        yield from (_row_range(more), more.amax(1) - x.amin(1), x.amax(1) - more.amin(1))


def _row_sums(x: torch.Tensor) -> torch.Tensor:
    return x.sum(1)


def _sum_cases(draw: Draw) -> dict[str, Inputs]:
    sizes = {
        ROUND: (128, 64),
        RAGGED: (50, 37),
        "one row": (19, 1),
        "one column": (1, 19),
        SEVERAL: (_N, _M),
    }
    return {label: (draw(*size).T,) for label, size in sizes.items()}


def _last_tile_only(x: torch.Tensor) -> Iterator[torch.Tensor]:
    return (x[:, (x.shape[1] - 1) // tile * tile :] for tile in TILES)


_LAST_TILE_ONLY = "only the last tile counts", "Each turn of the loop replaces the result so far."

TASKS = [
    KernelTask(
        "add_bias",
        _add_bias,
        _bias_cases,
        lambda draw: (draw(4096, 4096), draw(4096)),
        [at_most_bytes(4 * (2 * _M + 16) * _N), COALESCED],
        "8 × 8",
        [
            Mistake(*STRIDES_IGNORED, lambda x, bias: [as_contiguous(x) + bias]),
            Mistake("bias along the wrong axis", "Index the bias by the column.", _bias_by_row),
        ],
        probes=probes.matrices(lambda draw, m, n: (draw(m, n), draw(n))),
    ),
    KernelTask(
        "transpose",
        _transpose,
        lambda draw: {
            ROUND: (draw(64, 128),),
            RAGGED: (draw(50, 37),),
            "one row": (draw(1, 19),),
            "one column": (draw(45, 1),),
            SEVERAL: (draw(_M, _N),),
        },
        lambda draw: (draw(4096, 4096),),
        [at_most_bytes(4 * 2 * _M * _N), COALESCED],
        "8 × 8",
        [
            Mistake(
                "copied, not transposed",
                "Each element went to the offset that it came from. [m, n] must go to [n, m].",
                lambda x: [x.reshape(x.T.shape)],
            ),
            Mistake(
                "tiles moved but not turned",
                "Each tile is in the right place, with its own rows and columns unchanged.",
                _tiles_not_turned,
            ),
        ],
        probes=probes.matrices(probes.alike(1)),
        contiguous=True,
    ),
    KernelTask(
        "row_range",
        _row_range,
        _range_cases,
        lambda draw: (draw(4096, 4096),),
        [at_most_bytes(ROW_BYTES + SPARE), COALESCED, tiles_of_at_most(256, "x", axis=1)],
        "8 columns",
        [
            Mistake(
                "wrong padding value",
                "A zero, from a masked lane or a starting value, is taken for part of the row.",
                lambda x: _range_with(x, 0.0),
            ),
            Mistake(
                "wrong padding value",
                "The infinity that is harmless to one of the two reductions ruins the other.",
                lambda x: _range_with(x, -torch.inf),
            ),
            Mistake(*_LAST_TILE_ONLY, lambda x: map(_row_range, _last_tile_only(x))),
        ],
        probes=probes.rows(probes.alike(1), most=probes.VOCABULARY),
    ),
    KernelTask(
        "row_sums",
        _row_sums,
        _sum_cases,
        lambda draw: (draw(4096, 4096).T,),
        [at_most_bytes(4 * _M * (_N + 1)), COALESCED],
        "8 rows",
        [
            Mistake(*STRIDES_IGNORED, lambda x: [as_contiguous(x).sum(1)]),
            Mistake(*_LAST_TILE_ONLY, lambda x: map(_row_sums, _last_tile_only(x))),
        ],
        probes=probes.rows(lambda draw, m, n: (draw(n, m).T + 1,), most=probes.VOCABULARY),
    ),
]
