"""Attention for training and for decoding, and what feeds its cache."""

from functools import partial

import torch
import triton
import triton.language as tl
from torch.nn.functional import scaled_dot_product_attention as sdpa

from .case import Case, gradients, halves, normal


@triton.jit
def flash_kernel(Q, K, V, OUT, LSE, n, D: tl.constexpr, BLOCK: tl.constexpr):
    first, head = tl.program_id(0) * BLOCK, tl.program_id(1) * n
    i, d = first + tl.arange(0, BLOCK)[:, None], tl.arange(0, D)[None, :]
    q = tl.load(Q + (head + i) * D + d, i < n, other=0.0)
    top = tl.full((BLOCK, 1), -float("inf"), tl.float32)
    total, acc = tl.zeros((BLOCK, 1), tl.float32), tl.zeros((BLOCK, D), tl.float32)
    for start in range(0, first + BLOCK, BLOCK):
        j = start + tl.arange(0, BLOCK)[:, None]
        k = tl.load(K + (head + j) * D + d, j < n, other=0.0)
        v = tl.load(V + (head + j) * D + d, j < n, other=0.0)
        s = tl.where(i >= j.T, tl.dot(q, k.T) * D**-0.5, -float("inf"))
        new = tl.maximum(top, tl.max(s, 1, keep_dims=True))
        p, fade = tl.exp(s - new), tl.exp(top - new)
        total = total * fade + tl.sum(p, 1, keep_dims=True)
        acc, top = acc * fade + tl.dot(p.to(v.dtype), v), new
    tl.store(OUT + (head + i) * D + d, acc / total, i < n)
    tl.store(LSE + head + i, top + tl.log(total), i < n)


def flash(q, k, v):
    heads, n, d = q.shape
    out, lse = torch.empty_like(q), q.new_empty(heads, n, dtype=torch.float32)
    flash_kernel[triton.cdiv(n, 64), heads](q, k, v, out, lse, n, d, 64)
    return out, lse


@triton.jit
def delta_kernel(OUT, DO, DELTA, rows, D: tl.constexpr):
    i = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    at = i * D + tl.arange(0, D)[None, :]
    product = tl.load(OUT + at, i < rows).to(tl.float32) * tl.load(DO + at, i < rows)
    tl.store(DELTA + i, tl.sum(product, 1, keep_dims=True), i < rows)


@triton.jit
def flash_backward_kernel(Q, K, V, DO, LSE, DELTA, DQ, DK, DV, n, D: tl.constexpr):
    first, head = tl.program_id(0) * 64, tl.program_id(1) * n
    j, d = first + tl.arange(0, 64)[:, None], tl.arange(0, D)[None, :]
    keys = (head + j) * D + d
    k, v = tl.load(K + keys, j < n, other=0.0), tl.load(V + keys, j < n, other=0.0)
    dk, dv = tl.zeros((64, D), tl.float32), tl.zeros((64, D), tl.float32)
    for start in range(first, n, 64):
        i = start + tl.arange(0, 64)[:, None]
        queries = (head + i) * D + d
        q, do = tl.load(Q + queries, i < n, other=0.0), tl.load(DO + queries, i < n, other=0.0)
        lse = tl.load(LSE + head + i, i < n, other=0.0)
        p = tl.where(i >= j.T, tl.exp(tl.dot(q, k.T) * D**-0.5 - lse), 0.0)
        ds = p * (tl.dot(do, v.T) - tl.load(DELTA + head + i, i < n, other=0.0)) * D**-0.5
        dv += tl.dot(p.to(do.dtype).T, do)
        dk += tl.dot(ds.to(q.dtype).T, q)
        tl.atomic_add(DQ + queries, tl.dot(ds.to(k.dtype), k), i < n)
    tl.store(DK + keys, dk, j < n)
    tl.store(DV + keys, dv, j < n)


def flash_gradients(do, q, k, v):
    (heads, n, d), (out, lse) = q.shape, flash(q, k, v)
    delta, dk, dv = torch.empty_like(lse), torch.empty_like(k), torch.empty_like(v)
    dq = torch.zeros_like(q, dtype=torch.float32)
    delta_kernel[(triton.cdiv(heads * n, 64),)](out, do, delta, heads * n, d)
    flash_backward_kernel[triton.cdiv(n, 64), heads](q, k, v, do, lse, delta, dq, dk, dv, n, d)
    return dq.to(q.dtype), dk, dv


