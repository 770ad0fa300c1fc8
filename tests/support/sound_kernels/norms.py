"""Norms, forward and backward, with three ways to sum the weight's gradient over rows."""

from functools import partial

import torch
import triton
import triton.language as tl
from torch.nn import functional

from .case import Case, gradients, halves, normal

EPS = tl.constexpr(1e-5)


@triton.jit
def layer_norm_kernel(X, W, B, Y, MEAN, RSTD, n, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0), tl.arange(0, BLOCK)
    inside = cols < n
    x = tl.load(X + row * n + cols, mask=inside, other=0.0).to(tl.float32)
    mean = tl.sum(x) / n
    away = tl.where(inside, x - mean, 0.0)
    rstd = tl.rsqrt(tl.sum(away * away) / n + EPS)
    tl.store(MEAN + row, mean)
    tl.store(RSTD + row, rstd)
    w, b = tl.load(W + cols, mask=inside), tl.load(B + cols, mask=inside)
    tl.store(Y + row * n + cols, away * rstd * w + b, mask=inside)


def layer_norm_with_statistics(x, w, b):
    x, (rows, n) = x.contiguous(), x.shape
    y = torch.empty_like(x)
    mean, rstd = (x.new_empty(rows, dtype=torch.float32) for _ in range(2))
    layer_norm_kernel[(rows,)](x, w, b, y, mean, rstd, n, triton.next_power_of_2(n))
    return y, mean, rstd


def layer_norm(x, w, b):
    return layer_norm_with_statistics(x, w.to(torch.float32), b.to(torch.float32))[0]


def plain_layer_norm(x, w, b):
    return functional.layer_norm(x, w.shape, w, b)


def plain_rms_norm(x, w):
    return functional.rms_norm(x, w.shape, w, eps=1e-5)


@triton.jit
def add_rms_kernel(X, RESIDUAL, W, rows, n, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0)):
        at, inside = row * n + cols, cols < n
        h = tl.load(X + at, inside, other=0.0) + tl.load(RESIDUAL + at, inside, other=0.0)
        tl.store(RESIDUAL + at, h, inside)
        tl.store(X + at, h * tl.rsqrt(tl.sum(h * h) / n + EPS) * tl.load(W + cols, inside), inside)


def persistent_add_rms_norm(x, residual, w):
    add_rms_kernel[(4,)](x, residual, w, *x.shape, triton.next_power_of_2(len(w)))
    return x, residual


@triton.jit
def looped_rms_kernel(in_ptr0, in_ptr1, out_ptr0, xnumel, rnumel, XBLOCK: tl.constexpr):
    xindex = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)[:, None]
    rbase = tl.arange(0, 512)[None, :]
    squares = tl.zeros((XBLOCK, 512), tl.float32)
    for roffset in range(0, rnumel, 512):
        mask = (xindex < xnumel) & (roffset + rbase < rnumel)
        at = xindex * rnumel + roffset + rbase
        tmp0 = tl.load(in_ptr0 + at, mask, eviction_policy="evict_last", other=0.0)
        squares += tmp0 * tmp0
    scale = tl.rsqrt(tl.sum(squares, 1)[:, None] / rnumel + EPS)
    for roffset in range(0, rnumel, 512):
        mask = (xindex < xnumel) & (roffset + rbase < rnumel)
        at = xindex * rnumel + roffset + rbase
        tmp1 = tl.load(in_ptr0 + at, mask, eviction_policy="evict_first", other=0.0)
        tmp2 = tl.load(in_ptr1 + at % rnumel, mask, other=0.0)
        tl.store(out_ptr0 + at, tmp1 * scale * tmp2, mask)


def looped_rms_norm(x, w):
    looped_rms_kernel[(triton.cdiv(len(x), 2),)](x, w, y := torch.empty_like(x), *x.shape, 2)
    return y


@triton.jit
def row_gradients(X, DY, DX, MEAN, RSTD, w, row, cols, n):
    """Stores the row's dx, and returns its shares of dw and db."""
    at, inside = row * n + cols, cols < n
    dy, rstd = tl.load(DY + at, inside, other=0.0), tl.load(RSTD + row)
    unit = tl.where(inside, (tl.load(X + at, inside) - tl.load(MEAN + row)) * rstd, 0.0)
    g = dy * w
    tl.store(DX + at, (g - unit * tl.sum(g * unit) / n - tl.sum(g) / n) * rstd, inside)
    return dy * unit, dy


@triton.jit
def backward_kernel(
    X, W, DY, DX, DW, DB, MEAN, RSTD, rows, n, BLOCK: tl.constexpr, ATOMIC: tl.constexpr
):
    program, cols = tl.program_id(0), tl.arange(0, BLOCK)
    w = tl.load(W + cols, cols < n, other=0.0)
    dw, db = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    for row in range(program, rows, tl.num_programs(0)):
        more_dw, more_db = row_gradients(X, DY, DX, MEAN, RSTD, w, row, cols, n)
        dw, db = dw + more_dw, db + more_db
    if ATOMIC:
        tl.atomic_add(DW + cols, dw, cols < n, sem="relaxed")
        tl.atomic_add(DB + cols, db, cols < n, sem="relaxed")
    else:
        tl.store(DW + program * n + cols, dw, cols < n)
        tl.store(DB + program * n + cols, db, cols < n)


