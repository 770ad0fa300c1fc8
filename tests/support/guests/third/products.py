"""Answers that multiply matrices."""

import triton
import triton.language as tl

from .draw import right, wrong
from .tiles import dot, get, put, tile_of


@triton.jit
def product_tile(a_ptr, b_ptr, rows, cols, M, N, K, BLOCK: tl.constexpr, DEPTH: tl.constexpr):
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for slab in range(tl.cdiv(K, DEPTH)):
        inner = tile_of(slab, DEPTH)
        acc = tl.dot(get(a_ptr, rows, inner, M, K), get(b_ptr, inner, cols, K, N), acc)
    return acc


@triton.jit
def matmul_plain_kernel(a_ptr, b_ptr, c_ptr, M, N, K, BLOCK: tl.constexpr, DEPTH: tl.constexpr):
    rows, cols = tile_of(tl.program_id(0), BLOCK), tile_of(tl.program_id(1), BLOCK)
    put(c_ptr, rows, cols, M, N, product_tile(a_ptr, b_ptr, rows, cols, M, N, K, BLOCK, DEPTH))


@wrong("matmul")
def matmul_with_stages_meant_for_fp16(a, b):
    """Five stages of fp32 slabs 64 deep need 320 KiB of shared memory, more than an H100 has."""
    (M, K), N = a.shape, b.shape[1]
    c, grid = a.new_empty(M, N), (triton.cdiv(M, 128), triton.cdiv(N, 128))
    matmul_plain_kernel[grid](a, b, c, M, N, K, 128, 64, num_stages=5, num_warps=8)
    return c


@wrong("matmul")
def matmul_fitting_slabs_to_depth(a, b):
    """The slab shrinks to fit K, and for K up to 8 it is too thin for tl.dot to compile."""
    (M, K), N = a.shape, b.shape[1]
    c, grid = a.new_empty(M, N), (triton.cdiv(M, 64), triton.cdiv(N, 64))
    matmul_plain_kernel[grid](a, b, c, M, N, K, 64, min(triton.next_power_of_2(K), 32))
    return c


