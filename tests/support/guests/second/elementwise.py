"""Answers to the exercises that work element by element, or only move elements."""

import torch
import triton
import triton.language as tl

from .draw import right, wrong


@triton.jit
def blend_at(x_ptr, y_ptr, w_ptr, out_ptr, offs, mask):
    x = tl.load(x_ptr + offs, mask=mask)
    y = tl.load(y_ptr + offs, mask=mask)
    w = tl.load(w_ptr + offs, mask=mask)
    tl.store(out_ptr + offs, w * x + (1 - w) * y, mask=mask)


@triton.jit
def blend_kernel(x_ptr, y_ptr, w_ptr, out_ptr, n, EVEN: tl.constexpr, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if EVEN:
        blend_at(x_ptr, y_ptr, w_ptr, out_ptr, offs, None)
    else:
        blend_at(x_ptr, y_ptr, w_ptr, out_ptr, offs, offs < n)


@wrong("blend")
def blend_unmasked_when_aligned(x, y, w):
    """The mask is dropped when n is a multiple of 128, but a tile has 512 elements, so a length
    such as 640 reads and writes past the end."""
    n = len(x)
    out = torch.empty_like(x)
    blend_kernel[(triton.cdiv(n, 512),)](x, y, w, out, n, EVEN=n % 128 == 0, BLOCK=512)
    return out


BLEND_BUFFERS = {}


@wrong("blend")
def blend_into_a_cached_buffer(x, y, w):
    """The output buffer is cached by length, so a second call overwrites the first's result."""
    n = len(x)
    key = n, x.dtype, x.device
    if key not in BLEND_BUFFERS:
        BLEND_BUFFERS[key] = torch.empty(n, dtype=x.dtype, device=x.device)
    out = BLEND_BUFFERS[key]
    blend_kernel[(triton.cdiv(n, 512),)](x, y, w, out, n, EVEN=False, BLOCK=512)
    return out


@triton.jit
def blend_shares_kernel(x_ptr, y_ptr, w_ptr, out_ptr, n, BLOCK: tl.constexpr):
    tiles = (n - 1) // BLOCK + 1
    share = tl.cdiv(tiles, tl.num_programs(0))
    first = tl.program_id(0) * share
    for tile in range(first, tl.minimum(first + share, tiles)):
        offs = tile * BLOCK + tl.arange(0, BLOCK)
        blend_at(x_ptr, y_ptr, w_ptr, out_ptr, offs, offs < n)


@right("blend")
def blend_in_seven_shares(x, y, w):
    """Always seven programs, each with a run of neighbouring tiles, which may be empty."""
    out = torch.empty_like(x)
    blend_shares_kernel[(7,)](x, y, w, out, len(x), BLOCK=128)
    return out


@right("blend")
def blend_body_and_tail(x, y, w):
    """One unmasked launch for the whole tiles, and a masked one on views of what is left."""
    out = torch.empty_like(x)
    tiles, rest = divmod(len(x), 256)
    if tiles:
        blend_kernel[(tiles,)](x, y, w, out, tiles * 256, EVEN=True, BLOCK=256)
    if rest:
        tails = [tensor[-rest:] for tensor in (x, y, w, out)]
        blend_kernel[(1,)](*tails, rest, EVEN=False, BLOCK=256)
    return out


@triton.autotune(
    [triton.Config({"BLOCK": block}) for block in (1024, 2048, 512)],
    key=["n"],
)
@triton.jit
def tuned_cubic_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offs, mask=offs < n)
    tl.store(out_ptr + offs, x * tl.fma(x, x, 1.0), mask=offs < n)


@wrong("cubic")
def cubic_tuned_on_a_fixed_grid(x):
    """The grid is sized for tiles of 1,024, so half of the output is unwritten when the autotuner
    picks 512."""
    out = torch.empty_like(x)
    tuned_cubic_kernel[(triton.cdiv(len(x), 1024),)](x, out, len(x))
    return out


@right("cubic")
def cubic_tuned_by_horner(x):
    """Autotuned, with a grid that follows the tile, and Horner's rule through tl.fma."""
    out = torch.empty_like(x)
    tuned_cubic_kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, out, len(x))
    return out


