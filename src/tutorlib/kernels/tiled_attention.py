"""Attention's forward pass, one query tile a program. The scores never leave the SM."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl

from tutorlib.kernels import checks
from tutorlib.kernels.fused_softmax import split_scale
from tutorlib.kernels.tiles import Tiled, load_tile, store_tile, tiled, with_aligned_rows
from tutorlib.models.units import KIB
from tutorlib.tracing.routing import Target, running_on, target_for


@triton.jit
def fold_tile(
    state: tl.tuple,
    scores: tl.tensor,
    v_tile: tl.tensor,
    scale_log2: tl.tensor,
    MASKED: tl.constexpr,
) -> tl.tuple:
    """Online softmax: fold one tile of scores into the running maximum, sum and output."""
    top, total, acc = state
    new_top = tl.maximum(top, tl.max(scores, 1) * scale_log2)
    shift = new_top
    if MASKED:  # a row may have seen no key yet, and inf - inf would be NaN
        shift = tl.where(new_top == -float("inf"), 0.0, new_top)
    p = tl.exp2(scores * scale_log2 - shift[:, None])
    rescale = tl.exp2(top - shift)
    total = total * rescale + tl.sum(p, 1)
    acc = tl.dot(p.to(v_tile.dtype), v_tile, acc * rescale[:, None], input_precision="ieee")
    return new_top, total, acc


@triton.jit
def attention_kernel(
    q: "Tiled",
    k: "Tiled",
    v: "Tiled",
    out: "Tiled",
    lengths_ptr: "tl.tensor | None",
    heads: tl.tensor,
    group: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    scale_log2: tl.tensor,
    CAUSAL: tl.constexpr,
    HAS_EDGE: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    # Neighbouring programs share a head, so they find its keys in L2. The last query tile goes
    # first: under a causal mask it has the most to do.
    tiles = tl.cdiv(queries, BLOCK_M)
    pid = tl.program_id(0)
    row = (tiles - 1 - pid % tiles) * BLOCK_M
    batch, head = pid // tiles // heads, pid // tiles % heads
    kv_head = head // group

    valid = keys
    if lengths_ptr is not None:
        valid = tl.minimum(tl.load(lengths_ptr + batch), keys)
    # Every query of this tile sees the keys below `all_see`; some see those below `some_see`.
    all_see, some_see = valid, valid
    if CAUSAL:
        all_see = tl.maximum(row + 1 + valid - queries, 0)
        some_see = tl.minimum(row + BLOCK_M, queries) + valid - queries
    edge = tl.maximum(all_see, 0) // BLOCK_N * BLOCK_N

    q_tile = load_tile(q, (batch, head, row, 0), BLOCK_M, BLOCK_D)
    state = (
        tl.full((BLOCK_M,), -float("inf"), tl.float32),
        tl.zeros((BLOCK_M,), tl.float32),
        tl.zeros((BLOCK_M, BLOCK_D), tl.float32),
    )
    for start in range(0, edge, BLOCK_N):  # whole tiles need no mask
        k_tile = load_tile(k, (batch, kv_head, start, 0), BLOCK_N, BLOCK_D)
        scores = tl.dot(q_tile, k_tile.T, input_precision="ieee")
        v_tile = load_tile(v, (batch, kv_head, start, 0), BLOCK_N, BLOCK_D)
        state = fold_tile(state, scores, v_tile, scale_log2, MASKED=False)
    if HAS_EDGE:
        for start in range(edge, some_see, BLOCK_N):  # tiles on the diagonal or past the last key
            offs_n = start + tl.arange(0, BLOCK_N)
            visible = offs_n[None, :] < valid
            if CAUSAL:
                offs_m = row + tl.arange(0, BLOCK_M)
                visible = offs_n[None, :] <= offs_m[:, None] + valid - queries
            k_tile = load_tile(k, (batch, kv_head, start, 0), BLOCK_N, BLOCK_D)
            scores = tl.dot(q_tile, k_tile.T, input_precision="ieee")
            scores = tl.where(visible, scores, -float("inf"))
            v_tile = load_tile(v, (batch, kv_head, start, 0), BLOCK_N, BLOCK_D)
            if lengths_ptr is not None:  # padding may hold NaN, and 0 * NaN is NaN
                v_tile = tl.where(offs_n[:, None] < valid, v_tile, 0.0)
            state = fold_tile(state, scores, v_tile, scale_log2, MASKED=True)

    _, total, acc = state
    total = tl.where(total == 0.0, 1.0, total)  # a query that saw no key gives zeros
    store_tile(out, (batch, head, row, 0), acc * (1.0 / total)[:, None])


def choose_tile(block_d: int, itemsize: int, target: Target) -> tuple[int, int, int, int]:
    """(block_m, block_n, warps, stages), tuned on Hopper at 64 and 128; else one that fits."""
    if itemsize == 4 or target.capability < (8, 0):  # no tensor cores
        return (32, 32, 4, 1) if block_d <= 128 else (16, 16, 4, 1)
    if target.shared_per_block < 200 * KIB:
        return (128, 64, 4, 3) if block_d <= 64 else (64, 32, 4, 2)
    if block_d <= 64:
        return 64, 128, 4, 2
    if block_d == 128:
        return 64, 64, 4, 3
    return 128, 64, 8, 2


def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    key_lengths: torch.Tensor | Sequence[int] | None = None,
    block_m: int | None = None,
    block_n: int | None = None,
) -> torch.Tensor:
    """softmax(q kᵀ · scale) v, on tensors of shape (batch, heads, length, head_dim).

    `k` and `v` may have fewer heads than `q`. `key_lengths` holds each sequence's number of valid
    keys. With `causal`, query i sees key j when j <= i + valid_keys - queries. A query that sees no
    key gives zeros. `block_m` and `block_n` set the query and key tile.
    """
    checks.attention_shapes(q, k, v)
    checks.tile_sides(block_m=block_m, block_n=block_n)
    lengths = checks.key_lengths(key_lengths, k)
    (batch, heads, queries, head_dim), keys = q.shape, k.shape[2]
    sign, scale_log2 = split_scale(head_dim**-0.5 if scale is None else checks.scale(scale))
    if q.numel() == 0 or keys == 0:
        return q.new_zeros(q.shape)
    if sign != 1:  # the kernel scales after taking the maximum, which needs a positive scale
        q = q * sign
    target = target_for(q)
    if target.tma:
        # Unaligned loads are not pipelined, so K and V would take turns in one buffer of shared
        # memory. For that case the assembler in Triton 3.6 (ptxas 12.8) emits wrong addresses.
        k, v = with_aligned_rows(k), with_aligned_rows(v)

    block_d = max(triton.next_power_of_2(head_dim), 16)
    default = choose_tile(block_d, q.element_size(), target)
    block_m, block_n, warps, stages = block_m or default[0], block_n or default[1], *default[2:]
    if (block_m, block_n) != default[:2]:
        warps, stages = 8 if block_m >= 128 else 4, min(stages, 2)
    out = q.new_empty(q.shape)
    with running_on(q), checks.tile_fits(*default[:2]):
        attention_kernel[(batch * heads * triton.cdiv(queries, block_m),)](
            tiled(q, block_m, block_d),
            tiled(k, block_n, block_d),
            tiled(v, block_n, block_d),
            tiled(out, block_m, block_d),
            *(lengths, heads, heads // k.shape[1], queries, keys, scale_log2),
            CAUSAL=bool(causal),
            HAS_EDGE=bool(causal) or lengths is not None or keys % block_n != 0,
            BLOCK_M=block_m,
            BLOCK_N=block_n,
            BLOCK_D=block_d,
            num_warps=warps,
            num_stages=stages,
        )
    return out
