import math

import torch

from tutorlib.exercises.budgets import COALESCED, at_most_bytes
from tutorlib.exercises.estimates import Estimate
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.mistakes import Mistake
from tutorlib.exercises.sets.shapes import VECTOR, vectors

_BLOCKS = math.ceil(10_000_000 / 1024)


def _blend(x: torch.Tensor, y: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return w * x + (1 - w) * y


TASKS = [
    Estimate(
        "add_time",
        3 * 2 * 50e6 / 1500e9 * 1e6,
        "microseconds",
        {
            2 * 2 * 50e6 / 1500e3: ("write not counted", "The sum has to travel to memory too."),
            3 * 4 * 50e6 / 1500e3: ("wrong size of number", "An fp16 number is 2 bytes, not 4."),
            3 * 50e6 / 1500e3: ("elements taken for bytes", "Each element is 2 bytes."),
            2 * 50e6 / 1500e3: ("one vector counted", "Two vectors are read, and one is written."),
        },
    ),
    Estimate(
        "waves",
        math.ceil(_BLOCKS / (108 * 8)),
        "waves",
        {
            _BLOCKS // (108 * 8): (
                "rounded down",
                "The blocks left over need a wave of their own.",
            ),
            math.ceil(_BLOCKS / 108): ("one block an SM", "An SM holds several blocks at a time."),
            math.ceil(_BLOCKS / (108 * 2)): (
                "elements taken for threads",
                "A block handles 1,024 elements, but has only 256 threads.",
            ),
            _BLOCKS: ("blocks counted", "That is the whole grid. How many of them run at once?"),
        },
        within=0,
    ),
    KernelTask(
        "blend",
        _blend,
        vectors(3),
        lambda draw: draw.several(3, 2**24),
        [at_most_bytes(4 * 4 * VECTOR), COALESCED],
        "4 elements",
        [
            Mistake(
                "weights swapped",
                "w belongs with x, and 1 - w with y.",
                lambda x, y, w: [_blend(y, x, w)],
            )
        ],
    ),
]
