import torch

from tutorlib.exercises.budgets import COALESCED, at_most_bytes
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.mistakes import Mistake
from tutorlib.exercises.sets import memory_estimates, probes
from tutorlib.exercises.sets.shapes import VECTOR, vectors


def _blend(x: torch.Tensor, y: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return w * x + (1 - w) * y


TASKS = [
    memory_estimates.add_time,
    memory_estimates.waves,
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
        probes=probes.vectors(probes.alike(3)),
    ),
]
