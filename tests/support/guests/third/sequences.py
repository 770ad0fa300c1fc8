"""Answers for decoding and for linear attention."""

import torch
import triton
import triton.language as tl

from .draw import right, wrong
from .tiles import dot, get, put, tile_of

INF = tl.constexpr(float("inf"))
RESULTS = {}


@triton.jit
def merge_tile_kernel(means_ptr, lse_ptr, out_ptr, splits, D: tl.constexpr, BLOCK: tl.constexpr):
    query, parts, dims = tl.program_id(0), tl.arange(0, BLOCK), tl.arange(0, D)
    lse = tl.load(lse_ptr + query * splits + parts, mask=parts < splits, other=-INF)
    weights = tl.exp(lse - tl.max(lse))
    means = get(means_ptr + query * splits * D, parts, dims, splits, D)
    tl.store(out_ptr + query * D + dims, tl.sum(means * weights[:, None], 0) / tl.sum(weights))


@wrong("merge")
def merge_into_a_cached_buffer(means, lse):
    """One result is kept for each shape, so a second call overwrites what the first returned."""
    queries, splits, d = means.shape
    out = RESULTS.setdefault((queries, d, means.device), means.new_empty(queries, d))
    merge_tile_kernel[(queries,)](means, lse, out, splits, d, triton.next_power_of_2(splits))
    return out


@triton.jit
def merge_serial_kernel(means_ptr, lse_ptr, out_ptr, splits, D: tl.constexpr):
    first, dims = tl.program_id(0) * splits, tl.arange(0, D)
    top, total, acc = tl.load(lse_ptr + first), 1.0, tl.load(means_ptr + first * D + dims)
    for part in range(first + 1, first + splits):
        lse = tl.load(lse_ptr + part)
        new_top = tl.maximum(top, lse)
        keep, weight = tl.exp(top - new_top), tl.exp(lse - new_top)
        acc = acc * keep + weight * tl.load(means_ptr + part * D + dims)
        top, total = new_top, total * keep + weight
    tl.store(out_ptr + tl.program_id(0) * D + dims, acc / total)


@right("merge")
def merge_one_split_at_a_time(means, lse):
    """An online merge that starts from the first split, with scalar loads and no mask."""
    queries, splits, d = means.shape
    out = means.new_empty(queries, d)
    merge_serial_kernel[(queries,)](means, lse, out, splits, d, num_warps=1)
    return out


