"""Argument checks, made before any launch. Each error names the argument at fault.

While torch.compile traces a call, what needs a real tensor or GPU is skipped. The operator that
the compiled code calls makes the checks again.
"""

import math
import numbers
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
import triton
from torch.autograd import forward_ad

from tutorlib.runtime.errors import KernelRuleError, too_large
from tutorlib.runtime.routing import target_for
from tutorlib.runtime.storage import require_memory

FLOATS = (torch.float16, torch.bfloat16, torch.float32)
MAX_HEAD_DIM = 256


def signs_resolved(*values: Any) -> Sequence[Any]:
    """With a copy of any tensor that is only marked as negated, like `z.conj().imag`.

    A kernel reads memory, and the mark is not there.
    """
    if torch.compiler.is_compiling():
        return values
    return [x.resolve_neg() if isinstance(x, torch.Tensor) and x.is_neg() else x for x in values]


def tensors(ndim: int | None = None, **named: torch.Tensor) -> None:
    """Dense floating-point tensors of one dtype on one device."""
    first_name, first = next(iter(named.items()))
    compiling = torch.compiler.is_compiling()
    for name, x in named.items():
        if not isinstance(x, torch.Tensor):
            raise TypeError(f"{name} must be a torch.Tensor, got {type(x).__name__}")
        if x.layout != torch.strided or x.is_nested:
            raise TypeError(f"{name} must be a dense tensor, not a sparse or nested one")
        if x.dtype not in FLOATS:
            raise TypeError(f"{name} must be float16, bfloat16 or float32, got {x.dtype}")
        if x is not first and x.dtype != first.dtype:
            raise TypeError(f"{name} is {x.dtype} but {first_name} is {first.dtype}")
        if x is not first and x.device != first.device:
            raise ValueError(f"{name} is on {x.device} but {first_name} is on {first.device}")
        if not (x.is_cuda or x.is_cpu or x.is_meta):
            raise ValueError(f"{name} is on {x.device}; use an NVIDIA GPU or the CPU")
        if ndim is not None and x.ndim != ndim:
            raise ValueError(f"{name} must have {ndim} dimensions, got shape {tuple(x.shape)}")
        if not compiling and forward_ad.unpack_dual(x).tangent is not None:
            raise NotImplementedError(f"{name} has a tangent, and no kernel has a forward mode.")
    if not compiling:
        _in_memory(named)
    if first.dtype == torch.bfloat16 and not compiling:
        major, minor = target_for(first).capability
        if major < 8:
            raise TypeError(
                f"{first_name} is bfloat16, which needs compute capability 8.0, and this GPU has "
                f"{major}.{minor}. Use float16."
            )


def _in_memory(named: dict[str, torch.Tensor]) -> None:
    """A call that wants gradients goes to an operator, for which PyTorch unwraps its tensors."""
    for x in named.values():
        if x.requires_grad and torch.is_grad_enabled():
            return
    for name, x in named.items():
        require_memory(name, x)


def no_gradients(**named: torch.Tensor) -> None:
    for name, x in named.items():
        if x.requires_grad and torch.is_grad_enabled():
            raise NotImplementedError(
                f"{name} requires grad, but this kernel has no backward pass. "
                f"Pass {name}.detach(), or call it under torch.no_grad()."
            )


def scale(value: float) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"scale must be a Python number, got {type(value).__name__}")
    if not -math.inf < float(value) < math.inf:
        raise ValueError(f"scale must be finite, got {value}")
    return float(value)


def optional_scale(value: float | None) -> float | None:
    return None if value is None else scale(value)


def matmul_shapes(a: torch.Tensor, b: torch.Tensor) -> None:
    tensors(2, a=a, b=b)
    no_gradients(a=a, b=b)
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"a has {a.shape[1]} columns but b has {b.shape[0]} rows")


def softmax_shape(x: torch.Tensor, causal: bool) -> None:
    tensors(x=x)
    if causal and x.ndim < 2:
        raise ValueError(f"x needs a query and a key axis to be causal, got shape {tuple(x.shape)}")


