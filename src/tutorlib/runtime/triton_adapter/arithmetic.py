"""Counts the interpreter's FLOPs, gives it the bf16 and fp8 that it lacks, and notes lost bits."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime import interpreter

from tutorlib.runtime.errors import NotInterpreted
from tutorlib.runtime.launches import Suspect, Work
from tutorlib.runtime.triton_adapter.internals import Handle, builder, patched

# NumPy has none of these, so the interpreter keeps their bits in unsigned integers.
_IN_PYTORCH = {"bf16": torch.bfloat16, "fp8e4nv": torch.float8_e4m3fn, "fp8e5": torch.float8_e5m2}


def _is_foreign(value: Any) -> bool:
    is_bits = isinstance(value, Handle) and value.data.dtype.kind == "u"
    return is_bits and value.dtype.name in _IN_PYTORCH


def _widened(value: Any) -> Any:
    if not _is_foreign(value):
        return value
    numbers = torch.from_numpy(value.data.copy()).view(_IN_PYTORCH[value.dtype.name])
    return Handle(numbers.float().numpy(), tl.float32)


def _rounded(data: np.ndarray, to: Any) -> Any:
    numbers, dtype = torch.from_numpy(np.array(data, np.float32)), _IN_PYTORCH[to.name]
    if dtype.itemsize == 1:  # a GPU's cast stops at the largest value
        numbers = numbers.clamp(-torch.finfo(dtype).max, torch.finfo(dtype).max)
    return Handle(numbers.to(dtype).view(getattr(torch, f"uint{8 * dtype.itemsize}")).numpy(), to)


def _precision(operand: Any, asked: Any) -> str:
    if operand.data.itemsize < 4:
        return "fp16"
    on_tensor_cores = {ir.INPUT_PRECISION.TF32: "tf32", ir.INPUT_PRECISION.TF32x3: "tf32x3"}
    return on_tensor_cores.get(asked, "fp32") if operand.data.dtype == np.float32 else "fp32"


def _is_short_integer(value: Any) -> bool:
    return value.data.itemsize <= 2 and value.data.dtype.kind in "iu" and not _is_foreign(value)


def _no_assembly(*_: Any) -> None:
    raise NotInterpreted("The tracer cannot run inline assembly, though a GPU can.")


@contextmanager
def arithmetic(work: Work) -> Iterator[None]:
    """Count FLOPs, and compute bf16 as fp32 and round: Triton would add its bits as integers."""
    cast, dot, convert = builder.cast_impl, builder.create_dot, builder.create_fp_to_fp
    reduce = interpreter.ReduceScanOpInterface.apply

    def elementwise(method: str, flops: int) -> Callable[..., Any]:
        original = getattr(builder, method)

        def computed(*args: Any) -> Any:
            result = original(*map(_widened, args))
            if result.data.dtype.kind != "f":
                if (args[-1] is np.add or args[-1] is np.multiply) and _is_short_integer(result):
                    note_wrapping(result, args[-1](args[0].data.astype(np.int64), args[1].data))
                elif args[-1] is np.fmod and (result.data < 0).any():
                    work.suspect(Suspect.NEGATIVE_REMAINDER)
                return result
            work.other_flops += flops * result.data.size
            foreign = next(filter(_is_foreign, args), None)
            return result if foreign is None else _rounded(result.data, foreign.dtype)

        return computed

    def note_wrapping(result: Any, meant: np.ndarray) -> None:
        if (result.data != meant).any():
            work.suspect(Suspect.WRAPPED)

    def cast_any(source: Any, to: Any) -> Any:
        wide, to = _widened(source), to.scalar
        result = _rounded(wide.data, to) if to.name in _IN_PYTORCH else cast(wide, to)
        if _is_short_integer(result) and wide.data.dtype.kind == "i":
            note_wrapping(result, wide.data)
        elif to.is_floating() and result.data.itemsize < min(source.data.itemsize, 4):
            work.suspect(Suspect.ROUNDED)
        return result

    def convert_any(source: Any, to: Any, rounding: Any) -> Any:
        pair = source.dtype.scalar.name, to.scalar.name
        known = all(name in _IN_PYTORCH or not name.startswith("fp8") for name in pair)
        if known and rounding != ir.ROUNDING_MODE.RTZ:
            return cast_any(source, to)
        return convert(source, to, rounding)

    def counted_dot(a: Any, b: Any, total: Any, *rest: Any) -> Any:
        work.dot_precisions.add(_precision(a, asked=rest[0]))
        work.dot_depths.add(a.data.shape[-1])
        work.dot_flops += 2 * total.data.size * a.data.shape[-1]
        work.dot_bytes = max(work.dot_bytes, a.data.nbytes + b.data.nbytes)
        work.reductions += 1
        return dot(_widened(a), _widened(b), total, *rest)

    def reduce_with_bf16(operation: Any, tiles: Any) -> Any:
        work.reductions += 1
        if not isinstance(tiles, tuple) or not any(_is_foreign(t.handle) for t in tiles):
            return reduce(operation, tiles)
        wide = tuple(t.to(tl.float32) if _is_foreign(t.handle) else t for t in tiles)
        return tuple(r.to(t.dtype) for r, t in zip(reduce(operation, wide), tiles, strict=True))

    def note_float_error(what: str, flag: int) -> None:
        work.suspect(Suspect.OVERFLOWED if what == "overflow" else Suspect.MADE_NAN)

    costs = {"binary_op": 1, "unary_op": 1, "ternary_op": 0, "create_fma": 2}
    with (
        np.errstate(over="call", invalid="call", call=note_float_error),
        patched(builder, **{method: elementwise(method, flops) for method, flops in costs.items()}),
        patched(builder, cast_impl=cast_any, create_fp_to_fp=convert_any, create_dot=counted_dot),
        patched(builder, get_bf16=lambda value: _rounded(np.array([value]), tl.bfloat16)),
        patched(builder, create_maxnumf=partial(_without_nan, np.fmax)),
        patched(builder, create_minnumf=partial(_without_nan, np.fmin)),
        patched(builder, create_inline_asm=_no_assembly),
        patched(interpreter.ReduceScanOpInterface, apply=reduce_with_bf16),
    ):
        yield


def _without_nan(extreme: np.ufunc, a: Any, b: Any) -> Any:
    """Of a number and a NaN, a GPU's maximum or minimum is the number."""
    return builder.binary_op(a, b, extreme)
