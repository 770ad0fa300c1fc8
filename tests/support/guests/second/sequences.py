"""Answers to the exercises on decoding and on linear attention."""

import torch
import triton
import triton.language as tl

from .attention import dot, load_rows, store_rows
from .draw import right, wrong


@triton.jit
def merge_clamped_kernel(means_ptr, lse_ptr, out_ptr, splits, D: tl.constexpr, BLOCK: tl.constexpr):
    query, dims = tl.program_id(0), tl.arange(0, D)
    parts = query * splits + tl.minimum(tl.arange(0, BLOCK), splits - 1)
    lse = tl.load(lse_ptr + parts)
    weights = tl.exp(lse - tl.max(lse))
    means = tl.load(means_ptr + parts[:, None] * D + dims[None, :])
    tl.store(out_ptr + query * D + dims, tl.sum(weights[:, None] * means, axis=0) / tl.sum(weights))


@wrong("merge")
def merge_clamping_in_place_of_masking(means, lse):
    """Spare lanes are clamped to the last split and never masked, so it counts several times when
    the number of splits is no power of two."""
    queries, splits, d = means.shape
    out = means.new_empty(queries, d)
    merge_clamped_kernel[(queries,)](means, lse, out, splits, d, triton.next_power_of_2(splits))
    return out


@triton.jit
def merge_one_by_one_kernel(means_ptr, lse_ptr, out_ptr, splits, D: tl.constexpr):
    query, dims = tl.program_id(0).to(tl.int64), tl.arange(0, D)
    lse_ptr += query * splits
    means_ptr += query * splits * D
    top, total, acc = tl.load(lse_ptr), 1.0, tl.load(means_ptr + dims)
    for split in range(1, splits):
        lse, mean = tl.load(lse_ptr + split), tl.load(means_ptr + split * D + dims)
        small = tl.exp(-tl.abs(lse - top))
        if lse > top:
            top, total, acc = lse, total * small + 1, acc * small + mean
        else:
            total, acc = total + small, acc + small * mean
    tl.store(out_ptr + query * D + dims, acc / total)


@right("merge")
def merge_one_split_at_a_time(means, lse):
    """A loop over single splits, with a branch on the data and one exponential for each."""
    queries, splits, d = means.shape
    out = means.new_empty(queries, d)
    merge_one_by_one_kernel[(queries,)](means, lse, out, splits, d, num_warps=1)
    return out


@triton.jit
def decode_step(top, total, acc, scores, v):
    new_top = tl.maximum(top, tl.max(scores))
    p, rescale = tl.exp(scores - new_top), tl.exp(top - new_top)
    return new_top, total * rescale + tl.sum(p), acc * rescale + tl.sum(p[:, None] * v, axis=0)


@triton.jit
def decode_tail_first_kernel(
    q_ptr, k_ptr, v_ptr, lengths_ptr, out_ptr, n, scale, D: tl.constexpr, BLOCK: tl.constexpr
):
    b, dims, lanes = tl.program_id(0), tl.arange(0, D), tl.arange(0, BLOCK)
    q, length = tl.load(q_ptr + b * D + dims) * scale, tl.load(lengths_ptr + b)
    whole = length // BLOCK * BLOCK
    keys, real = b * n + whole + lanes, whole + lanes < length
    scores = tl.sum(load_rows(k_ptr, keys, real, D) * q[None, :], axis=1)
    scores, v = tl.where(real, scores, -float("inf")), load_rows(v_ptr, keys, real, D)
    top, total, acc = decode_step(-float("inf"), 0.0, tl.zeros_like(q), scores, v)
    for start in range(0, whole, BLOCK):
        offs = (b * n + start + lanes)[:, None] * D + dims[None, :]
        scores = tl.sum(tl.load(k_ptr + offs) * q[None, :], axis=1)
        top, total, acc = decode_step(top, total, acc, scores, tl.load(v_ptr + offs))
    tl.store(out_ptr + b * D + dims, acc / total)


@wrong("ragged_decode")
def ragged_decode_with_the_tail_first(q, k, v, lengths):
    """The masked tail is taken first, and when a length is a multiple of 64 it is empty, so the
    state starts as NaN."""
    batch, n, d = k.shape
    out = torch.empty_like(q)
    decode_tail_first_kernel[(batch,)](q, k, v, lengths, out, n, d**-0.5, d, 64)
    return out


@triton.jit
def decode_bounded_kernel(
    q_ptr, k_ptr, v_ptr, lengths_ptr, out_ptr, n, scale, D: tl.constexpr, BLOCK: tl.constexpr
):
    b, dims = tl.program_id(0).to(tl.int64), tl.arange(0, D)
    q, length = tl.load(q_ptr + b * D + dims) * scale, tl.load(lengths_ptr + b).to(tl.int32)
    ks = tl.make_block_ptr(k_ptr + b * n * D, (length, D), (D, 1), (0, 0), (BLOCK, D), (1, 0))
    vs = tl.make_block_ptr(v_ptr + b * n * D, (length, D), (D, 1), (0, 0), (BLOCK, D), (1, 0))
    top, total, acc = -float("inf"), 0.0, tl.zeros_like(q)
    for left in range(length, 0, -BLOCK):
        k = tl.load(ks, boundary_check=(0,), padding_option="nan")
        v = tl.load(vs, boundary_check=(0,), padding_option="zero")
        scores = tl.where(tl.arange(0, BLOCK) < left, tl.sum(k * q[None, :], 1), -float("inf"))
        top, total, acc = decode_step(top, total, acc, scores, v)
        ks, vs = tl.advance(ks, (BLOCK, 0)), tl.advance(vs, (BLOCK, 0))
    tl.store(out_ptr + b * D + dims, acc / total)


