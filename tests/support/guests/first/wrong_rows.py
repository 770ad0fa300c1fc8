"""Flawed answers to the exercises that reduce or normalise rows."""

import torch
import triton
import triton.language as tl

from .draw import wrong
from .tiles import (
    INF,
    load_rows,
    load_tile,
    part_of_row,
    program,
    shift_for,
    span,
)


@triton.jit
def bounded_range(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    high, low = tl.full((BLOCK,), -1e9, tl.float32), tl.full((BLOCK,), 1e9, tl.float32)
    for tile in range(tl.cdiv(n, BLOCK)):
        cols = span(tile, BLOCK)
        x = tl.load(x_ptr + program() * n + cols, mask=cols < n, other=0.0)
        high = tl.where(cols < n, tl.maximum(high, x), high)
        low = tl.where(cols < n, tl.minimum(low, x), low)
    tl.store(out_ptr + program(), tl.max(high) - tl.min(low))


@wrong("row_range")
def row_range_from_a_billion(x):
    """A billion stands for infinity. A row whose values are all above it, such as Unix times,
    gets a billion as its minimum."""
    out = x.new_empty(len(x))
    bounded_range[(len(x),)](x, out, x.shape[1], 256)
    return out


@triton.jit
def tiled_sums(x_ptr, out_ptr, M, N, stride_m, stride_n, BLOCK: tl.constexpr):
    rows = span(program(), BLOCK)
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for tile in range(tl.cdiv(N, BLOCK)):
        acc += load_tile(x_ptr, rows, span(tile, BLOCK), M, N, stride_m, stride_n)
    tl.store(out_ptr + rows, tl.sum(acc, axis=1), mask=rows < M)


@wrong("row_sums")
def row_sums_from_start_of_storage(x):
    """It hands the kernel a flat view of the storage, and drops the view's offset into it.
    A view such as `x[3:].T` is summed from the wrong place."""
    (M, N), (stride_m, stride_n) = x.shape, x.stride()
    flat = x.as_strided(((M - 1) * stride_m + (N - 1) * stride_n + 1,), (1,), 0)
    out = x.new_empty(M)
    tiled_sums[(triton.cdiv(M, 32),)](flat, out, M, N, stride_m, stride_n, 32)
    return out


@triton.jit
def spilling_softmax(x_ptr, out_ptr, n, size, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    offs = program() * n + cols
    x = tl.load(x_ptr + offs, mask=cols < n, other=-INF)
    p = tl.exp(x - tl.max(x))
    tl.store(out_ptr + offs, p / tl.sum(p), mask=offs < size)


@wrong("softmax")
def softmax_spilling_into_next_row(x):
    """The store is masked by the end of the matrix, not of the row, so zeros spill into the next
    row. They stay there whenever that row's program stores first."""
    rows, n = x.shape
    out = torch.empty_like(x)
    spilling_softmax[(rows,)](x, out, n, x.numel(), triton.next_power_of_2(n))
    return out


@triton.jit
def rms_on_second_axis(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    offs = tl.program_id(1).to(tl.int64) * n + cols
    x = tl.load(x_ptr + offs, mask=cols < n, other=0.0)
    tl.store(out_ptr + offs, x * tl.rsqrt(tl.sum(x * x) / n + 1e-6), mask=cols < n)


@wrong("rms_norm")
def rms_norm_with_rows_on_second_axis(x):
    """The rows are on the grid's second axis, which ends at 65,535. A batch of 65,536 tokens
    cannot be launched."""
    rows, n = x.shape
    out = torch.empty_like(x)
    rms_on_second_axis[1, rows](x, out, n, triton.next_power_of_2(n))
    return out


@triton.jit
def additive_padding(x_ptr, lengths_ptr, out_ptr, n, BLOCK: tl.constexpr):
    cols, length = tl.arange(0, BLOCK), tl.load(lengths_ptr + program())
    loaded = cols < tl.minimum(tl.cdiv(length, 16) * 16, n)
    x = tl.load(x_ptr + program() * n + cols, mask=loaded, other=0.0)
    x += tl.where(cols < length, 0.0, -INF)
    p = tl.exp(x - tl.max(x))
    tl.store(out_ptr + program() * n + cols, p / tl.sum(p), mask=cols < n)


@wrong("padded_softmax")
def padded_softmax_with_additive_mask(x, lengths):
    """It hides the padding by adding minus infinity. Padding that holds NaN or plus infinity
    makes the whole row NaN."""
    rows, n = x.shape
    out = torch.empty_like(x)
    additive_padding[(rows,)](x, lengths, out, n, triton.next_power_of_2(n))
    return out


@triton.jit
def take_one_more(top, total, x, _count):
    new_top = tl.maximum(top, x)
    shift = tl.where(new_top == -INF, 0.0, new_top)
    return new_top, total * tl.exp(top - shift) + tl.exp(x - shift)


@triton.jit
def folded_logsumexp(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    tops = tl.full((BLOCK,), -INF, tl.float32)
    totals = tl.zeros((BLOCK,), tl.float32)
    for tile in range(tl.cdiv(n, BLOCK)):
        cols = span(tile, BLOCK)
        x = tl.load(x_ptr + program() * n + cols, mask=cols < n, other=-INF)
        tops, totals = take_one_more(tops, totals, x, 1.0)
    lanes = tops + tl.log(totals)
    top, total = tl.reduce((lanes, tl.full((BLOCK,), 1.0, tl.float32)), 0, take_one_more)
    tl.store(out_ptr + program(), top + tl.log(total))


@wrong("logsumexp")
def logsumexp_with_one_sided_combiner(x):
    """The combiner of `tl.reduce` takes its right side for a single element. That holds in a
    fold from the left, but a GPU reduces in a tree, and loses most of the sum."""
    out = x.new_empty(len(x))
    folded_logsumexp[(len(x),)](x, out, x.shape[1], 64)
    return out


@triton.jit
def relaxed_logsumexp(x_ptr, halves_ptr, arrived_ptr, out_ptr, n, BLOCK: tl.constexpr):
    row, half = program(), tl.program_id(1)
    top, total = part_of_row(x_ptr + row * n, n, half, 2, BLOCK)
    mine = top + tl.log(total)
    tl.store(halves_ptr + 2 * row + half, mine)
    tl.debug_barrier()
    if tl.atomic_add(arrived_ptr + row, 1, sem="relaxed") == 1:
        theirs = tl.load(halves_ptr + 2 * row + 1 - half)
        shift = shift_for(tl.maximum(mine, theirs))
        tl.store(out_ptr + row, shift + tl.log(tl.exp(mine - shift) + tl.exp(theirs - shift)))


@wrong("logsumexp")
def logsumexp_with_relaxed_counter(x):
    """The later of a row's two programs merges their halves, but the counter is a relaxed atomic.
    Nothing orders the other's store before its count, so a stale half can be read."""
    rows, n = x.shape
    halves, arrived = x.new_empty(rows, 2), x.new_zeros(rows, dtype=torch.int32)
    out = x.new_empty(rows)
    relaxed_logsumexp[rows, 2](x, halves, arrived, out, n, 256)
    return out


@triton.jit
def mean_with_remainder(x_ptr, v_ptr, out_ptr, n, BLOCK: tl.constexpr):
    top, total, acc = -float("inf"), 0.0, 0.0
    tiles = tl.cdiv(n, BLOCK)
    for tile in range(tiles):
        inside = tl.arange(0, BLOCK) < tl.where((tile == tiles - 1) & (n > BLOCK), n % BLOCK, n)
        offs = program() * n + span(tile, BLOCK)
        x = tl.load(x_ptr + offs, mask=inside, other=-INF)
        v = tl.load(v_ptr + offs, mask=inside, other=0.0)
        new_top = tl.maximum(top, tl.max(x))
        p, rescale = tl.exp(x - shift_for(new_top)), tl.exp(top - shift_for(new_top))
        top, total, acc = new_top, total * rescale + tl.sum(p), acc * rescale + tl.sum(p * v)
    tl.store(out_ptr + program(), acc / total)


@wrong("weighted_mean")
def weighted_mean_dropping_full_last_tile(x, v):
    """The last of several tiles is given `n % 256` columns. Rows of 512, 768, 1,024 and so on
    lose their last 256."""
    out = x.new_empty(len(x))
    mean_with_remainder[(len(x),)](x, v, out, x.shape[1], 256)
    return out


@triton.jit
def row_gradient(p_ptr, dp_ptr, ds_ptr, n, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    p = tl.load(p_ptr + program() * n + cols, mask=cols < n, other=0.0)
    dp = tl.load(dp_ptr + program() * n + cols, mask=cols < n, other=0.0)
    tl.store(ds_ptr + program() * n + cols, p * (dp - tl.sum(p * dp)), mask=cols < n)


@wrong("softmax_gradient")
def softmax_gradient_with_unbounded_warps(p, dp):
    """The warps grow with the row, with no cap. Rows longer than 8,192 ask for 64 warps or more,
    and a block may have only 32."""
    rows, n = p.shape
    ds, block = torch.empty_like(p), triton.next_power_of_2(n)
    row_gradient[(rows,)](p, dp, ds, n, block, num_warps=max(block // 256, 1))
    return ds


@triton.jit
def summed_row(x_ptr, residual_ptr, n, BLOCK: tl.constexpr):
    offs, inside = program() * n + tl.arange(0, BLOCK), tl.arange(0, BLOCK) < n
    x = tl.load(x_ptr + offs, mask=inside, other=0.0)
    return x + tl.load(residual_ptr + offs, mask=inside, other=0.0), offs, inside


@triton.jit
def norm_by_moments(x_ptr, residual_ptr, out_ptr, n, BLOCK: tl.constexpr):
    x, offs, inside = summed_row(x_ptr, residual_ptr, n, BLOCK)
    mean = tl.sum(x) / n
    variance = tl.maximum(tl.sum(x * x) / n - mean * mean, 0.0)
    tl.store(out_ptr + offs, (x - mean) * tl.rsqrt(variance + 1e-5), mask=inside)


@wrong("add_norm")
def add_norm_by_raw_moments(x, residual):
    """The variance is the mean square less the squared mean. These cancel in a row with a mean
    of 1,000 and a spread of 1."""
    rows, n = x.shape
    out = torch.empty_like(x)
    norm_by_moments[(rows,)](x, residual, out, n, triton.next_power_of_2(n))
    return out


@triton.jit
def norm_with_cast_width(x_ptr, residual_ptr, out_ptr, n, BLOCK: tl.constexpr):
    x, offs, inside = summed_row(x_ptr, residual_ptr, n, BLOCK)
    width = n.to(tl.float32)
    left = tl.where(inside, x - tl.sum(x) / width, 0.0)
    tl.store(out_ptr + offs, left * tl.rsqrt(tl.sum(left * left) / width + 1e-5), mask=inside)


@wrong("add_norm")
def add_norm_casting_its_width(x, residual):
    """It calls `n.to`, but Triton turns an argument equal to 1 into a constant, which has no such
    method. A matrix of one column does not compile."""
    rows, n = x.shape
    out = torch.empty_like(x)
    norm_with_cast_width[(rows,)](x, residual, out, n, triton.next_power_of_2(n))
    return out


@triton.jit
def merge_with_zero_fill(means_ptr, lse_ptr, out_ptr, splits, D: tl.constexpr, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    lse = tl.load(lse_ptr + program() * splits + lanes, mask=lanes < splits, other=0.0)
    weights = tl.where(lanes < splits, tl.exp(lse - tl.max(lse)), 0.0)
    means = load_rows(means_ptr + program() * splits * D, lanes, splits, D)
    merged = tl.sum(weights[:, None] * means, axis=0) / tl.sum(weights)
    tl.store(out_ptr + program() * D + tl.arange(0, D), merged)


@wrong("merge")
def merge_with_zeros_in_the_maximum(means, lse):
    """Spare lanes get no weight, but their zeros count in the maximum. If there are any, and all
    of a query's log-sum-exps are below about -104, it divides zero by zero."""
    queries, splits, d = means.shape
    out = means.new_empty(queries, d)
    merge_with_zero_fill[(queries,)](means, lse, out, splits, d, triton.next_power_of_2(splits))
    return out
