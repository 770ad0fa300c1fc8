"""Answers that map each element to one element."""

import torch
import triton
import triton.language as tl

from .draw import right, wrong

LINEAR_ABOVE = 20.0


@triton.jit
def span(BLOCK: tl.constexpr):
    return tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def blend_kernel(x_ptr, y_ptr, w_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = span(BLOCK)
    x = tl.load(x_ptr + offs, mask=offs < n)
    y = tl.load(y_ptr + offs, mask=offs < n)
    w = tl.load(w_ptr + offs, mask=offs < n)
    tl.store(out_ptr + offs, w * x + (1 - w) * y, mask=offs < n)


@wrong("blend")
def blend_into_a_view_of_y(x, y, w):
    """The result is a view of y, not a new tensor, so every call destroys the caller's y."""
    out = y.view_as(x)
    blend_kernel[(triton.cdiv(len(x), 512),)](x, y, w, out, len(x), 512)
    return out


@triton.jit
def blend_windows_kernel(x_ptr, y_ptr, w_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK
    x = tl.load(tl.make_block_ptr(x_ptr, (n,), (1,), (at,), (BLOCK,), (0,)), boundary_check=(0,))
    y = tl.load(tl.make_block_ptr(y_ptr, (n,), (1,), (at,), (BLOCK,), (0,)), boundary_check=(0,))
    w = tl.load(tl.make_block_ptr(w_ptr, (n,), (1,), (at,), (BLOCK,), (0,)), boundary_check=(0,))
    out = tl.make_block_ptr(out_ptr, (n,), (1,), (at,), (BLOCK,), (0,))
    tl.store(out, tl.fma(w, x, (1 - w) * y), boundary_check=(0,))


@right("blend")
def blend_through_block_pointers(x, y, w):
    """Block pointers and no padding option: the undefined lanes are never stored."""
    out = torch.empty_like(x)
    blend_windows_kernel[(triton.cdiv(len(x), 256),)](x, y, w, out, len(x), 256)
    return out


@triton.jit
def cubic_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = span(BLOCK)
    x = tl.load(x_ptr + offs, mask=offs < n)
    tl.store(out_ptr + offs, x * (x * x + 1), mask=offs < n)


@wrong("cubic")
def cubic_capped_grid_without_a_loop(x):
    """The grid is capped at 4 programs an SM, with no loop: past 540,672 nothing is written."""
    out = torch.empty_like(x)
    cubic_kernel[(min(triton.cdiv(len(x), 1024), 4 * 132),)](x, out, len(x), 1024)
    return out


tuned_cubic_kernel = triton.autotune(
    [triton.Config({"BLOCK": 256}, num_warps=2), triton.Config({"BLOCK": 2048}, num_warps=8)],
    key=["n"],
)(cubic_kernel)


@right("cubic")
def cubic_tuned_and_factored(x):
    """Autotuned over two blocks, with a grid that follows the choice, and x factored out."""
    out = torch.empty_like(x)
    tuned_cubic_kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, out, len(x))
    return out


@triton.jit
def cubic_pieces_kernel(x_ptr, out_ptr, BLOCK: tl.constexpr):
    offs = span(BLOCK)
    x = tl.load(x_ptr + offs)
    tl.store(out_ptr + offs, x * x * x + x)


@right("cubic")
def cubic_body_and_tail_launches(x):
    """One launch with no masks for the whole tiles, and a masked one on a view of the rest."""
    out, body = torch.empty_like(x), len(x) // 512 * 512
    if body:
        cubic_pieces_kernel[(body // 512,)](x, out, 512)
    if body < len(x):
        cubic_kernel[(1,)](x[body:], out[body:], len(x) - body, 512)
    return out


@triton.jit
def gate_ratio_kernel(gate_ptr, up_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = span(BLOCK)
    gate = tl.load(gate_ptr + offs, mask=offs < n)
    up = tl.load(up_ptr + offs, mask=offs < n)
    grown = tl.exp(gate)
    tl.store(out_ptr + offs, gate * (grown / (1 + grown)) * up, mask=offs < n)


@wrong("gate")
def gate_with_a_growing_exponential(gate, up):
    """The sigmoid is e^x / (1 + e^x), which is NaN for a gate above 89."""
    out = torch.empty_like(gate)
    gate_ratio_kernel[(triton.cdiv(len(gate), 1024),)](gate, up, out, len(gate), 1024)
    return out


@triton.jit
def gate_countdown_kernel(gate_ptr, up_ptr, out_ptr, n, BLOCK: tl.constexpr):
    tile = (n - 1) // BLOCK - tl.program_id(0)
    while tile >= 0:
        offs = tile * BLOCK + tl.arange(0, BLOCK)
        gate = tl.load(gate_ptr + offs, mask=offs < n, other=0.0, eviction_policy="evict_first")
        up = tl.load(up_ptr + offs, mask=offs < n, other=0.0, cache_modifier=".cg")
        small = tl.exp(-tl.abs(gate))
        sigmoid = tl.where(gate < 0, small, 1.0) / (1 + small)
        tl.store(out_ptr + offs, gate * sigmoid * up, mask=offs < n)
        tile -= tl.num_programs(0)


@right("gate")
def gate_counting_tiles_down(gate, up):
    """A fixed 132 programs, many idle, count tiles down in a while loop, with cache hints."""
    out = torch.empty_like(gate)
    gate_countdown_kernel[(132,)](gate, up, out, len(gate), 256)
    return out


@triton.jit
def softplus_threshold_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = span(BLOCK)
    x = tl.load(x_ptr + offs, mask=offs < n).to(tl.float32)
    curved = tl.log(1 + tl.exp(tl.minimum(x, LINEAR_ABOVE)))
    tl.store(out_ptr + offs, tl.where(x > LINEAR_ABOVE, x, curved), mask=offs < n)


@wrong("softplus")
def softplus_reading_a_plain_global(x):
    """The threshold is a module's float, not a constexpr: the compiler refuses every launch."""
    out = torch.empty_like(x)
    softplus_threshold_kernel[(triton.cdiv(len(x), 1024),)](x, out, len(x), 1024)
    return out


@triton.jit
def softplus_series_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = span(BLOCK)
    x = tl.load(x_ptr + offs, mask=offs < n, other=0.0).to(tl.float32)
    small = tl.exp(-tl.abs(x))
    z = small / (2 + small)
    series = tl.zeros_like(z)
    for term in tl.static_range(8):
        series = series * z * z + 1.0 / (15 - 2 * term)
    tl.store(out_ptr + offs, tl.maximum(x, 0.0) + 2 * z * series, mask=offs < n)


@right("softplus")
def softplus_without_a_logarithm(x):
    """log(1 + t) comes from eight unrolled terms of the series for atanh."""
    out = torch.empty_like(x)
    softplus_series_kernel[(triton.cdiv(len(x), 512),)](x, out, len(x), 512)
    return out


@triton.jit
def bias_strip_kernel(x_ptr, bias_ptr, out_ptr, M, N, stride_m, stride_n, BLOCK: tl.constexpr):
    cols = span(BLOCK).to(tl.int64)[None, :]
    bias = tl.load(bias_ptr + cols, mask=cols < N)
    for first in range(0, M, BLOCK):
        rows = (first + tl.arange(0, BLOCK)).to(tl.int64)[:, None]
        inside = (rows < M) & (cols < N)
        x = tl.load(x_ptr + rows * stride_m + cols * stride_n, mask=inside)
        tl.store(out_ptr + rows * N + cols, x + bias, mask=inside)


@right("add_bias")
def bias_held_down_a_strip(x, bias):
    """A program loads its 32 biases once and walks down all the rows, with 64-bit offsets."""
    out = x.new_empty(x.shape)
    bias_strip_kernel[(triton.cdiv(x.shape[1], 32),)](x, bias, out, *x.shape, *x.stride(), 32)
    return out


@wrong("add_bias")
def bias_result_inherits_strides(x, bias):
    """empty_like keeps a transposed view's strides, but the kernel stores row by row."""
    out = torch.empty_like(x)
    bias_strip_kernel[(triton.cdiv(x.shape[1], 32),)](x, bias, out, *x.shape, *x.stride(), 32)
    return out


@triton.jit
def transpose_flat_mask_kernel(x_ptr, out_ptr, M, N, BLOCK: tl.constexpr):
    rows = span(BLOCK)[:, None]
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    source, target = rows * N + cols, cols * M + rows
    tile = tl.load(x_ptr + source, mask=(rows < M) & (cols < N), other=0.0)
    tl.store(out_ptr + target, tile, mask=target < M * N)


@wrong("transpose")
def transpose_masking_the_flat_offset(x):
    """The store tests only the flat offset: with ragged rows, zeros race into the next row."""
    M, N = x.shape
    out = x.new_empty(N, M)
    transpose_flat_mask_kernel[triton.cdiv(M, 32), triton.cdiv(N, 32)](x, out, M, N, 32)
    return out


@triton.jit
def transpose_diagonal_kernel(x_ptr, out_ptr, M, N, TALL: tl.constexpr, WIDE: tl.constexpr):
    down, across = tl.cdiv(M, TALL), tl.cdiv(N, WIDE)
    i = tl.program_id(0) % down
    j = (tl.program_id(0) // down + i) % across
    rows, cols = i * TALL + tl.arange(0, TALL), j * WIDE + tl.arange(0, WIDE)
    inside = (rows[:, None] < M) & (cols[None, :] < N)
    tile = tl.load(x_ptr + rows[:, None] * N + cols[None, :], mask=inside)
    tl.store(out_ptr + cols[:, None] * M + rows[None, :], tl.trans(tile), mask=tl.trans(inside))


@right("transpose")
def transpose_along_diagonals(x):
    """Oblong tiles, handed out along wrapped diagonals from a grid with one axis."""
    M, N = x.shape
    out = x.new_empty(N, M)
    transpose_diagonal_kernel[(triton.cdiv(M, 64) * triton.cdiv(N, 16),)](x, out, M, N, 64, 16)
    return out


@triton.jit
def rotary_tables_kernel(x_ptr, cos_ptr, sin_ptr, out_ptr, n, HALF: tl.constexpr):
    rows = span(32)[:, None]
    low = rows * 2 * HALF + tl.arange(0, HALF)[None, :]
    a, b = tl.load(x_ptr + low, mask=rows < n), tl.load(x_ptr + low + HALF, mask=rows < n)
    a = a * tl.load(cos_ptr + low, mask=rows < n) - b * tl.load(sin_ptr + low, mask=rows < n)
    high = low + HALF
    b = b * tl.load(cos_ptr + high, mask=rows < n) + a * tl.load(sin_ptr + high, mask=rows < n)
    tl.store(out_ptr + low, a, mask=rows < n)
    tl.store(out_ptr + high, b, mask=rows < n)


@wrong("rotary")
def rotary_reusing_the_rotated_half(x, cos, sin):
    """The first half is reassigned before the second uses it, so the second is always wrong."""
    (n, d), out = x.shape, torch.empty_like(x)
    rotary_tables_kernel[(triton.cdiv(n, 32),)](x, cos, sin, out, n, d // 2)
    return out


@triton.jit
def rotary_split_kernel(x_ptr, cos_ptr, sin_ptr, out_ptr, n, D: tl.constexpr):
    rows = span(16)[:, None]
    offs = rows * D + tl.arange(0, D)[None, :]
    x = tl.load(x_ptr + offs, mask=rows < n, other=0.0)
    low, high = tl.split(tl.permute(tl.reshape(x, (16, 2, D // 2)), (0, 2, 1)))
    turned = tl.reshape(tl.permute(tl.join(-high, low), (0, 2, 1)), (16, D))
    cos, sin = tl.load(cos_ptr + offs, mask=rows < n), tl.load(sin_ptr + offs, mask=rows < n)
    tl.store(out_ptr + offs, x * cos + turned * sin, mask=rows < n)


@right("rotary")
def rotary_by_split_and_join(x, cos, sin):
    """Whole rows are loaded, and their halves swapped in registers by split and join."""
    (n, d), out = x.shape, torch.empty_like(x)
    rotary_split_kernel[(triton.cdiv(n, 16),)](x, cos, sin, out, n, d)
    return out
