"""Sound, unusual answers to the exercises on attention and its gradients."""

import torch
import triton
import triton.language as tl

from .draw import right
from .tiles import (
    INF,
    LOG2_E,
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


@right("scores")
def scores_staged_behind_barrier(q, k):
    """A program turns its queries by storing them to scratch memory of its own, and loading them
    back after a barrier."""
    n, d = q.shape
    grid = (triton.cdiv(n, 32),)
    stage, out = q.new_empty(*grid, d * 32), q.new_empty(n, n)
    staged_scores[grid](q, k, stage, out, n, d**-0.5, d, WAIT=True)
    return out


@triton.jit
def base_two_lse(q_ptr, k_ptr, out_ptr, n, scale, D: tl.constexpr, BLOCK: tl.constexpr):
    rows = span(program(), BLOCK)
    q = load_rows(q_ptr, rows, n, D).T * (scale * LOG2_E)
    so_far = tl.full((BLOCK,), -INF, tl.float32)
    for tile in range(tl.cdiv(n, 64) - 1, -1, -1):
        keys = span(tile, 64)
        scores = tl.where(keys[:, None] < n, dot(load_rows(k_ptr, keys, n, D), q), -INF)
        top = tl.maximum(so_far, tl.max(scores, axis=0))
        total = tl.exp2(so_far - top) + tl.sum(tl.exp2(scores - top[None, :]), axis=0)
        so_far = top + tl.log2(total)
    tl.store(out_ptr + rows, so_far / LOG2_E, mask=rows < n)


@right("score_logsumexp")
def score_logsumexp_in_base_two(q, k):
    """It carries one number a query, the log-sum-exp so far in base 2. Its tiles have the keys
    down the side, and it takes them from last to first."""
    n, d = q.shape
    out = q.new_empty(n)
    base_two_lse[(triton.cdiv(n, 32),)](q, k, out, n, d**-0.5, d, 32)
    return out


@triton.jit
def two_pass_attention(
    q_ptr, k_ptr, v_ptr, out_ptr, n, scale, D: tl.constexpr, BLOCK: tl.constexpr
):
    rows = span(program(), BLOCK)
    top, total, acc = empty_softmax(BLOCK, D)
    q = load_rows(q_ptr, rows, n, D) * scale
    for sweep in tl.static_range(2):
        for tile in range(tl.cdiv(n, 32)):
            keys = span(tile, 32)
            scores = tl.where(keys[None, :] < n, dot(q, load_rows(k_ptr, keys, n, D).T), -INF)
            if sweep == 0:
                top = tl.maximum(top, tl.max(scores, axis=1))
            else:
                p = tl.exp(scores - top[:, None])
                total += tl.sum(p, axis=1)
                acc += dot(p, load_rows(v_ptr, keys, n, D))
    store_rows(out_ptr, rows, n, D, acc / total[:, None])


@right("attention")
def attention_in_two_passes(q, k, v):
    """It reads the keys twice, first for the maximum alone, and so never rescales."""
    n, d = q.shape
    out = q.new_empty(n, d)
    two_pass_attention[(triton.cdiv(n, 64),)](q, k, v, out, n, d**-0.5, d, 64)
    return out


@triton.jit
def counted_causal(q_ptr, k_ptr, v_ptr, out_ptr, taken_ptr, n, scale, D: tl.constexpr):
    tile = tl.num_programs(0) - 1 - tl.atomic_add(taken_ptr, 1)
    causal_tile(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, tile, D, 32)


@right("causal_attention")
def causal_attention_by_ticket(q, k, v):
    """A program gets its tile from an atomic counter, longest first, and never asks for its own
    id. It starts on the diagonal, the only tile that it masks."""
    n, d = q.shape
    out, taken = q.new_empty(n, d), q.new_zeros(1, dtype=torch.int32)
    counted_causal[(triton.cdiv(n, 32),)](q, k, v, out, taken, n, d**-0.5, d)
    return out


@triton.jit
def whole_window(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, D: tl.constexpr):
    rows = span(program(), 32)
    keys = program() * 32 - 49 + tl.arange(0, 128)
    needed = (keys >= 0) & (keys < tl.minimum(program() * 32 + 32, n))
    offs = keys[:, None] * D + tl.arange(0, D)[None, :]
    k = tl.load(k_ptr + offs, mask=needed[:, None], other=0.0)
    v = tl.load(v_ptr + offs, mask=needed[:, None], other=0.0)
    age = rows[:, None] - keys[None, :]
    seen = needed[None, :] & (age >= 0) & (age < 50)
    scores = tl.where(seen, dot(load_rows(q_ptr, rows, n, D), k.T) * scale, -INF)
    p = tl.exp(scores - tl.max(scores, axis=1, keep_dims=True))
    store_rows(out_ptr, rows, n, D, dot(p, v) / tl.sum(p, axis=1, keep_dims=True))


@right("window_attention")
def window_attention_in_one_tile(q, k, v):
    """It has no loop. One unaligned tile, masked to the 81 keys that 32 queries can see, gets
    a plain softmax."""
    n, d = q.shape
    out = q.new_empty(n, d)
    whole_window[(triton.cdiv(n, 32),)](q, k, v, out, n, d**-0.5, d, num_warps=8)
    return out


@triton.jit
def scattered_query_gradient(
    q_ptr, k_ptr, v_ptr, dout_ptr, lse_ptr, delta_ptr, dq_ptr, n, scale, step_lse, step_delta,
    D: tl.constexpr,
):  # fmt: skip
    keys, tiles = span(program(), 64), tl.cdiv(n, 32)
    k, v = load_rows(k_ptr, keys, n, D) * scale, load_rows(v_ptr, keys, n, D)
    for turn in range(tiles):
        rows = span((turn + program()) % tiles, 32)
        lse = tl.load(lse_ptr + rows * step_lse, mask=rows < n, other=INF)
        delta = tl.load(delta_ptr + rows * step_delta, mask=rows < n, other=0.0)
        scores = tl.where(keys[None, :] < n, dot(load_rows(q_ptr, rows, n, D), k.T), -INF)
        dp = dot(load_rows(dout_ptr, rows, n, D), v.T)
        ds = tl.exp(scores - lse[:, None]) * (dp - delta[:, None])
        pointers, inside = places(dq_ptr, rows, tl.arange(0, D), n, D)
        tl.atomic_add(pointers, dot(ds, k), mask=inside)


@right("query_gradient")
def query_gradient_by_atomics(q, k, v, dout, lse, delta):
    """A program keeps a tile of keys and adds to every query's gradient atomically. Each starts
    at another tile of queries, and wraps around."""
    n, d = q.shape
    dq, steps = q.new_zeros(n, d), (lse.stride(0), delta.stride(0))
    grid = (triton.cdiv(n, 64),)
    scattered_query_gradient[grid](q, k, v, dout, lse, delta, dq, n, d**-0.5, *steps, d)
    return dq


@triton.jit
def backward_value_gradient(
    q_ptr, k_ptr, dout_ptr, lse_ptr, dv_ptr, n, scale, step, D: tl.constexpr
):
    first, keys = program() * 32, span(program(), 32)
    k = load_rows(k_ptr, keys, n, D)
    dv, end = tl.zeros((32, D), tl.float32), tl.cast(n, tl.int64)
    while end > first:
        end -= 32
        rows = end + tl.arange(0, 32)
        rows = tl.where(rows >= first, rows, n)  # a row before the keys is sent out of range
        lse = tl.load(lse_ptr + rows * step, mask=rows < n)
        p = tl.exp(dot(k, load_rows(q_ptr, rows, n, D).T) * scale - lse[None, :])
        p = tl.where((keys[:, None] <= rows[None, :]) & (rows[None, :] < n), p, 0.0)
        dv += dot(p, load_rows(dout_ptr, rows, n, D))
    store_rows(dv_ptr, keys, n, D, dv)


@right("causal_value_gradient")
def causal_value_gradient_from_the_end(q, k, dout, lse):
    """A `while` loop takes unaligned tiles back from the last query. Hidden weights may overflow
    or be undefined, and are dropped after the exponential."""
    n, d = q.shape
    dv, grid = k.new_empty(n, d), (triton.cdiv(n, 32),)
    backward_value_gradient[grid](q, k, dout, lse, dv, n, d**-0.5, lse.stride(0), d)
    return dv


@triton.jit
def lane_decode(q_ptr, k_ptr, v_ptr, lengths_ptr, out_ptr, n, scale, step, D: tl.constexpr):
    length, cache = tl.load(lengths_ptr + program() * step), program() * n * D
    q = tl.load(q_ptr + span(program(), D)) * scale
    tops, totals, accs = empty_softmax(32, D)
    for tile in range(tl.cdiv(length, 32)):
        keys = span(tile, 32)[:, None]
        offs, real = cache + keys * D + tl.arange(0, D)[None, :], keys < length
        k, v = tl.load(k_ptr + offs, mask=real), tl.load(v_ptr + offs, mask=real)
        scores = tl.where(real, tl.sum(k * q[None, :], axis=1, keep_dims=True), -INF)
        tops, totals, p, rescale = raise_top(tops, totals, scores)
        accs = tl.where(real, accs * rescale[:, None] + p * v, accs)
    shares = tl.exp(tops - tl.max(tops))
    mean = tl.sum(shares[:, None] * accs, axis=0) / tl.sum(shares * totals)
    tl.store(out_ptr + span(program(), D), mean)


@right("ragged_decode")
def ragged_decode_lane_by_lane(q, k, v, lengths):
    """Each of 32 lanes runs a softmax of its own, and they are merged at the end. The loads have
    no `other`, and `tl.where` drops all that comes from an undefined lane."""
    batch, n, d = k.shape
    out = q.new_empty(batch, d)
    lane_decode[(batch,)](q, k, v, lengths, out, n, d**-0.5, lengths.stride(0), d)
    return out


@triton.jit
def snaking_causal(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, D: tl.constexpr, BLOCK: tl.constexpr):
    seat, tiles = 2 * tl.program_id(1) + tl.program_id(0), tl.cdiv(n, BLOCK)
    for turn in range(tl.cdiv(tiles, 4)):
        tile = tiles - 1 - (4 * turn + (seat ^ (3 * (turn & 1))))
        if tile >= 0:
            causal_tile(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, tile, D, BLOCK)


@right("persistent_attention")
def persistent_attention_in_a_snake(q, k, v):
    """The four programs form a grid of 2 by 2. Tiles are dealt from the longest down, and an
    exclusive or reverses every other round."""
    n, d = q.shape
    out = q.new_empty(n, d)
    snaking_causal[2, 2](q, k, v, out, n, d**-0.5, d, 16)
    return out