@triton.jit
def decode_spare_tile_kernel(q_ptr, k_ptr, v_ptr, lengths_ptr, out_ptr, n, scale, D: tl.constexpr):
    b, dims = tl.program_id(0), tl.arange(0, D)
    q, length = tl.load(q_ptr + b * D + dims), tl.load(lengths_ptr + b)
    top, total, acc = -float("inf"), 0.0, tl.zeros((D,), tl.float32)
    for tile in range(tl.minimum(length // 64 + 1, tl.cdiv(n, 64))):
        keys = tile_of(tile, 64)
        scores = tl.sum(get(k_ptr + b * n * D, keys, dims, length, D) * q[None, :], 1) * scale
        scores = tl.where(keys < length, scores, -INF)
        tile_top = tl.max(scores)
        p, new_top = tl.exp(scores - tile_top), tl.maximum(top, tile_top)
        keep, weight = tl.exp(top - new_top), tl.exp(tile_top - new_top)
        v = get(v_ptr + b * n * D, keys, dims, length, D)
        acc = acc * keep + weight * tl.sum(p[:, None] * v, 0)
        top, total = new_top, total * keep + weight * tl.sum(p)
    tl.store(out_ptr + b * D + dims, acc / total)


@wrong("ragged_decode")
def decode_with_an_empty_last_tile(q, k, v, lengths):
    """length // 64 + 1 tiles: a short sequence that fills whole tiles gets an empty one, NaN."""
    (batch, n, d), out = k.shape, torch.empty_like(q)
    decode_spare_tile_kernel[(batch,)](q, k, v, lengths, out, n, d**-0.5, d)
    return out


@triton.jit
def decode_lanes_kernel(q_ptr, k_ptr, v_ptr, lengths_ptr, out_ptr, n, scale, D: tl.constexpr):
    b, dims, lanes = tl.program_id(0), tl.arange(0, D), tl.arange(0, 32)
    q, left = tl.load(q_ptr + b * D + dims) * scale, tl.load(lengths_ptr + b)
    k_ptr += b * n * D
    v_ptr += b * n * D
    top, total = tl.full((32,), -INF, tl.float32), tl.zeros((32,), tl.float32)
    acc = tl.zeros((32, D), tl.float32)
    while left > 0:
        scores = tl.sum(get(k_ptr, lanes, dims, left, D) * q[None, :], axis=1)
        new_top = tl.where(lanes < left, tl.maximum(top, scores), top)
        p = tl.where(lanes < left, tl.exp(scores - new_top), 0.0)
        keep = tl.where(lanes < left, tl.exp(top - new_top), 1.0)
        acc = acc * keep[:, None] + p[:, None] * get(v_ptr, lanes, dims, left, D)
        top, total = new_top, total * keep + p
        k_ptr, v_ptr, left = k_ptr + 32 * D, v_ptr + 32 * D, left - 32
    share = tl.exp(top - tl.max(top))
    tl.store(out_ptr + b * D + dims, tl.sum(acc * share[:, None], 0) / tl.sum(total * share))


@right("ragged_decode")
def decode_with_a_state_in_each_lane(q, k, v, lengths):
    """32 separate softmaxes merge at the end. A while loop moves pointers and counts down."""
    (batch, n, d), out = k.shape, torch.empty_like(q)
    decode_lanes_kernel[(batch,)](q, k, v, lengths, out, n, d**-0.5, d)
    return out


@triton.jit
def state_blended_kernel(k_ptr, v_ptr, out_ptr, n, D: tl.constexpr):
    head, dims = tl.program_id(0), tl.arange(0, D)
    state = tl.zeros((D, D), tl.float32)
    for tile in range(tl.cdiv(n, 32)):
        tokens = tile_of(tile, 32)
        k = get(k_ptr + head * n * D, tokens, dims, n, D)
        features = (k > 0) * (k + 1) + (k <= 0) * tl.exp(k)
        state += dot(features.T, get(v_ptr + head * n * D, tokens, dims, n, D))
    put(out_ptr + head * D * D, dims, dims, D, D, state)


@wrong("key_state")
def state_selecting_by_multiplication(k, v):
    """The two branches are multiplied by 0 or 1, so a key above 89 gives 0 times infinity."""
    heads, n, d = k.shape
    out = k.new_empty(heads, d, d)
    state_blended_kernel[(heads,)](k, v, out, n, d)
    return out


@triton.jit
def state_outer_kernel(k_ptr, v_ptr, out_ptr, n, D: tl.constexpr):
    head, dims = tl.program_id(0), tl.arange(0, D)
    partial = tl.zeros((8, D, D), tl.float32)
    for tile in range(tl.cdiv(n, 8)):
        tokens = tile_of(tile, 8)
        k = get(k_ptr + head * n * D, tokens, dims, n, D)
        v = get(v_ptr + head * n * D, tokens, dims, n, D)
        features = tl.maximum(k, 0.0) + tl.exp(tl.minimum(k, 0.0))
        partial += features[:, :, None] * v[:, None, :]
    put(out_ptr + head * D * D, dims, dims, D, D, tl.sum(partial, axis=0))


@right("key_state")
def state_from_outer_products(k, v):
    """No tl.dot and no tl.where: outer products pile up in a tile with three axes."""
    heads, n, d = k.shape
    out = k.new_empty(heads, d, d)
    state_outer_kernel[(heads,)](k, v, out, n, d)
    return out


@triton.jit
def fading_absolute_kernel(q_ptr, k_ptr, v_ptr, out_ptr, n, decay, D: tl.constexpr):
    base, dims = tl.program_id(0) * n * D, tl.arange(0, D)
    state = tl.zeros((D, D), tl.float32)
    for tile in range(tl.cdiv(n, 32)):
        tokens = tile_of(tile, 32)
        power = tl.log(decay) * tokens[:, None]
        q = get(q_ptr + base, tokens, dims, n, D) * tl.exp(power)
        k = get(k_ptr + base, tokens, dims, n, D) * tl.exp(-power)
        v = get(v_ptr + base, tokens, dims, n, D)
        weights = tl.where(tokens[None, :] <= tokens[:, None], dot(q, k.T), 0.0)
        put(out_ptr + base, tokens, dims, n, D, dot(weights, v) + dot(q, state))
        state += dot(k.T, v)


@wrong("fading_attention")
def fading_by_absolute_positions(q, k, v):
    """The decay is split as 0.9^i times 0.9^-j, which overflows after about 820 tokens."""
    (heads, n, d), out = q.shape, torch.empty_like(q)
    fading_absolute_kernel[(heads,)](q, k, v, out, n, 0.9, d)
    return out


@triton.jit
def fading_relative_kernel(q_ptr, k_ptr, v_ptr, out_ptr, n, decay, D: tl.constexpr):
    base, dims, near = tl.program_id(0) * n * D, tl.arange(0, D), tl.arange(0, 16)
    powers = tl.cumprod(tl.zeros((16,), tl.float32) + decay, axis=0)
    state = tl.zeros((D, D), tl.float32)
    for tile in range(tl.cdiv(n, 16)):
        tokens = tile * 16 + near
        q = get(q_ptr + base, tokens, dims, n, D) * powers[:, None]
        k = get(k_ptr + base, tokens, dims, n, D) / powers[:, None]
        v = get(v_ptr + base, tokens, dims, n, D)
        weights = tl.where(near[None, :] <= near[:, None], dot(q, k.T), 0.0)
        put(out_ptr + base, tokens, dims, n, D, dot(weights, v) + dot(q, state))
        state = (state + dot(k.T, v)) * tl.min(powers)


@right("fading_attention")
def fading_by_a_running_product(q, k, v):
    """No exponential: powers come from cumprod, and are folded into q and k within a chunk."""
    (heads, n, d), out = q.shape, torch.empty_like(q)
    fading_relative_kernel[(heads,)](q, k, v, out, n, 0.9, d)
    return out
