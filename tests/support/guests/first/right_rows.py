"""Sound, unusual answers to the exercises that reduce or normalise rows."""

import torch
import triton
import triton.language as tl

from .draw import right
from .tiles import (
    INF,
    LOG2_E,
    dot,
    load_tile,
    part_of_row,
    program,
    shift_for,
    span,
    store_tile,
)


@triton.jit
def widen(low_a, high_a, low_b, high_b):
    return tl.minimum(low_a, low_b), tl.maximum(high_a, high_b)


@triton.jit
def clamped_range(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    row_ptr = x_ptr + program() * n
    low = tl.load(row_ptr + tl.minimum(tl.arange(0, BLOCK), n - 1))
    high = low
    for tile in range(1, tl.cdiv(n, BLOCK)):
        x = tl.load(row_ptr + tl.minimum(span(tile, BLOCK), n - 1))
        low, high = widen(low, high, x, x)
    lowest, highest = tl.reduce((low, high), 0, widen)
    tl.store(out_ptr + program(), highest - lowest)


@right("row_range")
def row_range_by_clamped_offsets(x):
    """It has no mask and no infinity: spare lanes repeat the row's last element. One `tl.reduce`
    over a pair finds both ends."""
    out = x.new_empty(len(x))
    clamped_range[(len(x),)](x, out, x.shape[1], 32, num_warps=1)
    return out


@triton.jit
def open_ends(ends_ptr):
    tl.store(ends_ptr + 2 * program(), INF)
    tl.store(ends_ptr + 2 * program() + 1, -INF)


@triton.jit
def push_ends(x_ptr, ends_ptr, n, BLOCK: tl.constexpr):
    row, cols = program() // tl.cdiv(n, BLOCK), span(program() % tl.cdiv(n, BLOCK), BLOCK)
    x = tl.load(x_ptr + row * n + cols, mask=cols < n)
    tl.atomic_min(ends_ptr + 2 * row, tl.min(tl.where(cols < n, x, INF)), sem="relaxed")
    tl.atomic_max(ends_ptr + 2 * row + 1, tl.max(tl.where(cols < n, x, -INF)), sem="relaxed")


@triton.jit
def subtract_ends(ends_ptr, out_ptr):
    low, high = tl.split(tl.load(ends_ptr + span(program(), 2)))
    tl.store(out_ptr + program(), high - low)


@right("row_range")
def row_range_by_atomics(x):
    """Three launches: one sets each row's ends, one moves them with relaxed atomic minima and
    maxima of floats, and one subtracts."""
    rows, n = x.shape
    ends, out = x.new_empty(rows, 2), x.new_empty(rows)
    open_ends[(rows,)](ends)
    push_ends[(rows * triton.cdiv(n, 256),)](x, ends, n, 256)
    subtract_ends[(rows,)](ends, out)
    return out


@triton.jit
def sums_by_ones(x_ptr, out_ptr, M, N, stride_m, stride_n, BLOCK: tl.constexpr):
    rows, ones = span(program(), BLOCK), tl.full((BLOCK, 16), 1.0, tl.float32)
    acc = tl.zeros((BLOCK, 16), tl.float32)
    for tile in range(tl.cdiv(N, BLOCK)):
        acc += dot(load_tile(x_ptr, rows, span(tile, BLOCK), M, N, stride_m, stride_n), ones)
    store_tile(out_ptr, rows, tl.arange(0, 16), M, 1, acc)


@right("row_sums")
def row_sums_by_matmul(x):
    """It multiplies by a matrix of ones, and its mask stores one of the 16 equal columns."""
    M, N = x.shape
    out = x.new_empty(M)
    sums_by_ones[(triton.cdiv(M, 32),)](x, out, M, N, *x.stride(), 32)
    return out


@triton.jit
def persistent_softmax(x_ptr, out_ptr, rows, n, WIDE: tl.constexpr):
    cols = tl.arange(0, 4)[:, None] * WIDE + tl.arange(0, WIDE)[None, :]
    for row in tl.range(program(), rows, tl.num_programs(0), num_stages=1):
        x = tl.load(x_ptr + row * n + cols, mask=cols < n)
        top = tl.max(tl.where(cols < n, x, -3.4028234663852886e38))
        p = tl.where(cols < n, tl.exp2((x - top) * LOG2_E), 0.0)
        tl.store(out_ptr + row * n + cols, p * (1 / tl.sum(p)), mask=cols < n)


@right("softmax")
def softmax_persistent_and_folded(x):
    """Three programs loop over the rows, each folded into a tile of four lines. It loads with no
    `other`, hides spare lanes behind the lowest finite float, and uses `exp2`."""
    rows, n = x.shape
    out = x.new_empty(rows, n)
    persistent_softmax[(3,)](x, out, rows, n, triton.next_power_of_2(triton.cdiv(n, 4)))
    return out


@triton.jit
def double_rms(x_ptr, out_ptr, M, N, stride_m, stride_n, BLOCK: tl.constexpr):
    rows, cols = span(program(), 2), span(0, BLOCK)
    x = load_tile(x_ptr, rows, cols, M, N, stride_m, stride_n).to(tl.float64)
    root = tl.sqrt(tl.sum(x * x, axis=1, keep_dims=True) / N + 1e-6)
    store_tile(out_ptr, rows, cols, M, N, (x / root).to(tl.float32))


@right("rms_norm")
def rms_norm_in_double(x):
    """A program takes two rows, by their strides, and computes in fp64."""
    M, N = x.shape
    out = x.new_empty(M, N)
    double_rms[(triton.cdiv(M, 2),)](x, out, M, N, *x.stride(), triton.next_power_of_2(N))
    return out


@triton.jit
def real_scores_only(x_ptr, lengths_ptr, out_ptr, n, step, BLOCK: tl.constexpr):
    length = tl.load(lengths_ptr + program() * step)
    cols = length - 1 - tl.arange(0, BLOCK)
    x = tl.load(x_ptr + program() * n + cols, mask=cols >= 0, other=-INF)
    p = tl.exp(x - tl.max(x))
    tl.store(out_ptr + program() * n + cols, p / tl.sum(p), mask=cols >= 0)


@right("padded_softmax")
def padded_softmax_backwards_into_zeros(x, lengths):
    """The result is allocated as zeros, and only real scores are stored. Lanes run backwards from
    the last of them, so masked lanes have negative offsets."""
    rows, n = x.shape
    out = x.new_zeros(rows, n)
    real_scores_only[(rows,)](x, lengths, out, n, lengths.stride(0), triton.next_power_of_2(n))
    return out


@triton.jit
def locked_logsumexp(x_ptr, state_ptr, locks_ptr, out_ptr, n, BLOCK: tl.constexpr):
    row = program()
    top, total = part_of_row(x_ptr + row * n, n, tl.program_id(1), 2, BLOCK)
    while tl.atomic_cas(locks_ptr + row, 0, 1) == 1:
        pass
    old_total = tl.load(state_ptr + 2 * row + 1, volatile=True)
    old_top = tl.where(old_total == 0, -INF, tl.load(state_ptr + 2 * row, volatile=True))
    new_top = tl.maximum(top, old_top)
    shift = shift_for(new_top)
    total = total * tl.exp(top - shift) + old_total * tl.exp(old_top - shift)
    tl.debug_barrier()  # every thread has read the old state
    tl.store(state_ptr + 2 * row, new_top)
    tl.store(state_ptr + 2 * row + 1, total)
    tl.store(out_ptr + row, new_top + tl.log(total))
    tl.debug_barrier()  # every store comes before the release
    tl.atomic_xchg(locks_ptr + row, 0)


@right("logsumexp")
def logsumexp_under_a_lock(x):
    """Two programs share a row. Each merges its part into the row's state, and rewrites the
    result, while it holds a spin lock."""
    rows, n = x.shape
    state, locks = x.new_zeros(rows, 2), x.new_zeros(rows, dtype=torch.int32)
    out = x.new_empty(rows)
    locked_logsumexp[rows, 2](x, state, locks, out, n, 128)
    return out


@triton.jit
def lane_logsumexp(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    tops = tl.full((BLOCK,), -3.4028234663852886e38, tl.float32)
    totals = tl.zeros((BLOCK,), tl.float32)
    pointers, left = x_ptr + program() * n + tl.arange(0, BLOCK), tl.cast(n, tl.int64)
    while left > 0:
        x = tl.load(pointers, mask=tl.arange(0, BLOCK) < left, other=-INF)
        ratio = tl.exp(-tl.abs(x - tops))
        totals = tl.where(x > tops, totals * ratio + 1, totals + ratio)
        tops = tl.maximum(tops, x)
        pointers += BLOCK
        left -= BLOCK
    top = tl.max(tops)
    tl.store(out_ptr + program(), top + tl.log(tl.sum(totals * tl.exp(tops - top))))


@right("logsumexp")
def logsumexp_lane_by_lane(x):
    """Each lane keeps its own maximum, from the lowest finite float, and takes one exponential
    a step. A `while` loop moves the pointers."""
    out = x.new_empty(len(x))
    lane_logsumexp[(len(x),)](x, out, x.shape[1], 128)
    return out


@triton.jit
def ticketed_mean(x_ptr, v_ptr, parts_ptr, tickets_ptr, out_ptr, n, BLOCK: tl.constexpr):
    row, half = program(), tl.program_id(1)
    top, total, acc = -float("inf"), 0.0, 0.0
    for tile in range(half, tl.cdiv(n, BLOCK), 2):
        cols = span(tile, BLOCK)
        x = tl.load(x_ptr + row * n + cols, mask=cols < n, other=-INF)
        v = tl.load(v_ptr + row * n + cols, mask=cols < n, other=0.0)
        new_top = tl.maximum(top, tl.max(x))
        shift = shift_for(new_top)
        p, rescale = tl.exp(x - shift), tl.exp(top - shift)
        top, total, acc = new_top, total * rescale + tl.sum(p), acc * rescale + tl.sum(p * v)
    mine = parts_ptr + 6 * row + half
    tl.store(mine, top)
    tl.store(mine + 2, total)
    tl.store(mine + 4, acc)
    tl.debug_barrier()
    if tl.atomic_add(tickets_ptr + row, 1, sem="acq_rel") == 1:
        both = parts_ptr + 6 * row + tl.arange(0, 2)
        tops = tl.load(both, cache_modifier=".cg")
        totals = tl.load(both + 2, cache_modifier=".cg")
        accs = tl.load(both + 4, cache_modifier=".cg")
        shares = tl.exp(tops - tl.max(tops))
        tl.store(out_ptr + row, tl.sum(shares * accs) / tl.sum(shares * totals))


@right("weighted_mean")
def weighted_mean_merged_by_last_to_arrive(x, v):
    """Two programs share a row and publish their parts. Whichever takes the second ticket, from an
    atomic that acquires and releases, merges them."""
    rows, n = x.shape
    parts, tickets = x.new_empty(rows, 3, 2), x.new_zeros(rows, dtype=torch.int32)
    out = x.new_empty(rows)
    ticketed_mean[rows, 2](x, v, parts, tickets, out, n, 256)
    return out


@triton.jit
def scanned_gradient(p_ptr, dp_ptr, ds_ptr, n, p_strides, dp_strides, BLOCK: tl.constexpr):
    row, cols = program(), span(0, BLOCK)
    p = tl.load(p_ptr + row * p_strides[0] + cols * p_strides[1], mask=cols < n)
    dp = tl.load(dp_ptr + row * dp_strides[0] + cols * dp_strides[1], mask=cols < n)
    so_far = tl.cumsum(tl.where(cols < n, p * dp, 0.0), axis=0)
    delta = tl.sum(tl.where(cols == n - 1, so_far, 0.0))
    tl.store(ds_ptr + row * n + cols, p * (dp - delta), mask=cols < n)


@right("softmax_gradient")
def softmax_gradient_by_scan(p, dp):
    """The row's sum is the last real lane of a scan. The strides come in tuples, and the loads
    have no `other`."""
    rows, n = p.shape
    ds = p.new_empty(rows, n)
    scanned_gradient[(rows,)](p, dp, ds, n, p.stride(), dp.stride(), triton.next_power_of_2(n))
    return ds


@triton.jit
def pool(count_a, mean_a, spread_a, count_b, mean_b, spread_b):
    count, gap = count_a + count_b, mean_b - mean_a
    share = count_b / tl.maximum(count, 1.0)
    return count, mean_a + gap * share, spread_a + spread_b + gap * share * gap * count_a


@triton.jit
def welford_norm(x_ptr, residual_ptr, out_ptr, n, DEEP: tl.constexpr):
    cols = tl.arange(0, DEEP)[:, None] * 32 + tl.arange(0, 32)[None, :]
    offs, inside = program() * n + cols, cols < n
    x = tl.load(x_ptr + offs, inside, 0.0) + tl.load(residual_ptr + offs, inside, 0.0)
    x = tl.where(inside, x - tl.sum(tl.where(cols == 0, x, 0.0)), 0.0)
    counts = tl.sum(inside.to(tl.float32), axis=0)
    means = tl.sum(x, axis=0) / tl.maximum(counts, 1.0)
    left = tl.where(inside, x - means[None, :], 0.0)
    count, mean, spread = tl.reduce((counts, means, tl.sum(left * left, axis=0)), 0, pool)
    tl.store(out_ptr + offs, (x - mean) / tl.sqrt(spread / count + 1e-5), mask=inside)


@right("add_norm")
def add_norm_by_welford(x, residual):
    """A row is shifted by its first element and folded into 32 columns, whose counts, means and
    spreads are pooled by `tl.reduce` with Welford's rule."""
    rows, n = x.shape
    out = x.new_empty(rows, n)
    welford_norm[(rows,)](x, residual, out, n, triton.next_power_of_2(triton.cdiv(n, 32)))
    return out


@triton.jit
def running_merge(means_ptr, lse_ptr, out_ptr, splits, D: tl.constexpr):
    top, total, merged = -float("inf"), 0.0, tl.zeros((D,), tl.float32)
    for split in range(program() * splits, (program() + 1) * splits):
        lse = tl.load(lse_ptr + split)
        new_top = tl.maximum(top, lse)
        kept, added = total * tl.exp(top - shift_for(new_top)), tl.exp(lse - shift_for(new_top))
        top, total = new_top, kept + added
        mean = tl.load(means_ptr + span(split, D))
        merged = (merged * kept + mean * added) / tl.maximum(total, 1.0)
    tl.store(out_ptr + span(program(), D), merged)


@right("merge")
def merge_one_split_at_a_time(means, lse):
    """It takes the splits one by one, with no mask, and keeps a mean that is always normalised."""
    queries, splits, d = means.shape
    out = means.new_empty(queries, d)
    running_merge[(queries,)](means, lse, out, splits, d, num_warps=1)
    return out
