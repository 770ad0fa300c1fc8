"""Times a passing answer beside the solution. Nothing here can change a verdict."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from tutorlib.analysis import faults
from tutorlib.exercises.kernel_tasks import KernelTask, tolerance_for
from tutorlib.exercises.runs import Draw, shapes_text
from tutorlib.measure.accuracy import TF32_TOLERANCE, widened
from tutorlib.measure.timer import time_calls
from tutorlib.models import GPU
from tutorlib.models.units import pretty
from tutorlib.tracing.guard import FAILURES, described, time_limit
from tutorlib.tracing.tracer import sample

_LARGEST_TILE = 2**16  # lanes: every register of an SM. Compiling more can take minutes.
_SECONDS = 20.0  # a slow CPU takes 5 s to rehearse the solution with the longest programs


def rehearse(answer: Callable[..., Any], task: KernelTask, gpu: GPU) -> None:
    """Trace a few programs at the timed size. A stray access on a GPU would break CUDA for good."""
    with time_limit(_SECONDS):
        launches = sample(partial(answer, *task.timed(Draw(0, "meta"))), gpu)
    for access in (access for _, work, _ in launches for access in work.accesses):
        if math.prod(access.tile) > _LARGEST_TILE:
            raise ValueError(f"a tile of shape {access.tile} is more than an SM can hold")


def beside(
    answer: Callable[..., Any], solution: Callable[..., Any], task: KernelTask, gpu: GPU
) -> str:
    case = shapes_text(task.named(task.timed(Draw(0, "meta"))))
    try:
        rehearse(answer, task, gpu)
    except FAILURES as error:
        return f"Not timed: tracing a few of its programs for {case} failed. {described(error)}"
    try:
        inputs = task.timed(Draw(0, "cuda"))
        expected = task.reference(*map(widened, inputs))
        tolerance = max(tolerance_for(*inputs), TF32_TOLERANCE)
        for whose, fn in (("yours", answer), ("the solution", solution)):
            if wrong := faults.wrong_values(fn(*inputs), expected, tolerance):
                return f"Not timed, because for {case} {whose} goes wrong on the GPU: {wrong.seen}"
        yours, ours = time_calls([partial(fn, *inputs) for fn in (answer, solution)])
    except FAILURES as error:
        return f"Not timed, because it does not run on the GPU with {case}. {described(error)}"
    return (
        f"For {case} it takes {pretty(yours, 's')}, and the solution {pretty(ours, 's')} "
        f"(measured here on {gpu.name})."
    )
