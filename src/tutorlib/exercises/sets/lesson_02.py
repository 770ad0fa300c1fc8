import torch

from tutorlib.exercises.budgets import COALESCED, at_most_bytes
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.sets import memory_estimates, probes
from tutorlib.exercises.sets.shapes import VECTOR, vectors


def _cubic(x: torch.Tensor) -> torch.Tensor:
    return x**3 + x


TASKS = [
    memory_estimates.intensity,
    memory_estimates.best_time,
    memory_estimates.crossover,
    KernelTask(
        "cubic",
        _cubic,
        vectors(1),
        lambda draw: (draw(2**24),),
        [at_most_bytes(2 * 4 * VECTOR), COALESCED],
        "4 elements",
        probes=probes.vectors(probes.alike(1)),
    ),
]
