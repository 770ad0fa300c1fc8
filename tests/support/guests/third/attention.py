"""Answers for one head of attention, forwards and backwards."""

import torch
import triton
import triton.language as tl

from .draw import right, wrong
from .tiles import dot, get, put, tile_of

INF = tl.constexpr(float("inf"))
LOG2_E = tl.constexpr(1.4426950408889634)


def by_tiles(kernel, out, *inputs, block=32):
    n, d = inputs[0].shape
    kernel[(triton.cdiv(n, block),)](*inputs, out, n, d**-0.5, d, block)
    return out


@triton.jit
def empty_state(BLOCK: tl.constexpr, D: tl.constexpr):
    top = tl.full((BLOCK,), -INF, tl.float32)
    return top, tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK, D), tl.float32)


@triton.jit
def absorb(top, total, acc, scores, v):
    new_top = tl.maximum(top, tl.max(scores, axis=1))
    shift = tl.where(new_top == -INF, 0.0, new_top)
    p, keep = tl.exp(scores - shift[:, None]), tl.exp(top - shift)
    return new_top, total * keep + tl.sum(p, axis=1), acc * keep[:, None] + dot(p, v)


@triton.jit
def scores_break_kernel(q_ptr, k_ptr, out_ptr, n, scale, D: tl.constexpr, BLOCK: tl.constexpr):
    rows, dims = tile_of(tl.program_id(0), BLOCK), tl.arange(0, D)
    q = get(q_ptr, rows, dims, n, D)
    for tile in range(tl.num_programs(0) + 1):
        if tile * BLOCK >= n:
            break
        keys = tile_of(tile, BLOCK)
        put(out_ptr, rows, keys, n, n, dot(q, get(k_ptr, keys, dims, n, D).T) * scale)


@wrong("scores")
def scores_leaving_the_loop_by_break(q, k):
    """The loop ends with break, which the interpreter runs and the compiler refuses."""
    return by_tiles(scores_break_kernel, q.new_empty(len(q), len(q)), q, k)


