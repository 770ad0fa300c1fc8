"""Linear attention, a chunk of tokens at a time. All earlier keys live on in a d × d state.

The state is a sum over keys, so a long sequence is cut into segments that run side by side: one
kernel sums each segment, and a second starts each from the sums of those before it.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from tutorlib.kernels import checks, hopper
from tutorlib.kernels.linear_weights import features, reciprocal
from tutorlib.kernels.operators import autocast, registered
from tutorlib.kernels.tiles import (
    Tiled,
    by_pointers,
    dot,
    load_tile,
    row_width,
    store_tile,
    streamable,
    tiled,
)
from tutorlib.models.units import KIB, round_up
from tutorlib.runtime.remembering import remembered
from tutorlib.runtime.routing import Target, running_on, target_for

_MOST_SEGMENTS = 32
_FEWEST_CHUNKS = 4  # in a segment
_COPIES = tl.constexpr(16)  # columns of the keys' sum, all alike: tl.dot takes no single vector


@triton.jit
def key_features(k_tile: tl.tensor, HEAD_DIM: tl.constexpr) -> tl.tensor:
    """Columns of padding need zeros, and the feature of 0 is 1."""
    k_tile = features(k_tile)
    if k_tile.shape[1] > HEAD_DIM:
        k_tile = tl.where(tl.arange(0, k_tile.shape[1])[None, :] < HEAD_DIM, k_tile, 0.0)
    return k_tile


@triton.jit
def absorb(state: tl.tuple, k_tile: tl.tensor, v_tile: tl.tensor) -> tl.tuple:
    """Add a chunk to the sum of the keys' features, and to the sum of features × values."""
    key_sum, pair_sum = state
    ones = tl.full((k_tile.shape[0], _COPIES), 1, k_tile.dtype)  # cheaper than tl.sum across warps
    return dot(k_tile.T, ones, key_sum), dot(k_tile.T, v_tile, pair_sum)


@triton.jit
def summarise_kernel(
    k: "Tiled",
    v: "Tiled",
    key_sums_ptr: tl.tensor,
    pair_sums: "Tiled",
    kv_heads: tl.tensor,
    slots: tl.tensor,
    first_stop: tl.tensor,
    segment: tl.tensor,
    keys: tl.tensor,
    RAGGED: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    CHUNK: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_V: tl.constexpr,
) -> None:
    """Slot 0 sums the keys before `first_stop`, and each later slot the next `segment` keys."""
    pid, column = tl.program_id(0), tl.program_id(1) * BLOCK_V
    slot, batch, head = pid % slots, pid // slots // kv_heads, pid // slots % kv_heads
    first = tl.where(slot == 0, 0, first_stop + (slot - 1) * segment)
    stop = tl.minimum(first_stop + slot * segment, keys)
    state = tl.zeros((BLOCK_D, _COPIES), tl.float32), tl.zeros((BLOCK_D, BLOCK_V), tl.float32)
    for start in range(first, stop, CHUNK):
        k_tile = key_features(load_tile(k, (batch, head, start, 0), CHUNK, BLOCK_D), HEAD_DIM)
        if RAGGED:
            k_tile = tl.where(start + tl.arange(0, CHUNK)[:, None] < stop, k_tile, 0.0)
        v_tile = load_tile(v, (batch, head, start, column), CHUNK, BLOCK_V)
        state = absorb(state, k_tile, v_tile)
    store_tile(pair_sums, (pid, 0, column), state[1])
    if column == 0:
        key_sums_ptr += pid.to(tl.int64) * BLOCK_D
        tl.store(key_sums_ptr + tl.arange(0, BLOCK_D), tl.max(state[0], 1))