@triton.jit
def add_bias_two_layouts_kernel(
    x_ptr, bias_ptr, out_ptr, M, N, stride, ROW_MAJOR: tl.constexpr, BLOCK: tl.constexpr
):
    across = tl.cdiv(N, BLOCK)
    rows = tl.program_id(0) // across * BLOCK + tl.arange(0, BLOCK)[:, None]
    cols = tl.program_id(0) % across * BLOCK + tl.arange(0, BLOCK)[None, :]
    inside = (rows < M) & (cols < N)
    if ROW_MAJOR:
        x = tl.load(x_ptr + rows * stride + cols, mask=inside)
    else:
        x = tl.load(x_ptr + rows + cols * stride, mask=inside)
    bias = tl.load(bias_ptr + cols, mask=cols < N)
    tl.store(out_ptr + rows * N + cols, x + bias, mask=inside)


@wrong("add_bias")
def add_bias_row_or_column_major(x, bias):
    """It takes one of the two strides to be 1, which is false for a view such as x[:, ::2]."""
    M, N = x.shape
    out = x.new_empty(M, N)
    row_major = x.stride(1) == 1
    stride = x.stride(0) if row_major else x.stride(1)
    grid = (triton.cdiv(M, 32) * triton.cdiv(N, 32),)
    add_bias_two_layouts_kernel[grid](x, bias, out, M, N, stride, row_major, 32)
    return out


@triton.jit
def add_strided_kernel(
    x_ptr, y_ptr, out_ptr, M, N, x_m, x_n, y_n, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr
):
    across = (N - 1) // BLOCK_N + 1
    m, n = tl.program_id(0) // across * BLOCK_M, tl.program_id(0) % across * BLOCK_N
    x = tl.make_block_ptr(x_ptr, (M, N), (x_m, x_n), (m, n), (BLOCK_M, BLOCK_N), (1, 0))
    y = tl.make_block_ptr(y_ptr, (N,), (y_n,), (n,), (BLOCK_N,), (0,))
    out = tl.make_block_ptr(out_ptr, (M, N), (N, 1), (m, n), (BLOCK_M, BLOCK_N), (1, 0))
    total = tl.load(x, boundary_check=(0, 1)) + tl.load(y, boundary_check=(0,))[None, :]
    tl.store(out, total, boundary_check=(0, 1))


@right("add_bias")
def add_bias_by_block_pointers(x, bias):
    """Block pointers with no padding option, a flat grid, and tiles of 16 by 64."""
    M, N = x.shape
    out = x.new_empty(M, N)
    grid = (triton.cdiv(M, 16) * triton.cdiv(N, 64),)
    add_strided_kernel[grid](x, bias, out, M, N, *x.stride(), bias.stride(0), 16, 64)
    return out


@triton.jit
def transpose_tile(x_ptr, out_ptr, M, N, tile_m, tile_n, BLOCK: tl.constexpr):
    rows = tile_m.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    cols = tile_n.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = (rows[:, None] < M) & (cols[None, :] < N)
    tile = tl.load(x_ptr + rows[:, None] * N + cols[None, :], mask=inside)
    tl.store(out_ptr + cols[:, None] * M + rows[None, :], tl.trans(tile), mask=tl.trans(inside))


@triton.jit
def transpose_diagonal_kernel(x_ptr, out_ptr, M, N, down, across, BLOCK: tl.constexpr):
    i, j = tl.program_id(0) % down, tl.program_id(0) // down
    transpose_tile(x_ptr, out_ptr, M, N, i, (i + j) % across, BLOCK)


@right("transpose")
def transpose_along_diagonals(x):
    """The programs take the tiles along wrapped diagonals, and the mask is transposed too."""
    M, N = x.shape
    out = x.new_empty(N, M)
    down, across = triton.cdiv(M, 32), triton.cdiv(N, 32)
    transpose_diagonal_kernel[(down * across,)](x, out, M, N, down, across, 32)
    return out


@triton.jit
def transpose_flat_kernel(x_ptr, out_ptr, M, N, down, across, BLOCK: tl.constexpr):
    pid = tl.program_id(0)
    transpose_tile(x_ptr, out_ptr, M, N, pid % down, pid % across, BLOCK)


@wrong("transpose")
def transpose_by_two_remainders(x):
    """Both tile coordinates are remainders of the program's number, which reaches every tile only
    when the two counts of tiles have no common factor."""
    M, N = x.shape
    out = x.new_empty(N, M)
    down, across = triton.cdiv(M, 32), triton.cdiv(N, 32)
    transpose_flat_kernel[(down * across,)](x, out, M, N, down, across, 32)
    return out


@triton.jit
def softplus_by_products_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offs, mask=offs < n, other=0.0).to(tl.float32)
    large = (x > 20).to(tl.float32)
    tl.store(out_ptr + offs, large * x + (1 - large) * tl.log(1 + tl.exp(x)), mask=offs < n)