@triton.jit
def locked_backward_kernel(X, W, DY, DX, DW, DB, MEAN, RSTD, LOCKS, n, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0), tl.arange(0, BLOCK)
    w = tl.load(W + cols, cols < n, other=0.0)
    dw, db = row_gradients(X, DY, DX, MEAN, RSTD, w, row, cols, n)
    group = row % 4
    at = group * n + cols
    while tl.atomic_cas(LOCKS + group, 0, 1) == 1:
        pass
    tl.store(DW + at, tl.load(DW + at, cols < n) + dw, cols < n)
    tl.store(DB + at, tl.load(DB + at, cols < n) + db, cols < n)
    tl.debug_barrier()
    tl.atomic_xchg(LOCKS + group, 0)


@triton.jit
def column_sums_kernel(PARTS, OUT, rows, n, ROWS: tl.constexpr):
    down, cols = tl.arange(0, ROWS)[:, None], tl.program_id(0) * 64 + tl.arange(0, 64)
    parts = tl.load(PARTS + down * n + cols, (down < rows) & (cols < n), other=0.0)
    tl.store(OUT + cols, tl.sum(parts, 0), cols < n)


def column_sums(parts):
    rows, n = parts.shape
    out = parts.new_empty(n)
    column_sums_kernel[(triton.cdiv(n, 64),)](parts, out, rows, n, triton.next_power_of_2(rows))
    return out


def backward(dy, x, w, mean, rstd, how, programs=8):
    (rows, n), dx, block = x.shape, torch.empty_like(x), triton.next_power_of_2(len(w))
    shape = {"atomics": (n,), "lock": (4, n)}.get(how, (programs, n))
    dw, db = x.new_zeros(shape), x.new_zeros(shape)
    tensors = x, w, dy, dx, dw, db, mean, rstd
    if how == "lock":
        locked_backward_kernel[(rows,)](*tensors, x.new_zeros(4, dtype=torch.int32), n, block)
    else:
        backward_kernel[(programs,)](*tensors, rows, n, block, how == "atomics")
    if how == "atomics":
        return dx, dw, db
    if how == "pytorch":
        return dx, dw.sum(0).to(w.dtype), db.sum(0).to(w.dtype)
    return dx, column_sums(dw), column_sums(db)


def forward_and_backward(dy, x, w, b, how):
    _, mean, rstd = layer_norm_with_statistics(x, w, b)
    return backward(dy, x, w, mean, rstd, how)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, b):
        y, mean, rstd = layer_norm_with_statistics(x, w, b)
        ctx.save_for_backward(x, w, mean, rstd)
        return y

    @staticmethod
    def backward(ctx, dy):
        return backward(dy.contiguous(), *ctx.saved_tensors, "pytorch")


def saved_by_forward():
    dy, x, w = normal((24, 200), (24, 200), 200)()
    return dy, x, w, x.mean(1), (x.var(1, correction=0) + 1e-5).rsqrt()


def plain_backward(dy, x, w, mean, rstd):
    return gradients(plain_layer_norm, dy, x, w, torch.zeros_like(w))


@triton.jit
def batch_norm_kernel(X, MEAN, VAR, W, B, Y, total, channels, area):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    inside, c = at < total, at // area % channels
    scale = tl.load(W + c, inside) * tl.rsqrt(tl.load(VAR + c, inside) + EPS)
    y = (tl.load(X + at, inside) - tl.load(MEAN + c, inside)) * scale + tl.load(B + c, inside)
    tl.store(Y + at, tl.maximum(y, 0.0), inside)


def batch_norm_relu(x, *by_channel):
    y, total = torch.empty_like(x), x.numel()
    batch_norm_kernel[(triton.cdiv(total, 1024),)](x, *by_channel, y, total, *x.shape[1:])
    return y


WITH_DY = normal((24, 200), (24, 200), 200, 200)
CASES = {
    "layer norm": Case(layer_norm, halves((20, 96), 96, 96), plain_layer_norm),
    "persistent add and rms norm, in place": Case(
        persistent_add_rms_norm,
        normal((22, 300), (22, 300), 300),
        lambda x, residual, w: (plain_rms_norm(x + residual, w), x + residual),
    ),
    "rms norm in two loops": Case(looped_rms_norm, normal((7, 1800), 1800), plain_rms_norm),
    **{
        f"layer norm backward, summed by {how}": Case(
            partial(backward, how=how), saved_by_forward, plain_backward
        )
        for how in ("a second kernel", "pytorch", "atomics", "lock")
    },
    "layer norm backward, with a program a row": Case(
        partial(backward, how="pytorch", programs=24), saved_by_forward, plain_backward
    ),
    "layer norm forward and backward": Case(
        partial(forward_and_backward, how="a second kernel"),
        WITH_DY,
        partial(gradients, plain_layer_norm),
    ),
    "layer norm under autograd": Case(
        partial(gradients, LayerNorm.apply), WITH_DY, partial(gradients, plain_layer_norm)
    ),
    "batch norm for inference": Case(
        batch_norm_relu,
        lambda: (torch.randn(3, 12, 100), *torch.rand(4, 12) + 0.5),
        lambda *inputs: functional.batch_norm(*inputs).relu(),
    ),
}