@triton.jit
def linear_kernel(
    q: "Tiled",
    k: "Tiled",
    v: "Tiled",
    out: "Tiled",
    key_sums_ptr: "tl.tensor | None",
    pair_sums: "Tiled | None",
    heads: tl.tensor,
    group: tl.tensor,
    slots: tl.tensor,
    segment: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    CAUSAL: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    CHUNK: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_V: tl.constexpr,
) -> None:
    segments = tl.cdiv(queries, segment)
    pid, column = tl.program_id(0), tl.program_id(1) * BLOCK_V
    part, batch, head = pid % segments, pid // segments // heads, pid // segments % heads

    key_sum = tl.zeros((BLOCK_D, _COPIES), tl.float32)
    pair_sum = tl.zeros((BLOCK_D, BLOCK_V), tl.float32)
    if key_sums_ptr is not None:
        own, offs_d = pid // segments // group * slots, tl.arange(0, BLOCK_D)[:, None]
        for slot in tl.range(own, own + (part + 1 if CAUSAL else slots), num_stages=1):
            key_sum += tl.load(key_sums_ptr + tl.cast(slot, tl.int64) * BLOCK_D + offs_d)
            pair_sum += load_tile(pair_sums, (slot, 0, column), BLOCK_D, BLOCK_V)

    for start in range(part * segment, tl.minimum((part + 1) * segment, queries), CHUNK):
        q_tile = features(load_tile(q, (batch, head, start, 0), CHUNK, BLOCK_D))
        unit = 1.0
        if q_tile.dtype == tl.float16:  # the sums grow with the length, and would overflow it
            unit = tl.maximum(tl.max(key_sum), 1e-30)
        total = tl.max(dot(q_tile, (key_sum * (1 / unit)).to(q_tile.dtype)), 1) * unit
        acc = dot(q_tile, (pair_sum * (1 / unit)).to(q_tile.dtype))
        if CAUSAL:  # within the chunk, it is masked attention with no softmax
            corner = start + keys - queries
            k_tile = load_tile(k, (batch, head // group, corner, 0), CHUNK, BLOCK_D)
            k_tile = key_features(k_tile, HEAD_DIM)
            v_tile = load_tile(v, (batch, head // group, corner, column), CHUNK, BLOCK_V)
            visible = tl.arange(0, CHUNK)[None, :] <= tl.arange(0, CHUNK)[:, None]
            weights = tl.where(visible, dot(q_tile, k_tile.T), 0.0)
            share = reciprocal(total + tl.sum(weights, 1))[:, None]
            acc = dot(weights * share, v_tile, acc * (unit * share))
            key_sum, pair_sum = absorb((key_sum, pair_sum), k_tile, v_tile)
        else:
            acc *= unit * reciprocal(total)[:, None]
        store_tile(out, (batch, head, start, column), acc)


@dataclass(frozen=True, kw_only=True)
class ChunkTile:
    """A program keeps `block_v` columns of the state, which has `block_d` rows."""

    chunk: int
    block_d: int
    block_v: int
    warps: int
    stages: int


# Beside the fast path only the sums are portable, and they have an SM to themselves.
_BESIDE_THE_FAST_PATH = ChunkTile(chunk=64, block_d=128, block_v=128, warps=8, stages=4)


def choose_tile(block_d: int, itemsize: int, target: Target) -> ChunkTile:
    if itemsize == 4 or target.capability < (8, 0):  # no tensor cores
        warps = 8 if block_d > 64 else 4
        return ChunkTile(chunk=16, block_d=block_d, block_v=16, warps=warps, stages=1)
    if block_d <= 64:
        chunk, stages = (64, 3) if target.tma else (32, 2)
        return ChunkTile(chunk=chunk, block_d=block_d, block_v=block_d, warps=4, stages=stages)
    if block_d == 128 and target.tma:
        return ChunkTile(chunk=64, block_d=block_d, block_v=64, warps=4, stages=2)
    chunk, block_v = (32, 128) if block_d == 128 else (16, 64)  # larger chunks spill
    if target.shared_per_block < 160 * KIB:
        block_v = 32
    return ChunkTile(chunk=chunk, block_d=block_d, block_v=block_v, warps=8, stages=2)


def choose_segment(heads: int, length: int, chunk: int, target: Target) -> int:
    """The tokens in a segment. A cut costs a second read of k and v, so it is for idle SMs.

    The programs for one segment's columns of the state count as one, since they can share an SM.
    """
    segments = min(target.sms // heads, length // (_FEWEST_CHUNKS * chunk), _MOST_SEGMENTS)
    return round_up(triton.cdiv(length, max(segments, 1)), chunk)


@remembered
def linear_attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *, causal: bool = False
) -> torch.Tensor:
    """The mean of the values, weighted by φ(q) · φ(k), where φ(x) = elu(x) + 1.

    Shapes, grouped heads and the causal mask are as in `attention`.
    """
    q, k, v = autocast(*checks.signs_resolved(q, k, v))
    checks.attention_shapes(q, k, v)
    checks.no_gradients(q=q, k=k, v=v)
    if torch.compiler.is_compiling():
        compiled: torch.Tensor = _operator(q, k, v, bool(causal))
        return compiled
    if q.numel() == 0 or k.shape[2] == 0:
        return q.new_zeros(q.shape)
    blind = max(q.shape[2] - k.shape[2], 0) if causal else 0  # queries before the first key
    out = q.new_empty(q.shape)
    out[:, :, :blind] = 0
    with running_on(q):
        _launch(q[:, :, blind:], k, v, out[:, :, blind:], bool(causal))
    return out


@registered("linear_attention")
def _operator(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    return linear_attention(q, k, v, causal=causal)


def _launch(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, out: torch.Tensor, causal: bool
) -> None:
    (batch, heads, queries, head_dim), (_, kv_heads, keys, _) = q.shape, k.shape
    q, k, v = map(streamable, (q, k, v))
    target = target_for(q)
    fast = causal and hopper.accepts(q, k, v, out) and hopper.linear_pays(q)
    tile = _BESIDE_THE_FAST_PATH if fast else choose_tile(row_width(q), q.element_size(), target)
    chunk, columns = tile.chunk, triton.cdiv(head_dim, tile.block_v)
    for_both = {
        "k": tiled(k, chunk, tile.block_d),
        "v": tiled(v, chunk, tile.block_v),
        "keys": keys,
        "HEAD_DIM": head_dim,
        "CHUNK": chunk,
        "BLOCK_D": tile.block_d,
        "BLOCK_V": tile.block_v,
        "num_warps": tile.warps,
    }

    segment = choose_segment(batch * heads, queries, chunk, target)
    segments = triton.cdiv(queries, segment)
    if causal:  # a slot holds what its segment of queries sees beyond the slots before it
        first_stop, key_segment, slots = keys - queries, segment, segments
    else:
        first_stop = key_segment = choose_segment(batch * kv_heads, keys, chunk, target)
        slots = triton.cdiv(keys, key_segment)
    key_sums = pair_sums = None
    if first_stop or slots > 1:
        key_sums = q.new_empty(batch * kv_heads * slots, tile.block_d, dtype=torch.float32)
        pair_sums = key_sums.new_empty(len(key_sums), tile.block_d, tile.block_d)
        summarise_kernel[len(key_sums), columns](
            key_sums_ptr=key_sums,
            pair_sums=by_pointers(pair_sums),
            kv_heads=kv_heads,
            slots=slots,
            first_stop=first_stop,
            segment=key_segment,
            RAGGED=bool(first_stop % chunk or (not causal and keys % chunk)),
            # Triton 3.6 crashes on pipelining its two sums in Blackwell's tensor memory.
            num_stages=1 if target.capability[0] in (10, 11) else tile.stages,
            **for_both,
        )
    if fast:
        hopper.LINEAR((q, k, v, out), key_sums, pair_sums, segment)
        return
    linear_kernel[batch * heads * segments, columns](
        q=tiled(q, chunk, tile.block_d),
        out=tiled(out, chunk, tile.block_v),
        key_sums_ptr=key_sums,
        pair_sums=None if pair_sums is None else by_pointers(pair_sums),
        heads=heads,
        group=heads // kv_heads,
        slots=slots,
        segment=segment,
        queries=queries,
        CAUSAL=causal,
        num_stages=tile.stages,
        **for_both,
    )
