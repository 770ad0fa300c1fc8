"""What Triton leaves undefined: masked lanes with no `other`, free orders, and false hints."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import triton.language as tl

from tutorlib.runtime.conditions import in_force
from tutorlib.runtime.launches import Suspect, Work
from tutorlib.runtime.triton_adapter.internals import Handle, builder, patched

# With every byte one of these, any type of float is NaN, very large, or very far below zero.
_RUBBISH = np.array([0xFF, 0x7B, 0xFB], np.uint8)


def _rubbish(like: np.ndarray) -> np.ndarray:
    each_byte = np.resize(_RUBBISH, like.size).repeat(like.itemsize)
    return each_byte.view(like.dtype).reshape(like.shape)


def _run_starts(tile: Any) -> np.ndarray:
    """What tl.multiple_of speaks of: the first of each run of neighbours."""
    data = tile.handle.data.astype(np.int64)
    step = max(tile.dtype.element_ty.primitive_bitwidth // 8, 1) if tile.dtype.is_ptr() else 1
    return data[np.diff(data, prepend=data[0]) != step]


@contextmanager
def undefined(work: Work) -> Iterator[None]:
    """Note each line that meets one. On those that are to be unkind, make it turn out badly."""
    load, reshape, cat = builder.create_masked_load, builder.create_reshape, builder.create_cat
    multiple_of = tl.multiple_of

    def masked_load(pointers: Any, mask: Any, other: Any, *rest: Any, **named: Any) -> Any:
        tile = load(pointers, mask, other, *rest, **named)
        is_undefined = other is None and not np.all(mask.data)
        if is_undefined and work.suspect(Suspect.NO_OTHER) in in_force().unkind:
            return Handle(np.where(mask.data, tile.data, _rubbish(tile.data)), tile.dtype)
        return tile

    def reordered(tile: Any) -> Any:
        if work.suspect(Suspect.ANY_ORDER) not in in_force().unkind:
            return tile
        return Handle(np.flip(tile.data).copy(), tile.dtype)

    def reshaped(tile: Any, shape: Any, may_reorder: Any) -> Any:
        result = reshape(tile, shape, may_reorder)
        return reordered(result) if may_reorder else result

    def hinted(input: Any, values: Any) -> Any:
        result = multiple_of(input, values)
        factor = int(values[0] if isinstance(values, list | tuple) else values)
        is_a_row = isinstance(input, tl.tensor) and len(input.shape) <= 1
        if is_a_row and (_run_starts(input) % factor).any():
            work.suspect(Suspect.FALSE_HINT)
        return result

    with (
        patched(builder, create_masked_load=masked_load, create_reshape=reshaped),
        patched(builder, create_cat=lambda first, second: reordered(cat(first, second))),
        patched(tl, multiple_of=hinted),
    ):
        yield
