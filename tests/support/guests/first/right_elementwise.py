"""Sound, unusual answers to the exercises that map or move elements."""

import triton
import triton.language as tl

from .draw import right
from .tiles import LOG2_E, flat_grid, load_rows, load_tile, program, span, store_rows, store_tile


@triton.jit
def blend_piece(x_ptr, y_ptr, w_ptr, out_ptr, step_x, step_y, step_w, BLOCK: tl.constexpr):
    offs = span(program(), BLOCK)
    x, y = tl.load(x_ptr + offs * step_x), tl.load(y_ptr + offs * step_y)
    w = tl.load(w_ptr + offs * step_w)
    tl.store(out_ptr + offs, tl.fma(w, x, (1 - w) * y))


@right("blend")
def blend_in_unmasked_pieces(x, y, w):
    """It has no mask at all. The launcher cuts the vectors into views whose lengths are multiples
    of 1,024, 32 and 1, and launches once for each."""
    out, done = x.new_empty(len(x)), 0
    for block in (1024, 32, 1):
        if tiles := (len(x) - done) // block:
            views = [vector[done:] for vector in (x, y, w, out)]
            blend_piece[(tiles,)](*views, x.stride(0), y.stride(0), w.stride(0), block)
            done += tiles * block
    return out


@triton.autotune(
    [triton.Config({"BLOCK": 256}, num_warps=2), triton.Config({"BLOCK": 2048}, num_warps=8)],
    key=["n"],
)
@triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
@triton.jit
def tuned_cubic(x_ptr, out_ptr, n, step, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    offs = span(tl.num_programs(0) - 1 - program(), BLOCK)
    if EVEN:
        x = tl.load(x_ptr + offs * step)
        tl.store(out_ptr + offs, x * (x * x + 1))
    else:
        x = tl.load(x_ptr + offs * step, mask=offs < n, eviction_policy="evict_first")
        tl.store(out_ptr + offs, x * (x * x + 1), mask=offs < n)


@right("cubic")
def cubic_tuned_and_backwards(x):
    """It is autotuned, a heuristic drops the masks where the tile divides the length, and the
    first program takes the last tile."""
    n = len(x)
    out = x.new_empty(n)
    tuned_cubic[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, out, n, x.stride(0))
    return out


@triton.jit
def block_bias(x_ptr, bias_ptr, out_ptr, M, N, stride_m, stride_n, stride_b, SIDE: tl.constexpr):
    down = tl.cdiv(M, SIDE)
    top, left = tl.program_id(0) % down * SIDE, tl.program_id(0) // down * SIDE
    xs = tl.make_block_ptr(x_ptr, (M, N), (stride_m, stride_n), (top, left), (SIDE, SIDE), (1, 0))
    biases = tl.make_block_ptr(bias_ptr, (N,), (stride_b,), (left,), (SIDE,), (0,))
    outs = tl.make_block_ptr(out_ptr, (M, N), (N, 1), (top, left), (SIDE, SIDE), (1, 0))
    total = tl.load(xs, boundary_check=(0, 1)) + tl.load(biases, boundary_check=(0,))[None, :]
    tl.store(outs, total, boundary_check=(0, 1))


@right("add_bias")
def add_bias_by_block_pointers(x, bias):
    """It uses block pointers with no padding, since the undefined lanes are never stored, and
    walks the tiles down the columns."""
    M, N = x.shape
    out = x.new_empty(M, N)
    block_bias[flat_grid(M, N, 32)](x, bias, out, M, N, *x.stride(), bias.stride(0), 32)
    return out


@triton.jit
def quartered_copy(x_ptr, out_ptr, M, N, stride_m, stride_n, BLOCK: tl.constexpr):
    across = tl.cdiv(N, 2 * BLOCK)
    down = program() // across
    right = (program() + down) % across
    rows, cols = span(2 * down + tl.program_id(1), BLOCK), span(2 * right + tl.program_id(2), BLOCK)
    store_tile(out_ptr, rows, cols, M, N, load_tile(x_ptr, rows, cols, M, N, stride_m, stride_n))


@right("transpose")
def transpose_as_copy_of_view(x):
    """It copies the view `x.T` on a grid of three axes. Tiles go in diagonal order, and some
    programs have nothing inside the matrix."""
    view = x.T
    out = x.new_empty(view.shape)
    quartered_copy[(*flat_grid(*view.shape, 32), 2, 2)](view, out, *view.shape, *view.stride(), 16)
    return out


@triton.jit
def series_softplus(x_ptr, out_ptr, n, step, BLOCK: tl.constexpr):
    for tile in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offs = span(tile, BLOCK)
        x = tl.load(x_ptr + offs * step, mask=offs < n).to(tl.float32)
        small = tl.exp2(-tl.abs(x) * LOG2_E)
        z = small / (2 + small)  # log(1 + small) is 2 atanh(z), and z is at most a third
        series = tl.zeros_like(z)
        for term in tl.static_range(6):
            series = series * z * z + 1 / (11 - 2 * term)
        tl.store(out_ptr + offs, tl.maximum(x, 0.0) + 2 * z * series, mask=offs < n)


@right("softplus")
def softplus_by_series(x):
    """A grid-stride loop that takes no logarithm, but sums six terms of a series."""
    out = x.new_empty(len(x))
    series_softplus[(min(triton.cdiv(len(x), 256), 5),)](x, out, len(x), x.stride(0), 256)
    return out


@triton.jit(do_not_specialize=["n"])
def paired_gate(gate_ptr, up_ptr, out_ptr, n, step_gate, step_up, BLOCK: tl.constexpr):
    offs = 2 * span(program(), BLOCK)[:, None] + tl.arange(0, 2)[None, :]
    if program() * 2 * BLOCK >= n:
        return
    gate = tl.load(gate_ptr + offs * step_gate, mask=offs < n, other=float("nan"))
    up = tl.load(up_ptr + offs * step_up, mask=offs < n, other=float("nan"))
    small = tl.exp(-tl.abs(gate))
    tl.store(out_ptr + offs, gate * tl.where(gate < 0, small, 1.0) / (1 + small) * up, offs < n)


@right("gate")
def gate_in_pairs_with_spare_programs(gate, up):
    """It sees a vector as pairs, fills spare lanes with NaN, and launches spare programs that
    return at once. Its exponential never overflows."""
    n = len(gate)
    out = gate.new_empty(n)
    paired_gate[(n // 256 + 3,)](gate, up, out, n, gate.stride(0), up.stride(0), 128)
    return out


@triton.jit
def gathered_rotary(x_ptr, cos_ptr, sin_ptr, out_ptr, n, D: tl.constexpr, BLOCK: tl.constexpr):
    rows, dims = span(program(), BLOCK), tl.arange(0, D)[None, :]
    x = load_rows(x_ptr, rows, n, D)
    partner = tl.gather(x, tl.broadcast_to(dims ^ (D // 2), (BLOCK, D)), axis=1)
    turned = tl.where(dims < D // 2, -partner, partner) * load_rows(sin_ptr, rows, n, D)
    store_rows(out_ptr, rows, n, D, tl.fma(x, load_rows(cos_ptr, rows, n, D), turned))


@right("rotary")
def rotary_by_gather(x, cos, sin):
    """It loads whole rows, and swaps their halves in registers with `tl.gather`."""
    n, d = x.shape
    out = x.new_empty(n, d)
    gathered_rotary[(triton.cdiv(n, 8),)](x, cos, sin, out, n, d, 8, num_warps=2)
    return out
