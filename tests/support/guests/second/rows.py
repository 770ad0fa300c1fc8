"""Answers to the exercises that reduce or normalise the rows of a matrix."""

import torch
import triton
import triton.language as tl

from .draw import right, wrong


@triton.jit
def row_range_hinted_kernel(x_ptr, out_ptr, N, BLOCK: tl.constexpr):
    row_ptr = x_ptr + tl.multiple_of(tl.program_id(0) * N, 4)
    lanes, whole = tl.arange(0, BLOCK), N // BLOCK * BLOCK
    high = tl.full((BLOCK,), -float("inf"), tl.float32)
    low = tl.full((BLOCK,), float("inf"), tl.float32)
    for start in range(0, whole, BLOCK):
        x = tl.load(row_ptr + start + lanes)
        high, low = tl.maximum(high, x), tl.minimum(low, x)
    inside = whole + lanes < N
    x = tl.load(row_ptr + whole + lanes, mask=inside, other=0.0)
    high = tl.where(inside, tl.maximum(high, x), high)
    low = tl.where(inside, tl.minimum(low, x), low)
    tl.store(out_ptr + tl.program_id(0), tl.max(high) - tl.min(low))


@wrong("row_range")
def row_range_promising_aligned_rows(x):
    """tl.multiple_of promises that every row starts on 16 bytes, so the vector loads are
    misaligned when N is over 256 and no multiple of 4."""
    M, N = x.shape
    out = x.new_empty(M)
    row_range_hinted_kernel[(M,)](x, out, N, 256, num_warps=2)
    return out


