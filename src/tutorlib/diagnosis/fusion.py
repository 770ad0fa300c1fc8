"""The bytes that fusing would save, where fusing is possible.

Programs of one launch cannot wait for each other. So where they must exchange values, as in the
merge of partial results, a launch has to end, and nothing before it can join anything after it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from tutorlib.diagnosis import waste
from tutorlib.diagnosis.findings import Finding
from tutorlib.diagnosis.stages import Stage
from tutorlib.tracing.operators import Operator
from tutorlib.tracing.touches import UNTOUCHED, Touches, distinct, paired
from tutorlib.tracing.usage import Usage

_EXPANDED = 1.5  # times the bytes that it is made from, as by dequantising


def _is_shared(stores: Touches) -> bool:
    """Whether programs add into the same elements, by atomics or under a lock."""
    by_program = distinct(paired(stores.program, stores.places))
    return bool(stores.atomic.any()) or by_program > stores.elements


@dataclass(frozen=True, eq=False)
class _Link:
    """The `loads` of a `later` launch, of elements that an `earlier` one `stored`, or else loaded.

    For each lane, `sources` has the earlier launch's program.
    """

    use: Usage
    earlier: Stage
    later: Stage
    stored: bool
    loads: Touches
    sources: np.ndarray

    @cached_property
    def _programs(self) -> tuple[int, int, int]:
        """The earlier ones, the later ones, and the pairs of them with an element in common."""
        readers = self.loads.program
        return distinct(self.sources), distinct(readers), distinct(paired(self.sources, readers))

    @property
    def _has_one_source(self) -> bool:
        """For each later program."""
        _, readers, pairs = self._programs
        return pairs == readers

    @property
    def _is_cut_alike(self) -> bool:
        """Whether both launches cut the buffer along one axis, and not into rows and columns."""
        sources, readers, pairs = self._programs
        return pairs < sources + readers

    @property
    def _has_dot(self) -> bool:
        return bool(self.earlier.dot_flops or self.later.dot_flops)

    @cached_property
    def is_exchange(self) -> bool:
        """Whether a later program needs what several earlier ones have worked out."""
        if not self.stored:
            return False
        if self.loads.atomic.any() or _is_shared(self.earlier.parts[self.use].stores):
            return True
        if self._has_one_source or self.later.dot_flops:
            return False
        if distinct(paired(self.loads.program, self.loads.places)) > self.loads.elements:
            return True  # as in a stencil's halo
        if self.earlier.dot_flops:
            return self.later.reduces(self.use)
        merges = self.earlier.is_partial(self.use) and self.later.reduces(self.use)
        return merges or self.earlier.reduces_into(self.use) or not self._is_cut_alike

    @property
    def is_avoidable(self) -> bool:
        """If no exchange lies between the two."""
        if self.earlier.in_backward != self.later.in_backward:
            return False
        if not self.stored:
            sources, readers, _ = self._programs
            alike = self._is_cut_alike and (sources > 1) == (readers > 1)
            return alike and not self._has_dot and not self.later.is_minor(self.loads.elements)
        if not self.later.dot_flops:
            return True
        if self.later.parts[self.use].stores.nbytes:  # it carries on with a sum
            return self._has_one_source
        # A matmul loads its operands many times, so it pays to prepare them once, unless they grow.
        grown = self.loads.distinct_bytes > _EXPANDED * self.earlier.bytes_loaded
        return grown and not self.earlier.dot_flops


def _links(use: Usage, stages: Sequence[Stage]) -> Iterator[_Link]:
    """Each element's link is to the last launch that stored it, or else to the last to load it."""
    stages = [stage for stage in stages if use in stage.parts]
    if len(stages) < 2:
        return
    places = np.sort(np.append(use.loads.places, use.stores.places))
    last_stage, last_program = np.full((2, places.size), UNTOUCHED)
    stored = np.zeros(places.size, bool)
    for index, stage in enumerate(stages):
        loads, stores = stage.parts[use].loads, stage.parts[use].stores
        read, written = (np.searchsorted(places, each.places) for each in (loads, stores))
        for earlier in np.setdiff1d(last_stage[read], [UNTOUCHED]):
            for was_stored in (True, False):
                lanes = (last_stage[read] == earlier) & (stored[read] == was_stored)
                if lanes.any():
                    sources = last_program[read[lanes]]
                    yield _Link(use, stages[earlier], stage, was_stored, loads.only(lanes), sources)
        fresh = ~stored[read]
        last_stage[read[fresh]], last_program[read[fresh]] = index, loads.program[fresh]
        last_stage[written], last_program[written], stored[written] = index, stores.program, True


