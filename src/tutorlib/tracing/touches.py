"""Who touched which element, and how often. Pictures and findings both count with this."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from tutorlib.models.gpus import WARP
from tutorlib.models.warp import SECTOR
from tutorlib.runtime.accesses import Access
from tutorlib.tracing.tracer import Trace

UNTOUCHED = -1
_PLACE_BITS = 38


@dataclass(frozen=True, eq=False)
class Logged:
    """An access, with its own number and those of its program and launch, in the whole trace."""

    access: Access
    number: int
    program: int
    launch: int


def log_of(trace: Trace) -> list[Logged]:
    """Programs are counted through all launches, with axis 0 changing fastest."""
    log: list[Logged] = []
    before = 0
    for index, (launch, work) in enumerate(trace.launches):
        for access in work.accesses:
            program = before + int(np.ravel_multi_index(access.program, launch.grid, order="F"))
            log.append(Logged(access, len(log), program, index))
        before += math.prod(launch.grid)
    return log


def places_of(tensor: torch.Tensor) -> np.ndarray:
    """The byte of its storage at which each element starts."""
    offsets = np.array(int(tensor.storage_offset()))
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        offsets = offsets[..., None] + stride * np.arange(size)
    return offsets * tensor.element_size()


def paired(owners: np.ndarray, places: np.ndarray) -> np.ndarray:
    """One number for each (owner, place), to sort and compare them by."""
    return (owners << _PLACE_BITS) + places


def distinct(values: np.ndarray) -> int:
    return int(np.count_nonzero(np.diff(np.sort(values)))) + bool(values.size)


@dataclass(frozen=True, eq=False)
class Touches:
    """The loads or the stores of one buffer. Each array has one entry for each unmasked lane.

    `access` and `program` number those through the whole trace. So does `request`, which is a
    warp's part of an access in CUDA, and the whole of it in Triton.
    """

    places: np.ndarray
    access: np.ndarray
    request: np.ndarray
    program: np.ndarray
    launch: np.ndarray
    atomic: np.ndarray
    width: int

    @classmethod
    def of(cls, log: Sequence[Logged], width: int) -> "Touches":
        lanes = [entry.access.offsets.size for entry in log]

        def by_lane(values: list[int]) -> np.ndarray:
            return np.repeat(np.array(values, np.int64), lanes)

        def joined(parts: Iterable[np.ndarray]) -> np.ndarray:
            return np.concatenate([np.zeros(0, np.int64), *parts])

        warps = joined(np.broadcast_to(e.access.warps, e.access.offsets.shape) for e in log)
        return cls(
            places=joined(entry.access.places for entry in log),
            access=by_lane([entry.number for entry in log]),
            request=by_lane([WARP * entry.number for entry in log]) + warps,
            program=by_lane([entry.program for entry in log]),
            launch=by_lane([entry.launch for entry in log]),
            atomic=by_lane([entry.access.kind == "atomic" for entry in log]) > 0,
            width=width,
        )

    @property
    def nbytes(self) -> int:
        return self.places.size * self.width

    @cached_property
    def elements(self) -> int:
        """How many were touched, however often."""
        return distinct(self.places)

    @property
    def distinct_bytes(self) -> int:
        return self.elements * self.width

    @cached_property
    def sector_bytes(self) -> int:
        """The bytes in the sectors that each request touches, added up."""
        return SECTOR * distinct(paired(self.request, self.places // SECTOR))

    def times(self, tensor: torch.Tensor) -> np.ndarray:
        """How often each element of this view of the buffer was touched."""
        ordered, wanted = np.sort(self.places), places_of(tensor)
        return np.searchsorted(ordered, wanted, "right") - np.searchsorted(ordered, wanted, "left")

    def first(self, tensor: torch.Tensor, marks: np.ndarray) -> np.ndarray:
        """For each element of this view, the mark of the first lane to touch it, or UNTOUCHED."""
        places, lanes = np.unique(self.places, return_index=True)
        wanted = places_of(tensor)
        found = np.searchsorted(places, wanted)
        touched = np.append(places, -1)[found] == wanted
        return np.where(touched, np.append(marks[lanes], UNTOUCHED)[found], UNTOUCHED)

    def once_an_access(self) -> "Touches":
        """Without the lanes that repeat another lane of the same access."""
        return self.only(np.unique(paired(self.access, self.places), return_index=True)[1])

    def in_launch(self, number: int) -> "Touches":
        return self.only(slice(*np.searchsorted(self.launch, [number, number + 1])))

    def only(self, lanes: np.ndarray | slice) -> "Touches":
        return Touches(
            places=self.places[lanes],
            access=self.access[lanes],
            request=self.request[lanes],
            program=self.program[lanes],
            launch=self.launch[lanes],
            atomic=self.atomic[lanes],
            width=self.width,
        )


def sector_use(touches: Sequence[Touches]) -> float | None:
    """The share of the touched sectors' bytes that is asked for; None if nothing is touched."""
    moved = sum(each.sector_bytes for each in touches)
    return min(sum(each.nbytes for each in touches) / moved, 1.0) if moved else None
