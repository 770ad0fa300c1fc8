"""Softmax, losses, sums, scans, counts and selections."""

from functools import partial

import torch
import triton
import triton.language as tl
from torch.nn import functional

from .case import Case, gradients, normal


@triton.jit
def log_sum_exp(row, n, BLOCK: tl.constexpr):
    top, total = -float("inf"), 0.0
    for first in range(0, n, BLOCK):
        cols = first + tl.arange(0, BLOCK)
        x = tl.load(row + cols, cols < n, other=-float("inf"))
        new = tl.maximum(top, tl.max(x))
        total, top = total * tl.exp(top - new) + tl.sum(tl.exp(x - new)), new
    return top + tl.log(total)


@triton.jit
def online_softmax_kernel(X, Y, n, BLOCK: tl.constexpr):
    start = tl.program_id(0) * n
    lse = log_sum_exp(X + start, n, BLOCK)
    for left in range(tl.cdiv(n, BLOCK), 0, -1):  # backwards, since the end is still in the cache
        cols = (left - 1) * BLOCK + tl.arange(0, BLOCK)
        tl.store(Y + start + cols, tl.exp(tl.load(X + start + cols, cols < n) - lse), cols < n)


def online_softmax(x):
    online_softmax_kernel[(len(x),)](x, y := torch.empty_like(x), x.shape[1], 1024)
    return y


@triton.jit
def softmax_backward_kernel(Y, DY, DX, n, BLOCK: tl.constexpr):
    at, inside = tl.program_id(0) * n + tl.arange(0, BLOCK), tl.arange(0, BLOCK) < n
    y, dy = tl.load(Y + at, inside, other=0.0), tl.load(DY + at, inside, other=0.0)
    tl.store(DX + at, y * (dy - tl.sum(y * dy)), inside)


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(y := online_softmax(x))
        return y

    @staticmethod
    def backward(ctx, dy):
        (y,), dx, n = ctx.saved_tensors, torch.empty_like(dy), dy.shape[1]
        softmax_backward_kernel[(len(y),)](y, dy, dx, n, triton.next_power_of_2(n))
        return dx


def softmax_by_backward(dy, x):
    with torch.enable_grad():
        Softmax.apply(x := x.detach().requires_grad_()).backward(dy)
    return (x.grad,)


@triton.jit
def cross_entropy_kernel(LOGITS, TARGETS, LOSSES, n, BLOCK: tl.constexpr):
    row, target = LOGITS + tl.program_id(0) * n, tl.load(TARGETS + tl.program_id(0))
    lse = log_sum_exp(row, n, BLOCK)
    tl.store(LOSSES + tl.program_id(0), lse - tl.load(row + target))
    tl.debug_barrier()
    for first in range(0, n, BLOCK):
        cols = first + tl.arange(0, BLOCK)
        p = tl.exp(tl.load(row + cols, cols < n) - lse)
        tl.store(row + cols, tl.where(cols == target, p - 1, p), cols < n)


def cross_entropy(logits, targets, block=2048):
    """The mean loss, with each row's gradient written over its logits."""
    (rows, n), losses = logits.shape, logits.new_empty(len(logits))
    cross_entropy_kernel[(rows,)](logits, targets, losses, n, block, num_warps=32)
    return losses.sum() / (targets >= 0).sum(), logits


def plain_cross_entropy(logits, targets):
    hot = functional.one_hot(targets, logits.shape[1])
    return functional.cross_entropy(logits, targets), logits.softmax(1) - hot


