"""What would make a step fit. Each answer comes from analysing the changed step."""

from dataclasses import dataclass
from typing import Any, Protocol

import torch

from tutorlib.model_cost import memory
from tutorlib.model_cost.training import Recipe
from tutorlib.models import Hardware


class Analysed(Protocol):
    """What the search needs of a `StepAnalysis`."""

    @property
    def recipe(self) -> Recipe: ...
    @property
    def hardware(self) -> Hardware: ...
    @property
    def latency_s(self) -> float: ...
    @property
    def memory(self) -> dict[str, int]: ...
    @property
    def peak_bytes(self) -> int: ...
    @property
    def room(self) -> float: ...
    @property
    def fits(self) -> bool: ...
    def changed(self, **changes: Any) -> "Analysed": ...


@dataclass(frozen=True)
class Remedy:
    """`changes` are the arguments of `changed`. `slowdown` is an example's time over what it was.

    One that could not be tried has no `step`, and says `why_not`.
    """

    name: str
    changes: dict[str, Any]
    step: Analysed | None
    slowdown: float = float("nan")
    why_not: str = ""

    @property
    def fits(self) -> bool:
        return self.step is not None and self.step.fits


def _batch_of(step: Analysed) -> int:
    return step.recipe.batch or step.recipe.given_batch


class _Trials:
    def __init__(self, whole: Analysed) -> None:
        self.whole, self.nothing = whole, Remedy("", {}, whole, 1.0)

    def adding(self, start: Remedy, name: str, **more: Any) -> Remedy:
        name, changes = f"{start.name}, {name}".removeprefix(", "), start.changes | more
        try:
            step = self.whole.changed(**changes)
        except Exception as error:  # a model may fail in any way when it is changed
            return Remedy(name, changes, None, why_not=str(error).partition("\n")[0])
        before, after = (each.latency_s / _batch_of(each) for each in (self.whole, step))
        return Remedy(name, changes, step, after / before)

    def in_16_bits(self) -> list[Remedy]:
        recipe, machine = self.whole.recipe, self.whole.hardware
        if recipe.dtype or all(x.itemsize < 4 for x in recipe.model.parameters()):
            return []
        has_bf16 = machine.rate("bf16") == machine.rate("fp16")
        name, dtype = ("bf16", torch.bfloat16) if has_bf16 else ("fp16", torch.float16)
        weights = self.adding(self.nothing, f"{name} weights", dtype=dtype, autocast=None)
        if recipe.autocast:
            return [weights]
        return [self.adding(self.nothing, f"{name} autocast", autocast=dtype), weights]

    def with_checkpoints(self, start: Remedy) -> list[Remedy]:
        if self.whole.recipe.checkpointing:
            return []
        return [self.adding(start, "checkpointing", checkpointing=True)]

    def with_a_smaller_batch(self, start: Remedy) -> list[Remedy]:
        """The largest that fits, or a batch of 1 if none does."""
        if _batch_of(self.whole) == 1 or start.fits:
            return []
        low, high = self.adding(start, "a batch of 1", batch=1), start
        while low.fits and low.step and high.step:
            if (gap := _batch_of(high.step) - _batch_of(low.step)) == 1:
                break
            # The peak is nearly a straight line in the batch, so aim at where it meets the limit.
            spare = self.whole.room - low.step.peak_bytes
            more = int(gap * spare / (high.step.peak_bytes - low.step.peak_bytes))
            batch = _batch_of(low.step) + min(max(more, 1), gap - 1)
            between = self.adding(start, f"a batch of {batch}", batch=batch)
            low, high = (between, high) if between.fits else (low, between)
        return [low]


def _is_hopeless(step: Analysed) -> bool:
    """Neither checkpoints nor the batch touch these."""
    return step.memory[memory.WEIGHTS] + step.memory[memory.STATE] > step.room


def find_remedies(whole: Analysed) -> list[Remedy]:
    """Each change alone. Until one is enough, they are then put together, with the batch last."""
    trials = _Trials(whole)
    precisions, checkpoints = trials.in_16_bits(), trials.with_checkpoints(trials.nothing)
    found = [*precisions, *checkpoints, *trials.with_a_smaller_batch(trials.nothing)]
    for start in precisions or checkpoints:
        if not start.step or _is_hopeless(start.step) or any(remedy.fits for remedy in found):
            continue
        both = [r for r in trials.with_checkpoints(start) if r.step] if precisions else []
        found += [*both, *trials.with_a_smaller_batch(both[0] if both else start)]
    return found
