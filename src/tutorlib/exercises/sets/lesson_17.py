from collections.abc import Iterator

import torch

from tutorlib.diagnosis.findings import Finding
from tutorlib.exercises.budgets import at_most_atomics, at_most_passes, at_most_sectors
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.mistakes import FAR_DOWN, Mistake, padded
from tutorlib.exercises.runs import Draw, Inputs, Run
from tutorlib.exercises.sets import probes
from tutorlib.exercises.sets.shapes import NEGATIVE, RAGGED, ROUND, far_down, far_out

_LENGTH = 9001
_ROWS, _COLS = 6, 776
_SHORT_ROWS, _SHORT_COLS = 21, 200
_BLOCKS = (32, 64, 128, 256, 512, 1024)
# A halving tree over 256 floats takes 45 passes in all, and a divergent or a strided one 150.
_TREE_PASSES = 70

_STOPS_EARLY = (
    "the tree stops a step early",
    "Only the even threads' values reach the result. The last step is the one with d = 1.",
)
_LAST_TURN_ONLY = "only the last turn counts", "Each turn of the loop replaces the sum so far."


def _sectors(floats: int) -> int:
    """For reading or writing this many floats side by side, with a quarter to spare."""
    return floats // 8 * 5 // 4


def _matrix(draw: Draw) -> Inputs:
    return (draw(4096, 4096),)


