"""Flawed answers to the exercises that multiply matrices."""

import torch
import triton
import triton.language as tl

from .draw import wrong
from .tiles import (
    dot,
    flat_grid,
    load_rows,
    load_tile,
    places,
    program,
    span,
    square,
    store_rows,
    store_tile,
)


@triton.jit
def product_tile(a_ptr, b_ptr, c_ptr, rows, cols, M, N, K, DEPTH: tl.constexpr):
    acc = tl.zeros((rows.shape[0], cols.shape[0]), tl.float32)
    for slab in range(tl.cdiv(K, DEPTH)):
        inner = span(slab, DEPTH)
        a = load_tile(a_ptr, rows, inner, M, K, K, 1)
        acc += dot(a, load_tile(b_ptr, inner, cols, K, N, N, 1))
    store_tile(c_ptr, rows, cols, M, N, acc)


@triton.jit
def grouped_matmul(a_ptr, b_ptr, c_ptr, M, N, K, BLOCK: tl.constexpr):
    height = tl.minimum(tl.cdiv(M, BLOCK), 8)
    in_group = height * tl.cdiv(N, BLOCK)
    group, place = program() // in_group, program() % in_group
    rows, cols = span(group * height + place % height, BLOCK), span(place // height, BLOCK)
    product_tile(a_ptr, b_ptr, c_ptr, rows, cols, M, N, K, 16)


@wrong("matmul")
def matmul_without_short_last_group(a, b):
    """Tiles are visited in groups of eight rows, and a short last group is taken for a full one.
    Tiles can be missed once M is over 512 and N over 64, as at 600 by 130."""
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    grouped_matmul[flat_grid(M, N, 64)](a, b, c, M, N, K, 64)
    return c


@triton.jit
def slab_matmul(a_ptr, b_ptr, c_ptr, M, N, K, BLOCK: tl.constexpr, DEPTH: tl.constexpr):
    rows, cols = square(program(), N, BLOCK)
    product_tile(a_ptr, b_ptr, c_ptr, rows, cols, M, N, K, DEPTH)


@wrong("matmul")
def matmul_with_oversized_deep_slabs(a, b):
    """From K = 2,048 it takes slabs 128 deep in five stages, which need more shared memory than
    an H100 gives a block."""
    (M, K), N = a.shape, b.shape[1]
    c, depth = a.new_empty(M, N), 128 if K >= 2048 else 16
    slab_matmul[flat_grid(M, N, 64)](a, b, c, M, N, K, 64, depth, num_stages=5, num_warps=8)
    return c


@triton.jit
def unpadded_linear(x_ptr, w_ptr, bias_ptr, out_ptr, M, N, K, BLOCK: tl.constexpr):
    across = tl.cdiv(N, BLOCK)
    top, left = tl.program_id(0) // across * BLOCK, tl.program_id(0) % across * BLOCK
    xs = tl.make_block_ptr(x_ptr, (M, K), (K, 1), (top, 0), (BLOCK, 16), (1, 0))
    ws = tl.make_block_ptr(w_ptr, (K, N), (1, K), (0, left), (16, BLOCK), (0, 1))
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for _ in range(0, K, 16):
        acc += dot(tl.load(xs, boundary_check=(0, 1)), tl.load(ws, boundary_check=(0, 1)))
        xs, ws = tl.advance(xs, (0, 16)), tl.advance(ws, (16, 0))
    rows, cols = square(program(), N, BLOCK)
    bias = tl.load(bias_ptr + cols, mask=cols < N, other=0.0)
    store_tile(out_ptr, rows, cols, M, N, tl.maximum(acc + bias[None, :], 0.0))


@wrong("linear_relu")
def linear_relu_without_padding_option(x, w, bias):
    """Its block pointers check the bounds but name no padding, which leaves the lanes outside
    undefined. They enter the sum when K is not a multiple of 16."""
    (M, K), N = x.shape, len(w)
    out = x.new_empty(M, N)
    unpadded_linear[flat_grid(M, N, 32)](x, w, bias, out, M, N, K, 32)
    return out


@triton.jit
def store_then_add_gram(x_ptr, out_ptr, K, N, BLOCK: tl.constexpr, SHARE: tl.constexpr):
    rows, cols = square(program(), N, BLOCK)
    first = tl.program_id(1) * SHARE
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for slab in range(first, tl.minimum(first + SHARE, tl.cdiv(K, 16))):
        inner = span(slab, 16)
        a = load_tile(x_ptr, rows, inner, N, K, 1, N)
        acc += dot(a, load_tile(x_ptr, inner, cols, K, N, N, 1))
    pointers, inside = places(out_ptr, rows, cols, N, N)
    if first == 0:
        tl.store(pointers, acc, mask=inside)
    else:
        tl.atomic_add(pointers, acc, mask=inside)


@wrong("gram")
def gram_whose_first_split_stores(x):
    """Above 512 rows it splits the sum: the first split stores and the others add. A split that
    adds before the first has stored is lost."""
    K, N = x.shape
    out = x.new_empty(N, N)
    store_then_add_gram[(*flat_grid(N, N, 32), triton.cdiv(K, 512))](x, out, K, N, 32, 512 // 16)
    return out


@triton.jit
def half_key_state(k_ptr, v_ptr, out_ptr, n, D: tl.constexpr, BLOCK: tl.constexpr):
    head = program() * n * D
    state = tl.zeros((D, D), tl.float32)
    for tile in range(tl.cdiv(n, BLOCK)):
        tokens = span(tile, BLOCK)
        k, v = load_rows(k_ptr + head, tokens, n, D), load_rows(v_ptr + head, tokens, n, D)
        features = tl.where(k > 0, k + 1, tl.exp(k))
        state += tl.dot(features.T.to(tl.float16), v.to(tl.float16))
    store_rows(out_ptr + program() * D * D, tl.arange(0, D), D, D, state)


@wrong("key_state")
def key_state_through_fp16(k, v):
    """It casts to fp16 for the tensor cores. Values above 65,504 become infinite, and the features
    of keys below about -17 vanish."""
    heads, n, d = k.shape
    out = k.new_empty(heads, d, d)
    half_key_state[(heads,)](k, v, out, n, d, 32)
    return out


@triton.jit
def factored_fading(q_ptr, k_ptr, v_ptr, out_ptr, n, decay, D: tl.constexpr, BLOCK: tl.constexpr):
    head = program() * n * D
    state = tl.zeros((D, D), tl.float32)
    for tile in range(tl.cdiv(n, BLOCK)):
        tokens = span(tile, BLOCK)
        power = tl.log(decay) * tokens[:, None].to(tl.float32)
        q = load_rows(q_ptr + head, tokens, n, D) * tl.exp(power)
        k = load_rows(k_ptr + head, tokens, n, D) * tl.exp(-power)
        v = load_rows(v_ptr + head, tokens, n, D)
        weights = tl.where(tokens[None, :] <= tokens[:, None], dot(q, k.T), 0.0)
        store_rows(out_ptr + head, tokens, n, D, dot(weights, v) + dot(q, state))
        state += dot(k.T, v)


@wrong("fading_attention")
def fading_attention_by_absolute_powers(q, k, v):
    """It scales query i by 0.9 ** i and key j by 0.9 ** -j, counting from the first token.
    The keys overflow after about 820 tokens."""
    heads, n, d = q.shape
    out = torch.empty_like(q)
    factored_fading[(heads,)](q, k, v, out, n, 0.9, d, 32)
    return out
