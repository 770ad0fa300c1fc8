"""Passes every access of an interpreted kernel through its `Memory`, and logs it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import triton.language as tl

from tutorlib.runtime.accesses import Moment
from tutorlib.runtime.errors import NotInterpreted
from tutorlib.runtime.launches import Work
from tutorlib.runtime.memory import Memory
from tutorlib.runtime.triton_adapter.internals import Handle, builder, patched
from tutorlib.runtime.whereabouts import running_line


def _as_integers(tile: Any) -> Any:
    """Triton's interpreter exchanges no floats."""
    bits = 8 * tile.data.itemsize
    return Handle(np.ascontiguousarray(tile.data).view(f"int{bits}"), getattr(tl, f"int{bits}"))


@contextmanager
def checked(memory: Memory, work: Work, axes: int, log: bool) -> Iterator[None]:
    load, store = builder.create_masked_load, builder.create_masked_store
    update, swap = builder.create_atomic_rmw, builder.create_atomic_cas

    def resolved(
        kind: str, pointers: Any, mask: Any, values: Any = None, order: str = "", update: str = ""
    ) -> tuple[Any, Any]:
        """The real addresses, and the mask under which it is safe to use them."""
        width = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
        moment = Moment(running_line(), work.barriers, work.reductions, order.lower(), update)
        real, accesses = memory.resolve(
            kind, builder.grid_idx[:axes], pointers.data, mask.data, width, values, moment
        )
        if log:
            work.accesses += accesses
        if not memory.holds_values:
            mask = Handle(np.zeros(real.shape, bool), tl.int1)
        return Handle(real, pointers.dtype), mask

    def checked_load(pointers: Any, mask: Any, *rest: Any, **named: Any) -> Any:
        order = "acquire" if named.get("is_volatile", rest[-1]) is True else ""
        return load(*resolved("load", pointers, mask, order=order), *rest, **named)

    def checked_store(pointers: Any, tile: Any, mask: Any, *rest: Any) -> Any:
        pointers, mask = resolved("store", pointers, mask, tile.data)
        return store(pointers, tile, mask, *rest)

    def checked_update(how: Any, pointers: Any, tile: Any, mask: Any, sem: Any, scope: Any) -> Any:
        pointers, mask = resolved("atomic", pointers, mask, tile.data, sem.name, how.name)
        if how.name != "XCHG":
            return update(how, pointers, tile, mask, sem, scope)
        old = update(how, pointers, _as_integers(tile), mask, sem, scope)
        return Handle(old.data.view(tile.data.dtype), tile.dtype)

    def checked_swap(pointers: Any, wanted: Any, tile: Any, sem: Any, scope: Any) -> Any:
        if not memory.holds_values:
            raise NotInterpreted("A compare-and-swap needs tensors that hold values.")
        every_lane = Handle(np.ones(1, bool), tl.int1)
        pointers, _ = resolved("atomic", pointers, every_lane, tile.data, sem.name, "CAS")
        return swap(pointers, wanted, tile, sem, scope)

    def barrier() -> None:
        work.barriers += 1

    with (
        patched(builder, create_masked_load=checked_load, create_masked_store=checked_store),
        patched(builder, create_atomic_rmw=checked_update, create_atomic_cas=checked_swap),
        patched(builder, create_barrier=barrier),
    ):
        yield
