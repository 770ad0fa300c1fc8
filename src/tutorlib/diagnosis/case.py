"""What a caller of `report` brought, and the ways to run it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch

from tutorlib.diagnosis.agreement import Agreement, compare, in_float64, tolerance_for
from tutorlib.diagnosis.copies import copies
from tutorlib.runtime.conditions import Conditions
from tutorlib.runtime.launches import tensors_in
from tutorlib.tracing.watching import Watched, watch


@dataclass(frozen=True)
class Case:
    """The reference runs when it is first needed, and only once.

    With `autograd`, the function may use it, and its copies of the inputs require grad as they do.
    """

    fn: Callable[..., Any]
    inputs: Sequence[Any]
    reference: Callable[..., Any] | None
    autograd: bool = True

    def _copies(self, device: str | None = None) -> list[Any]:
        made = copies(self.inputs, device)
        for copy, original in zip(tensors_in(made), tensors_in(list(self.inputs)), strict=True):
            if self.autograd and original.requires_grad:
                copy.requires_grad_()
        return made

    def _call(self, *inputs: Any) -> Any:
        with torch.set_grad_enabled(self.autograd):
            return self.fn(*inputs)

    def on_copies(self, device: str | None = None) -> Callable[[], Any]:
        return partial(self._call, *self._copies(device))

    def watched(self, conditions: Conditions, *, seconds: float) -> Watched:
        """Each run draws the same random numbers."""
        with torch.random.fork_rng(devices=[]):
            return watch(self._call, self._copies(), conditions, seconds=seconds, strict=False)

    @cached_property
    def expected(self) -> tuple[Any, str]:
        assert self.reference
        # It may hold weights of its own, which are not float64, and autograd may help or hinder it.
        tries = [(wide, autograd) for wide in (True, False) for autograd in (True, False)]
        for wide, autograd in tries:
            try:
                with torch.set_grad_enabled(autograd), torch.random.fork_rng(devices=[]):
                    inputs = self._copies()
                    if wide:
                        return in_float64(self.reference, inputs), "the reference in float64"
                    return self.reference(*inputs), "the reference, which would not run in float64"
            except RuntimeError as error:
                failure = error
        raise failure

    def tolerance(self, result: Any, at_least: float = 1e-12) -> float:
        return max(tolerance_for(result, self.inputs), at_least)

    def judge(self, result: Any, at_least: float = 1e-12) -> Agreement:
        return compare(result, self.expected[0], self.tolerance(result, at_least))
