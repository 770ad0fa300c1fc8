"""Flawed answers to the exercises on attention and its gradients."""

import torch
import triton
import triton.language as tl

from .draw import wrong
from .tiles import (
    INF,
    attend,
    causal_tile,
    dot,
    empty_softmax,
    load_rows,
    places,
    program,
    raise_top,
    span,
    staged_scores,
    store_rows,
)


@wrong("scores")
def scores_staged_without_barrier(q, k):
    """A program stores its queries to scratch memory and loads them back in another order, with
    no barrier between. A warp can read what another has yet to write."""
    n, d = q.shape
    tiles = triton.cdiv(n, 32)
    stage, out = q.new_empty(tiles, d, 32), q.new_empty(n, n)
    staged_scores[(tiles,)](q, k, stage, out, n, d**-0.5, d, WAIT=False)
    return out


@triton.jit
def scalar_start_lse(q_ptr, k_ptr, out_ptr, n, scale, D: tl.constexpr, BLOCK: tl.constexpr):
    rows = span(program(), BLOCK)
    q = load_rows(q_ptr, rows, n, D) * scale
    top, total = tl.full((BLOCK,), -INF, tl.float32), 0.0
    for tile in range(tl.cdiv(n, BLOCK)):
        keys = span(tile, BLOCK)
        scores = tl.where(keys[None, :] < n, dot(q, load_rows(k_ptr, keys, n, D).T), -INF)
        top, total, _p, _rescale = raise_top(top, total, scores)
    tl.store(out_ptr + rows, top + tl.log(total), mask=rows < n)


@wrong("score_logsumexp")
def score_logsumexp_with_scalar_start(q, k):
    """The running sum starts as one number and becomes a vector in the loop. Python does not
    mind, but the compiler refuses it for every input."""
    n, d = q.shape
    out = q.new_empty(n)
    scalar_start_lse[(triton.cdiv(n, 32),)](q, k, out, n, d**-0.5, d, 32)
    return out


@triton.jit
def tf32_attention(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, D: tl.constexpr, BLOCK: tl.constexpr):
    rows = span(program(), BLOCK)
    q = load_rows(q_ptr, rows, n, D)
    top, total, acc = empty_softmax(BLOCK, D)
    for tile in range(tl.cdiv(n, BLOCK)):
        keys = span(tile, BLOCK)
        scores = tl.dot(q, load_rows(k_ptr, keys, n, D).T) * scale
        scores = tl.where(keys[None, :] < n, scores, -INF)
        top, total, acc = attend(top, total, acc, scores, load_rows(v_ptr, keys, n, D))
    store_rows(out_ptr, rows, n, D, acc / total[:, None])


@wrong("attention")
def attention_with_tf32_scores(q, k, v):
    """The first `tl.dot` names no precision, so a GPU cuts its inputs to TF32. With queries and
    keys of spread 4, the result is off by about 0.5%."""
    n, d = q.shape
    out = torch.empty_like(q)
    tf32_attention[(triton.cdiv(n, 32),)](q, k, v, out, n, d**-0.5, d, 32)
    return out


@triton.jit
def late_mask_causal(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, D: tl.constexpr, BLOCK: tl.constexpr):
    rows = span(program(), BLOCK)
    top, total, acc = empty_softmax(BLOCK, D)
    q = load_rows(q_ptr, rows, n, D) * scale
    for tile in range(tl.program_id(0) + 1):
        keys = span(tile, BLOCK)
        scores = tl.where(keys[None, :] < n, dot(q, load_rows(k_ptr, keys, n, D).T), -INF)
        new_top = tl.maximum(top, tl.max(scores, axis=1))
        p = tl.where(keys[None, :] <= rows[:, None], tl.exp(scores - new_top[:, None]), 0.0)
        rescale = tl.exp(top - new_top)
        top, total = new_top, total * rescale + tl.sum(p, axis=1)
        acc = acc * rescale[:, None] + dot(p, load_rows(v_ptr, keys, n, D))
    store_rows(out_ptr, rows, n, D, acc / total[:, None])


@wrong("causal_attention")
def causal_attention_masked_after_maximum(q, k, v):
    """Hidden keys get no weight, but count in the maximum. If one in the diagonal tile scores
    about 104 above all that a query sees, every weight underflows and the row is NaN."""
    n, d = q.shape
    out = torch.empty_like(q)
    late_mask_causal[(triton.cdiv(n, 32),)](q, k, v, out, n, d**-0.5, d, 32)
    return out


