"""Exercises whose answer launches a kernel."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from tutorlib.diagnosis import compiled, faults
from tutorlib.diagnosis.agreement import compare, tolerance_for, widened
from tutorlib.diagnosis.breakdowns import breakdown
from tutorlib.diagnosis.findings import Finding
from tutorlib.exercises import conduct
from tutorlib.exercises.budgets import Rule
from tutorlib.exercises.mistakes import Mistake, blamed
from tutorlib.exercises.runs import Draw, Inputs, Run, shapes_text
from tutorlib.exercises.verdict import NOT_GRADED, PASSED, Verdict
from tutorlib.models.units import counted
from tutorlib.runtime.errors import NotInterpreted
from tutorlib.runtime.guard import TimeUp
from tutorlib.tracing.tracer import require_launcher
from tutorlib.tracing.watching import watch

SECONDS = 3.5  # of CPU time, for all the inputs together
_STEPS = 4000  # programs and accesses on one input: more than any admitted tile takes
# Of the largest value. It admits a rounding to fp16 on the way, and no mistake of the lessons.
_TOLERANCE = 1e-3


class _CutShort(Exception):
    """Time ran out, or the interpreter could not go on, before anything was known to be wrong."""


@dataclass(frozen=True)
class KernelTask:
    """`cases` gives the inputs by label, and `timed`, if any, a large one for the GPU.

    The first case has round sizes. The budget applies to the last, where `unneeded` bytes of the
    inputs can be left unread. `admits` names the smallest tile within the budget.
    """

    name: str
    reference: Callable[..., torch.Tensor]
    cases: Callable[[Draw], dict[str, Inputs]]
    timed: Callable[[Draw], Inputs] | None
    budget: Sequence[Rule]
    admits: str = ""
    mistakes: Sequence[Mistake] = ()
    unneeded: int = 0
    language: str = "Triton"  # or "CUDA"

    def named(self, inputs: Inputs) -> dict[str, torch.Tensor]:
        return dict(zip(inspect.signature(self.reference).parameters, inputs, strict=False))

    @property
    def terms(self) -> str:
        *_, inputs = self.cases(Draw(0)).values()
        rules = "; ".join(rule.statement for rule in self.budget)
        shapes = shapes_text(self.named(inputs))
        tile = f" Smallest tile that meets it: {self.admits}." if self.admits else ""
        return f"Budget, for {shapes}: {rules or 'none'}.{tile}"

    def grade(self, answer: Any, seed: int) -> Verdict:
        try:
            require_launcher(answer, "check")
        except TypeError as error:
            return Verdict.failing(self.name, Finding(None, str(error)))
        runs: list[Run] = []
        try:
            finding = self._run(answer, seed, runs) or self._judge(runs)
        except _CutShort as why:
            return Verdict(self.name, NOT_GRADED, str(why))
        if finding:
            return Verdict.failing(self.name, finding)
        last = runs[-1]
        detail = f"Right on all {len(runs)} inputs. For {shapes_text(last.inputs)} it "
        detail += f"{self._cost(last)} (traced).\n{compiled.objection(last.trace)}"
        return Verdict(self.name, PASSED, detail.strip())

    def _cost(self, run: Run) -> str:
        if (trace := run.trace).is_cuda:
            return (
                f"takes {counted(trace.sectors, 'sector')}, {trace.wavefronts:,} passes of shared "
                f"memory and {counted(trace.atomics, 'atomic')}"
            )
        least = sum(x.nbytes for x in run.inputs.values()) - self.unneeded
        least += run.expected.numel() * next(iter(run.inputs.values())).element_size()
        ratio = run.asked / least
        return f"asks for {run.asked:,} bytes, {ratio:.2f} times the minimum of {least:,}"

    def _run(self, answer: Callable[..., Any], seed: int, runs: list[Run]) -> Finding | None:
        """Fill `runs`, unless the answer breaks down on one of the inputs."""
        left = SECONDS
        for label, inputs in self.cases(Draw(seed)).items():
            named, wide = self.named(inputs), tuple(map(widened, inputs))
            watched = watch(answer, inputs, seconds=left, strict=True, steps=_STEPS)
            left -= watched.seconds
            run, error = Run(label, named, wide, self.reference, watched.trace), watched.error
            if isinstance(error, NotInterpreted):
                raise _CutShort(str(error))
            if watched.cut_short:
                raise _CutShort(
                    f"It was still at work on {run} after {watched.seconds:.0f} s of CPU time, "
                    "with no fault so far. This machine may be too slow, or the tiles too large."
                )
            if isinstance(error, TimeUp):
                error.args = (f"Stopped after {SECONDS:g} s.",)
            finding = conduct.not_in_cuda(run) if self.language == "CUDA" else conduct.borrowed(run)
            if error and not finding:
                # The first input is round, and not square, so confused strides fail on it too.
                fine_when_round = bool(runs) and not _unstored(runs[0])
                uses = run.uses if isinstance(error, TimeUp) else []
                finding = breakdown(watched, uses, fine_when_round=fine_when_round)
            if finding := finding or conduct.malformed(run):
                return _on(run, finding)
            runs.append(run)
        return None

    def _judge(self, runs: list[Run]) -> Finding | None:
        for examine in (conduct.touched_inputs, _raced, _unstored):
            for run in runs:
                if finding := examine(run):
                    return _on(run, finding)
        for count, run in enumerate(runs, 1):
            tolerance = graders_tolerance(*run.inputs.values())
            if finding := compare(run.result, run.expected, tolerance).fault:
                if mistake := blamed(self.mistakes, runs[:count], tolerance):
                    seen = f"{mistake.advice} {finding.seen}"
                    finding = replace(finding, cause=mistake.cause, seen=seen)
                return _on(run, finding, right_on=runs[: count - 1])
        for rule in self.budget:
            if finding := rule.broken(runs[-1]):
                seen = f"The values are right, but it is over budget. {finding.seen}"
                return replace(finding, seen=f"{seen}\n{self.terms}")
        return None


def graders_tolerance(first: torch.Tensor, *_: torch.Tensor) -> float:
    return max(_TOLERANCE, tolerance_for(first)) if first.is_floating_point() else 0.0


def _raced(run: Run) -> Finding | None:
    return faults.race(run.trace, run.uses)


def _unstored(run: Run) -> Finding | None:
    return faults.unstored(run.trace, run.uses, run.expected)


def _on(run: Run, finding: Finding, right_on: Sequence[Run] = ()) -> Finding:
    seen = f"{finding.seen.strip()}\nTried on {run}."
    if right_on:
        seen += f" It was right on: {', '.join(earlier.label for earlier in right_on)}."
    return replace(finding, seen=seen)
