"""Finds an input element that moves a wrong value, although the right value is free of it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from tutorlib.diagnosis.agreement import errors, widened
from tutorlib.diagnosis.copies import copies
from tutorlib.diagnosis.findings import Finding
from tutorlib.exercises.runs import Draw, Inputs, Run

Outcome = Callable[[Inputs], torch.Tensor | None]  # the answer's result, or None if it gave none
_NUDGE = 0.25


@dataclass(frozen=True)
class _Experiment:
    """Nudges elements of one input, and watches one element of the result."""

    run: Run
    outcome: Outcome
    input: int
    watched: tuple[int, ...]

    def unneeded(self) -> torch.Tensor:
        """The indices of the elements on which the right value has no slope."""
        leaf = self.run.wide[self.input].detach().requires_grad_()
        inputs = [leaf.clone() if n == self.input else x for n, x in enumerate(self.run.wide)]
        with torch.enable_grad():
            value = self.run.reference(*inputs)[self.watched]
        if not value.requires_grad:
            return torch.empty(0)
        (slope,) = torch.autograd.grad(value, leaf, materialize_grads=True)
        return (slope == 0).nonzero()

    def _nudged(self, indices: torch.Tensor) -> Inputs:
        inputs = tuple(copies(self.run.given))
        x = inputs[self.input].detach()
        x[tuple(indices.T)] += Draw(0)(len(indices), scale=_NUDGE).to(x.dtype)
        return inputs

    def movement(self, indices: torch.Tensor) -> float:
        """Of the answer's value, as a share of the largest. It is 0 if the right one moves too."""
        inputs = self._nudged(indices)
        right = self.run.reference(*map(widened, inputs))
        if errors(right, self.run.expected)[self.watched] > 1e-9:
            return 0.0
        result = self.outcome(inputs)
        if result is None or result.shape != right.shape:
            return 0.0
        return float(errors(result, self.run.result.double())[self.watched])

    def culprit(self) -> list[int] | None:
        suspects = self.unneeded()
        if not len(suspects) or self.movement(suspects) <= self.run.tolerance:
            return None
        while len(suspects) > 1:
            suspects = max(suspects.chunk(2), key=self.movement)
        return suspects[0].tolist() if self.movement(suspects) > self.run.tolerance / 10 else None


def stray(run: Run, outcome: Outcome) -> Finding | None:
    if not run.result.isfinite().all():
        return None
    off = errors(run.result, run.expected)
    worst = tuple(int(i) for i in np.unravel_index(int(off.argmax()), off.shape))
    for number, (name, x) in enumerate(run.inputs.items()):
        if not x.is_floating_point() or 0 in x.stride():
            continue
        if culprit := _Experiment(run, outcome, number, worst).culprit():
            seen = (
                f"Element {list(worst)} of the result changes with {name}{culprit}, and must not. "
                "Check the offsets, the masks and each loop's bounds."
            )
            return Finding("takes in values that it must not", seen)
    return None