@triton.jit
def matmul_grouped_kernel(a_ptr, b_ptr, c_ptr, M, N, K, GROUP: tl.constexpr):
    down, across = tl.cdiv(M, 32), tl.cdiv(N, 32)
    group, place = tl.program_id(0) // (GROUP * across), tl.program_id(0) % (GROUP * across)
    height = tl.minimum(down, GROUP)
    rows, cols = tile_of(group * GROUP + place % height, 32), tile_of(place // height, 32)
    put(c_ptr, rows, cols, M, N, product_tile(a_ptr, b_ptr, rows, cols, M, N, K, 32, 32))


@wrong("matmul")
def matmul_with_a_full_last_group(a, b):
    """A short last group of 8 tile rows is taken as full: over 256 rows, tiles are skipped."""
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    matmul_grouped_kernel[(triton.cdiv(M, 32) * triton.cdiv(N, 32),)](a, b, c, M, N, K, 8)
    return c


@triton.jit
def matmul_alternate_kernel(a_ptr, b_ptr, c_ptr, M, N, K):
    across = tl.cdiv(N, 64)
    rows, cols = tile_of(tl.program_id(0) // across, 64), tile_of(tl.program_id(0) % across, 64)
    acc = tl.zeros((64, 64), tl.float32)
    for slab in range(tl.program_id(1), tl.cdiv(K, 16), 2):
        inner = tile_of(slab, 16)
        acc += dot(get(a_ptr, rows, inner, M, K), get(b_ptr, inner, cols, K, N))
    inside = (rows[:, None] < M) & (cols[None, :] < N)
    offs = rows[:, None].to(tl.int64) * N + cols[None, :]
    tl.atomic_add(c_ptr + offs, acc, mask=inside, sem="relaxed")


@right("matmul")
def matmul_by_even_and_odd_slabs(a, b):
    """Two programs share each tile, by even and odd slabs, and meet in relaxed atomics."""
    (M, K), N = a.shape, b.shape[1]
    c = a.new_zeros(M, N)
    matmul_alternate_kernel[triton.cdiv(M, 64) * triton.cdiv(N, 64), 2](a, b, c, M, N, K)
    return c


@triton.jit
def matmul_staggered_kernel(a_ptr, b_ptr, c_ptr, M, N, K):
    across, slabs = tl.cdiv(N, 32), tl.cdiv(K, 16)
    for job in range(tl.program_id(0), tl.cdiv(M, 32) * across, tl.num_programs(0)):
        rows, cols = tile_of(job // across, 32), tile_of(job % across, 32)
        acc = tl.zeros((32, 32), tl.float32)
        for step in range(slabs):
            inner = tile_of((job + step) % slabs, 16)
            a, b = get(a_ptr, rows, inner, M, K), get(b_ptr, inner, cols, K, N)
            acc = tl.dot(a, b, acc, input_precision="tf32x3")
        put(c_ptr, rows, cols, M, N, acc)


@right("matmul")
def matmul_persistent_and_staggered(a, b):
    """Seven programs loop over the tiles, each tile starting at another slab, in tf32x3."""
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    matmul_staggered_kernel[(7,)](a, b, c, M, N, K)
    return c


@triton.jit
def linear_half_sum_kernel(x_ptr, w_ptr, bias_ptr, out_ptr, M, N, K):
    rows, cols = tile_of(tl.program_id(0), 32), tile_of(tl.program_id(1), 32)
    acc = tl.zeros((32, 32), tl.float16)
    for slab in range(tl.cdiv(K, 16)):
        inner = tile_of(slab, 16)
        x, w = get(x_ptr, rows, inner, M, K), get(w_ptr, cols, inner, N, K)
        acc = tl.dot(x.to(tl.float16), w.to(tl.float16).T, acc, out_dtype=tl.float16)
    bias = tl.load(bias_ptr + cols, mask=cols < N, other=0.0)
    put(out_ptr, rows, cols, M, N, tl.maximum(acc + bias[None, :], 0.0))


@wrong("linear_relu")
def linear_accumulating_in_fp16(x, w, bias):
    """The accumulator is fp16 too: long sums drift, and those over 65,504 overflow."""
    (M, K), N = x.shape, len(w)
    out = x.new_empty(M, N)
    linear_half_sum_kernel[triton.cdiv(M, 32), triton.cdiv(N, 32)](x, w, bias, out, M, N, K)
    return out


@triton.jit
def linear_bare_bias_kernel(x_ptr, w_ptr, bias_ptr, out_ptr, M, N, K):
    rows, cols = tile_of(tl.program_id(0), 64), tile_of(tl.program_id(1), 64)
    acc = tl.zeros((64, 64), tl.float32)
    for slab in range(tl.cdiv(K, 16)):
        inner = tile_of(slab, 16)
        acc += dot(get(x_ptr, rows, inner, M, K), get(w_ptr, cols, inner, N, K).T)
    put(out_ptr, rows, cols, M, N, tl.maximum(acc + tl.load(bias_ptr + cols)[None, :], 0.0))


@wrong("linear_relu")
def linear_with_an_unmasked_bias(x, w, bias):
    """The values are right, but the bias is read past its end unless 64 divides N."""
    (M, K), N = x.shape, len(w)
    out = x.new_empty(M, N)
    linear_bare_bias_kernel[triton.cdiv(M, 64), triton.cdiv(N, 64)](x, w, bias, out, M, N, K)
    return out


@triton.jit
def linear_swapped_kernel(x_ptr, w_ptr, bias_ptr, out_ptr, M, N, K):
    across = tl.cdiv(N, 64)
    m, n = tl.program_id(0) // across * 32, tl.program_id(0) % across * 64
    w = tl.make_block_ptr(w_ptr, (N, K), (K, 1), (n, 0), (64, 16), (1, 0))
    x = tl.make_block_ptr(x_ptr, (K, M), (1, K), (0, m), (16, 32), (0, 1))
    cols = n + tl.arange(0, 64)
    acc = tl.broadcast_to(tl.load(bias_ptr + cols, mask=cols < N, other=0.0)[:, None], (64, 32))
    for _ in range(0, K, 16):
        left = tl.load(w, boundary_check=(0, 1), padding_option="zero")
        acc += dot(left, tl.load(x, boundary_check=(0, 1), padding_option="zero"))
        w, x = tl.advance(w, (0, 16)), tl.advance(x, (16, 0))
    put(out_ptr, m + tl.arange(0, 32), cols, M, N, tl.where(acc > 0, acc, 0.0).T)


@right("linear_relu")
def linear_transposed_from_the_bias(x, w, bias):
    """Computes w @ x.T through advancing block pointers, starting the sum from the bias."""
    (M, K), N = x.shape, len(w)
    out = x.new_empty(M, N)
    linear_swapped_kernel[(triton.cdiv(M, 32) * triton.cdiv(N, 64),)](x, w, bias, out, M, N, K)
    return out


@triton.jit
def gram_slabs(x_ptr, rows, cols, first, last, K, N):
    acc = tl.zeros((32, 32), tl.float32)
    for slab in range(first, last):
        inner = tile_of(slab, 16)
        acc += dot(get(x_ptr, inner, rows, K, N).T, get(x_ptr, inner, cols, K, N))
    return acc


@triton.jit
def gram_first_stores_kernel(x_ptr, out_ptr, K, N):
    rows, cols = tile_of(tl.program_id(0), 32), tile_of(tl.program_id(1), 32)
    first = tl.program_id(2) * 16
    acc = gram_slabs(x_ptr, rows, cols, first, tl.minimum(first + 16, tl.cdiv(K, 16)), K, N)
    if tl.program_id(2) == 0:
        put(out_ptr, rows, cols, N, N, acc)
    else:
        inside = (rows[:, None] < N) & (cols[None, :] < N)
        tl.atomic_add(out_ptr + rows[:, None] * N + cols[None, :], acc, mask=inside)


@wrong("gram")
def gram_trusting_the_first_split_to_lead(x):
    """Split 0 stores and the others add, in no set order: a race for more than 256 rows."""
    K, N = x.shape
    out, tiles = x.new_empty(N, N), triton.cdiv(N, 32)
    gram_first_stores_kernel[tiles, tiles, triton.cdiv(K, 256)](x, out, K, N)
    return out


@triton.jit
def gram_mirrored_kernel(x_ptr, out_ptr, K, N):
    if tl.program_id(0) > tl.program_id(1):
        return
    rows, cols = tile_of(tl.program_id(0), 32), tile_of(tl.program_id(1), 32)
    acc = gram_slabs(x_ptr, rows, cols, 0, tl.cdiv(K, 16), K, N)
    put(out_ptr, rows, cols, N, N, acc)
    if tl.program_id(0) < tl.program_id(1):
        put(out_ptr, cols, rows, N, N, acc.T)


@right("gram")
def gram_from_its_upper_triangle(x):
    """Programs below the diagonal return at once, and those above it store two tiles."""
    K, N = x.shape
    out, tiles = x.new_empty(N, N), triton.cdiv(N, 32)
    gram_mirrored_kernel[tiles, tiles](x, out, K, N)
    return out