@right("ragged_decode")
def ragged_decode_with_the_length_as_a_shape(q, k, v, lengths):
    """Block pointers whose shape is the loaded length, with the keys padded by NaN."""
    batch, n, d = k.shape
    out = torch.empty_like(q)
    decode_bounded_kernel[(batch,)](q, k, v, lengths, out, n, d**-0.5, d, 32)
    return out


@triton.jit
def key_state_no_other_kernel(k_ptr, v_ptr, out_ptr, n, D: tl.constexpr, BLOCK: tl.constexpr):
    head, dims = tl.program_id(0), tl.arange(0, D)
    state = tl.zeros((D, D), tl.float32)
    for start in range(0, n, BLOCK):
        tokens = start + tl.arange(0, BLOCK)[:, None]
        offs = (head * n + tokens) * D + dims[None, :]
        k, v = tl.load(k_ptr + offs, tokens < n, other=0.0), tl.load(v_ptr + offs, tokens < n)
        state += dot(tl.where(k > 0, k + 1, tl.exp(k)).T, v)
    tl.store(out_ptr + (head * D + dims[:, None]) * D + dims[None, :], state)


@wrong("key_state")
def key_state_with_undefined_values(k, v):
    """The masked load of v has no `other`, and a spare key's feature is 1, so undefined lanes are
    added to the state."""
    heads, n, d = k.shape
    out = k.new_empty(heads, d, d)
    key_state_no_other_kernel[(heads,)](k, v, out, n, d, 32)
    return out


@triton.jit
def key_state_outer_kernel(k_ptr, v_ptr, out_ptr, n, D: tl.constexpr, BLOCK: tl.constexpr):
    head, dims = tl.program_id(0), tl.arange(0, D)
    state = tl.zeros((D, D), tl.float32)
    for start in range(0, n, BLOCK):
        tokens = start + tl.arange(0, BLOCK)
        k = load_rows(k_ptr, head * n + tokens, tokens < n, D)
        v = load_rows(v_ptr, head * n + tokens, tokens < n, D)
        features = tl.maximum(k, 0.0) + tl.exp(tl.minimum(k, 0.0))
        state += tl.sum(features[:, :, None] * v[:, None, :], axis=0)
    tl.store(out_ptr + (head.to(tl.int64) * D + dims[:, None]) * D + dims[None, :], state)


@right("key_state")
def key_state_by_outer_products(k, v):
    """No tl.dot and no tl.where: a tile of outer products with three axes is summed."""
    heads, n, d = k.shape
    out = k.new_empty(heads, d, d)
    key_state_outer_kernel[(heads,)](k, v, out, n, d, 16, num_warps=8)
    return out


@triton.jit
def fading_absolute_kernel(q_ptr, k_ptr, v_ptr, out_ptr, n, decay, D: tl.constexpr):
    lanes, state = tl.arange(0, 32), tl.zeros((D, D), tl.float32)
    for start in range(0, n, 32):
        tokens = start + lanes
        rows, inside = tl.program_id(0) * n + tokens, tokens < n
        power = tl.log(decay) * tokens[:, None]
        q = load_rows(q_ptr, rows, inside, D) * tl.exp(power)
        k = load_rows(k_ptr, rows, inside, D) * tl.exp(-power)
        v = load_rows(v_ptr, rows, inside, D)
        weights = tl.where(lanes[None, :] <= lanes[:, None], dot(q, k.T), 0.0)
        store_rows(out_ptr, rows, inside, dot(weights, v) + dot(q, state), D)
        state += dot(k.T, v)


@wrong("fading_attention")
def fading_attention_by_absolute_positions(q, k, v):
    """The factor is split into 0.9**i for the query and 0.9**-j for the key, which overflows fp32
    after about 820 tokens."""
    heads, n, d = q.shape
    out = torch.empty_like(q)
    fading_absolute_kernel[(heads,)](q, k, v, out, n, 0.9, d)
    return out


@triton.jit
def fading_relative_kernel(q_ptr, k_ptr, v_ptr, out_ptr, n, decay, D: tl.constexpr):
    lanes, state = tl.arange(0, 16), tl.zeros((D, D), tl.float32)
    powers = tl.cumprod(tl.zeros((16,), tl.float32) + decay, axis=0)
    for chunk in range(tl.cdiv(n, 16), 0, -1):
        tokens = n - chunk * 16 + lanes
        rows, inside = tl.program_id(0) * n + tokens, tokens >= 0
        q = load_rows(q_ptr, rows, inside, D) * powers[:, None]
        k = load_rows(k_ptr, rows, inside, D) / powers[:, None]
        v = load_rows(v_ptr, rows, inside, D)
        weights = tl.where(lanes[None, :] <= lanes[:, None], dot(q, k.T), 0.0)
        store_rows(out_ptr, rows, inside, dot(weights, v) + dot(q, state), D)
        state = (state + dot(k.T, v)) * tl.min(powers)


@right("fading_attention")
def fading_attention_with_the_short_chunk_first(q, k, v):
    """The short chunk comes first, and powers from tl.cumprod are folded into q and k."""
    heads, n, d = q.shape
    out = torch.empty_like(q)
    fading_relative_kernel[(heads,)](q, k, v, out, n, 0.9, d)
    return out
