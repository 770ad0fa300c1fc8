"""Counts the interpreter's FLOPs, and gives it the bf16 that it lacks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime import interpreter

from tutorlib.runtime.launches import Work
from tutorlib.runtime.triton_adapter.internals import Handle, builder, patched


def _is_bf16(value: Any) -> bool:
    return (
        isinstance(value, Handle) and value.data.dtype == np.uint16 and value.dtype == tl.bfloat16
    )


def _widened(value: Any) -> Any:
    if not _is_bf16(value):
        return value
    return Handle((value.data.astype(np.uint32) << 16).view(np.float32), tl.float32)


def _to_bf16(data: np.ndarray) -> Any:
    rounded = torch.from_numpy(np.array(data, np.float32)).bfloat16()
    return Handle(rounded.view(torch.uint16).numpy(), tl.bfloat16)


def _precision(operand: Any, asked: Any) -> str:
    if operand.data.itemsize < 4:
        return "fp16"
    on_tensor_cores = {ir.INPUT_PRECISION.TF32: "tf32", ir.INPUT_PRECISION.TF32x3: "tf32x3"}
    return on_tensor_cores.get(asked, "fp32") if operand.data.dtype == np.float32 else "fp32"


@contextmanager
def arithmetic(work: Work) -> Iterator[None]:
    """Count FLOPs, and compute bf16 as fp32 and round: Triton would add its bits as integers."""
    cast, dot = builder.cast_impl, builder.create_dot
    reduce = interpreter.ReduceScanOpInterface.apply

    def elementwise(method: str, flops: int) -> Callable[..., Any]:
        original = getattr(builder, method)

        def computed(*args: Any) -> Any:
            result = original(*map(_widened, args))
            if result.data.dtype.kind != "f":
                return result
            work.other_flops += flops * result.data.size
            return _to_bf16(result.data) if any(map(_is_bf16, args)) else result

        return computed

    def cast_with_bf16(source: Any, to: Any) -> Any:
        source = _widened(source)
        return _to_bf16(source.data) if to.scalar == tl.bfloat16 else cast(source, to)

    def counted_dot(a: Any, b: Any, total: Any, *rest: Any) -> Any:
        work.dot_precisions.add(_precision(a, asked=rest[0]))
        work.dot_depths.add(a.data.shape[-1])
        work.dot_flops += 2 * total.data.size * a.data.shape[-1]
        return dot(_widened(a), _widened(b), total, *rest)

    def reduce_with_bf16(operation: Any, tiles: Any) -> Any:
        if not isinstance(tiles, tuple) or not any(_is_bf16(t.handle) for t in tiles):
            return reduce(operation, tiles)
        wide = tuple(t.to(tl.float32) if _is_bf16(t.handle) else t for t in tiles)
        return tuple(r.to(t.dtype) for r, t in zip(reduce(operation, wide), tiles, strict=True))

    costs = {"binary_op": 1, "unary_op": 1, "ternary_op": 0, "create_fma": 2}
    with (
        patched(builder, **{method: elementwise(method, flops) for method, flops in costs.items()}),
        patched(builder, cast_impl=cast_with_bf16, create_dot=counted_dot),
        patched(builder, get_bf16=lambda value: _to_bf16(np.array([value]))),
        patched(interpreter.ReduceScanOpInterface, apply=reduce_with_bf16),
    ):
        yield