def layer_norm_shapes(
    x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, eps: float
) -> None:
    named = {"x": x, "residual": residual, "weight": weight, "bias": bias}
    tensors(None, **named)
    no_gradients(**named)
    if not x.ndim:
        raise ValueError("x needs an axis to normalise, and has none")
    for name, wanted in (("residual", x.shape), ("weight", x.shape[-1:]), ("bias", x.shape[-1:])):
        if named[name].shape != wanted:
            raise ValueError(f"{name} must have shape {(*wanted,)}, got {(*named[name].shape,)}")
    if not isinstance(eps, numbers.Real) or not 0 <= float(eps) < math.inf:
        raise ValueError(f"eps must be a number, 0 or more; got {eps!r}")


def attention_shapes(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *, paged: bool = False
) -> None:
    tensors(4, q=q, k=k, v=v)
    if v.shape != k.shape:
        raise ValueError(f"v has shape {tuple(v.shape)} but k has {tuple(k.shape)}")
    for axis, what in ((0, "batch size"), (3, "head_dim")):
        if k.shape[axis] != q.shape[axis] and not (paged and axis == 0):
            raise ValueError(f"k has {what} {k.shape[axis]} but q has {q.shape[axis]}")
    if q.shape[1] and (not k.shape[1] or q.shape[1] % k.shape[1]):
        raise ValueError(
            f"q has {q.shape[1]} heads, which cannot be shared out evenly among k's {k.shape[1]}"
        )
    if not 1 <= q.shape[3] <= MAX_HEAD_DIM:
        raise ValueError(f"q has head_dim {q.shape[3]}; this kernel takes 1 to {MAX_HEAD_DIM}")


def decode_shapes(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *, paged: bool = False
) -> None:
    attention_shapes(q, k, v, paged=paged)
    no_gradients(q=q, k=k, v=v)
    if q.shape[2] != 1:
        raise ValueError(f"q must have length 1, got {q.shape[2]}. For more, use attention.")


def tile_sides(**sides: int | None) -> None:
    for name, side in sides.items():
        if side is not None and (not isinstance(side, int) or side not in (16, 32, 64, 128, 256)):
            raise KernelRuleError(
                f"{name} must be a power of two from 16 to 256, got {side!r}: Triton's tiles have "
                "power-of-two sides, and tl.dot needs at least 16."
            )


def key_lengths(
    given: torch.Tensor | Sequence[int] | None, k: torch.Tensor, table: torch.Tensor | None = None
) -> torch.Tensor | None:
    """The lengths as an int32 tensor beside `k`. Checking their values waits for the GPU."""
    if given is None:
        return None
    if isinstance(given, torch.Tensor) and given.device != k.device:
        raise ValueError(f"key_lengths is on {given.device} but k is on {k.device}")
    try:
        lengths = torch.as_tensor(given)
    except (TypeError, ValueError, RuntimeError):
        raise TypeError("key_lengths must be a tensor or a list of integers") from None
    if lengths.numel() and (lengths.is_floating_point() or lengths.dtype == torch.bool):
        raise TypeError(f"key_lengths must hold integers, got {lengths.dtype}")
    batch, _, keys, _ = k.shape
    if table is not None:
        batch, keys = table.shape[0], table.shape[1] * keys
    if lengths.shape != (batch,):
        raise ValueError(f"key_lengths must have shape ({batch},), got {tuple(lengths.shape)}")
    if torch.compiler.is_compiling():
        return lengths.to(k.device)
    unreadable = lengths.is_meta or (lengths.is_cuda and torch.cuda.is_current_stream_capturing())
    if not unreadable and (wrong := [n for n in lengths.tolist() if not 0 <= n <= keys]):
        limit = "k's length" if table is None else "page_table's room for"
        raise ValueError(f"key_lengths must lie between 0 and {limit} {keys}, got {wrong[0]}")
    return lengths.to(k.device, torch.int32).contiguous()


@contextmanager
def tile_fits(block_m: int, block_n: int) -> Iterator[None]:
    """Turn a launch that runs out of shared memory into advice that names a tile that fits."""
    try:
        yield
    except (triton.OutOfResources, KernelRuleError) as error:
        cause = error.__cause__ or error
        if not isinstance(cause, triton.OutOfResources) or cause.name != "shared memory":
            raise
        remedy = f"The default, block_m={block_m} and block_n={block_n}, fits."
        raise KernelRuleError(too_large(cause.required, cause.limit, remedy)) from None


