"""Times a passing answer beside the solution. Nothing here can change a verdict."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from tutorlib.diagnosis import trial
from tutorlib.diagnosis.agreement import TF32_TOLERANCE, compare, in_float64
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.runs import Draw, graders_tolerance, shapes_text
from tutorlib.models import GPU
from tutorlib.models.units import pretty
from tutorlib.runtime.guard import FAILURES, described

_LARGEST_TILE = 2**16  # lanes: every register of an SM. Compiling more can take minutes.
_SECONDS = 20.0  # a slow CPU takes 5 s to rehearse the solution with the longest programs


def rehearse(answer: Callable[..., Any], task: KernelTask, gpu: GPU) -> None:
    assert task.timed
    call = partial(answer, *task.timed(Draw(0, "meta")))
    for access in trial.rehearse(call, gpu, seconds=_SECONDS).accesses:
        if math.prod(access.tile) > _LARGEST_TILE:
            raise ValueError(f"a tile of shape {access.tile} is more than an SM can hold")


def beside(
    answer: Callable[..., Any], solution: Callable[..., Any], task: KernelTask, gpu: GPU
) -> str:
    assert task.timed
    case = shapes_text(task.named(task.timed(Draw(0, "meta"))))
    try:
        rehearse(answer, task, gpu)
    except FAILURES as error:
        return f"Not timed: tracing a few of its programs for {case} failed. {described(error)}"
    try:
        inputs = task.timed(Draw(0, "cuda"))
        tolerance = TF32_TOLERANCE if task.language == "Triton" else 0.0
        judge = partial(
            compare,
            expected=in_float64(task.reference, inputs),
            tolerance=max(graders_tolerance(*inputs), tolerance),
        )
        calls = {"yours": partial(answer, *inputs), "the solution": partial(solution, *inputs)}
        tried = trial.check_then_time(calls, judge)
    except FAILURES as error:
        return f"Not timed, because it does not run on the GPU with {case}. {described(error)}"
    for whose, agreement in tried.agreements.items():
        if wrong := agreement.fault:
            return f"Not timed, because for {case} {whose} goes wrong on the GPU: {wrong.seen}"
    yours, ours = tried.seconds.values()
    return (
        f"For {case} it takes {pretty(yours, 's')}, and the solution {pretty(ours, 's')} "
        f"(measured here on {gpu.name})."
    )
