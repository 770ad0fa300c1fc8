"""Flawed answers to the exercises that map or move elements."""

import torch
import triton
import triton.language as tl

from .draw import wrong
from .tiles import (
    flat_grid,
    load_rows,
    load_tile,
    program,
    span,
    square,
    store_rows,
    store_tile,
)


@triton.autotune([triton.Config({"BLOCK": size}) for size in (1024, 2048, 512)], key=["n"])
@triton.jit
def tuned_blend(x_ptr, y_ptr, w_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = span(program(), BLOCK)
    x, y = tl.load(x_ptr + offs, mask=offs < n), tl.load(y_ptr + offs, mask=offs < n)
    w = tl.load(w_ptr + offs, mask=offs < n)
    tl.store(out_ptr + offs, w * x + (1 - w) * y, mask=offs < n)


@wrong("blend")
def blend_with_grid_for_one_config(x, y, w):
    """The grid is fixed for tiles of 1,024. When the tuner picks 512, which does half the work
    and so looks fastest, the second half of the result is never written."""
    out = torch.empty_like(x)
    tuned_blend[(triton.cdiv(len(x), 1024),)](x, y, w, out, len(x))
    return out


@triton.jit
def cubic_tile(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = span(program(), BLOCK)
    x = tl.load(x_ptr + offs, mask=offs < n)
    tl.store(out_ptr + offs, x * x * x + x, mask=offs < n)


@wrong("cubic")
def cubic_with_capped_grid(x):
    """The grid is capped as for a grid-stride loop, but the kernel has no loop. Elements past
    the first 540,672 are never written."""
    out = torch.empty_like(x)
    cubic_tile[(min(triton.cdiv(len(x), 1024), 4 * 132),)](x, out, len(x), 1024)
    return out


@triton.jit
def strided_bias(x_ptr, bias_ptr, out_ptr, M, N, stride_m, stride_n, stride_b, BLOCK: tl.constexpr):
    rows, cols = square(program(), N, BLOCK)
    x = load_tile(x_ptr, rows, cols, M, N, stride_m, stride_n)
    bias = tl.load(bias_ptr + cols * stride_b, mask=cols < N)
    store_tile(out_ptr, rows, cols, M, N, x + bias[None, :])


@wrong("add_bias")
def add_bias_for_two_layouts(x, bias):
    """It takes every view to be row-major or column-major, with any pitch. That fails where
    neither stride is 1, as in `x[::2, ::3]`."""
    M, N = x.shape
    strides = (x.stride(0), 1) if x.stride(1) == 1 else (1, x.stride(1))
    out = x.new_empty(M, N)
    strided_bias[flat_grid(M, N, 32)](x, bias, out, M, N, *strides, bias.stride(0), 32)
    return out


@triton.jit
def turn_tile(x_ptr, out_ptr, M, N, BLOCK: tl.constexpr):
    rows, cols = square(program(), N, BLOCK)
    store_tile(out_ptr, cols, rows, N, M, load_tile(x_ptr, rows, cols, M, N, N, 1).T)


_kept_results = {}


@wrong("transpose")
def transpose_into_kept_buffer(x):
    """It keeps one result for each shape, to save allocating. A second call with that shape
    overwrites the tensor that the first returned."""
    M, N = x.shape
    key = M, N, x.dtype, x.device
    if key not in _kept_results:
        _kept_results[key] = x.new_empty(N, M)
    turn_tile[flat_grid(M, N, 32)](x, _kept_results[key], M, N, 32)
    return _kept_results[key]


@triton.jit
def switched_softplus(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = span(program(), BLOCK)
    x = tl.load(x_ptr + offs, mask=offs < n, other=0.0).to(tl.float32)
    tl.store(out_ptr + offs, tl.where(x > 89, x, tl.log(1 + tl.exp(x))), mask=offs < n)


@wrong("softplus")
def softplus_switching_at_89(x):
    """The switch to `x` is at 89, but fp32's exponential overflows at 88.72. The five fp16
    values from 88.75 to 89 give infinity."""
    out = torch.empty_like(x)
    switched_softplus[(triton.cdiv(len(x), 1024),)](x, out, len(x), 1024)
    return out


@triton.jit
def hinted_gate(gate_ptr, up_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = span(program(), BLOCK)
    left = tl.multiple_of(n - program() * BLOCK, 16)
    inside = tl.arange(0, BLOCK) < left
    gate = tl.load(gate_ptr + offs, mask=inside, other=0.0)
    up = tl.load(up_ptr + offs, mask=inside, other=0.0)
    tl.store(out_ptr + offs, gate * tl.sigmoid(gate) * up, mask=inside)


@wrong("gate")
def gate_with_false_hint(gate, up):
    """To get vector loads it tells the compiler that the length is a multiple of 16. Four lanes
    then share a mask, so a length such as 1,501 is read and written past its end."""
    out = torch.empty_like(gate)
    hinted_gate[(triton.cdiv(len(gate), 1024),)](gate, up, out, len(gate), 1024)
    return out


@triton.jit
def reordered_rotary(x_ptr, cos_ptr, sin_ptr, out_ptr, n, D: tl.constexpr, BLOCK: tl.constexpr):
    rows = span(program(), BLOCK)
    x = load_rows(x_ptr, rows, n, D)
    first, second = tl.split(tl.permute(tl.reshape(x, (BLOCK, 2, D // 2)), (0, 2, 1)))
    halves = tl.permute(tl.join(-second, first), (0, 2, 1))
    turned = tl.reshape(halves, (BLOCK, D), can_reorder=True)
    cos, sin = load_rows(cos_ptr, rows, n, D), load_rows(sin_ptr, rows, n, D)
    store_rows(out_ptr, rows, n, D, x * cos + turned * sin)


@wrong("rotary")
def rotary_with_reordering_reshape(x, cos, sin):
    """A reshape has `can_reorder=True`, which lets the compiler put the elements in any order.
    They are then paired by position with the sines."""
    n, d = x.shape
    out = torch.empty_like(x)
    reordered_rotary[(triton.cdiv(n, 32),)](x, cos, sin, out, n, d, 32)
    return out
