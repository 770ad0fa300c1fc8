"""A step's memory, from the lifetimes of its blocks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tutorlib.model_cost.lifetimes import Block
from tutorlib.model_cost.steps import Step

KINDS = WEIGHTS, STATE, GRADIENTS, SAVED, TEMPORARIES = (
    "weights",
    "optimizer state",
    "gradients",
    "saved activations",
    "temporaries",
)


@dataclass(frozen=True, eq=False)
class Memory:
    steps: Sequence[Step]
    blocks: Sequence[Block]

    @cached_property
    def timeline(self) -> dict[str, np.ndarray]:
        """The bytes of each kind while each step runs."""
        changes = {kind: np.zeros(len(self.steps) + 1, np.int64) for kind in KINDS}
        for block in self.blocks:
            own = changes[block.kind or TEMPORARIES]
            own[block.born] += block.nbytes
            own[int(min(block.freed, len(self.steps)))] -= block.nbytes
        held = {kind: each.cumsum()[:-1] for kind, each in changes.items()}
        held[TEMPORARIES] += [step.scratch for step in self.steps]
        return held

    @cached_property
    def peak(self) -> int:
        """The first step at which the most is held."""
        return int(np.sum([*self.timeline.values()], axis=0).argmax())

    def by_kind(self) -> dict[str, int]:
        return {kind: int(held[self.peak]) for kind, held in self.timeline.items()}

    def by_module(self, depth: int) -> dict[str, dict[str, int]]:
        at_the_peak = self.steps[self.peak]
        alive = [b for b in self.blocks if b.born <= self.peak < b.freed]
        parts = [(b.module, b.kind or TEMPORARIES, b.nbytes) for b in alive]
        parts.append((at_the_peak.module, TEMPORARIES, at_the_peak.scratch))
        found: dict[str, Counter[str]] = {}
        for module, kind, nbytes in parts:
            found.setdefault(".".join(module.split(".")[:depth]), Counter())[kind] += nbytes
        return {name: {kind: held[kind] for kind in KINDS} for name, held in found.items()}