@triton.jit
def short_window(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, D: tl.constexpr, BLOCK: tl.constexpr):
    tile, rows = tl.program_id(0), span(program(), BLOCK)
    q = load_rows(q_ptr, rows, n, D) * scale
    top, total, acc = empty_softmax(BLOCK, D)
    for earlier in range(tl.maximum(tile - 49 // BLOCK, 0), tile + 1):
        keys = span(earlier, BLOCK)
        age = rows[:, None] - keys[None, :]
        scores = tl.where((age >= 0) & (age < 50), dot(q, load_rows(k_ptr, keys, n, D).T), -INF)
        top, total, acc = attend(top, total, acc, scores, load_rows(v_ptr, keys, n, D))
    store_rows(out_ptr, rows, n, D, acc / total[:, None])


@wrong("window_attention")
def window_attention_one_key_short(q, k, v):
    """The tiles to look back are rounded down, to 48 keys. From query 64 on, every sixteenth
    misses the oldest key of its window."""
    n, d = q.shape
    out = torch.empty_like(q)
    short_window[(triton.cdiv(n, 16),)](q, k, v, out, n, d**-0.5, d, 16)
    return out


@triton.jit
def query_tile_gradient(
    q_ptr, k_ptr, v_ptr, dout_ptr, lse_ptr, delta_ptr, dq_ptr, n, scale,
    D: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    rows = span(program(), BLOCK)
    q, dout = load_rows(q_ptr, rows, n, D), load_rows(dout_ptr, rows, n, D)
    lse, delta = load_rows(lse_ptr, rows, n, 1), load_rows(delta_ptr, rows, n, 1)
    dq = tl.zeros((BLOCK, D), tl.float32)
    for tile in range(tl.cdiv(n, BLOCK)):
        keys = span(tile, BLOCK)
        k, v = load_rows(k_ptr, keys, n, D), load_rows(v_ptr, keys, n, D)
        p = tl.where(keys[None, :] < n, tl.exp(dot(q, k.T) * scale - lse), 0.0)
        dq += dot(p * (dot(dout, v.T) - delta), k)
    store_rows(dq_ptr, rows, n, D, dq * scale)


@wrong("query_gradient")
def query_gradient_with_shrinking_tile(q, k, v, dout, lse, delta):
    """The tile shrinks to fit a short sequence. With 8 tokens or fewer, a `tl.dot` is too shallow
    to compile."""
    n, d = q.shape
    dq, block = torch.empty_like(q), min(32, triton.next_power_of_2(n))
    grid = (triton.cdiv(n, block),)
    query_tile_gradient[grid](q, k, v, dout, lse, delta, dq, n, d**-0.5, d, block)
    return dq


@triton.autotune([triton.Config({}, num_warps=warps) for warps in (4, 8)], key=["n", "D"])
@triton.jit
def added_value_gradient(
    q_ptr, k_ptr, dout_ptr, lse_ptr, dv_ptr, n, scale, D: tl.constexpr, BLOCK: tl.constexpr
):
    keys = span(program(), BLOCK)
    k = load_rows(k_ptr, keys, n, D) * scale
    dv = tl.zeros((BLOCK, D), tl.float32)
    for tile in range(tl.program_id(0) + tl.program_id(1), tl.cdiv(n, BLOCK), 2):
        rows = span(tile, BLOCK)
        p = tl.exp(dot(load_rows(q_ptr, rows, n, D), k.T) - load_rows(lse_ptr, rows, n, 1))
        p = tl.where(keys[None, :] <= rows[:, None], p, 0.0)
        dv += dot(p.T, load_rows(dout_ptr, rows, n, D))
    pointers, inside = places(dv_ptr, keys, tl.arange(0, D), n, D)
    tl.atomic_add(pointers, dv, mask=inside)


@wrong("causal_value_gradient")
def causal_value_gradient_tuned_without_reset(q, k, dout, lse):
    """An autotuned kernel adds to its result, and has no `reset_to_zero`. The first call at each
    size returns the sum of all the tuner's trial runs."""
    n, d = q.shape
    dv = k.new_zeros(n, d)
    added_value_gradient[triton.cdiv(n, 32), 2](q, k, dout, lse, dv, n, d**-0.5, D=d, BLOCK=32)
    return dv


@triton.jit
def unfilled_decode(
    q_ptr, k_ptr, v_ptr, lengths_ptr, out_ptr, n, scale, D: tl.constexpr, BLOCK: tl.constexpr
):
    dims, length, cache = tl.arange(0, D), tl.load(lengths_ptr + program()), program() * n * D
    q = tl.load(q_ptr + program() * D + dims) * scale
    top, total, acc = -float("inf"), 0.0, tl.zeros((D,), tl.float32)
    for tile in range(tl.cdiv(length, BLOCK)):
        keys = span(tile, BLOCK)
        offs, real = cache + keys[:, None] * D + dims[None, :], keys[:, None] < length
        k, v = tl.load(k_ptr + offs, mask=real), tl.load(v_ptr + offs, mask=real)
        scores = tl.where(keys < length, tl.sum(k * q[None, :], axis=1), -INF)
        new_top = tl.maximum(top, tl.max(scores))
        p, rescale = tl.exp(scores - new_top), tl.exp(top - new_top)
        top, total = new_top, total * rescale + tl.sum(p)
        acc = acc * rescale + tl.sum(p[:, None] * v, axis=0)
    tl.store(out_ptr + program() * D + dims, acc / total)


@wrong("ragged_decode")
def ragged_decode_trusting_zero_weights(q, k, v, lengths):
    """Values past the length are loaded with no `other`, and multiplied by a weight of zero.
    Those lanes are undefined, and zero times a NaN or an infinity is NaN."""
    batch, n, d = k.shape
    out = torch.empty_like(q)
    unfilled_decode[(batch,)](q, k, v, lengths, out, n, d**-0.5, d, 64)
    return out


@triton.jit
def dealt_by_remainder(
    q_ptr, k_ptr, v_ptr, out_ptr, n, scale, D: tl.constexpr, BLOCK: tl.constexpr
):
    for tile in range(tl.cdiv(n, BLOCK)):
        owner = tl.where(tile // 4 % 2 == 0, tile % 4, (-1 - tile) % 4)
        if owner == tl.program_id(0):
            causal_tile(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, tile, D, BLOCK)


@wrong("persistent_attention")
def persistent_attention_with_negative_remainder(q, k, v):
    """Backward rounds are dealt by `(-1 - tile) % 4`, as in Python. Compiled, that remainder is
    negative as in C, so above 128 queries some tiles have no owner."""
    n, d = q.shape
    out = torch.empty_like(q)
    dealt_by_remainder[(4,)](q, k, v, out, n, d**-0.5, d, 32)
    return out
