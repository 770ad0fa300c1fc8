import torch

from tutorlib.exercises.budgets import at_most_sectors
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.layouts import Layout, columns, runs
from tutorlib.exercises.mistakes import Mistake
from tutorlib.exercises.runs import Draw, Inputs
from tutorlib.exercises.sets import memory_estimates, probes
from tutorlib.exercises.sets.shapes import RAGGED, ROUND, SEVERAL, VECTOR, vectors

_ROWS, _COLS = 43, 509
_MATRICES = {ROUND: (32, 128), RAGGED: (50, 37), "one row": (1, 19), SEVERAL: (_ROWS, _COLS)}


def _shared_out(name: str, space: tuple[int, ...], strides: tuple[int, ...]) -> Layout:
    requests = {"one step of the warp": columns(32, 8)}
    return Layout(name, ("lane", "step"), (32, 8), space, requests, "sectors", 4, strides)


def _room_for(floats: int) -> int:
    """Twice the sectors that they fill, since a request may start and end in the middle of one."""
    return 2 * floats // 8


def _add(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return x + y


def _mirror(x: torch.Tensor) -> torch.Tensor:
    return x.flip(1)


def _scale_rows(x: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    return x * scale[:, None]


def _scaled(draw: Draw, rows: int, cols: int) -> Inputs:
    return draw(rows, cols), draw(rows)


TASKS = [
    memory_estimates.count_sectors,
    _shared_out("share_row", space=(256,), strides=(1,)),
    _shared_out("share_tile", space=(8, 32), strides=(1, 1000)),
    Layout(
        "both_ways",
        ("row", "column"),
        domain=(32, 32),
        space=(1024,),
        requests={"reading a row": runs(32, 32), "reading a column": columns(32, 32)},
        unit="sectors",
        most=8,
        width=2,
    ),
    KernelTask(
        "cuda_add",
        _add,
        vectors(2),
        lambda draw: draw.several(2, 2**24),
        [at_most_sectors(_room_for(3 * VECTOR))],
        mistakes=[
            Mistake(
                "one input left out",
                "The result comes from only one of x and y.",
                lambda x, y: [x, y, 2 * x, 2 * y],
            ),
        ],
        language="CUDA",
        probes=probes.vectors(probes.alike(2)),
    ),
    KernelTask(
        "cuda_mirror",
        _mirror,
        lambda draw: {label: (draw(*shape),) for label, shape in _MATRICES.items()},
        lambda draw: (draw(4096, 4096),),
        [at_most_sectors(_room_for(2 * _ROWS * _COLS))],
        mistakes=[
            Mistake(
                "copied, not mirrored",
                "Each element stayed where it was. Count from the end on just one side of the `=`.",
                lambda x: [x],
            ),
            Mistake(
                "rows reversed",
                "The first row has become the last. Each element should stay in its row.",
                lambda x: [x.flip(0), x.flip(0, 1)],
            ),
        ],
        language="CUDA",
        probes=probes.matrices(probes.alike(1)),
    ),
    KernelTask(
        "cuda_scale_rows",
        _scale_rows,
        probes.of(_scaled, _MATRICES),
        lambda draw: (draw(4096, 4096), draw(4096)),
        [at_most_sectors(_room_for(2 * _ROWS * _COLS))],
        mistakes=[
            Mistake(
                "one factor for every row",
                "Every row was multiplied by scale[0]. Index it by the row.",
                lambda x, scale: [x * scale[0]],
            ),
        ],
        language="CUDA",
        probes=probes.matrices(_scaled),
    ),
]