@triton.jit
def sum_kernel(X, OUT, n, BLOCK: tl.constexpr, ATOMIC: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.sum(tl.load(X + at, at < n, other=0.0))
    if ATOMIC:
        tl.atomic_add(OUT, total)
    else:
        tl.store(OUT + tl.program_id(0), total)


def atomic_sum(x, block=128):
    sum_kernel[(triton.cdiv(len(x), block),)](x, out := x.new_zeros(()), len(x), block, True)
    return out


def block_sums(x):
    out = x.new_empty(triton.cdiv(len(x), 256))
    sum_kernel[(len(out),)](x, out, len(x), 256, False)
    return out


@triton.jit
def scan_kernel(X, OUT, TOTALS, n):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    x = tl.load(X + at, at < n, other=0.0)
    tl.store(OUT + at, tl.cumsum(x, 0), at < n)
    if TOTALS is not None:
        tl.store(TOTALS + tl.program_id(0), tl.sum(x))


@triton.jit
def carry_kernel(OUT, CARRIES, n):
    at = (tl.program_id(0) + 1) * 256 + tl.arange(0, 256)
    tl.store(OUT + at, tl.load(OUT + at, at < n) + tl.load(CARRIES + tl.program_id(0)), at < n)


def cumulative_sum(x, in_pytorch):
    blocks, out = triton.cdiv(len(x), 256), torch.empty_like(x)
    scan_kernel[(blocks,)](x, out, totals := x.new_empty(blocks), len(x))
    if in_pytorch:
        carries = totals.cumsum(0)
    else:
        scan_kernel[(1,)](totals, carries := torch.empty_like(totals), None, blocks)
    carry_kernel[(blocks - 1,)](out, carries, len(x))
    return out


@triton.jit
def histogram_kernel(X, COUNTS, n, BINS: tl.constexpr):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    counts = tl.histogram(tl.load(X + at, at < n, other=0), BINS)
    padding = tl.sum((at >= n).to(tl.int32))
    bins = tl.arange(0, BINS)
    tl.atomic_add(COUNTS + bins, counts - tl.where(bins == 0, padding, 0))


def histogram(x):
    histogram_kernel[(triton.cdiv(len(x), 512),)](x, counts := x.new_zeros(64), len(x), 64)
    return counts


def labels():
    return (torch.randint(64, (5000,), dtype=torch.int32),)


@triton.jit
def top_k_kernel(X, VALUES, INDICES, n, K: tl.constexpr, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0), tl.arange(0, BLOCK)
    x = tl.load(X + row * n + cols, cols < n, other=-float("inf"))
    for rank in tl.static_range(K):
        value, index = tl.max(x, 0, return_indices=True)
        tl.store(VALUES + row * K + rank, value)
        tl.store(INDICES + row * K + rank, index)
        x = tl.where(cols == index, -float("inf"), x)


def top_k(x, k):
    rows, n = x.shape
    values, indices = x.new_empty(rows, k), x.new_empty(rows, k, dtype=torch.int64)
    top_k_kernel[(rows,)](x, values, indices, n, k, triton.next_power_of_2(n))
    return values, indices


softmax = partial(torch.softmax, dim=1)
cumsum = partial(torch.cumsum, dim=0)
CASES = {
    "online softmax in two passes": Case(online_softmax, normal((4, 2000)), softmax),
    "softmax under autograd": Case(
        softmax_by_backward, normal((5, 1500), (5, 1500)), partial(gradients, softmax)
    ),
    "cross-entropy in place": Case(
        cross_entropy,
        lambda: (torch.randn(5, 7000), torch.randint(7000, (5,))),
        plain_cross_entropy,
    ),
    "cross-entropy with a row as one huge tile": Case(
        partial(cross_entropy, block=32768),
        lambda: (torch.randn(2, 32000), torch.randint(32000, (2,))),
        plain_cross_entropy,
    ),
    "sum by atomics": Case(atomic_sum, lambda: (torch.rand(5000),), torch.sum),
    "sum in two launches": Case(
        lambda x: block_sums(block_sums(x))[0], lambda: (torch.rand(3000),), torch.sum
    ),
    "cumulative sum in three launches": Case(
        partial(cumulative_sum, in_pytorch=False), normal(3000), cumsum
    ),
    "cumulative sum with carries by pytorch": Case(
        partial(cumulative_sum, in_pytorch=True), normal(3000), cumsum
    ),
    "histogram": Case(histogram, labels, partial(torch.bincount, minlength=64)),
    "argmax": Case(lambda x: top_k(x, 1)[1][:, 0], normal((20, 50)), lambda x: x.argmax(1)),
    "top-k of a router": Case(partial(top_k, k=2), normal((20, 8)), lambda x: tuple(x.topk(2))),
}
