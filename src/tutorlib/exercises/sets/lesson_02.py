import torch

from tutorlib.exercises.budgets import COALESCED, at_most_bytes
from tutorlib.exercises.estimates import Estimate
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.sets.shapes import VECTOR, vectors

_MOVING = 2 * (8192**2 + 2 * 64 * 8192) / 2000e9 * 1e6
_COMPUTING = 2 * 64 * 8192**2 / 300e12 * 1e6


def _cubic(x: torch.Tensor) -> torch.Tensor:
    return x**3 + x


TASKS = [
    Estimate(
        "intensity",
        2 / 6,
        "FLOPs a byte",
        {
            2 / 4: ("write not counted", "The result is written, which is a third trip."),
            1 / 6: ("FLOPs or bytes miscounted", "A multiply-add is 2 FLOPs, and fp16 is 2 bytes."),
            2 / 3: ("elements taken for bytes", "Each element is 2 bytes."),
            2 / 8: ("the number a counted", "a is one number for the whole vector."),
            6 / 2: ("ratio upside down", "Intensity is FLOPs divided by bytes."),
        },
    ),
    Estimate(
        "best_time",
        _MOVING,
        "microseconds",
        {
            _COMPUTING: ("bytes not counted", "That is the arithmetic's time. Is it the longer?"),
            _MOVING + _COMPUTING: ("times added", "The two jobs overlap, so take the longer."),
            _MOVING / 2: ("elements taken for bytes", "Each element is 2 bytes."),
        },
    ),
    Estimate(
        "crossover",
        2 * 300e12 / 2000e9,
        "elements",
        {
            300e12 / 2000e9: ("ridge given", "That is the ridge. Which d has that intensity?"),
            3 * 300e12 / 2000e9: ("matmul's formula used", "Attention's intensity is not n / 3."),
            300e12 / 2000e9 / 2: ("halved, not doubled", "d / 2 must reach the ridge."),
        },
    ),
    KernelTask(
        "cubic",
        _cubic,
        vectors(1),
        lambda draw: (draw(2**24),),
        [at_most_bytes(2 * 4 * VECTOR), COALESCED],
        "4 elements",
    ),
]
