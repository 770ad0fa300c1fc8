"""`check`, which grades one answer."""

from dataclasses import replace
from typing import Any

from tutorlib.exercises import catalog, progress, speed
from tutorlib.exercises.estimates import Estimate
from tutorlib.exercises.handouts import answer_in, handout
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.verdict import NOT_ATTEMPTED, Verdict
from tutorlib.measure.device import live_gpu
from tutorlib.runtime.interrupts import tidy_interrupts
from tutorlib.runtime.reach import same_code


def _is_untouched(name: str, answer: Any) -> bool:
    if answer is None or answer is Ellipsis:
        return True
    if catalog.is_own(name):
        return False
    stub = answer_in(handout(name).stub, name)
    if not callable(stub) or not callable(answer):
        return False
    try:
        return same_code(answer, stub)
    except (ValueError, RecursionError):  # its source cannot be read, so it is not a lesson's cell
        return False


def _check_varied(task: Estimate, answer: Any, seed: int) -> Verdict:
    """Every verdict but a pass gives the question, since the notebook shows another."""
    question = f"Your question: {task.question}"
    if _is_untouched(task.name, answer):
        return Verdict(task.name, NOT_ATTEMPTED, f"{question}\n{task.terms}")
    if verdict := task.grade(answer, seed):
        return verdict
    return replace(verdict, detail=f"{verdict.detail}\n{question}")


def check(name: str, answer: Any, *, seed: int = 0, vary: bool = False) -> Verdict:
    """Grade `answer` to the exercise `name`.

    `seed` chooses the values in a kernel's inputs and, with `vary`, the numbers of an estimate.
    """
    _, task = catalog.find(name)
    if not isinstance(seed, int) or not 0 <= seed < 2**63:
        raise ValueError(f"seed must be a whole number from 0 to 2**63 - 1, got {seed!r}.")
    if vary and isinstance(task, Estimate):
        return _check_varied(task.varied(seed), answer, seed)
    if _is_untouched(name, answer):
        offer = "" if catalog.is_own(name) else f' For help: tutorlib.hint("{name}").'
        return Verdict(name, NOT_ATTEMPTED, task.terms + offer)
    with tidy_interrupts():
        verdict = task.grade(answer, seed)
        if verdict.passed:
            progress.note_pass(name)
        if verdict.passed and isinstance(task, KernelTask) and task.timed and (gpu := live_gpu()):
            timing = speed.beside(answer, answer_in(handout(name).code, name), task, gpu)
            return replace(verdict, detail=f"{verdict.detail}\n{timing}")
    return verdict
