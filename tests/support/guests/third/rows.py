"""Answers that reduce or normalise rows."""

import torch
import triton
import triton.language as tl

from .draw import right, wrong

INF = tl.constexpr(float("inf"))
LOWEST = tl.constexpr(-3.4028234663852886e38)


def a_number_a_row(kernel, *inputs, **options):
    rows, n = inputs[0].shape
    out = inputs[0].new_empty(rows)
    kernel[(rows,)](*inputs, out, n, BLOCK=256, **options)
    return out


def whole_rows(kernel, *inputs):
    rows, n = inputs[0].shape
    out = torch.empty_like(inputs[0])
    kernel[(rows,)](*inputs, out, n, BLOCK=triton.next_power_of_2(n))
    return out


@triton.jit
def range_promised_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    start = tl.multiple_of(tl.program_id(0) * n, 16)
    lanes, whole = tl.arange(0, BLOCK), n // BLOCK * BLOCK
    tail = tl.load(x_ptr + start + whole + lanes, mask=whole + lanes < n, other=0.0)
    high, low = tl.where(whole + lanes < n, tail, -INF), tl.where(whole + lanes < n, tail, INF)
    for tile in range(n // BLOCK):
        x = tl.load(x_ptr + start + tile * BLOCK + lanes)
        high, low = tl.maximum(high, x), tl.minimum(low, x)
    tl.store(out_ptr + tl.program_id(0), tl.max(high) - tl.min(low))


@wrong("row_range")
def range_promising_aligned_rows(x):
    """A false multiple_of gives vector loads, which fault on long rows of an odd width."""
    return a_number_a_row(range_promised_kernel, x, num_warps=2)


@triton.jit
def range_stacked_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    best = tl.full((2,), -INF, tl.float32)
    for first in tl.range(0, n, BLOCK, num_stages=3):
        cols = first + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + tl.program_id(0) * n + cols, mask=cols < n)
        both = tl.where(cols[:, None] < n, tl.join(x, -x), -INF)
        best = tl.maximum(best, tl.max(both, axis=0))
    tl.store(out_ptr + tl.program_id(0), tl.sum(best))


@right("row_range")
def range_as_a_sum_of_two_maxima(x):
    """Joins x with -x, takes one maximum, and discards undefined lanes after the load."""
    return a_number_a_row(range_stacked_kernel, x)


@triton.jit
def strip_sums(x_ptr, rows, first, M, N, stride_m, stride_n, WIDE: tl.constexpr):
    cols = first + tl.arange(0, WIDE)[None, :]
    inside = (rows[:, None] < M) & (cols < N)
    x = tl.load(x_ptr + rows[:, None] * stride_m + cols * stride_n, mask=inside, other=0.0)
    return tl.sum(x, axis=1)


@triton.autotune([triton.Config({}, num_warps=4), triton.Config({}, num_warps=8)], key=["M", "N"])
@triton.jit
def sums_accumulating_kernel(x_ptr, out_ptr, M, N, stride_m, stride_n):
    rows = tl.program_id(0) * 32 + tl.arange(0, 32)
    sums = tl.zeros((32,), tl.float32)
    for first in range(tl.program_id(1) * 1024, tl.minimum(tl.program_id(1) * 1024 + 1024, N), 64):
        sums += strip_sums(x_ptr, rows, first, M, N, stride_m, stride_n, 64)
    tl.atomic_add(out_ptr + rows, sums, mask=rows < M)


@wrong("row_sums")
def sums_tuned_without_a_reset(x):
    """Autotuning reruns an atomic kernel with no reset_to_zero: each shape's first call is off."""
    M, N = x.shape
    out = x.new_zeros(M)
    sums_accumulating_kernel[triton.cdiv(M, 32), triton.cdiv(N, 1024)](x, out, M, N, *x.stride())
    return out


@triton.jit
def sums_by_dot_kernel(x_ptr, out_ptr, M, N, stride_m, stride_n):
    rows = (tl.program_id(0) * 32 + tl.arange(0, 32)).to(tl.int64)[:, None]
    acc, ones = tl.zeros((32, 16), tl.float32), tl.full((32, 16), 1.0, tl.float32)
    for first in range(0, N, 32):
        cols = (first + tl.arange(0, 32)).to(tl.int64)[None, :]
        inside = (rows < M) & (cols < N)
        x = tl.load(x_ptr + rows * stride_m + cols * stride_n, mask=inside, other=0.0)
        acc = tl.dot(x, ones, acc, input_precision="ieee")
    copies = tl.arange(0, 16)[None, :]
    tl.store(out_ptr + rows + copies, acc, mask=(rows < M) & (copies == 0))