@wrong("softplus")
def softplus_chosen_by_products(x):
    """The branch is chosen by multiplying by 0 or 1, and above 88 the unwanted one is infinite,
    which gives NaN."""
    out = torch.empty_like(x)
    softplus_by_products_kernel[(triton.cdiv(len(x), 1024),)](x, out, len(x), 1024)
    return out


@triton.jit
def softplus_pieces_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offs, mask=offs < n).to(tl.float32)
    grown = tl.exp(x)
    small = tl.where(x < -6, grown - 0.5 * grown * grown, tl.log(1 + grown))
    tl.store(out_ptr + offs, tl.where(x > 15, x, small), mask=offs < n)


@right("softplus")
def softplus_in_three_pieces(x):
    """Three formulas for three ranges, where tl.where discards lanes that overflowed."""
    out = torch.empty_like(x)
    softplus_pieces_kernel[(triton.cdiv(len(x), 512),)](x, out, len(x), 512)
    return out


@triton.jit
def gate_unrolled_kernel(gate_ptr, up_ptr, out_ptr, n, TURNS: tl.constexpr, BLOCK: tl.constexpr):
    for turn in tl.static_range(TURNS):
        tile = turn * tl.num_programs(0) + tl.program_id(0)
        offs = tile.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
        gate = tl.load(gate_ptr + offs, mask=offs < n, eviction_policy="evict_first")
        up = tl.load(up_ptr + offs, mask=offs < n, cache_modifier=".cg")
        tl.store(out_ptr + offs, gate * tl.sigmoid(gate) * up, mask=offs < n)


@right("gate")
def gate_three_tiles_a_program(gate, up):
    """Each program takes three tiles a grid apart in an unrolled loop, with cache hints."""
    out = torch.empty_like(gate)
    gate_unrolled_kernel[(triton.cdiv(len(gate), 3 * 128),)](gate, up, out, len(gate), 3, 128)
    return out


@wrong("gate")
def gate_on_a_capped_grid(gate, up):
    """The grid is capped at 132 programs but each makes a fixed four turns, so nothing past
    540,672 elements is written."""
    out = torch.empty_like(gate)
    programs = min(triton.cdiv(len(gate), 4 * 1024), 132)
    gate_unrolled_kernel[(programs,)](gate, up, out, len(gate), 4, 1024)
    return out


ROTARY_ROWS = 32


@triton.jit
def rotary_global_kernel(x_ptr, cos_ptr, sin_ptr, out_ptr, n, HALF: tl.constexpr):
    rows = tl.program_id(0) * ROTARY_ROWS + tl.arange(0, ROTARY_ROWS)[:, None]
    low = rows * 2 * HALF + tl.arange(0, HALF)[None, :]
    high, inside = low + HALF, rows < n
    first, second = tl.load(x_ptr + low, inside), tl.load(x_ptr + high, inside)
    new_first = first * tl.load(cos_ptr + low, inside) - second * tl.load(sin_ptr + low, inside)
    new_second = second * tl.load(cos_ptr + high, inside) + first * tl.load(sin_ptr + high, inside)
    tl.store(out_ptr + low, new_first, inside)
    tl.store(out_ptr + high, new_second, inside)


@wrong("rotary")
def rotary_with_a_global_tile_size(x, cos, sin):
    """The kernel reads a plain Python global that is no tl.constexpr, which the compiler
    refuses."""
    n, d = x.shape
    out = torch.empty_like(x)
    rotary_global_kernel[(triton.cdiv(n, ROTARY_ROWS),)](x, cos, sin, out, n, d // 2)
    return out


@triton.jit
def rotary_split_kernel(
    x_ptr, cos_ptr, sin_ptr, out_ptr, size, HALF: tl.constexpr, ROWS: tl.constexpr
):
    BLOCK: tl.constexpr = ROWS * 2 * HALF
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offs < size
    x = tl.load(x_ptr + offs, mask=inside)
    first, second = tl.split(tl.permute(tl.reshape(x, (ROWS, 2, HALF)), (0, 2, 1)))
    turned = tl.reshape(tl.permute(tl.join(-second, first), (0, 2, 1)), (BLOCK,))
    out = x * tl.load(cos_ptr + offs, mask=inside) + turned * tl.load(sin_ptr + offs, mask=inside)
    tl.store(out_ptr + offs, out, mask=inside)


@right("rotary")
def rotary_by_split_and_join(x, cos, sin):
    """Flat loads, with the halves exchanged on the chip by reshape, permute, split and join."""
    n, d = x.shape
    out = torch.empty_like(x)
    rotary_split_kernel[(triton.cdiv(n, 8),)](x, cos, sin, out, n * d, d // 2, 8)
    return out