@triton.jit
def split_kernel(Q, K, V, PARTS, LSE, n, D: tl.constexpr, KEYS: tl.constexpr):
    head, split, d = tl.program_id(0), tl.program_id(1), tl.arange(0, D)
    j = split * KEYS + tl.arange(0, KEYS)
    at = (head * n + j[:, None]) * D + d
    k = tl.load(K + at, j[:, None] < n, other=0.0)
    s = tl.where(j < n, tl.sum(k * tl.load(Q + head * D + d), 1) * D**-0.5, -float("inf"))
    p = tl.exp(s - tl.max(s))
    part = tl.sum(p[:, None] * tl.load(V + at, j[:, None] < n, other=0.0), 0) / tl.sum(p)
    slot = head * tl.num_programs(1) + split
    tl.store(PARTS + slot * D + d, part)
    tl.store(LSE + slot, tl.max(s) + tl.log(tl.sum(p)))


@triton.jit
def merge_kernel(PARTS, LSE, OUT, splits, D: tl.constexpr):
    head, d = tl.program_id(0), tl.arange(0, D)
    top, total, acc = -float("inf"), 0.0, tl.zeros((D,), tl.float32)
    for slot in range(head * splits, (head + 1) * splits):
        lse = tl.load(LSE + slot)
        new = tl.maximum(top, lse)
        fade, weight = tl.exp(top - new), tl.exp(lse - new)
        acc = acc * fade + weight * tl.load(PARTS + slot * D + d)
        total, top = total * fade + weight, new
    tl.store(OUT + head * D + d, acc / total)


def split_decode(q, k, v):
    heads, n, d = k.shape
    splits, out = triton.cdiv(n, 16), torch.empty_like(q)
    parts, lse = q.new_empty(heads, splits, d), q.new_empty(heads, splits)
    split_kernel[heads, splits](q, k, v, parts, lse, n, d, 16)
    merge_kernel[(heads,)](parts, lse, out, splits, d)
    return out