def _finished_by(call: Operator, stages: Sequence[Stage]) -> Iterator[tuple[Stage, Usage]]:
    """The partial results, statistics or shared sums that this operator takes from a launch."""
    for stage in stages:
        for use, part in stage.parts.items():
            if part.stores.nbytes and use.tensor.untyped_storage() in call.sources:
                merges = call.written < call.read and stage.is_partial(use)
                if merges or stage.is_minor(part.stores.elements) or _is_shared(part.stores):
                    yield stage, use


def between_launches(
    stages: Sequence[Stage], uses: Sequence[Usage], calls: Sequence[Operator]
) -> Iterator[Finding]:
    links = [link for use in uses for link in _links(use, stages)]
    exchanges = {(link.earlier.number, link.later.number) for link in links if link.is_exchange}
    for call in calls:
        exchanges |= {(stage.number, stage.number + 1) for stage, _ in _finished_by(call, stages)}
    saved: Counter[Usage] = Counter()
    for link in links:
        first, last = link.earlier.number, link.later.number
        if link.is_avoidable and not any(first <= a and b <= last for a, b in exchanges):
            saved[link.use] += link.loads.distinct_bytes
    for use, loaded in saved.items():
        if use.role == "temporary":
            yield replace(waste.stored_for_nothing(use), wasted=2 * loaded)
        elif use.stores.nbytes > use.stores.distinct_bytes:
            yield replace(waste.revisited_output(use), wasted=2 * loaded)
        elif use.role == "output":
            seen = (
                f"{use.name} is stored by one launch, and read back by the next. Do their work in "
                "one kernel, which stores it and goes on with the same tile."
            )
            yield Finding("result read back", seen, waste.times_map(use, use.loads, "read"), loaded)
        else:
            yield waste.read_again(use, loaded, by_one_program=False)


def _without_epilogues(calls: Sequence[Operator], stages: Sequence[Stage]) -> Iterator[Operator]:
    """An epilogue finishes what programs had to share, or goes on from another epilogue."""
    finished: dict[torch.UntypedStorage, int] = {}
    for call in calls:
        taken = [use.tensor.numel() for _, use in _finished_by(call, stages)]
        taken += [finished.get(source, 0) for source in call.sources]
        if max(call.read, call.written) <= max(taken, default=0):
            finished |= dict.fromkeys(call.results, call.written)
        else:
            yield call


def left_to_pytorch(stages: Sequence[Stage], calls: Sequence[Operator]) -> Iterator[Finding]:
    """The operators on large tensors, except those that finish what programs had to share."""
    main = max(stages, key=lambda stage: stage.largest)
    large = [
        call
        for call in _without_epilogues(calls, stages)
        if not (call.sets_grad or main.is_minor(max(call.read, call.written)))
    ]
    if large:
        names = ", ".join(dict.fromkeys(call.name for call in large))
        moved = sum(call.nbytes for call in large)
        seen = (
            f"Its operators ({names}) make trips of their own, of about {moved:,} bytes. "
            "Do that work in a kernel, as it loads or stores the values."
        )
        yield Finding(waste.LEFT_TO_PYTORCH, seen, wasted=moved)
