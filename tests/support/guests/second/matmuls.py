"""Answers to the Triton exercises that multiply matrices."""

import triton
import triton.language as tl

from .draw import right, wrong


@triton.jit
def product_tile(
    a_ptr, b_ptr, rows, cols, M, N, K, a_m, a_k, b_k, b_n, acc, first, step, BLOCK_K: tl.constexpr
):
    """Add slabs first, first + step and so on to acc. rows is a column, and cols is a row."""
    for slab in range(first, (K - 1) // BLOCK_K + 1, step):
        ks = slab * BLOCK_K + tl.arange(0, BLOCK_K)
        across, down = ks[None, :], ks[:, None]
        a = tl.load(a_ptr + rows * a_m + across * a_k, (rows < M) & (across < K), other=0.0)
        b = tl.load(b_ptr + down * b_k + cols * b_n, (down < K) & (cols < N), other=0.0)
        acc = tl.dot(a, b, acc, input_precision="ieee")
    return acc


@triton.jit
def tile_indices(tile_m, tile_n, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    rows = tile_m.to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    cols = tile_n.to(tl.int64) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    return rows, cols


@triton.jit
def matmul_tile(
    a_ptr, b_ptr, c_ptr, M, N, K, tile_m, tile_n, BLOCK: tl.constexpr, BLOCK_K: tl.constexpr
):
    rows, cols = tile_indices(tile_m, tile_n, BLOCK, BLOCK)
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    acc = product_tile(a_ptr, b_ptr, rows, cols, M, N, K, K, 1, N, 1, acc, 0, 1, BLOCK_K)
    tl.store(c_ptr + rows * N + cols, acc, (rows < M) & (cols < N))


@triton.jit
def matmul_grouped_kernel(a_ptr, b_ptr, c_ptr, M, N, K, BLOCK: tl.constexpr, GROUP: tl.constexpr):
    height = tl.minimum(tl.cdiv(M, BLOCK), GROUP)
    in_group = height * tl.cdiv(N, BLOCK)
    group, place = tl.program_id(0) // in_group, tl.program_id(0) % in_group
    tile_m, tile_n = group * height + place % height, place // height
    matmul_tile(a_ptr, b_ptr, c_ptr, M, N, K, tile_m, tile_n, BLOCK, 16)


@wrong("matmul")
def matmul_grouped_with_no_short_group(a, b):
    """The last group of tile rows is taken to be as tall as the others, so tiles are missed when
    M is over 512, the group is short, and N is over 64."""
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    matmul_grouped_kernel[(triton.cdiv(M, 64) * triton.cdiv(N, 64),)](a, b, c, M, N, K, 64, 8)
    return c


@triton.jit
def matmul_swizzled_kernel(
    a_ptr, b_ptr, c_ptr, M, N, K, down, across, BLOCK: tl.constexpr, BLOCK_K: tl.constexpr
):
    tile = tl.program_id(0)
    while tile < down * across:
        tile_m, tile_n = tl.swizzle2d(tile // across, tile % across, down, across, 2)
        matmul_tile(a_ptr, b_ptr, c_ptr, M, N, K, tile_m, tile_n, BLOCK, BLOCK_K)
        tile += tl.num_programs(0)


@wrong("matmul")
def matmul_with_slabs_as_deep_as_k(a, b):
    """The slab is as deep as K, so beyond a K of 512 its two tiles need more shared memory than
    an SM has."""
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    down, across, depth = triton.cdiv(M, 32), triton.cdiv(N, 32), max(triton.next_power_of_2(K), 16)
    matmul_swizzled_kernel[(down * across,)](
        a, b, c, M, N, K, down, across, 32, depth, num_stages=1
    )
    return c


@right("matmul")
def matmul_persistent_and_swizzled(a, b):
    """At most five programs walk the tiles in a while loop, in the order of tl.swizzle2d."""
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    down, across = triton.cdiv(M, 32), triton.cdiv(N, 32)
    matmul_swizzled_kernel[(min(down * across, 5),)](a, b, c, M, N, K, down, across, 32, 32)
    return c


@triton.autotune(
    [triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 64}, num_warps=8)],
    key=["M", "N", "K"],
    reset_to_zero=["c_ptr"],
)
@triton.jit
def matmul_split_kernel(a_ptr, b_ptr, c_ptr, M, N, K, BLOCK: tl.constexpr):
    across = (N - 1) // BLOCK + 1
    rows, cols = tile_indices(tl.program_id(0) // across, tl.program_id(0) % across, BLOCK, BLOCK)
    acc, first = tl.zeros((BLOCK, BLOCK), tl.float32), tl.program_id(1)
    acc = product_tile(a_ptr, b_ptr, rows, cols, M, N, K, K, 1, N, 1, acc, first, 2, 16)
    tl.atomic_add(c_ptr + rows * N + cols, acc, (rows < M) & (cols < N), sem="relaxed")


@right("matmul")
def matmul_tuned_with_odd_and_even_slabs(a, b):
    """Two programs share a tile's slabs and add atomically, autotuned with reset_to_zero."""
    (M, K), N = a.shape, b.shape[1]
    c = a.new_zeros(M, N)

    def grid(meta):
        return triton.cdiv(M, meta["BLOCK"]) * triton.cdiv(N, meta["BLOCK"]), 2

    matmul_split_kernel[grid](a, b, c, M, N, K)
    return c


@triton.jit
def linear_relu_one_mask_kernel(x_ptr, w_ptr, bias_ptr, out_ptr, M, N, K, BLOCK: tl.constexpr):
    rows, cols = tile_indices(tl.program_id(0), tl.program_id(1), BLOCK, BLOCK)
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, K, 16):
        ks = start + tl.arange(0, 16)
        x = tl.load(x_ptr + rows * K + ks[None, :], (rows < M) & (ks[None, :] < K), other=0.0)
        w = tl.load(w_ptr + cols * K + ks[:, None], cols < N, other=0.0)
        acc += tl.dot(x, w, input_precision="ieee")
    acc += tl.load(bias_ptr + cols, cols < N, other=0.0)
    tl.store(out_ptr + rows * N + cols, tl.maximum(acc, 0.0), (rows < M) & (cols < N))


@wrong("linear_relu")
def linear_relu_masking_k_in_one_operand(x, w, bias):
    """Only x is masked along K, on the ground that its zeros cancel the rest, so the last row of
    w is read past its end when K is no multiple of 16."""
    (M, K), N = x.shape, len(w)
    out = x.new_empty(M, N)
    grid = triton.cdiv(M, 32), triton.cdiv(N, 32)
    linear_relu_one_mask_kernel[grid](x, w, bias, out, M, N, K, 32)
    return out


@triton.jit
def linear_relu_transposed_kernel(x_ptr, w_ptr, bias_ptr, out_ptr, M, N, K, across):
    units, items = tile_indices(tl.program_id(0) // across, tl.program_id(0) % across, 64, 16)
    acc = tl.broadcast_to(tl.load(bias_ptr + units, units < N, other=0.0), (64, 16))
    acc = product_tile(w_ptr, x_ptr, units, items, N, M, K, K, 1, 1, K, acc, 0, 1, 32)
    tl.store(out_ptr + items * N + units, tl.where(acc > 0, acc, 0.0), (units < N) & (items < M))


@right("linear_relu")
def linear_relu_as_w_times_x(x, w, bias):
    """It computes w @ x.T in tiles of 64 by 16, with the bias as the accumulator's first value."""
    (M, K), N = x.shape, len(w)
    out, across = x.new_empty(M, N), triton.cdiv(M, 16)
    linear_relu_transposed_kernel[(triton.cdiv(N, 64) * across,)](x, w, bias, out, M, N, K, across)
    return out


@triton.jit
def gram_first_split_stores_kernel(x_ptr, out_ptr, K, N, BLOCK: tl.constexpr):
    rows, cols = tile_indices(tl.program_id(0), tl.program_id(1), BLOCK, BLOCK)
    acc, split, splits = tl.zeros((BLOCK, BLOCK), tl.float32), tl.program_id(2), tl.num_programs(2)
    acc = product_tile(x_ptr, x_ptr, rows, cols, N, N, K, 1, N, N, 1, acc, split, splits, 16)
    if split == 0:
        tl.store(out_ptr + rows * N + cols, acc, (rows < N) & (cols < N))
    else:
        tl.atomic_add(out_ptr + rows * N + cols, acc, (rows < N) & (cols < N))


@wrong("gram")
def gram_whose_first_split_stores(x):
    """For K over 128 the first split stores the tile and the second adds to it, but nothing makes
    the first run first."""
    K, N = x.shape
    out, tiles = x.new_empty(N, N), triton.cdiv(N, 64)
    gram_first_split_stores_kernel[(tiles, tiles, 2 if K > 128 else 1)](x, out, K, N, 64)
    return out


@triton.jit
def gram_triangle_kernel(x_ptr, out_ptr, K, N, tiles, BLOCK: tl.constexpr):
    tile_m, tile_n = tl.program_id(0) // tiles, tl.program_id(0) % tiles
    if tile_m > tile_n:
        return
    rows, cols = tile_indices(tile_m, tile_n, BLOCK, BLOCK)
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    acc = product_tile(x_ptr, x_ptr, rows, cols, N, N, K, 1, N, N, 1, acc, 0, 1, 16)
    tl.store(out_ptr + rows * N + cols, acc, (rows <= cols) & (cols < N))
    tl.store(out_ptr + cols * N + rows, acc, (rows < cols) & (cols < N))


@right("gram")
def gram_from_its_upper_triangle(x):
    """Programs below the diagonal return at once, and the others store their tile mirrored too."""
    K, N = x.shape
    out, tiles = x.new_empty(N, N), triton.cdiv(N, 32)
    gram_triangle_kernel[(tiles * tiles,)](x, out, K, N, tiles, 32)
    return out