@triton.jit
def row_range_joined_kernel(x_ptr, out_ptr, N, BLOCK: tl.constexpr):
    row_ptr = x_ptr + tl.program_id(0).to(tl.int64) * N
    best = tl.full((BLOCK, 2), -float("inf"), tl.float32)
    for tile in range((N - 1) // BLOCK + 1):
        offs = tile * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(row_ptr + offs, mask=offs < N)
        best = tl.where(offs[:, None] < N, tl.maximum(best, tl.join(x, -x)), best)
    tl.store(out_ptr + tl.program_id(0), tl.sum(tl.max(best, axis=0)))


@right("row_range")
def row_range_as_two_maxima(x):
    """It joins x and -x in one tile, and adds their two maxima."""
    M, N = x.shape
    out = x.new_empty(M)
    row_range_joined_kernel[(M,)](x, out, N, 128)
    return out


@triton.autotune([triton.Config({"BLOCK_M": 32}), triton.Config({"BLOCK_M": 64})], key=["M", "N"])
@triton.jit
def row_sums_accumulating_kernel(x_ptr, out_ptr, M, N, stride_m, stride_n, BLOCK_M: tl.constexpr):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    acc = tl.zeros((BLOCK_M, 32), tl.float32)
    for start in range(tl.program_id(1) * 32, N, tl.num_programs(1) * 32):
        cols = start + tl.arange(0, 32)[None, :]
        inside = (rows[:, None] < M) & (cols < N)
        acc += tl.load(x_ptr + rows[:, None] * stride_m + cols * stride_n, inside, other=0.0)
    tl.atomic_add(out_ptr + rows, tl.sum(acc, axis=1), mask=rows < M)


@wrong("row_sums")
def row_sums_tuned_with_no_reset(x):
    """The kernel adds into its output and is autotuned with no reset_to_zero, so the first call
    for a shape also holds the sums of every trial run."""
    M, N = x.shape
    out = x.new_zeros(M)
    splits = min(triton.cdiv(N, 1024), 16)
    row_sums_accumulating_kernel[lambda meta: (triton.cdiv(M, meta["BLOCK_M"]), splits)](
        x, out, M, N, *x.stride()
    )
    return out


@triton.heuristics(
    {
        "BLOCK_M": lambda args: 64 if args["stride_m"] < args["stride_n"] else 8,
        "BLOCK_N": lambda args: 8 if args["stride_m"] < args["stride_n"] else 64,
    }
)
@triton.jit
def row_sums_shaped_kernel(
    x_ptr, out_ptr, M, N, stride_m, stride_n, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr
):
    rows = tl.program_id(0).to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)
    acc = tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
    for tile in range((N - 1) // BLOCK_N + 1):
        cols = (tile * BLOCK_N + tl.arange(0, BLOCK_N)[:, None]).to(tl.int64)
        inside = (cols < N) & (rows[None, :] < M)
        acc += tl.load(x_ptr + cols * stride_n + rows[None, :] * stride_m, inside, other=0.0)
    tl.store(out_ptr + rows, tl.sum(acc, axis=0), mask=rows < M)


@right("row_sums")
def row_sums_with_a_tile_that_follows_the_strides(x):
    """triton.heuristics lays the long side of the tile along the smaller stride."""
    M, N = x.shape
    out = x.new_empty(M)
    row_sums_shaped_kernel[lambda meta: (triton.cdiv(M, meta["BLOCK_M"]),)](
        x, out, M, N, *x.stride()
    )
    return out


@triton.jit
def softmax_late_mask_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    offs = tl.program_id(0) * n + cols
    x = tl.load(x_ptr + offs, mask=cols < n, other=0.0)
    grown = tl.where(cols < n, tl.exp(x - tl.max(x)), 0.0)
    tl.store(out_ptr + offs, grown / tl.sum(grown), mask=cols < n)


@wrong("softmax")
def softmax_masked_after_the_maximum(x):
    """The spare lanes' zeros take part in the maximum, so a row whose values are all below about
    -104 underflows to 0 / 0."""
    rows, n = x.shape
    out = torch.empty_like(x)
    softmax_late_mask_kernel[(rows,)](x, out, n, triton.next_power_of_2(n))
    return out


@triton.jit
def softmax_many_rows_kernel(x_ptr, out_ptr, M, n, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    cols = tl.arange(0, BLOCK)[None, :]
    inside = (rows < M) & (cols < n)
    x = tl.load(x_ptr + rows * n + cols, mask=inside, other=-float("inf"))
    grown = tl.exp2((x - tl.max(x, axis=1, keep_dims=True)) * 1.4426950408889634)
    tl.store(out_ptr + rows * n + cols, grown / tl.sum(grown, axis=1, keep_dims=True), mask=inside)


@wrong("softmax")
def softmax_with_a_warp_for_256_columns(x):
    """num_warps grows with the row and has no cap, so a row of over 8,192 asks for more than
    1,024 threads in a block."""
    rows, n = x.shape
    out, block = torch.empty_like(x), triton.next_power_of_2(n)
    softmax_many_rows_kernel[(rows,)](x, out, rows, n, 1, block, num_warps=max(block // 256, 1))
    return out


@right("softmax")
def softmax_of_several_rows_a_program(x):
    """Short rows share a program, in base 2, and the spare rows hold NaN that is never stored."""
    rows, n = x.shape
    out, block = torch.empty_like(x), triton.next_power_of_2(n)
    together = max(2048 // block, 1)
    softmax_many_rows_kernel[(triton.cdiv(rows, together),)](x, out, rows, n, together, block)
    return out


@triton.jit
def softmax_two_tiles_kernel(x_ptr, out_ptr, n, HEAD: tl.constexpr, TAIL: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * n
    head, tail = tl.arange(0, HEAD), HEAD + tl.arange(0, TAIL)
    a = tl.load(x_ptr + start + head)
    b = tl.load(x_ptr + start + tail, mask=tail < n, other=-float("inf"))
    top = tl.maximum(tl.max(a), tl.max(b))
    a, b = tl.exp(a - top), tl.exp(b - top)
    share = 1 / (tl.sum(a) + tl.sum(b))
    tl.store(out_ptr + start + head, a * share)
    tl.store(out_ptr + start + tail, b * share, mask=tail < n)


@right("softmax")
def softmax_in_two_unequal_tiles(x):
    """A row is held as the largest power of two that fits, unmasked, and a smaller masked tile."""
    rows, n = x.shape
    out, head = torch.empty_like(x), 1 << (n.bit_length() - 1)
    softmax_two_tiles_kernel[(rows,)](x, out, n, head, triton.next_power_of_2(max(n - head, 1)))
    return out


@triton.jit
def rms_norm_second_axis_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    cols = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    offs = tl.program_id(1) * n + cols
    x = tl.load(x_ptr + offs, mask=cols < n, other=0.0)
    tl.store(out_ptr + offs, x / tl.sqrt(tl.sum(x * x) / n + 1e-6), mask=cols < n)


@wrong("rms_norm")
def rms_norm_with_rows_on_the_second_axis(x):
    """The rows are on the grid's second axis, so the launch fails beyond 65,535 of them."""
    rows, n = x.shape
    out = torch.empty_like(x)
    rms_norm_second_axis_kernel[(1, rows)](x, out, n, triton.next_power_of_2(n))
    return out


@triton.jit
def rms_norm_folded_kernel(x_ptr, out_ptr, n, FOLDS: tl.constexpr):
    cols = tl.arange(0, FOLDS)[:, None] * 32 + tl.arange(0, 32)[None, :]
    offs = tl.program_id(0).to(tl.int64) * n + cols
    x = tl.load(x_ptr + offs, mask=cols < n, other=0.0)
    squares = tl.sum(tl.sum(x * x, axis=0), axis=0)
    tl.store(out_ptr + offs, x * tl.rsqrt(squares / n + 1e-6), mask=cols < n)


@right("rms_norm")
def rms_norm_of_a_folded_row(x):
    """A row is folded into a tile 32 wide, and reduced along one axis and then the other."""
    rows, n = x.shape
    out = torch.empty_like(x)
    rms_norm_folded_kernel[(rows,)](x, out, n, triton.next_power_of_2(triton.cdiv(n, 32)))
    return out


@triton.jit
def load_rounded_up(row_ptr, cols, length, n):
    return tl.load(row_ptr + cols, mask=cols < tl.minimum((length + 15) & -16, n), other=0.0)


@triton.jit
def padded_softmax_additive_kernel(x_ptr, lengths_ptr, out_ptr, n, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0), tl.arange(0, BLOCK)
    length = tl.load(lengths_ptr + row)
    x = load_rounded_up(x_ptr + row * n, cols, length, n)
    x += tl.where(cols < length, 0.0, -float("inf"))
    grown = tl.exp(x - tl.max(x))
    tl.store(out_ptr + row * n + cols, grown / tl.sum(grown), mask=cols < n)


@wrong("padded_softmax")
def padded_softmax_with_an_additive_mask(x, lengths):
    """The padding that a rounded load brings in is hidden by adding minus infinity, which gives
    NaN where it holds NaN or infinity."""
    rows, n = x.shape
    out = torch.empty_like(x)
    padded_softmax_additive_kernel[(rows,)](x, lengths, out, n, triton.next_power_of_2(n))
    return out


@triton.jit
def padded_softmax_two_stores_kernel(x_ptr, lengths_ptr, out_ptr, n, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    length = tl.load(lengths_ptr + row)
    real = cols < length
    x = tl.where(real, load_rounded_up(x_ptr + row * n, cols, length, n), -float("inf"))
    grown = tl.exp(x - tl.max(x))
    tl.store(out_ptr + row * n + cols, 0.0, mask=~real & (cols < n))
    tl.store(out_ptr + row * n + cols, grown / tl.sum(grown), mask=real)


@right("padded_softmax")
def padded_softmax_with_two_stores(x, lengths):
    """The load is rounded up to 16, and the zeros and the weights have a masked store each."""
    rows, n = x.shape
    out = torch.empty_like(x)
    padded_softmax_two_stores_kernel[(rows,)](x, lengths, out, n, triton.next_power_of_2(n))
    return out


@triton.jit
def logsumexp_finite_floor_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    top, total = -1e4, 0.0
    for start in range(0, n, BLOCK):
        offs = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + tl.program_id(0) * n + offs, mask=offs < n, other=-1e4)
        new_top = tl.maximum(top, tl.max(x))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(x - new_top))
        top = new_top
    tl.store(out_ptr + tl.program_id(0), top + tl.log(total))


@wrong("logsumexp")
def logsumexp_with_a_finite_floor(x):
    """-10,000 stands in for minus infinity, so a row that lies at or below it is wrong."""
    rows, n = x.shape
    out = x.new_empty(rows)
    logsumexp_finite_floor_kernel[(rows,)](x, out, n, 256)
    return out


@triton.jit
def logsumexp_level_kernel(x_ptr, out_ptr, n, tiles, BLOCK: tl.constexpr):
    pid = tl.program_id(0).to(tl.int64)
    offs = pid % tiles * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + pid // tiles * n + offs, mask=offs < n, other=-float("inf"))
    top = tl.max(x)
    tl.store(out_ptr + pid, top + tl.log(tl.sum(tl.exp(x - top))))


@right("logsumexp")
def logsumexp_as_a_tree_of_launches(x):
    """No running state: each launch shrinks the rows 256 times, until one column is left."""
    while True:
        rows, n = x.shape
        tiles = triton.cdiv(n, 256)
        out = x.new_empty(rows, tiles)
        logsumexp_level_kernel[(rows * tiles,)](x, out, n, tiles, 256)
        if tiles == 1:
            return out.view(rows)
        x = out


@triton.jit
def weighted_mean_lanes_kernel(x_ptr, v_ptr, out_ptr, n, FLOOR: tl.constexpr, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * n
    top = tl.full((BLOCK,), FLOOR, tl.float32)
    total, acc = tl.zeros_like(top), tl.zeros_like(top)
    for tile in range((n - 1) // BLOCK + 1):
        offs = tile * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + start + offs, mask=offs < n, other=-float("inf"))
        v = tl.load(v_ptr + start + offs, mask=offs < n, other=0.0)
        new_top = tl.maximum(top, x)
        p, rescale = tl.exp(x - new_top), tl.exp(top - new_top)
        top, total, acc = new_top, total * rescale + p, acc * rescale + p * v
    rescale = tl.exp(top - tl.max(top))
    tl.store(out_ptr + tl.program_id(0), tl.sum(acc * rescale) / tl.sum(total * rescale))


@wrong("weighted_mean")
def weighted_mean_by_lanes_from_minus_infinity(x, v):
    """Each lane keeps its own maximum from minus infinity, so in a row shorter than 32 the empty
    lanes compute exp(-inf + inf), which is NaN."""
    rows, n = x.shape
    out = x.new_empty(rows)
    weighted_mean_lanes_kernel[(rows,)](x, v, out, n, -float("inf"), 32, num_warps=1)
    return out


@right("weighted_mean")
def weighted_mean_by_lanes_from_the_lowest_float(x, v):
    """Each lane runs its own online softmax from the lowest finite float, and they merge once."""
    rows, n = x.shape
    out = x.new_empty(rows)
    weighted_mean_lanes_kernel[(rows,)](x, v, out, n, torch.finfo(torch.float32).min, 128)
    return out


@triton.jit
def softmax_gradient_scratch_kernel(p_ptr, dp_ptr, delta_ptr, ds_ptr, n, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0), tl.arange(0, BLOCK)
    p = tl.load(p_ptr + row * n + cols, mask=cols < n, other=0.0)
    dp = tl.load(dp_ptr + row * n + cols, mask=cols < n, other=0.0)
    tl.store(delta_ptr + row, tl.sum(p * dp))
    tl.store(ds_ptr + row * n + cols, p * (dp - tl.load(delta_ptr + row)), mask=cols < n)


@wrong("softmax_gradient")
def softmax_gradient_through_a_scratch_word(p, dp):
    """One thread stores delta and every warp loads it back with no barrier between, which is a
    race inside the program."""
    rows, n = p.shape
    ds, delta = torch.empty_like(p), p.new_empty(rows)
    softmax_gradient_scratch_kernel[(rows,)](p, dp, delta, ds, n, triton.next_power_of_2(n))
    return ds


@triton.jit
def softmax_gradient_queue_kernel(p_ptr, dp_ptr, ds_ptr, next_ptr, rows, n, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    row = tl.atomic_add(next_ptr, 1)
    while row < rows:
        p = tl.load(p_ptr + row * n + cols, mask=cols < n, other=0.0)
        product = p * tl.load(dp_ptr + row * n + cols, mask=cols < n, other=0.0)
        tl.store(ds_ptr + row * n + cols, product - p * tl.sum(product), mask=cols < n)
        row = tl.atomic_add(next_ptr, 1)


@right("softmax_gradient")
def softmax_gradient_from_a_work_queue(p, dp):
    """Three persistent programs draw row numbers from an atomic counter."""
    rows, n = p.shape
    ds, counter = torch.empty_like(p), torch.zeros(1, dtype=torch.int64, device=p.device)
    softmax_gradient_queue_kernel[(3,)](p, dp, ds, counter, rows, n, triton.next_power_of_2(n))
    return ds


@triton.jit
def add_norm_moments_kernel(x_ptr, residual_ptr, out_ptr, n, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    offs, inside = tl.program_id(0) * n + cols, cols < n
    x = tl.load(x_ptr + offs, inside, other=0.0) + tl.load(residual_ptr + offs, inside, other=0.0)
    mean = tl.sum(x) / n
    variance = tl.maximum(tl.sum(x * x) / n - mean * mean, 0.0)
    tl.store(out_ptr + offs, (x - mean) * tl.rsqrt(variance + 1e-5), inside)


@wrong("add_norm")
def add_norm_from_raw_moments(x, residual):
    """The variance is the mean square less the squared mean, which cancels in fp32 when a row's
    mean is a thousand times its spread."""
    rows, n = x.shape
    out = torch.empty_like(x)
    add_norm_moments_kernel[(rows,)](x, residual, out, n, triton.next_power_of_2(n))
    return out


@triton.jit
def add_norm_double_kernel(x_ptr, residual_ptr, out_ptr, n, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    offs, inside = tl.program_id(0).to(tl.int64) * n + cols, cols < n
    x = tl.load(x_ptr + offs, inside).to(tl.float64) + tl.load(residual_ptr + offs, inside)
    centered = tl.where(inside, x - tl.sum(tl.where(inside, x, 0.0)) / n, 0.0)
    tl.store(out_ptr + offs, centered / tl.sqrt(tl.sum(centered * centered) / n + 1e-5), inside)


@right("add_norm")
def add_norm_in_double_precision(x, residual):
    """It computes in fp64, and clears the spare lanes with tl.where in place of `other`."""
    rows, n = x.shape
    out = torch.empty_like(x)
    add_norm_double_kernel[(rows,)](x, residual, out, n, triton.next_power_of_2(n))
    return out
