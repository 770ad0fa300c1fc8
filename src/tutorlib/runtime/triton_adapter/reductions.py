"""Reductions and scans with a function of the user's, as trees over whole tiles.

That is the order on a GPU, where Triton's interpreter goes from left to right, one lane at a time.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from triton.runtime import interpreter

from tutorlib.runtime.errors import KernelRuleError
from tutorlib.runtime.launches import Suspect, Work
from tutorlib.runtime.triton_adapter.internals import patched

Arrays = list[np.ndarray]


def _as_tiles(operation: Any, arrays: Arrays, like: Any) -> list[Any]:
    return [operation.to_tensor(x, tile.dtype) for x, tile in zip(arrays, like, strict=True)]


def _combined(operation: Any, tiles: Any, left: Arrays, right: Arrays) -> Arrays:
    results = operation.combine_fn(*_as_tiles(operation, left + right, [*tiles, *tiles]))
    results = results if isinstance(results, tuple) else (results,)
    as_tile = interpreter.interpreter_semantic.to_tensor
    return [np.broadcast_to(as_tile(x).handle.data, left[0].shape) for x in results]


def _depends_on_order(operation: Any, tiles: Any, arrays: Arrays) -> bool:
    """Whether four of the lanes come to something else from right to left than in a tree."""
    a, b, c, d = ([x[lane : lane + 1] for x in arrays] for lane in range(4))
    join = partial(_combined, operation, tiles)
    pairs = zip(join(join(a, b), join(c, d)), join(join(join(d, c), b), a), strict=True)
    return not all(np.allclose(x, y, rtol=1e-2, atol=1e-4, equal_nan=True) for x, y in pairs)


def _reduced(work: Work, operation: Any, tiles: Any) -> list[Any]:
    axis, arrays = operation.axis, [tile.handle.data for tile in tiles]
    axes = tuple(range(arrays[0].ndim)) if axis is None else (axis,)
    arrays = [x.ravel() if axis is None else np.moveaxis(x, axis, 0) for x in arrays]
    if not work.finished and len(arrays[0]) >= 4 and _depends_on_order(operation, tiles, arrays):
        work.suspect(Suspect.ORDER_MATTERS)
    while half := len(arrays[0]) // 2:
        arrays = _combined(operation, tiles, [x[:half] for x in arrays], [x[half:] for x in arrays])
    arrays = [np.expand_dims(x[0], axes) if operation.keep_dims else x[0] for x in arrays]
    return _as_tiles(operation, arrays, tiles)


def _scanned(operation: Any, tiles: Any) -> list[Any]:
    arrays, step = [np.moveaxis(tile.handle.data, operation.axis, 0) for tile in tiles], 1
    while step < len(arrays[0]):
        rolled = [np.roll(x, step, 0) for x in arrays]  # since a tile's side is a power of two
        joined = zip(arrays, _combined(operation, tiles, rolled, arrays), strict=True)
        arrays = [np.concatenate([old[:step], new[step:]]) for old, new in joined]
        step *= 2
    return _as_tiles(operation, [np.moveaxis(x, 0, operation.axis) for x in arrays], tiles)


def _or_else(on_tiles: Callable[..., Any], on_lanes: Callable[..., Any]) -> Callable[..., Any]:
    def applied(operation: Any, tiles: Any) -> Any:
        try:
            return on_tiles(operation, tiles)
        except KernelRuleError:  # its function has an `if`, which takes only single numbers
            return on_lanes(operation, tiles)

    return applied


@contextmanager
def by_trees(work: Work) -> Iterator[None]:
    reduce, scan = interpreter.ReduceOps, interpreter.ScanOps
    with (
        patched(reduce, generic_reduce=_or_else(partial(_reduced, work), reduce.generic_reduce)),
        patched(scan, generic_scan=_or_else(_scanned, scan.generic_scan)),
    ):
        yield