@triton.jit
def paged_kernel(Q, K, V, TABLE, LENGTHS, OUT, pages, HEADS: tl.constexpr, D: tl.constexpr):
    sequence, head = tl.program_id(0), tl.program_id(1)
    d, slots = tl.arange(0, D), tl.arange(0, 16)
    q, length = tl.load(Q + (sequence * HEADS + head) * D + d), tl.load(LENGTHS + sequence)
    top, total, acc = -float("inf"), 0.0, tl.zeros((D,), tl.float32)
    for page in range(tl.cdiv(length, 16)):
        token = tl.load(TABLE + sequence * pages + page) * 16 + slots[:, None]
        at, live = (token * (HEADS // 2) + head // 2) * D + d, page * 16 + slots < length
        s = tl.sum(q * tl.load(K + at, live[:, None], other=0.0), 1) * D**-0.5
        s = tl.where(live, s, -float("inf"))
        new = tl.maximum(top, tl.max(s))
        p, fade = tl.exp(s - new), tl.exp(top - new)
        acc = acc * fade + tl.sum(p[:, None] * tl.load(V + at, live[:, None], other=0.0), 0)
        total, top = total * fade + tl.sum(p), new
    tl.store(OUT + (sequence * HEADS + head) * D + d, acc / total)


def paged_decode(q, k, v, table, lengths):
    out = torch.empty_like(q)
    paged_kernel[q.shape[:2]](q, k, v, table, lengths, out, table.shape[1], *q.shape[1:])
    return out


def plain_paged_decode(q, k, v, table, lengths):
    k, v = (x[table].flatten(1, 2).transpose(1, 2) for x in (k, v))
    live = torch.arange(k.shape[2]) < lengths[:, None, None, None]
    return sdpa(q[:, :, None], k, v, live, enable_gqa=True)[:, :, 0]


def pages():
    table, lengths = torch.randperm(20)[:12].view(3, 4).int(), torch.tensor([50, 7, 64]).int()
    return *normal((3, 4, 32), (20, 16, 2, 32), (20, 16, 2, 32))(), table, lengths


@triton.jit
def append_kernel(NEW, CACHE, SLOTS, WIDTH: tl.constexpr, PAGE: tl.constexpr):
    token, d = tl.program_id(0), tl.arange(0, WIDTH)
    slot = tl.load(SLOTS + token)
    if slot >= 0:
        at = (slot // PAGE * WIDTH + d) * PAGE + slot % PAGE
        tl.store(CACHE + at, tl.load(NEW + token * WIDTH + d))


def append(new, cache, slots):
    """The cache is (pages, width, tokens a page), as a decoding kernel may want its values."""
    append_kernel[(len(new),)](new, cache, slots, *cache.shape[1:])
    return cache


def plain_append(new, cache, slots):
    cache[slots // 16, :, slots % 16] = new
    return cache


@triton.jit
def rotary_kernel(X, COS, SIN, POSITIONS, HALF: tl.constexpr, INTERLEAVED: tl.constexpr):
    token, head, pair = tl.program_id(0), tl.program_id(1), tl.arange(0, HALF)
    angle = tl.load(POSITIONS + token) * HALF + pair
    cos, sin = tl.load(COS + angle), tl.load(SIN + angle)
    row = X + (token * tl.num_programs(1) + head) * 2 * HALF
    first = row + 2 * pair if INTERLEAVED else row + pair
    second = first + 1 if INTERLEAVED else first + HALF
    a, b = tl.load(first), tl.load(second)
    tl.store(first, a * cos - b * sin)
    tl.store(second, a * sin + b * cos)


def rotary(x, cos, sin, positions, interleaved):
    rotary_kernel[x.shape[:2]](x, cos, sin, positions, cos.shape[1], interleaved)
    return x


def plain_rotary(x, cos, sin, positions, interleaved):
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    cos, sin = cos[positions, None], sin[positions, None]
    turned = a * cos - b * sin, a * sin + b * cos
    return torch.stack(turned, -1 if interleaved else -2).flatten(2)


def tokens_to_turn(interleaved):
    return *normal((9, 4, 64), (50, 32), (50, 32))(), torch.randint(50, (9,)), interleaved


@triton.jit
def states_kernel(K, V, STATES, chunks, D: tl.constexpr):
    head, d = tl.program_id(0), tl.arange(0, D)
    state = tl.zeros((D, D), tl.float32)
    for chunk in range(head * chunks, (head + 1) * chunks):
        tl.store(STATES + (chunk * D + d[:, None]) * D + d, state)
        at = (chunk * 64 + tl.arange(0, 64)[:, None]) * D + d
        state += tl.dot(tl.load(K + at).T, tl.load(V + at))


@triton.jit
def chunk_kernel(Q, K, V, STATES, OUT, D: tl.constexpr):
    chunk, d, t = tl.program_id(0), tl.arange(0, D), tl.arange(0, 64)
    at = (chunk * 64 + t[:, None]) * D + d
    q, v = tl.load(Q + at), tl.load(V + at)
    scores = tl.where(t[:, None] >= t, tl.dot(q, tl.load(K + at).T), 0.0)
    state = tl.load(STATES + (chunk * D + d[:, None]) * D + d)
    tl.store(OUT + at, tl.dot(q, state) + tl.dot(scores.to(v.dtype), v))


def linear_attention(q, k, v):
    heads, n, d = q.shape
    states, out = q.new_empty(heads, n // 64, d, d), torch.empty_like(v)
    states_kernel[(heads,)](k, v, states, n // 64, d)
    chunk_kernel[(heads * n // 64,)](q, k, v, states, out, d)
    return out


causal = partial(sdpa, is_causal=True)
CASES = {
    "flash attention that saves its log-sum-exp": Case(
        lambda *qkv: flash(*qkv)[0], halves(*[(2, 200, 32)] * 3), causal
    ),
    "flash attention backward": Case(
        flash_gradients, halves(*[(2, 150, 32)] * 4), partial(gradients, causal)
    ),
    "split-KV decoding": Case(
        split_decode,
        normal((3, 32), (3, 90, 32), (3, 90, 32)),
        lambda q, k, v: sdpa(q[:, None], k, v)[:, 0],
    ),
    "paged attention": Case(paged_decode, pages, plain_paged_decode),
    "append to a paged cache": Case(
        append, lambda: (*halves((24, 64), (6, 64, 16))(), torch.randperm(96)[:24]), plain_append
    ),
    "append of a whole prompt": Case(
        append, lambda: (*halves((24, 64), (6, 64, 16))(), torch.arange(16, 40)), plain_append
    ),
    "rotary by halves, in place": Case(rotary, partial(tokens_to_turn, False), plain_rotary),
    "rotary interleaved, in place": Case(rotary, partial(tokens_to_turn, True), plain_rotary),
    "linear attention in chunks": Case(
        linear_attention, halves(*[(2, 192, 64)] * 3), lambda q, k, v: (q @ k.mT).tril() @ v
    ),
}
