"""The memory that an interpreted kernel sees.

Each tensor argument gets a made-up address, far from all others. A pointer therefore tells which
argument it came from, even when it has run into a neighbour that shares the same storage, and no
address reaches real memory before it has been checked.
"""

import ctypes

import numpy as np
import torch

from tutorlib.runtime.accesses import VERBS, Access, Argument, Moment, who
from tutorlib.runtime.devices import addressed
from tutorlib.runtime.errors import NotInterpreted, OutOfBounds

_SLOT_BITS = 48
_REAL = -1  # the slot of an address that was not made up
_LOWEST_ADDRESS = 2**16
_ALLOCATION_ALIGNMENT = 512  # of PyTorch's CUDA allocator


class Memory:
    """The address space of one launch. CUDA tensors are worked on in a copy on the host."""

    def __init__(self) -> None:
        self.slots: list[tuple[Argument, int, int]] = []  # with made-up and real address
        self._copies: dict[int, tuple[torch.UntypedStorage, torch.UntypedStorage]] = {}
        self._written: set[int] = set()
        self._tabled: dict[int, int] = {}
        self.holds_values = True

    def place(self, name: str, tensor: torch.Tensor) -> int:
        """Make `tensor` addressable, and return the address that the kernel should see."""
        start = int(tensor.storage_offset()) * tensor.element_size()
        storage = tensor.untyped_storage()
        if tensor.is_meta:
            self.holds_values = False
        elif tensor.device.type != "cpu":
            if storage.data_ptr() not in self._copies:
                self._copies[storage.data_ptr()] = storage, storage.cpu()
            storage = self._copies[storage.data_ptr()][1]
        middle = (2 * len(self.slots) + 3) << (_SLOT_BITS - 1)
        address = middle + start % _ALLOCATION_ALIGNMENT
        self.slots.append((Argument(name, tensor), address, storage.data_ptr() + start))
        return address

    def resolve(
        self,
        kind: str,
        program: tuple[int, ...],
        pointers: np.ndarray,
        mask: np.ndarray,
        width: int,
        values: np.ndarray | None,
        moment: Moment,
    ) -> tuple[np.ndarray, list[Access]]:
        """Check the unmasked `pointers`, and return their real addresses and what they touch."""
        lanes = np.flatnonzero(np.broadcast_to(mask, pointers.shape))
        active = pointers.take(lanes).astype(np.int64)
        real = np.zeros(pointers.shape, np.uint64)
        accesses = []
        if (self.slots_of(active) == _REAL).any():
            active = self._from_a_table(active)
        slots = self.slots_of(active)
        for slot in slots[:1] if (slots == slots[:1]).all() else np.unique(slots):
            if not 0 <= slot < len(self.slots):
                raise OutOfBounds(
                    f"{who(program)} would {kind} through a pointer that comes from none of the "
                    "kernel's tensor arguments."
                )
            argument, address, real_address = self.slots[slot]
            mine = slots == slot
            distance = active[mine] - address
            itemsize = argument.tensor.element_size()
            offsets = distance // itemsize
            inside = argument.contains(offsets)
            if width > itemsize:
                inside &= argument.contains((distance + width - 1) // itemsize)
            access = Access(
                kind,
                program,
                argument,
                offsets,
                nbytes=offsets.size * width,
                masked_lanes=pointers.size - lanes.size,
                tile=pointers.shape,
                lanes=lanes[mine],
                values=None if values is None else values.take(lanes[mine]),
                moment=moment,
            )
            if not inside.all():
                raise _outside(access, offsets[~inside])
            if kind != "load":
                self._written.add(argument.tensor.untyped_storage().data_ptr())
            active[mine] = distance + real_address
            accesses.append(access)
        real.put(lanes, active)
        return real, accesses

    def _from_a_table(self, pointers: np.ndarray) -> np.ndarray:
        """Made-up addresses for real ones, of tensors whose `data_ptr` the launcher took."""
        if not addressed() and pointers.min() > _LOWEST_ADDRESS:
            raise NotInterpreted(
                "This follows a pointer from a table that was made before the call, which is "
                "beyond the tracer. Make the table in the function that is traced."
            )
        for tensor in addressed():
            start = tensor.data_ptr()
            inside = Argument("", tensor).contains((pointers - start) // tensor.element_size())
            if inside.any():
                if id(tensor) not in self._tabled:
                    name = f"tensor {len(self._tabled)} of a table"
                    self._tabled[id(tensor)] = self.place(name, tensor)
                pointers = np.where(inside, pointers - start + self._tabled[id(tensor)], pointers)
        return pointers

    def slots_of(self, pointers: np.ndarray) -> np.ndarray:
        return (pointers >> _SLOT_BITS) - 1

    def bytes_of(self, slot: int, *, writing: bool) -> np.ndarray:
        """The storage of a tensor that has values, for a caller that checks its own accesses."""
        argument, _, real_address = self.slots[slot]
        tensor, storage = argument.tensor, argument.tensor.untyped_storage()
        if writing:
            self._written.add(storage.data_ptr())
        first = real_address - int(tensor.storage_offset()) * tensor.element_size()
        return np.asarray(memoryview((ctypes.c_uint8 * storage.nbytes()).from_address(first)))

    def write_back(self) -> None:
        for key in self._written & self._copies.keys():
            original, copy = self._copies[key]
            original.copy_(copy)


def _outside(access: Access, offsets: np.ndarray) -> OutOfBounds:
    name, tensor = access.argument.name, access.argument.tensor
    verb = VERBS[access.kind]
    error = OutOfBounds(
        f"{who(access.program)} would {verb} {name} at offset {offsets[0]}, outside that tensor "
        f"(shape {tuple(tensor.shape)}, strides {tensor.stride()}). Lanes outside: {offsets.size}. "
        "Check the mask and the strides."
    )
    error.access = access
    return error