def page_table(table: torch.Tensor, q: torch.Tensor) -> None:
    if not isinstance(table, torch.Tensor):
        raise TypeError(f"page_table must be a torch.Tensor, got {type(table).__name__}")
    if table.layout != torch.strided or table.is_nested:
        raise TypeError("page_table must be a dense tensor, not a sparse or nested one")
    if table.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"page_table must hold integers, as int32 or int64; got {table.dtype}")
    if table.device != q.device:
        raise ValueError(f"page_table is on {table.device} but q is on {q.device}")
    if table.ndim != 2 or table.shape[0] != q.shape[0]:
        raise ValueError(
            f"page_table must have shape ({q.shape[0]}, pages a sequence), got {(*table.shape,)}"
        )
    if not torch.compiler.is_compiling():
        require_memory("page_table", table)


@contextmanager
def page_numbers(
    table: torch.Tensor | None, lengths: torch.Tensor | None, k: torch.Tensor
) -> Iterator[None]:
    """Refuse an entry in use that names no page. Wrap the launch in this.

    A GPU's table is fetched on another stream while the kernel runs, which no entry can harm.
    """
    if (
        table is None
        or table.is_meta
        or (table.is_cuda and torch.cuda.is_current_stream_capturing())
    ):
        yield
    elif table.is_cpu:
        _pages_exist(table, lengths, k)
        yield
    else:
        beside = _side_stream(table.device)
        beside.wait_stream(torch.cuda.current_stream(table.device))
        yield
        with torch.cuda.stream(beside):
            _pages_exist(table.cpu(), lengths, k)


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _pages_exist(table: torch.Tensor, lengths: torch.Tensor | None, k: torch.Tensor) -> None:
    pages, _, page_size, _ = k.shape
    numbers = table.numpy()
    wrong = (numbers < 0) | (numbers >= pages)
    if lengths is not None and wrong.any():
        wrong &= np.arange(table.shape[1]) * page_size < lengths.cpu().numpy()[:, None]
    if wrong.any():
        sequence, entry = np.argwhere(wrong)[0]
        raise ValueError(
            f"page_table[{sequence}, {entry}] is {numbers[sequence, entry]}, but k has {pages} "
            "pages, numbered from 0. Only entries past a sequence's key_lengths may be anything."
        )


def _bits_and_group(bits: int, group: int) -> None:
    for name, value in (("bits", bits), ("group", group)):
        if not isinstance(value, numbers.Integral):
            raise TypeError(f"{name} must be an integer, got {type(value).__name__}")
    if bits not in (4, 8):
        raise ValueError(f"bits must be 4 or 8, got {bits}")
    if group not in (16, 32) and (group <= 0 or group % 64):
        raise ValueError(f"group must be 16, 32 or a positive multiple of 64, got {group}")


def weight_to_quantize(weight: torch.Tensor, bits: int, group: int) -> torch.Tensor:
    """The weight's values alone, since rounding has no gradient. Checking them waits for a GPU."""
    with torch.no_grad():
        tensors(2, weight=weight)
    _bits_and_group(bits, group)
    if weight.shape[1] % group:
        raise ValueError(f"group must divide weight's {weight.shape[1]} columns, got {group}")
    if not weight.is_meta and not weight.isfinite().all():
        raise ValueError("weight holds NaN or infinity, for which no integer can stand")
    return weight.detach()


def packed_shapes(
    x: torch.Tensor, words: torch.Tensor, scales: torch.Tensor, bits: int, group: int
) -> None:
    tensors(x=x, packed=scales)
    no_gradients(x=x, packed=scales)
    _bits_and_group(bits, group)
    rows, cols = scales.shape[0], scales.shape[1] * group
    wanted = torch.int32, scales.device, (rows, (cols * bits + 255) // 256 * 8)
    if (words.dtype, words.device, words.shape) != wanted:
        raise ValueError("packed has words that do not fit its scales, bits and group")
    if x.shape[-1:] != (cols,):
        raise ValueError(f"x has shape {(*x.shape,)} but packed has {cols} columns")
