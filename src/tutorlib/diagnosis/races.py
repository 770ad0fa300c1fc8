"""Races in a Triton launch: between its programs, and between the lanes of one.

The tracer runs programs in turn, and all of a tile's lanes at once. A GPU does neither. So two
accesses to one element, of which one writes, need a barrier or a lock between them, or must both
be atomic.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tutorlib.diagnosis.findings import FINE, WORSE, Finding, Map, shape_text
from tutorlib.runtime.accesses import Access, Argument
from tutorlib.tracing.touches import distinct, paired, places_of
from tutorlib.tracing.tracer import Trace
from tutorlib.tracing.usage import Usage

_BOTH_WRITE = "two programs write one element"
_NO_BARRIER = "no barrier"
_LARGEST_PICTURE = 2**22
_MOSTLY_REPEATED = 1.5  # times
_IN_NO_ORDER = (
    "The tracer runs programs in turn. A GPU does not, so the result would depend on timing."
)
_OWN_POSITIONS = "Each program needs positions of its own, from tl.program_id."


@dataclass(frozen=True)
class _Meeting:
    """Two of a launch's accesses, by number, and the places that they share."""

    first: int
    second: int
    places: np.ndarray


def _nearest(is_wanted: np.ndarray, places: np.ndarray) -> np.ndarray:
    """For each of these sorted lanes, the last wanted one before it at the same place, or -1."""
    latest = np.maximum.accumulate(np.where(is_wanted, np.arange(places.size), -1))
    before = np.concatenate([[-1], latest[:-1]])
    return np.where(places[before] == places, before, -1)