def _dot(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return (x * y).sum()


def _factors(draw: Draw, n: int) -> Inputs:
    """Positive, since a sum that cancels to almost nothing cannot be judged by its size."""
    return tuple(x.abs() + 0.5 for x in draw.several(2, n))


def _dot_cases(draw: Draw) -> dict[str, Inputs]:
    sizes = {ROUND: 2048, RAGGED: 301, "one element": 1, "several blocks": _LENGTH}
    return {label: _factors(draw, n) for label, n in sizes.items()}


def _argmax(x: torch.Tensor) -> torch.Tensor:
    return x.argmax(1)


def _argmax_cases(draw: Draw) -> dict[str, Inputs]:
    return {
        ROUND: (draw(8, 512),),
        RAGGED: (draw(5, 50),),
        NEGATIVE: (draw(4, 300) - 300,),
        FAR_DOWN: (far_down(draw, 4, 300),),
        "rows with ties": (draw(8, 600).clamp(max=2.0),),
        "long rows with many ties": (draw(4, 2100).clamp(max=0.5),),
        "equal values": (torch.zeros(2, 1100),),
        "long rows": (draw(_ROWS, _COLS),),
    }


def _with_a_late_peak(draw: Draw, rows: int, cols: int) -> Inputs:
    return (draw(rows, cols) + 10 * (torch.arange(cols) > 0.9 * cols),)


def _argmax_from_zero(x: torch.Tensor) -> Iterator[torch.Tensor]:
    """A row with nothing above zero keeps the column that it started with."""
    for start in (0, -1, x.shape[1]):
        yield torch.where(x.amax(1) > 0, x.argmax(1), start)


def _later_tie(run: Run) -> Finding | None:
    (x,), columns = run.wide, run.result.long()
    if not torch.equal(x.gather(1, columns[:, None] % x.shape[1])[:, 0], x.amax(1)):
        return None
    seen = (
        "The column holds the largest value, but is not the first that does. Where two values are "
        "equal, keep the smaller column."
    )
    return Finding("ties go to a later column", seen)


def _center_rows(x: torch.Tensor) -> torch.Tensor:
    return x - x.mean(1, keepdim=True)


def _center_cases(draw: Draw) -> dict[str, Inputs]:
    sizes = {
        ROUND: (16, 128),
        RAGGED: (5, 50),
        "rows shorter than a warp": (9, 7),
        "several blocks": (_SHORT_ROWS, _SHORT_COLS),
    }
    return {label: (draw(*size) + 1,) for label, size in sizes.items()}


def _centered_by_shuffles(
    x: torch.Tensor, distances: tuple[int, ...], *, down: bool
) -> torch.Tensor:
    """Each lane subtracts the mean that these shuffles leave it with."""
    lane = torch.arange(32)
    sums = padded(x, 32).reshape(len(x), -1, 32).sum(1)
    for d in distances:
        sums = sums + sums[:, torch.where(lane + d < 32, lane + d, lane) if down else lane ^ d]
    return x - sums[:, torch.arange(x.shape[1]) % 32] / x.shape[1]


def _a_shuffle_short(x: torch.Tensor) -> Iterator[torch.Tensor]:
    return (_centered_by_shuffles(x, ds, down=False) for ds in ((8, 4, 2, 1), (16, 8, 4, 2)))


def _rescale(x: torch.Tensor) -> torch.Tensor:
    return _between(x, x.amin(1), x.amax(1))


def _between(x: torch.Tensor, low: torch.Tensor, high: torch.Tensor) -> torch.Tensor:
    return (x - low[:, None]) / (high - low)[:, None]


def _row_norms(x: torch.Tensor) -> torch.Tensor:
    return x.square().sum(1).sqrt()


def _row_cases(draw: Draw) -> dict[str, Inputs]:
    return {
        ROUND: (draw(2, 512),),
        RAGGED: (draw(5, 50),),
        "rows far from zero": (draw(2, 300) + torch.tensor([[20.0], [-20.0]]),),
        **far_out(draw, 300),
        "long rows": (draw(_ROWS, _COLS),),
    }


TASKS = [
    KernelTask(
        "cuda_dot",
        _dot,
        _dot_cases,
        lambda draw: _factors(draw, 2**24),
        [at_most_atomics(_LENGTH // 200), at_most_sectors(_sectors(2 * _LENGTH))],
        mistakes=[Mistake(*_STOPS_EARLY, lambda x, y: [_dot(x[::2], y[::2])])],
        language="CUDA",
        probes=probes.of(
            _factors, {"a few": (3,), "just over a block": (1025,), "a long vector": (300_001,)}
        ),
    ),
    KernelTask(
        "cuda_argmax",
        _argmax,
        _argmax_cases,
        _matrix,
        [at_most_sectors(_sectors(_ROWS * _COLS)), at_most_passes(2 * _ROWS * _TREE_PASSES)],
        mistakes=[
            Mistake(
                "wrong starting value",
                "No element of a negative row beats a starting value of 0. Start from -INFINITY.",
                _argmax_from_zero,
            ),
            Mistake(
                "the thread, not the column",
                "This is the thread that found the largest value. Keep the column that it was in.",
                lambda x: (x.argmax(1) % block for block in _BLOCKS),
            ),
            Mistake(*_STOPS_EARLY, lambda x: [2 * x[:, ::2].argmax(1)]),
        ],
        language="CUDA",
        clues=[_later_tie],
        probes=probes.rows(_with_a_late_peak, most=probes.VOCABULARY),
    ),
    KernelTask(
        "cuda_center_rows",
        _center_rows,
        _center_cases,
        lambda draw: (draw(32768, 512),),
        [
            at_most_passes(0),
            at_most_atomics(0),
            at_most_sectors(_sectors(3 * _SHORT_ROWS * _SHORT_COLS)),
        ],
        mistakes=[
            Mistake(
                "only lane 0 has the sum",
                "Shuffling down leaves the other lanes with the wrong sums. Hand lane 0's round, "
                "or shuffle by XOR.",
                lambda x: [_centered_by_shuffles(x, (16, 8, 4, 2, 1), down=True)],
            ),
            Mistake(
                "a shuffle is missing",
                "Each lane has the sum of half the warp. It takes five steps: 16, 8, 4, 2 and 1.",
                _a_shuffle_short,
            ),
            Mistake(
                "the sum, not the mean",
                "Divide the row's sum by its length before you subtract it.",
                lambda x: [x - x.sum(1, keepdim=True)],
            ),
        ],
        language="CUDA",
        probes=probes.rows(probes.alike(1), longest=1100, most=probes.VOCABULARY),
    ),
    KernelTask(
        "cuda_rescale",
        _rescale,
        _row_cases,
        _matrix,
        [at_most_sectors(_sectors(4 * _ROWS * _COLS)), at_most_passes(2 * _ROWS * _TREE_PASSES)],
        mistakes=[
            Mistake(
                "wrong starting value",
                "A starting value of 0 is taken for part of the row. Start from one of its own.",
                lambda x: [_between(x, x.amin(1).clamp(max=0), x.amax(1).clamp(min=0))],
            ),
            Mistake(*_STOPS_EARLY, lambda x: [_between(x, x[:, ::2].amin(1), x[:, ::2].amax(1))]),
        ],
        language="CUDA",
        probes=probes.rows(probes.alike(1), most=probes.VOCABULARY),
    ),
    KernelTask(
        "cuda_row_norms",
        _row_norms,
        _row_cases,
        lambda draw: (draw(65536, 256),),
        [at_most_passes(_ROWS * _TREE_PASSES), at_most_sectors(_sectors(_ROWS * _COLS))],
        mistakes=[
            Mistake(*_STOPS_EARLY, lambda x: [_row_norms(x[:, ::2])]),
            Mistake(*_LAST_TURN_ONLY, lambda x: (_row_norms(x[:, -block:]) for block in _BLOCKS)),
        ],
        language="CUDA",
        probes=probes.rows(probes.alike(1), most=probes.VOCABULARY),
    ),
]
