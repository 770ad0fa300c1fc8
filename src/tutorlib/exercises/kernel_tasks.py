"""Exercises whose answer launches a kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from tutorlib.diagnosis import compiled
from tutorlib.diagnosis.causes import explained
from tutorlib.diagnosis.findings import Finding
from tutorlib.exercises import conduct, judging
from tutorlib.exercises.budgets import Rule
from tutorlib.exercises.mistakes import AGAIN, LATER, Mistake
from tutorlib.exercises.runs import Draw, Inputs, Run, shapes_text
from tutorlib.exercises.verdict import NOT_GRADED, PASSED, Verdict
from tutorlib.models.units import counted
from tutorlib.tracing.tracer import require_launcher

SECONDS = 3.5  # of CPU time, for all the cases together


def _no_probes(draw: Draw) -> dict[str, Inputs]:
    return {}


def _further_on(x: torch.Tensor) -> torch.Tensor:
    """The same, as a view that starts 16 bytes into its storage."""
    skipped = 16 // x.itemsize
    whole = x.as_strided((x.untyped_storage().nbytes() // x.itemsize,), (1,), 0)
    longer = torch.cat([whole.new_zeros(skipped), whole])
    return longer.as_strided(x.shape, x.stride(), skipped + int(x.storage_offset()))


@dataclass(frozen=True)
class KernelTask:
    """`cases` gives the inputs by label, and `timed`, if any, a large one for the GPU.

    The first case has round sizes. The budget applies to the last, where `unneeded` bytes of the
    inputs can be left unread. `admits` names the smallest tile within the budget. `probes` are
    long or thin inputs, on which a sample of programs may be all that runs.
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
    probes: Callable[[Draw], dict[str, Inputs]] = _no_probes
    clues: Sequence[Callable[[Run], Finding | None]] = ()  # to wrong values that fit no mistake
    contiguous: bool = False  # whether the result must be

    def named(self, inputs: Inputs) -> dict[str, torch.Tensor]:
        return judging.named(self.reference, inputs)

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
        rules = [conduct.not_in_cuda if self.language == "CUDA" else conduct.borrowed]
        rules += [conduct.not_contiguous] if self.contiguous else []
        clues = [*self.clues, *([] if self.unneeded else [conduct.unread])]
        judge = judging.Judge(answer, self.reference, self.mistakes, rules, clues, SECONDS)
        cases = self.cases(Draw(seed))
        again, *_ = self.cases(Draw(seed + 1)).values()
        probes = {AGAIN: again, LATER: tuple(map(_further_on, again))} | self.probes(Draw(seed))
        try:
            finding = judge.on_cases(cases)
            if not finding:
                last = next(run for run in judge.runs if run.label == [*cases][-1])
                finding = judge.on_a_gpu() or self._over_budget(last) or judge.on_probes(probes)
        except judging.CutShort as why:
            return Verdict(self.name, NOT_GRADED, str(why))
        if finding:
            return Verdict.failing(self.name, finding)
        detail = (
            f"Right on all {len(cases)} inputs, and no fault on {counted(len(probes), 'probe')}. "
            f"For {shapes_text(last.inputs)} it {self._cost(last)} (traced).\n"
        )
        return Verdict(self.name, PASSED, (detail + compiled.caveat(last.trace)).strip())

    def _over_budget(self, run: Run) -> Finding | None:
        for rule in self.budget:
            if finding := rule.broken(run):
                finding = explained(finding, run.repeated)
                seen = f"The values are right, but it is over budget. {finding.seen}"
                return replace(finding, seen=f"{seen}\n{self.terms}")
        return None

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
