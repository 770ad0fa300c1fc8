"""A trace sorted by buffer: who loaded and stored each element, through all launches and views."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import torch

from tutorlib.models.warp import SECTOR
from tutorlib.tracing.footprint import program_numbers
from tutorlib.tracing.launches import tensors_in
from tutorlib.tracing.memory import Access, Argument
from tutorlib.tracing.tracer import Trace

_PLACE_BITS = 40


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

    `access` and `program` number those through the whole trace.
    """

    places: np.ndarray
    access: np.ndarray
    program: np.ndarray
    launch: np.ndarray
    atomic: np.ndarray
    width: int

    @property
    def nbytes(self) -> int:
        return self.places.size * self.width

    @cached_property
    def distinct_bytes(self) -> int:
        return distinct(self.places) * self.width

    @cached_property
    def sector_bytes(self) -> int:
        """The bytes in the sectors that each access touches, added up."""
        return SECTOR * distinct(paired(self.access, self.places // SECTOR))

    def times(self, tensor: torch.Tensor) -> np.ndarray:
        """How often each element of this view of the buffer was touched."""
        ordered, wanted = np.sort(self.places), places_of(tensor)
        return np.searchsorted(ordered, wanted, "right") - np.searchsorted(ordered, wanted, "left")


def sector_use(*touches: Touches) -> float | None:
    """The share of the touched sectors' bytes that is asked for; None if nothing is touched."""
    moved = sum(each.sector_bytes for each in touches)
    return min(sum(each.nbytes for each in touches) / moved, 1.0) if moved else None


@dataclass(frozen=True, eq=False)
class Usage:
    """One buffer. Its `role` is "input" (even if updated), "output", "temporary" or "unread"."""

    name: str
    role: str
    tensor: torch.Tensor
    loads: Touches
    stores: Touches

    @property
    def asked(self) -> int:
        return self.loads.nbytes + self.stores.nbytes

    @property
    def needed(self) -> int:
        """The bytes with every element moved once, and nothing handed on through memory."""
        if self.role == "temporary":
            return 0
        return self.stores.distinct_bytes + self.loads.distinct_bytes * (self.role == "input")


_Logged = tuple[int, int, int, Access]  # with the numbers of access, program and launch


def _touches(logged: list[_Logged], width: int) -> Touches:
    places = [np.zeros(0, np.int64)]
    for *_, access in logged:
        tensor = access.argument.tensor
        places.append((access.offsets + int(tensor.storage_offset())) * tensor.element_size())
    rows = [(*numbers, access.kind == "atomic") for *numbers, access in logged]
    lanes = [access.offsets.size for *_, access in logged]
    access_, program, launch, atomic = np.repeat(
        np.array(rows, np.int64).reshape(-1, 4).T, lanes, axis=1
    )
    return Touches(np.concatenate(places), access_, program, launch, atomic > 0, width)


def _holds(tensor: torch.Tensor, view: torch.Tensor) -> bool:
    """Whether `view` starts at one of this tensor's elements."""
    start = np.array([int(view.storage_offset()) - int(tensor.storage_offset())])
    same = view.untyped_storage() is tensor.untyped_storage()
    return same and bool(Argument("", tensor).contains(start)[0])


def usages(trace: Trace, given: Sequence[torch.Tensor], names: Sequence[str] = ()) -> list[Usage]:
    """Every buffer that the trace touched: each of the `given` tensors, and each other storage.

    Those that have no name in `names` go by the name of the kernel's parameter.
    """

    @cache
    def buffer(argument: Argument) -> int | torch.UntypedStorage:
        owners = (index for index, x in enumerate(given) if _holds(x, argument.tensor))
        return next(owners, argument.tensor.untyped_storage())

    launches = [index for index, (_, work) in enumerate(trace.launches) for _ in work.accesses]
    logs: dict[int | torch.UntypedStorage, list[_Logged]] = {}
    numbered = enumerate(zip(program_numbers(trace), launches, trace.accesses, strict=True))
    for number, (program, launch, access) in numbered:
        logs.setdefault(buffer(access.argument), []).append((number, program, launch, access))

    returned = {tensor.untyped_storage(): tensor for tensor in tensors_in(trace.result)}
    found = []
    for key, log in logs.items():
        first = log[0][3]
        name, tensor = first.argument.name, first.argument.tensor
        loads, stores = (
            _touches([entry for entry in log if entry[3].kind != other], tensor.element_size())
            for other in ("store", "load")
        )
        role = "input" if first.kind == "load" or not stores.nbytes else "output"
        if isinstance(key, int):
            name, tensor = names[key] if names else name, given[key]
        elif stores.nbytes and key in returned:
            role, tensor = "output", returned[key]
        elif role == "output":
            role = "unread" if loads.atomic.all() else "temporary"
        found.append(Usage(name, role, tensor, loads, stores))
    return found
