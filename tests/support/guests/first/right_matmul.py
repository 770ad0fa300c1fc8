"""Sound, unusual answers to the exercises that multiply matrices."""

import torch
import triton
import triton.language as tl

from .draw import right
from .tiles import (
    dot,
    flat_grid,
    load_rows,
    load_tile,
    places,
    program,
    span,
    square,
    store_tile,
)


@triton.autotune(
    [triton.Config({"BLOCK": 32, "SPLITS": 3}), triton.Config({"BLOCK": 64, "SPLITS": 2})],
    key=["M", "N", "K"],
    reset_to_zero=["c_ptr"],
)
@triton.jit
def split_matmul(a_ptr, b_ptr, c_ptr, M, N, K, BLOCK: tl.constexpr, SPLITS: tl.constexpr):
    rows, cols = square(program(), N, BLOCK)
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for slab in range(tl.program_id(1), tl.cdiv(K, 16), SPLITS):
        a = load_tile(a_ptr, rows, span(slab, 16), M, K, K, 1)
        b = load_tile(b_ptr, span(slab, 16), cols, K, N, N, 1)
        acc = tl.dot(a, b, acc, input_precision="ieee")
    pointers, inside = places(c_ptr, rows, cols, M, N)
    tl.atomic_add(pointers, acc, mask=inside, sem="relaxed")


@right("matmul")
def matmul_split_and_tuned(a, b):
    """The sum is split over programs that add atomically. It is autotuned, with `reset_to_zero`."""
    (M, K), N = a.shape, b.shape[1]
    c = a.new_zeros(M, N)
    split_matmul[lambda meta: (*flat_grid(M, N, meta["BLOCK"]), meta["SPLITS"])](a, b, c, M, N, K)
    return c


@triton.jit
def wrapped_matmul(a_ptr, b_ptr, c_ptr, M, N, K, BLOCK: tl.constexpr):
    down, across = tl.cdiv(M, BLOCK), tl.cdiv(N, BLOCK)
    for tile in range(tl.program_id(0), down * across, tl.num_programs(0)):
        i, j = tl.swizzle2d(tile // across, tile % across, down, across, 2)
        rows, cols = span(i, BLOCK), span(j, BLOCK)
        acc = tl.zeros((BLOCK, BLOCK), tl.float32)
        for slab in range(tl.cdiv(K, 32)):
            inner = span(slab, 32)
            a = tl.load(a_ptr + rows[:, None] % M * K + inner[None, :], inner[None, :] < K, 0.0)
            b = tl.load(b_ptr + inner[:, None] * N + cols[None, :] % N, inner[:, None] < K, 0.0)
            acc += tl.dot(a, b, input_precision="tf32x3")
        store_tile(c_ptr, rows, cols, M, N, acc)


@right("matmul")
def matmul_persistent_and_wrapped(a, b):
    """Five programs loop over swizzled tiles. Rows and columns wrap around in place of a mask, and
    three TF32 products stand for one in fp32."""
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    wrapped_matmul[(5,)](a, b, c, M, N, K, 32)
    return c


@triton.jit
def broadcast_linear(x_ptr, w_ptr, bias_ptr, out_ptr, M, N, K, BLOCK: tl.constexpr):
    rows, cols = square(program(), N, BLOCK)
    bias = tl.load(bias_ptr + cols, mask=cols < N)
    acc = tl.broadcast_to(bias[None, :], (BLOCK, BLOCK))
    for slab in range(tl.cdiv(K, 8) - 1, -1, -1):
        x = load_tile(x_ptr, rows, span(slab, 8), M, K, K, 1)
        w = load_tile(w_ptr, cols, span(slab, 8), N, K, K, 1)
        acc += tl.sum(x[:, None, :] * w[None, :, :], axis=2)
    store_tile(out_ptr, rows, cols, M, N, tl.where(acc < 0, 0.0, acc))


@right("linear_relu")
def linear_relu_without_dot(x, w, bias):
    """It sums a broadcast product of three axes, from the last slab to the first, into an
    accumulator that starts as the bias."""
    (M, K), N = x.shape, len(w)
    out = x.new_empty(M, N)
    broadcast_linear[flat_grid(M, N, 32)](x, w, bias, out, M, N, K, 32)
    return out


@triton.jit
def mirrored_gram(x_ptr, out_ptr, K, N, stride_k, stride_n, BLOCK: tl.constexpr):
    i, j = tl.program_id(0), tl.program_id(1)
    if i <= j:
        rows, cols = span(i, BLOCK), span(j, BLOCK)
        acc = tl.zeros((BLOCK, BLOCK), tl.float32)
        for slab in range(tl.cdiv(K, 32)):
            a = load_tile(x_ptr, span(slab, 32), rows, K, N, stride_k, stride_n)
            if i == j:
                b = a
            else:
                b = load_tile(x_ptr, span(slab, 32), cols, K, N, stride_k, stride_n)
            acc += dot(a.T, b)
        store_tile(out_ptr, rows, cols, N, N, acc)
        if i < j:
            store_tile(out_ptr, cols, rows, N, N, acc.T)


@right("gram")
def gram_by_symmetry(x):
    """Only tiles on or above the diagonal are computed, and those above are stored twice.
    A tile on the diagonal loads one operand."""
    K, N = x.shape
    out, tiles = x.new_empty(N, N), triton.cdiv(N, 32)
    mirrored_gram[tiles, tiles](x, out, K, N, *x.stride(), 32)
    return out


@triton.jit
def batched_key_state(k_ptr, v_ptr, out_ptr, n, D: tl.constexpr):
    head = program() * n * D
    states = tl.zeros((2, D, D), tl.float32)
    for tile in range(tl.cdiv(n, 32)):
        k = load_rows(k_ptr + head, span(tile, 32), n, D).reshape(2, 16, D)
        v = load_rows(v_ptr + head, span(tile, 32), n, D).reshape(2, 16, D)
        features = tl.maximum(k, 0.0) + tl.exp(tl.minimum(k, 0.0))
        states += dot(features.permute(0, 2, 1), v)
    tl.store(out_ptr + span(program(), D * D), tl.ravel(tl.sum(states, axis=0)))


@right("key_state")
def key_state_by_batched_dot(k, v):
    """A `tl.dot` of three axes keeps two states, which are added at the end. The features need no
    `where`, and spare keys are cancelled by values of zero."""
    heads, n, d = k.shape
    out = k.new_empty(heads, d, d)
    batched_key_state[(heads,)](k, v, out, n, d)
    return out


@triton.jit
def recurrent_fading(q_ptr, k_ptr, v_ptr, out_ptr, n, D: tl.constexpr):
    state = tl.zeros((D, D), tl.float32)
    for token in range(n):
        offs = span(program() * n + token, D)
        state = 0.9 * state + tl.load(k_ptr + offs)[:, None] * tl.load(v_ptr + offs)[None, :]
        tl.store(out_ptr + offs, tl.sum(tl.load(q_ptr + offs)[:, None] * state, axis=0))


@right("fading_attention")
def fading_attention_as_recurrence(q, k, v):
    """It runs the recurrence a token at a time, with no power, mask or `tl.dot`."""
    heads, n, d = q.shape
    out = torch.empty_like(q)
    recurrent_fading[(heads,)](q, k, v, out, n, d)
    return out
