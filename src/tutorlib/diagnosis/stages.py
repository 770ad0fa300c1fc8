"""A trace cut into its launches, each with its own part of every buffer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from tutorlib.runtime.launches import Launch, tensors_in
from tutorlib.tracing.usage import Usage
from tutorlib.tracing.watching import Watched

_MINOR = 0.25  # of the elements of the largest buffer
_AS_MANY = 0.75  # more than the half that is left when two partial results are merged


@dataclass(frozen=True, eq=False)
class Stage:
    """One launch. `parts` gives, for each buffer that it touches, its own loads and stores."""

    number: int
    parts: dict[Usage, Usage]
    launch: Launch
    dot_flops: int
    in_backward: bool

    @cached_property
    def largest(self) -> int:
        """The most elements that it touches in one buffer."""
        sizes = (max(part.loads.elements, part.stores.elements) for part in self.parts.values())
        return max(sizes, default=0)

    @cached_property
    def bytes_loaded(self) -> int:
        return sum(part.loads.distinct_bytes for part in self.parts.values())

    @cached_property
    def dram_bytes(self) -> int:
        """What it moves if caches serve every repeat."""
        return self.bytes_loaded + sum(part.stores.distinct_bytes for part in self.parts.values())

    @cached_property
    def has_a_table(self) -> bool:
        """Whether it loads integers of the kinds that hold positions."""
        loaded = (part.tensor for part in self.parts.values() if not part.stores.nbytes)
        return any(x.dtype in (torch.int32, torch.int64) for x in loaded)

    def is_minor(self, elements: int) -> bool:
        """Whether so many are a weight, a scale or one number a row, which stay in a cache."""
        return elements <= _MINOR * self.largest

    def takes_twice(self, use: Usage) -> bool:
        """Whether the caller gave one tensor for two parameters, which the kernel cannot know."""
        arguments = tensors_in(list(self.launch.arguments.values()))
        return sum(x.data_ptr() == use.tensor.data_ptr() for x in arguments) > 1

    def reduces_into(self, use: Usage) -> bool:
        """Whether what it stores here sums up more than it holds."""
        return self.dot_flops > 0 or self.parts[use].stores.elements < _AS_MANY * self.largest

    def is_partial(self, use: Usage) -> bool:
        """Whether it may store shares of a sum here: reduced already, or beside its main result.

        In a small case each program may have one row, and so nothing to reduce yet.
        """
        others = (part.stores.elements for each, part in self.parts.items() if each is not use)
        return self.reduces_into(use) or not self.is_minor(max(others, default=0))

    def reduces(self, use: Usage) -> bool:
        """Whether it stores fewer elements than it loads from here."""
        stored = max(part.stores.elements for part in self.parts.values())
        return stored < _AS_MANY * self.parts[use].loads.elements


def stages_of(watched: Watched, uses: Sequence[Usage]) -> list[Stage]:
    stages = []
    for number, (launch, work) in enumerate(watched.trace.launches):
        parts = {
            use: replace(
                use, loads=use.loads.in_launch(number), stores=use.stores.in_launch(number)
            )
            for use in uses
        }
        touched = {use: part for use, part in parts.items() if part.asked}
        in_backward = number in watched.in_backward
        stages.append(Stage(number, touched, launch, work.dot_flops, in_backward))
    return stages