@triton.jit
def scores_by_keys_kernel(q_ptr, k_ptr, out_ptr, n, scale, D: tl.constexpr, BLOCK: tl.constexpr):
    keys, near = tile_of(tl.program_id(0), BLOCK), tl.arange(0, 16)
    for tile in range(tl.cdiv(n, 64)):
        rows, acc = tile_of(tile, 64), tl.zeros((64, BLOCK), tl.float32)
        for part in tl.static_range(D // 16):
            dims = part * 16 + near
            acc += dot(get(q_ptr, rows, dims, n, D) * scale, get(k_ptr, keys, dims, n, D).T)
        put(out_ptr, rows, keys, n, n, acc)


@right("scores")
def scores_owned_by_tiles_of_keys(q, k):
    """A program owns keys and not queries, and takes the head in unrolled slabs of 16."""
    return by_tiles(scores_by_keys_kernel, q.new_empty(len(q), len(q)), q, k, block=64)


@triton.jit
def lse_pairwise_kernel(q_ptr, k_ptr, out_ptr, n, scale, D: tl.constexpr, BLOCK: tl.constexpr):
    rows, dims = tile_of(tl.program_id(0), BLOCK), tl.arange(0, D)
    q = get(q_ptr, rows, dims, n, D) * (scale * LOG2_E)
    bits = tl.full((BLOCK,), -INF, tl.float32)
    for tile in range(tl.cdiv(n, 128)):
        keys = tile_of(tile, 128)
        scores = tl.where(keys[:, None] < n, dot(get(k_ptr, keys, dims, n, D), q.T), -INF)
        top = tl.maximum(bits, tl.max(scores, axis=0))
        bits = top + tl.log2(tl.exp2(bits - top) + tl.sum(tl.exp2(scores - top[None, :]), axis=0))
    tl.store(out_ptr + rows, bits / LOG2_E, mask=rows < n)


@right("score_logsumexp")
def score_lse_carried_in_bits(q, k):
    """Carries one base-2 logarithm a query in place of a maximum and a sum."""
    return by_tiles(lse_pairwise_kernel, q.new_empty(len(q)), q, k)


@triton.autotune(
    [triton.Config({"BLOCK": 64}, num_warps=4), triton.Config({"BLOCK": 16}, num_warps=4)],
    key=["n", "D"],
)
@triton.jit
def attention_tuned_kernel(
    q_ptr, k_ptr, v_ptr, out_ptr, n, scale, D: tl.constexpr, BLOCK: tl.constexpr
):
    rows, dims = tile_of(tl.program_id(0), BLOCK), tl.arange(0, D)
    q = get(q_ptr, rows, dims, n, D) * scale
    top, total, acc = empty_state(BLOCK, D)
    for tile in range(tl.cdiv(n, 32)):
        keys = tile_of(tile, 32)
        scores = tl.where(keys[None, :] < n, dot(q, get(k_ptr, keys, dims, n, D).T), -INF)
        top, total, acc = absorb(top, total, acc, scores, get(v_ptr, keys, dims, n, D))
    put(out_ptr, rows, dims, n, D, acc / total[:, None])


@wrong("attention")
def attention_tuned_under_a_fixed_grid(q, k, v):
    """The grid assumes 64 queries a program. When the tuner picks 16, most are left out."""
    (n, d), out = q.shape, torch.empty_like(q)
    attention_tuned_kernel[(triton.cdiv(n, 64),)](q, k, v, out, n, d**-0.5, d)
    return out


@triton.jit
def attention_two_pass_kernel(
    q_ptr, k_ptr, v_ptr, out_ptr, n, scale, D: tl.constexpr, BLOCK: tl.constexpr
):
    rows, dims = tile_of(tl.program_id(0), BLOCK), tl.arange(0, D)
    q = get(q_ptr, rows, dims, n, D) * scale
    top, total, acc = empty_state(BLOCK, D)
    for tile in range(tl.cdiv(n, 32)):
        keys = tile_of(tile, 32)
        scores = tl.where(keys[None, :] < n, dot(q, get(k_ptr, keys, dims, n, D).T), -INF)
        top = tl.maximum(top, tl.max(scores, axis=1))
    for tile in range(tl.cdiv(n, 32)):
        keys = tile_of(tile, 32)
        scores = tl.where(keys[None, :] < n, dot(q, get(k_ptr, keys, dims, n, D).T), -INF)
        p = tl.exp(scores - top[:, None])
        total += tl.sum(p, axis=1)
        acc += dot(p, get(v_ptr, keys, dims, n, D))
    put(out_ptr, rows, dims, n, D, acc / total[:, None])


@right("attention")
def attention_finding_the_maximum_first(q, k, v):
    """Reads the keys twice and never rescales. Tiles of 64 queries pay for the second pass."""
    return by_tiles(attention_two_pass_kernel, torch.empty_like(q), q, k, v, block=64)


@triton.jit
def causal_late_mask_kernel(
    q_ptr, k_ptr, v_ptr, out_ptr, n, scale, D: tl.constexpr, BLOCK: tl.constexpr
):
    rows, dims = tile_of(tl.program_id(0), BLOCK), tl.arange(0, D)
    q = get(q_ptr, rows, dims, n, D) * scale
    top, total, acc = empty_state(BLOCK, D)
    for tile in range(tl.program_id(0) + 1):
        keys = tile_of(tile, BLOCK)
        scores = dot(q, get(k_ptr, keys, dims, n, D).T)
        new_top = tl.maximum(top, tl.max(scores, axis=1))
        p = tl.where(keys[None, :] <= rows[:, None], tl.exp(scores - new_top[:, None]), 0.0)
        keep = tl.exp(top - new_top)
        top, total = new_top, total * keep + tl.sum(p, axis=1)
        acc = acc * keep[:, None] + dot(p, get(v_ptr, keys, dims, n, D))
    put(out_ptr, rows, dims, n, D, acc / total[:, None])


@wrong("causal_attention")
def causal_masking_after_the_maximum(q, k, v):
    """Hidden keys enter the maximum: one that scores 104 above the visible ones gives 0 / 0."""
    return by_tiles(causal_late_mask_kernel, torch.empty_like(q), q, k, v)


@triton.jit
def causal_from_diagonal(
    q_ptr, k_ptr, v_ptr, out_ptr, n, scale, tile, D: tl.constexpr, BLOCK: tl.constexpr
):
    rows, dims = tile_of(tile, BLOCK), tl.arange(0, D)
    q = get(q_ptr, rows, dims, n, D) * scale
    top, total, acc = empty_state(BLOCK, D)
    scores = tl.where(rows[None, :] <= rows[:, None], dot(q, get(k_ptr, rows, dims, n, D).T), -INF)
    top, total, acc = absorb(top, total, acc, scores, get(v_ptr, rows, dims, n, D))
    for back in range(tile):
        offs = tile_of(tile - 1 - back, BLOCK)[:, None] * D + dims[None, :]
        scores = dot(q, tl.load(k_ptr + offs).T)
        top, total, acc = absorb(top, total, acc, scores, tl.load(v_ptr + offs))
    put(out_ptr, rows, dims, n, D, acc / total[:, None])


@triton.jit
def causal_reversed_kernel(
    q_ptr, k_ptr, v_ptr, out_ptr, n, scale, D: tl.constexpr, BLOCK: tl.constexpr
):
    tile = tl.num_programs(0) - 1 - tl.program_id(0)
    causal_from_diagonal(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, tile, D, BLOCK)


@right("causal_attention")
def causal_from_the_diagonal_backwards(q, k, v):
    """The longest jobs go first. Each takes its diagonal, then earlier tiles with no masks."""
    return by_tiles(causal_reversed_kernel, torch.empty_like(q), q, k, v)


@triton.jit
def persistent_rounds_kernel(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, D: tl.constexpr):
    tiles = tl.cdiv(n, 32)
    for pair in range(tl.program_id(0), tl.cdiv(tiles, 2), 4):
        causal_from_diagonal(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, pair, D, 32)
        if pair + 4 < tiles:
            causal_from_diagonal(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, tiles - 1 - pair, D, 32)


@wrong("persistent_attention")
def persistent_testing_the_wrong_partner(q, k, v):
    """The guard is left from a round-robin order: with 2 to 6 tiles, late ones are skipped."""
    (n, d), out = q.shape, torch.empty_like(q)
    persistent_rounds_kernel[(4,)](q, k, v, out, n, d**-0.5, d)
    return out


@triton.jit
def persistent_snake_kernel(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, D: tl.constexpr):
    me, tiles = tl.program_id(0) * 2 + tl.program_id(1), tl.cdiv(n, 16)
    for tile in range(tiles):
        if (tile & 3) ^ ((tile >> 2 & 1) * 3) == me:
            causal_from_diagonal(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, tile, D, 16)


@right("persistent_attention")
def persistent_on_a_square_grid(q, k, v):
    """A grid of 2 by 2. Each program scans all tiles, and picks its own by a bitwise snake."""
    (n, d), out = q.shape, torch.empty_like(q)
    persistent_snake_kernel[2, 2](q, k, v, out, n, d**-0.5, d)
    return out


@triton.jit
def window_short_kernel(
    q_ptr, k_ptr, v_ptr, out_ptr, n, scale, D: tl.constexpr, BLOCK: tl.constexpr
):
    first = tl.program_id(0) * BLOCK
    rows, dims = first + tl.arange(0, BLOCK), tl.arange(0, D)
    q = get(q_ptr, rows, dims, n, D) * scale
    top, total, acc = empty_state(BLOCK, D)
    for start in range(tl.maximum(first - 48, 0), tl.minimum(first + BLOCK, n), 16):
        keys = start + tl.arange(0, 16)
        age = rows[:, None] - keys[None, :]
        scores = tl.where((age >= 0) & (age < 50), dot(q, get(k_ptr, keys, dims, n, D).T), -INF)
        top, total, acc = absorb(top, total, acc, scores, get(v_ptr, keys, dims, n, D))
    put(out_ptr, rows, dims, n, D, acc / total[:, None])


@wrong("window_attention")
def window_rounded_down_to_whole_tiles(q, k, v):
    """Looks back three tiles, 48 keys: each later program's first query loses its oldest key."""
    return by_tiles(window_short_kernel, torch.empty_like(q), q, k, v)


@triton.jit
def window_at_once_kernel(
    q_ptr, k_ptr, v_ptr, out_ptr, n, scale, D: tl.constexpr, BLOCK: tl.constexpr
):
    first = tl.program_id(0) * BLOCK
    rows, dims = first + tl.arange(0, BLOCK), tl.arange(0, D)
    keys, end = tl.maximum(first - 49, 0) + tl.arange(0, 128), tl.minimum(first + BLOCK, n)
    age = rows[:, None] - keys[None, :]
    scores = dot(get(q_ptr, rows, dims, n, D), get(k_ptr, keys, dims, end, D).T) * scale
    scores = tl.where(age.to(tl.uint32) < 50, scores, -INF)
    p = tl.exp(scores - tl.max(scores, axis=1)[:, None])
    out = dot(p, get(v_ptr, keys, dims, end, D)) / tl.sum(p, axis=1)[:, None]
    put(out_ptr, rows, dims, n, D, out)


@right("window_attention")
def window_in_a_single_tile(q, k, v):
    """No loop: one unaligned tile holds every key in sight, and one unsigned test masks it."""
    return by_tiles(window_at_once_kernel, torch.empty_like(q), q, k, v)


@triton.jit
def dq_unmasked_kernel(
    q_ptr, k_ptr, v_ptr, dout_ptr, lse_ptr, delta_ptr, dq_ptr, n, scale,
    D: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    rows, dims = tile_of(tl.program_id(0), BLOCK), tl.arange(0, D)
    q, dout = get(q_ptr, rows, dims, n, D), get(dout_ptr, rows, dims, n, D)
    lse = tl.load(lse_ptr + rows, mask=rows < n, other=0.0)[:, None]
    delta = tl.load(delta_ptr + rows, mask=rows < n, other=0.0)[:, None]
    dq = tl.zeros((BLOCK, D), tl.float32)
    for tile in range(tl.cdiv(n, 32)):
        keys = tile_of(tile, 32)
        k, v = get(k_ptr, keys, dims, n, D), get(v_ptr, keys, dims, n, D)
        dq += dot(tl.exp(dot(q, k.T) * scale - lse) * (dot(dout, v.T) - delta), k)
    put(dq_ptr, rows, dims, n, D, dq * scale)


@wrong("query_gradient")
def dq_trusting_zero_keys_to_vanish(q, k, v, dout, lse, delta):
    """Missing keys keep a weight of e^-lse: with lse below -89, infinity times 0 is NaN."""
    return by_tiles(dq_unmasked_kernel, torch.empty_like(q), q, k, v, dout, lse, delta)


@triton.jit
def dq_transposed_kernel(
    q_ptr, k_ptr, v_ptr, dout_ptr, lse_ptr, delta_ptr, dq_ptr, n, scale,
    D: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    rows, dims = tile_of(tl.program_id(0), BLOCK), tl.arange(0, D)
    safe = tl.minimum(rows, n - 1)
    q_t = tl.load(q_ptr + safe[None, :] * D + dims[:, None])
    dout_t = tl.load(dout_ptr + safe[None, :] * D + dims[:, None])
    lse, delta = tl.load(lse_ptr + safe)[None, :], tl.load(delta_ptr + safe)[None, :]
    dq_t = tl.zeros((D, BLOCK), tl.float32)
    for tile in range(tl.cdiv(n, 32)):
        keys = tile_of(tile, 32)
        k, v = get(k_ptr, keys, dims, n, D), get(v_ptr, keys, dims, n, D)
        p_t = tl.exp(tl.where(keys[:, None] < n, dot(k, q_t) * scale - lse, -INF))
        dq_t += dot(k.T, p_t * (dot(v, dout_t) - delta))
    put(dq_ptr, rows, dims, n, D, dq_t.T * scale)


@right("query_gradient")
def dq_transposed_with_clamped_queries(q, k, v, dout, lse, delta):
    """Every product is transposed, and queries past the end repeat the last one, unmasked."""
    return by_tiles(dq_transposed_kernel, torch.empty_like(q), q, k, v, dout, lse, delta)


@triton.jit
def dv_factor_mask_kernel(
    q_ptr, k_ptr, dout_ptr, lse_ptr, dv_ptr, n, scale, D: tl.constexpr, BLOCK: tl.constexpr
):
    keys, dims = tile_of(tl.program_id(0), BLOCK), tl.arange(0, D)
    k, dv = get(k_ptr, keys, dims, n, D), tl.zeros((BLOCK, D), tl.float32)
    for tile in range(tl.program_id(0), tl.cdiv(n, BLOCK)):
        rows = tile_of(tile, BLOCK)
        lse = tl.load(lse_ptr + rows, mask=rows < n, other=0.0)
        p = tl.exp(dot(k, get(q_ptr, rows, dims, n, D).T) * scale - lse[None, :])
        dv += dot(p * (keys[:, None] <= rows[None, :]), get(dout_ptr, rows, dims, n, D))
    put(dv_ptr, keys, dims, n, D, dv)


@wrong("causal_value_gradient")
def dv_multiplying_by_the_mask(q, k, dout, lse):
    """The mask is a factor, so a hidden score 89 above lse gives infinity times 0."""
    return by_tiles(dv_factor_mask_kernel, torch.empty_like(k), q, k, dout, lse)


@triton.jit
def dv_from_the_end_kernel(
    q_ptr, k_ptr, dout_ptr, lse_ptr, dv_ptr, n, scale, D: tl.constexpr, BLOCK: tl.constexpr
):
    first = tl.program_id(0) * BLOCK
    keys, dims = first + tl.arange(0, BLOCK), tl.arange(0, D)
    k, dv_t = get(k_ptr, keys, dims, n, D) * scale, tl.zeros((D, BLOCK), tl.float32)
    for last in range(n - 1, first - 1, -32):
        rows = last - tl.arange(0, 32)
        offs, wanted = rows[:, None] * D + dims[None, :], rows[:, None] >= first
        lse = tl.load(lse_ptr + rows[:, None], mask=wanted, other=0.0)
        scores = dot(tl.load(q_ptr + offs, mask=wanted, other=0.0), k.T)
        p = tl.exp(tl.where(keys[None, :] <= rows[:, None], scores - lse, -INF))
        dv_t += dot(tl.load(dout_ptr + offs, mask=wanted, other=0.0).T, p)
    put(dv_ptr, keys, dims, n, D, dv_t.T)


@right("causal_value_gradient")
def dv_from_the_last_query_down(q, k, dout, lse):
    """Queries are taken in falling order from the very last, so only the diagonal is ragged."""
    return by_tiles(dv_from_the_end_kernel, torch.empty_like(k), q, k, dout, lse)