def _pairs(kinds: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each lane with the nearest on either side that writes its place, unless both are atomic."""
    earlier, later, lanes = [], [], np.arange(places.size)
    for writes, minds in (("store", lanes), ("atomic", lanes[kinds == "load"])):
        before = _nearest(kinds == writes, places)[minds]
        after = _nearest(kinds[::-1] == writes, places[::-1])[::-1][minds]
        earlier += [before[before >= 0], minds[after >= 0]]
        later += [minds[before >= 0], places.size - 1 - after[after >= 0]]
    return np.concatenate(earlier), np.concatenate(later)


def _meetings(accesses: Sequence[Access], numbers: list[int]) -> Iterator[_Meeting]:
    """Among these accesses to one storage. Stores of one same value cannot go wrong."""
    chosen = [accesses[number] for number in numbers]
    places = np.concatenate([access.places for access in chosen])
    if distinct(places) == places.size:
        return
    order = np.argsort(places, kind="stable")

    def by_lane(each: Sequence[Any]) -> np.ndarray:
        parts = (np.broadcast_to(x, a.offsets.shape) for x, a in zip(each, chosen, strict=True))
        return np.concatenate(list(parts))[order]

    places, number, kinds = places[order], by_lane(numbers), by_lane([a.kind for a in chosen])
    values = by_lane([0 if a.values is None else a.values for a in chosen])
    # Which thread has a lane is known only in this: the same one, in tiles of the same shape.
    owners = [(a.program, a.tile, a.kind if _is_read_by_all(a) else "") for a in chosen]
    owner, lane = by_lane([hash(owner) for owner in owners]), by_lane([a.lanes for a in chosen])
    i, j = _pairs(kinds, places)
    is_repeat = (kinds[i] == "store") & (kinds[j] == "store")
    is_repeat &= np.isclose(values[i], values[j], rtol=0, atol=0, equal_nan=True)
    matters = ~is_repeat & ((owner[i] != owner[j]) | (lane[i] != lane[j]))
    i, j = i[matters], j[matters]
    keys = paired(number[j], number[i])
    by_key = np.argsort(keys, kind="stable")
    for group in np.split(by_key, np.flatnonzero(np.diff(keys[by_key])) + 1) if i.size else ():
        yield _Meeting(int(number[i[group[0]]]), int(number[j[group[0]]]), places[i[group]])


def _is_read_by_all(access: Access) -> bool:
    """Every thread loads a single number, and only one stores it."""
    return access.kind == "load" and access.tile == (1,)


class _Launch:
    def __init__(self, accesses: Sequence[Access]) -> None:
        self.accesses = accesses

    @cached_property
    def _learned(self) -> dict[tuple[int, ...], list[tuple[int, dict[tuple[int, ...], int]]]]:
        """For each program, at each acquire: the last release that it knows of from each other."""
        learned: dict[Any, list[tuple[int, dict[Any, int]]]] = {}
        left: dict[Any, dict[Any, int]] = {}
        for number, access in enumerate(self.accesses):
            if not access.is_signal:
                continue
            flag = access.argument.tensor.untyped_storage(), int(access.places[0])
            steps = learned.setdefault(access.program, [(-1, {})])
            if "acquire" in access.moment.order:
                steps.append((number, _latest(steps[-1][1], left.get(flag, {}))))
            if "release" in access.moment.order:
                left[flag] = _latest(left.get(flag, {}), steps[-1][1]) | {access.program: number}
        return learned

    def _release_between(self, meeting: _Meeting) -> Access | None:
        """The atomic by which the first access's program let the second's go on."""
        first, second = self.accesses[meeting.first], self.accesses[meeting.second]
        until = meeting.second + (second.kind == "load")  # which may itself be the wait
        known = [known for at, known in self._learned.get(second.program, ()) if at < until]
        release = known[-1].get(first.program, -1) if known else -1
        return self.accesses[release] if release >= meeting.first else None

    def between_programs(self, meeting: _Meeting) -> tuple[str, str] | None:
        """The cause and the advice, if they race."""
        first, second = self.accesses[meeting.first], self.accesses[meeting.second]
        if first.program == second.program:
            return None
        if release := self._release_between(meeting):
            is_pending = first.kind != "load" and first.tile != (1,)
            if not is_pending or release.moment.barriers > first.moment.barriers:
                return None
            return _NO_BARRIER, (
                "written under a lock or a flag. But one thread lets go of that while others may "
                "still be writing. Put tl.debug_barrier() before this atomic.\n"
                f"{release.moment.line}"
            )
        advice = _OWN_POSITIONS
        if any(access.is_signal for access in self.accesses):
            advice = (
                "A lock or a flag helps only if one program sets it after its access and the other "
                'waits for it before its own, and neither has sem="relaxed".'
            )
        elif "atomic" in (first.kind, second.kind):
            advice = "An atomic is safe only beside atomics. Do the rest in a launch of its own."
        elif first.kind != second.kind:
            advice += " To add up the work of several, use tl.atomic_add or a second launch."
        if "load" in (first.kind, second.kind):
            how = f"stored by a program, loaded by another. {_IN_NO_ORDER} {advice}"
            return "one program reads what another writes", how
        return _BOTH_WRITE, f"stored by more than one program. {_IN_NO_ORDER} {advice}"

    def between_lanes(self, meeting: _Meeting) -> tuple[str, str] | None:
        first, second = self.accesses[meeting.first], self.accesses[meeting.second]
        if first is second:
            return "lanes of one store share an address", (
                "given different values by lanes of one store, and on a GPU any of them may win. "
                "Give each lane an element of its own, or add them up with tl.atomic_add."
            )
        if first.program != second.program or first.moment.barriers < second.moment.barriers:
            return None
        if first.kind == "load":
            # In another shape, or after a reduction, the store most likely waits for that value.
            has_waited = first.moment.reductions < second.moment.reductions
            if has_waited or first.tile != second.tile or first.tile == (1,):
                return None
        elif _is_read_by_all(second) and first.tile == (1,) and not self._spreads(meeting.second):
            return None
        return _NO_BARRIER, (
            "written by one lane and touched by another of the same program. Those lanes are "
            "spread over many threads, which do not keep in step. Put tl.debug_barrier() between "
            "the two accesses, or keep the values in registers."
        )

    def _spreads(self, number: int) -> bool:
        """Whether its program goes on to write a whole tile, which other threads take part in."""
        program = self.accesses[number].program
        later = (access for access in self.accesses[number:] if access.program == program)
        return any(access.kind != "load" and access.tile != (1,) for access in later)

    def race(self) -> Finding | None:
        by_storage: dict[Any, list[int]] = {}
        for number, access in enumerate(self.accesses):
            by_storage.setdefault(access.argument.tensor.untyped_storage(), []).append(number)
        meetings = [
            meeting
            for numbers in by_storage.values()
            if any(self.accesses[number].kind != "load" for number in numbers)
            for meeting in _meetings(self.accesses, numbers)
        ]
        for judge in (self.between_programs, self.between_lanes):
            for meeting in meetings:
                if found := judge(meeting):
                    return self._finding(meeting, *found)
        return None

    def _finding(self, meeting: _Meeting, cause: str, how: str) -> Finding:
        pair = self.accesses[meeting.first], self.accesses[meeting.second]
        lines = dict.fromkeys(str(access.moment.line) for access in pair)
        return _raced(pair[0].argument, np.unique(meeting.places), cause, "\n".join([how, *lines]))


def _latest(ours: dict[Any, int], theirs: dict[Any, int]) -> dict[Any, int]:
    return ours | {program: n for program, n in theirs.items() if n > ours.get(program, -1)}


def _raced(argument: Argument, places: np.ndarray, cause: str, how: str) -> Finding:
    seen = f"In one launch, part of {argument.name} ({shape_text(places.shape)}) is {how}"
    if argument.tensor.numel() > _LARGEST_PICTURE:
        return Finding(cause, seen)
    marks = np.where(np.isin(places_of(argument.tensor), places), WORSE, FINE)
    key = {FINE: "not in this race", WORSE: "in this race"}
    return Finding(cause, seen, Map(f"The race in {argument.name}", marks, key))


def race(trace: Trace) -> Finding | None:
    """CUDA's interpreter looks for its own, thread by thread."""
    launches = (_Launch(work.accesses) for launch, work in trace.launches if not launch.is_cuda)
    return next(filter(None, (launch.race() for launch in launches)), None)


def repeated(trace: Trace, uses: Sequence[Usage]) -> Finding | None:
    """Much of the work is done by several programs, which is safe only since they agree."""
    if trace.is_cuda or any(access.is_signal for access in trace.accesses):
        return None
    stored, needed, worst = 0, 0, None
    for use in uses:
        stores, plain = use.stores, ~use.stores.atomic
        by_program = np.unique(paired(stores.program, stores.places)[plain], return_index=True)[1]
        keys = paired(stores.launch, stores.places)[plain][by_program]
        _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
        stored, needed = stored + keys.size, needed + counts.size
        places = stores.places[plain][by_program][firsts[counts > 1]]
        if places.size > (worst[1].size if worst else 0):
            worst = Argument(use.name, use.tensor), places
    if not worst or stored < _MOSTLY_REPEATED * needed:
        return None
    return _raced(*worst, _BOTH_WRITE, f"stored by more than one program. {_OWN_POSITIONS}")
