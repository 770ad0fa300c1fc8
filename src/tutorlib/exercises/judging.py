"""Whether an answer to a kernel exercise is right and safe on one input, or on several."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from tutorlib.diagnosis import causes, faults, races, reruns
from tutorlib.diagnosis.agreement import compare, widened
from tutorlib.diagnosis.breakdowns import breakdown
from tutorlib.diagnosis.compiled import Objections
from tutorlib.diagnosis.copies import copies
from tutorlib.diagnosis.findings import Finding
from tutorlib.exercises import conduct, influence
from tutorlib.exercises.mistakes import TRAPS, Mistake, blamed
from tutorlib.exercises.runs import Inputs, Run
from tutorlib.runtime.conditions import Conditions
from tutorlib.runtime.errors import NotInterpreted, OutOfBounds
from tutorlib.runtime.guard import TimeUp
from tutorlib.runtime.launches import Suspect
from tutorlib.tracing.touches import places_of
from tutorlib.tracing.watching import Watched, watch

_STEPS = 4000  # programs and accesses on one input: more than any admitted tile takes
_SAMPLE, _GLANCE = 250, 40  # steps of a launch on a probe, with values and without
_A_MOMENT = 0.3  # seconds, for a run that is allowed its steps and may then be given up
_A_FIXED_SIZE = (
    "It is right on smaller inputs. Look for a size that is fixed: a tile or an array that must "
    "hold a whole row, a counter of few bits, or a limit on a grid or a loop."
)


class CutShort(Exception):
    """Time ran out, or the interpreter could not go on, before anything was known to be wrong."""


def named(reference: Callable[..., Any], inputs: Sequence[Any]) -> dict[str, torch.Tensor]:
    return dict(zip(inspect.signature(reference).parameters, inputs, strict=False))


def _when_large(finding: Finding) -> Finding:
    if finding.cause not in (None, faults.EDGE, faults.UNREAD):
        return finding
    seen = f"{finding.seen}\n{_A_FIXED_SIZE}"
    return replace(finding, cause="right only when small", seen=seen)


@dataclass
class Judge:
    """Of one answer. `runs` are those that ended, with one for each autotune configuration."""

    answer: Callable[..., Any]
    reference: Callable[..., torch.Tensor]
    mistakes: Sequence[Mistake]
    rules: Sequence[Callable[[Run], Finding | None]]  # which come before any other
    clues: Sequence[Callable[[Run], Finding | None]]  # to wrong values that fit no mistake
    seconds: float
    runs: list[Run] = field(default_factory=list)
    objections: Objections = field(default_factory=Objections)

    def _watch(self, inputs: Inputs, conditions: Conditions, **limits: Any) -> Watched:
        return watch(self.answer, copies(inputs), conditions, **{"strict": True} | limits)

    def _runs_of(self, label: str, inputs: Inputs, **limits: Any) -> Iterator[Run]:
        wide = tuple(map(widened, inputs))
        for watched in reruns.each_config(partial(self._watch, inputs, **limits), self.objections):
            yield Run(
                label, inputs, named(self.reference, watched.inputs), wide, self.reference, watched
            )

    def on_cases(self, cases: dict[str, Inputs]) -> Finding | None:
        """A breakdown on any of them comes first, unless only another fault has a known cause."""
        left = self.seconds
        for label, inputs in cases.items():
            spent = 0.0
            for run in self._runs_of(label, inputs, seconds=left, steps=_STEPS):
                spent = max(spent, run.watched.seconds)
                if finding := self._broken(run):
                    earlier = None if finding.cause else self._first_fault()
                    return earlier if earlier and earlier.cause else self._on(run, finding)
                self.runs.append(run)
            left -= spent
        return self._first_fault()

    def on_a_gpu(self) -> Finding | None:
        """What the interpreter has forgiven on the cases."""
        return self._first_of(self._refused, self._unsteady)

    def _first_fault(self) -> Finding | None:
        return self._first_of(self._unsafe, self._unstored, self._wrong)

    def _first_of(self, *examinations: Callable[[Run], Finding | None]) -> Finding | None:
        for examine in examinations:
            for run in self.runs:
                if finding := examine(run):
                    return self._on(run, finding, say_where_right=examine == self._wrong)
        return None

    def on_probes(self, probes: dict[str, Inputs]) -> Finding | None:
        """On these a sample of programs may be all that runs."""
        for label, inputs in probes.items():
            sample = _GLANCE if inputs[0].is_meta else _SAMPLE
            limits = {"seconds": _A_MOMENT, "steps": 5 * sample, "sample": sample}
            for run in self._runs_of(label, inputs, **limits):
                if finding := self._refused(run) or self._probed(run):
                    is_large = not run.watched.error and run.size > self.runs[-1].size
                    return self._on(run, _when_large(finding) if is_large else finding)
        return None

    def _probed(self, run: Run) -> Finding | None:
        error, is_hollow = run.watched.error, run.is_hollow
        if isinstance(error, TimeUp | NotInterpreted):
            return races.race(run.trace) if not is_hollow else None
        if is_hollow and isinstance(error, AssertionError | ValueError) and not run.trace.launches:
            return None  # it says itself that this is too large, which misleads nobody
        if finding := self._broken(run):
            return finding
        if run.trace.is_whole and not is_hollow:
            return self._unsafe(run) or self._unstored(run) or self._wrong(run)
        finding = races.race(run.trace) or faults.too_few_programs(run.trace)
        return finding or (None if is_hollow else self._wrong_so_far(run))

    def _broken(self, run: Run) -> Finding | None:
        watched, error = run.watched, run.watched.error
        if isinstance(error, NotInterpreted):
            raise CutShort(str(error))
        if watched.cut_short:
            raise CutShort(
                f"It was still at work on {run} after {watched.seconds:.0f} s of CPU time, "
                "with no fault so far. This machine may be too slow, or the tiles too large."
            )
        if isinstance(error, TimeUp):
            error.args = (f"Stopped after {self.seconds:g} s.",)
        if finding := next(filter(None, (rule(run) for rule in self.rules)), None):
            return finding
        # The first input is round, and not square, so confused strides fail on it too.
        fine_when_round = bool(error and self.runs) and not self._unstored(self.runs[0])
        uses = run.uses if isinstance(error, TimeUp) else []
        finding = breakdown(watched, uses, fine_when_round=fine_when_round)
        if finding and not finding.cause and isinstance(error, OutOfBounds):
            return causes.explained(finding, TRAPS.get(run.label))
        return finding or conduct.malformed(run)

    def _unsafe(self, run: Run) -> Finding | None:
        return (
            conduct.touched_inputs(run) or faults.unsafe(run.watched) or faults.on_host(run.watched)
        )

    def _unstored(self, run: Run) -> Finding | None:
        if finding := faults.unstored(run.watched, run.uses, run.expected):
            cause = causes.of_any_fault(run.watched)
            if not cause and run.repeated:
                return run.repeated
            if not cause and finding.cause in (None, faults.GAPS):
                cause = causes.suspected(run.trace, Suspect.NEGATIVE_REMAINDER)
            return causes.explained(finding, cause)
        return conduct.handed_out_before(run)

    def _wrong(self, run: Run) -> Finding | None:
        tolerance = run.tolerance
        if not (finding := compare(run.result, run.expected, tolerance).fault):
            return None
        cause = causes.of_any_fault(run.watched)
        cause = cause or blamed(self.mistakes, [*self._right_before(run), run])
        cause = cause or next(filter(None, (clue(run) for clue in self.clues)), None)
        if not cause:
            cause = causes.of_wrong_values(run.watched, run.expected, tolerance)
            if trap := TRAPS.get(run.label):  # which says more, but has no line to point at
                cause = trap if cause is None else causes.explained(cause, trap)
        if not cause and self._right_before(run):
            cause = causes.spare_lanes_counted(run.trace)
        cause = cause or influence.stray(run, partial(self._outcome, run))
        return causes.explained(finding, cause)

    def _again(self, run: Run, inputs: Inputs, conditions: Conditions) -> Watched:
        steps = 3 * sum(work.steps for _, work in run.trace.launches) + _SAMPLE
        return self._watch(inputs, conditions, seconds=_A_MOMENT, steps=steps, strict=False)

    def _outcome(self, run: Run, inputs: Inputs) -> torch.Tensor | None:
        watched = self._again(run, inputs, run.watched.conditions)
        return None if watched.error else watched.trace.result.detach()

    def _wrong_so_far(self, run: Run) -> Finding | None:
        """In what the sampled programs stored, if nothing that did not run could change it."""
        _, work = run.trace.launches[-1]
        storage = run.trace.result.untyped_storage()
        writes = [
            access
            for access in work.accesses
            if access.kind != "load" and access.argument.tensor.untyped_storage() is storage
        ]
        if not writes or any(access.kind == "atomic" for access in work.accesses):
            return None
        is_settled = np.isin(
            places_of(run.trace.result), np.concatenate([a.places for a in writes])
        )
        settled = run.result.double().where(torch.from_numpy(is_settled), run.expected.double())
        finding = compare(settled, run.expected, run.tolerance).fault
        return finding and causes.explained(finding, causes.of_any_fault(run.watched))

    def _unsteady(self, run: Run) -> Finding | None:
        def is_wrong(watched: Watched) -> bool:
            return compare(watched.trace.result, run.expected, run.tolerance).fault is not None

        return reruns.unsteady(run.watched, partial(self._again, run, run.given), is_wrong)

    def _refused(self, run: Run) -> Finding | None:
        return self.objections.to(run.trace)

    def _right_before(self, run: Run) -> list[Run]:
        earlier = self.runs[: self.runs.index(run)] if run in self.runs else self.runs
        return [each for each in earlier if each.config == run.config]

    def _on(self, run: Run, finding: Finding, *, say_where_right: bool = False) -> Finding:
        seen = f"{finding.seen.strip()}\nTried on {run}."
        if say_where_right and (right := self._right_before(run)):
            seen += f" It was right on: {', '.join(earlier.label for earlier in right)}."
        return replace(finding, seen=seen)