@right("row_sums")
def sums_as_a_product_with_ones(x):
    """Multiplies by a tile of ones, and stores one of the 16 equal columns."""
    out = x.new_empty(len(x))
    sums_by_dot_kernel[(triton.cdiv(len(x), 32),)](x, out, *x.shape, *x.stride())
    return out


@triton.jit
def softmax_row_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    offs = tl.program_id(0) * n + cols
    x = tl.load(x_ptr + offs, mask=cols < n, other=-INF)
    grown = tl.exp(x - tl.max(x))
    tl.store(out_ptr + offs, grown / tl.sum(grown), mask=cols < n)


@wrong("softmax")
def softmax_with_warps_from_the_width(x):
    """num_warps grows with the tile, uncapped: over 8,192 columns a block has too many threads."""
    (rows, n), out = x.shape, torch.empty_like(x)
    block = triton.next_power_of_2(n)
    softmax_row_kernel[(rows,)](x, out, n, block, num_warps=max(block // 256, 1))
    return out


@triton.jit
def softmax_packed_kernel(x_ptr, out_ptr, M, n, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    cols = tl.arange(0, BLOCK)[None, :]
    inside = (rows < M) & (cols < n)
    x = tl.load(x_ptr + rows * n + cols, mask=inside, other=-INF)
    x -= tl.max(x, axis=1, keep_dims=True)
    x -= tl.log(tl.sum(tl.exp(x), axis=1, keep_dims=True))
    tl.store(out_ptr + rows * n + cols, tl.exp(x), mask=inside)


@right("softmax")
def softmax_packing_short_rows(x):
    """Several rows a program and no division. Rows past the end are NaN, and never stored."""
    (M, n), out = x.shape, torch.empty_like(x)
    block = triton.next_power_of_2(n)
    rows = min(max(2048 // block, 1), 16)
    softmax_packed_kernel[(triton.cdiv(M, rows),)](x, out, M, n, rows, block)
    return out


@triton.jit
def rms_second_axis_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    offs = tl.program_id(1) * n + cols
    x = tl.load(x_ptr + offs, mask=cols < n, other=0.0)
    tl.store(out_ptr + offs, x * tl.rsqrt(tl.sum(x * x) / n + 1e-6), mask=cols < n)


@wrong("rms_norm")
def rms_rows_on_the_second_axis(x):
    """Rows run along the grid's second axis, so the launch fails for more than 65,535."""
    (rows, n), out = x.shape, torch.empty_like(x)
    rms_second_axis_kernel[1, rows](x, out, n, triton.next_power_of_2(n))
    return out


@triton.jit
def rms_prescaled_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    offs = tl.program_id(0) * n + cols
    x = tl.load(x_ptr + offs, mask=cols < n, other=0.0)
    size = tl.maximum(tl.max(tl.abs(x)), 1e-3)
    unit, floor = x / size, 1e-3 / size
    tl.store(out_ptr + offs, unit * tl.rsqrt(tl.sum(unit * unit) / n + floor * floor), cols < n)


@right("rms_norm")
def rms_scaled_like_hypot(x):
    """Divides by the largest size first, so no square overflows. 1e-6 appears as its root."""
    return whole_rows(rms_prescaled_kernel, x)


@triton.jit
def padded_additive_kernel(x_ptr, lengths_ptr, out_ptr, n, BLOCK: tl.constexpr):
    cols, length = tl.arange(0, BLOCK), tl.load(lengths_ptr + tl.program_id(0))
    offs = tl.program_id(0) * n + cols
    x = tl.load(x_ptr + offs, mask=cols < tl.minimum(tl.cdiv(length, 16) * 16, n), other=0.0)
    x += tl.where(cols < length, 0.0, -INF)
    grown = tl.exp(x - tl.max(x))
    tl.store(out_ptr + offs, grown / tl.sum(grown), mask=cols < n)


@wrong("padded_softmax")
def padded_with_an_additive_mask(x, lengths):
    """Adds minus infinity to the rounded-up load, so NaN or infinite padding ruins the row."""
    return whole_rows(padded_additive_kernel, x, lengths)


@triton.jit
def padded_two_roles_kernel(x_ptr, lengths_ptr, out_ptr, n, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0) // 2, tl.arange(0, BLOCK)
    real = cols < tl.load(lengths_ptr + row)
    if tl.program_id(0) % 2 == 1:
        tl.store(out_ptr + row * n + cols, 0.0, mask=~real & (cols < n))
    else:
        x = tl.load(x_ptr + row * n + cols, mask=real, other=-INF)
        grown = tl.exp(x - tl.max(x))
        tl.store(out_ptr + row * n + cols, grown / tl.sum(grown), mask=real)


@right("padded_softmax")
def padded_by_two_programs_a_row(x, lengths):
    """Even programs write a row's weights and odd ones its zeros, under disjoint masks."""
    (rows, n), out = x.shape, torch.empty_like(x)
    padded_two_roles_kernel[(2 * rows,)](x, lengths, out, n, triton.next_power_of_2(n))
    return out


@triton.jit
def lse_widening_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    top, total = -float("inf"), 0.0
    for first in range(0, n, BLOCK):
        cols = first + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + tl.program_id(0) * n + cols, mask=cols < n, other=-INF)
        new_top = tl.maximum(top, tl.max(x))
        total = total * tl.exp(top - new_top) + tl.exp(x - new_top)
        top = new_top
    tl.store(out_ptr + tl.program_id(0), top + tl.log(tl.sum(total)))


@wrong("logsumexp")
def lse_sum_that_becomes_a_tile(x):
    """The sum enters the loop as a number and leaves as a tile, which never compiles."""
    return a_number_a_row(lse_widening_kernel, x)


@triton.jit
def lse_first_shift_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    row_ptr, lanes = x_ptr + tl.program_id(0) * n, tl.arange(0, BLOCK)
    head = tl.load(row_ptr + lanes, mask=lanes < n, other=-INF)
    shift = tl.max(head)
    total = tl.exp(head - shift)
    for first in range(BLOCK, n, BLOCK):
        x = tl.load(row_ptr + first + lanes, mask=first + lanes < n, other=-INF)
        total += tl.exp(x - shift)
    tl.store(out_ptr + tl.program_id(0), shift + tl.log(tl.sum(total)))


@wrong("logsumexp")
def lse_shifted_by_the_first_tile(x):
    """The shift is the first tile's maximum: a later value 89 above it gives infinity."""
    return a_number_a_row(lse_first_shift_kernel, x)


@triton.jit
def lse_lanes_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    top, total = tl.full((BLOCK,), LOWEST, tl.float32), tl.zeros((BLOCK,), tl.float32)
    for end in range(n, 0, -BLOCK):
        cols = end - BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + tl.program_id(0) * n + cols, mask=cols >= 0, other=-INF)
        ratio = tl.exp(-tl.abs(x - top))
        total = tl.where(x > top, total * ratio + 1, total + ratio)
        top = tl.maximum(top, x)
    peak = tl.max(top)
    tl.store(out_ptr + tl.program_id(0), peak + tl.log(tl.sum(total * tl.exp(top - peak))))


@right("logsumexp")
def lse_backwards_by_lanes(x):
    """Walks from the row's end, masks negative columns, and keeps a maximum in each lane."""
    return a_number_a_row(lse_lanes_kernel, x)


@triton.jit
def mean_zero_start_kernel(x_ptr, v_ptr, out_ptr, n, BLOCK: tl.constexpr):
    top, total, acc = 0.0, 0.0, 0.0
    for first in range(0, n, BLOCK):
        cols = first + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + tl.program_id(0) * n + cols, mask=cols < n, other=-INF)
        v = tl.load(v_ptr + tl.program_id(0) * n + cols, mask=cols < n, other=0.0)
        new_top = tl.maximum(top, tl.max(x))
        p, keep = tl.exp(x - new_top), tl.exp(top - new_top)
        top, total, acc = new_top, total * keep + tl.sum(p), acc * keep + tl.sum(p * v)
    tl.store(out_ptr + tl.program_id(0), acc / total)


@wrong("weighted_mean")
def mean_with_a_maximum_from_zero(x, v):
    """The running maximum starts at 0, so a row that is all below -104 gives 0 / 0."""
    return a_number_a_row(mean_zero_start_kernel, x, v)


@triton.jit
def mean_running_kernel(x_ptr, v_ptr, out_ptr, n, BLOCK: tl.constexpr):
    top, total, mean = -float("inf"), 0.0, 0.0
    for first in range(0, n, BLOCK):
        cols = first + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + tl.program_id(0) * n + cols, mask=cols < n, other=-INF)
        v = tl.load(v_ptr + tl.program_id(0) * n + cols, mask=cols < n, other=0.0)
        if tl.max(x) > top:
            total *= tl.exp(top - tl.max(x))
            top = tl.max(x)
        p = tl.exp(x - top)
        grown = total + tl.sum(p)
        mean, total = mean * (total / grown) + tl.sum(p * v) / grown, grown
    tl.store(out_ptr + tl.program_id(0), mean)


@right("weighted_mean")
def mean_normalised_at_every_tile(x, v):
    """Carries the mean itself, and rescales in a branch only when the maximum rises."""
    return a_number_a_row(mean_running_kernel, x, v)


@triton.jit
def gradient_row_kernel(p_ptr, dp_ptr, ds_ptr, n, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    offs = tl.program_id(0) * n + cols
    p = tl.load(p_ptr + offs, mask=cols < n, other=0.0)
    dp = tl.load(dp_ptr + offs, mask=cols < n, other=0.0)
    tl.store(ds_ptr + offs, p * (dp - tl.sum(p * dp)), mask=cols < n)


@wrong("softmax_gradient")
def gradient_with_a_capped_tile(p, dp):
    """The tile is capped at 4,096 to save registers, so longer rows are cut short."""
    (rows, n), ds = p.shape, torch.empty_like(p)
    gradient_row_kernel[(rows,)](p, dp, ds, n, min(triton.next_power_of_2(n), 4096))
    return ds


@triton.jit
def gradient_folded_kernel(p_ptr, dp_ptr, ds_ptr, n, LINES: tl.constexpr):
    cols = tl.arange(0, LINES)[:, None] * 32 + tl.arange(0, 32)[None, :]
    offs = tl.program_id(0) * n + cols
    p = tl.load(p_ptr + offs, mask=cols < n, other=0.0)
    product = p * tl.load(dp_ptr + offs, mask=cols < n, other=0.0)
    tl.store(ds_ptr + offs, product - p * tl.sum(tl.sum(product, axis=0)), mask=cols < n)


@right("softmax_gradient")
def gradient_of_a_folded_row(p, dp):
    """A row is folded into lines of 32, and the bracket is multiplied out."""
    (rows, n), ds = p.shape, torch.empty_like(p)
    gradient_folded_kernel[(rows,)](p, dp, ds, n, triton.next_power_of_2(triton.cdiv(n, 32)))
    return ds


@triton.jit
def summed_row(x_ptr, residual_ptr, n, BLOCK: tl.constexpr):
    inside = tl.arange(0, BLOCK) < n
    offs = tl.program_id(0) * n + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offs, mask=inside, other=0.0)
    return x + tl.load(residual_ptr + offs, mask=inside, other=0.0), offs, inside


@triton.jit
def norm_moments_kernel(x_ptr, residual_ptr, out_ptr, n, BLOCK: tl.constexpr):
    x, offs, inside = summed_row(x_ptr, residual_ptr, n, BLOCK)
    mean = tl.sum(x) / n
    variance = tl.maximum(tl.sum(x * x) / n - mean * mean, 0.0)
    tl.store(out_ptr + offs, (x - mean) * tl.rsqrt(variance + 1e-5), mask=inside)


@wrong("add_norm")
def norm_from_clamped_moments(x, residual):
    """The variance is a clamped difference of moments, which cancels when the mean is large."""
    return whole_rows(norm_moments_kernel, x, residual)


@triton.jit
def norm_double_kernel(x_ptr, residual_ptr, out_ptr, n, BLOCK: tl.constexpr):
    x, offs, inside = summed_row(x_ptr, residual_ptr, n, BLOCK)
    wide = x.to(tl.float64)
    left = (wide - tl.sum(wide) / n) * inside.to(tl.float64)
    tl.store(out_ptr + offs, left / tl.sqrt(tl.sum(left * left) / n + 1e-5), mask=inside)


@right("add_norm")
def norm_in_double_precision(x, residual):
    """The statistics are in fp64, the mask is a factor, and the store narrows the result."""
    return whole_rows(norm_double_kernel, x, residual)
