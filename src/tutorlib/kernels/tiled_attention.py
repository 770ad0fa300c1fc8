"""Attention's forward pass, one query tile a program. The scores never leave the SM."""

from dataclasses import replace

import torch
import triton
import triton.language as tl

from tutorlib.kernels import checks, hopper
from tutorlib.kernels.fused_softmax import split_scale
from tutorlib.kernels.tiles import Tiled, dot, load_tile, row_width, store_tile, streamable, tiled
from tutorlib.models.tiling import Tile
from tutorlib.models.units import KIB
from tutorlib.runtime.remembering import remembered
from tutorlib.runtime.routing import Target, running_on, target_for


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
    acc = dot(p, v_tile, acc * rescale[:, None])
    return new_top, total, acc


@triton.jit
def place(heads: tl.tensor, queries: tl.tensor, BLOCK_M: tl.constexpr) -> tl.tuple:
    """This program's sequence, head and first query."""
    # Neighbouring programs share a head, so they find its keys in L2. The last query tile goes
    # first: under a causal mask it has the most to do.
    pid, tiles = tl.program_id(0), tl.cdiv(queries, BLOCK_M)
    return pid // tiles // heads, pid // tiles % heads, (tiles - 1 - pid % tiles) * BLOCK_M


@triton.jit
def valid_keys(lengths_ptr: "tl.tensor | None", batch: tl.tensor, keys: tl.tensor) -> tl.tensor:
    if lengths_ptr is not None:
        keys = tl.minimum(tl.load(lengths_ptr + batch), keys)
    return keys


@triton.jit
def keys_seen(
    query: tl.tensor, queries: tl.tensor, valid: tl.tensor, CAUSAL: tl.constexpr
) -> tl.tensor:
    """How many keys a query sees. They are always the first ones."""
    if CAUSAL:
        valid = tl.minimum(query + 1, queries) + valid - queries
    return tl.maximum(valid, 0)


@triton.jit
def attention_kernel(
    q: "Tiled",
    k: "Tiled",
    v: "Tiled",
    out: "Tiled",
    lse_ptr: "tl.tensor | None",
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
    batch, head, row = place(heads, queries, BLOCK_M)
    kv_head, valid = head // group, valid_keys(lengths_ptr, batch, keys)
    offs_m = row + tl.arange(0, BLOCK_M)
    edge = keys_seen(row, queries, valid, CAUSAL) // BLOCK_N * BLOCK_N
    stop = keys_seen(row + BLOCK_M - 1, queries, valid, CAUSAL)

    q_tile = load_tile(q, (batch, head, row, 0), BLOCK_M, BLOCK_D)
    state = (
        tl.full((BLOCK_M,), -float("inf"), tl.float32),
        tl.zeros((BLOCK_M,), tl.float32),
        tl.zeros((BLOCK_M, BLOCK_D), tl.float32),
    )
    for start in range(0, edge, BLOCK_N):  # whole tiles need no mask
        k_tile = load_tile(k, (batch, kv_head, start, 0), BLOCK_N, BLOCK_D)
        scores = dot(q_tile, k_tile.T)
        v_tile = load_tile(v, (batch, kv_head, start, 0), BLOCK_N, BLOCK_D)
        state = fold_tile(state, scores, v_tile, scale_log2, MASKED=False)
    if HAS_EDGE:
        for start in range(edge, stop, BLOCK_N):  # tiles on the diagonal or past the last key
            offs_n = start + tl.arange(0, BLOCK_N)
            visible = offs_n[None, :] < keys_seen(offs_m[:, None], queries, valid, CAUSAL)
            k_tile = load_tile(k, (batch, kv_head, start, 0), BLOCK_N, BLOCK_D)
            scores = dot(q_tile, k_tile.T)
            scores = tl.where(visible, scores, -float("inf"))
            v_tile = load_tile(v, (batch, kv_head, start, 0), BLOCK_N, BLOCK_D)
            if lengths_ptr is not None:  # padding may hold NaN, and 0 * NaN is NaN
                v_tile = tl.where(offs_n[:, None] < valid, v_tile, 0.0)
            state = fold_tile(state, scores, v_tile, scale_log2, MASKED=True)

    top, total, acc = state
    total = tl.where(total == 0.0, 1.0, total)  # a query that saw no key gives zeros
    store_tile(out, (batch, head, row, 0), acc * (1.0 / total)[:, None])
    if lse_ptr is not None:  # all that the backward pass needs to know of this row's scores
        lse_ptr += (batch * heads + head).to(tl.int64) * queries
        tl.store(lse_ptr + offs_m, top + tl.log2(total), mask=offs_m < queries)


def with_positive_scale(q: torch.Tensor, scale: float | None) -> tuple[torch.Tensor, float]:
    """`fold_tile` scales after it takes the maximum, so the scale's sign must go into `q`."""
    sign, scale_log2 = split_scale(scale_or_default(q, scale))
    return q if sign == 1 else q * sign, scale_log2


def scale_or_default(q: torch.Tensor, scale: float | None) -> float:
    return float(q.shape[3] ** -0.5 if scale is None else scale)


def choose_tile(block_d: int, itemsize: int, target: Target) -> Tile:
    """Tuned on Hopper for heads of 64 and 128, and otherwise one that fits."""
    if itemsize == 4 or target.capability < (8, 0):  # no tensor cores
        side = 32 if block_d <= 128 else 16
        return Tile(block_m=side, block_n=side, warps=4, stages=1)
    if target.shared_per_block < 200 * KIB:
        if block_d <= 64:
            return Tile(block_m=128, block_n=64, warps=4, stages=3)
        return Tile(block_m=64, block_n=32, warps=4, stages=2)
    if block_d <= 64:
        return Tile(block_m=64, block_n=128, warps=4, stages=2)
    if block_d == 128:
        return Tile(block_m=64, block_n=64, warps=4, stages=3)
    return Tile(block_m=128, block_n=64, warps=8, stages=2)


def with_sides(default: Tile, block_m: int | None, block_n: int | None) -> Tile:
    """The caller's sides, where given. Other sides than the default's get cautious settings."""
    tile = replace(default, block_m=block_m or default.block_m, block_n=block_n or default.block_n)
    if tile == default:
        return default
    return replace(tile, warps=8 if tile.block_m >= 128 else 4, stages=min(default.stages, 2))


@remembered
def launch_forward(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    lengths: torch.Tensor | None,
    causal: bool,
    scale: float | None,
    block_m: int | None,
    block_n: int | None,
    lse: torch.Tensor | None = None,
) -> torch.Tensor:
    """The output. Each query's log-sum-exp goes into `lse`, in base 2, if that is given."""
    (batch, heads, queries, _), keys = q.shape, k.shape[2]
    if q.numel() == 0 or keys == 0:
        return q.new_zeros(q.shape)
    q, scale_log2 = with_positive_scale(q, scale)
    out = q.new_empty(q.shape)
    plain = lengths is None and block_m is None and block_n is None
    if (
        plain
        and hopper.can_mask(queries, keys, causal)
        and hopper.accepts(q, k, v, out, widest=256)
    ):
        plan = hopper.choose_plan(q, causal)
        if hopper.attention_pays(q, causal, plan):
            with running_on(q):
                hopper.ATTENTION(q, k, v, out, lse, causal, scale_log2, plan)
            return out

    block_d = row_width(q)
    default = choose_tile(block_d, q.element_size(), target_for(q))
    tile = with_sides(default, block_m, block_n)
    with running_on(q), checks.tile_fits(default.block_m, default.block_n):
        attention_kernel[(batch * heads * triton.cdiv(queries, tile.block_m),)](
            q=tiled(q, tile.block_m, block_d),
            k=tiled(streamable(k), tile.block_n, block_d),
            v=tiled(streamable(v), tile.block_n, block_d),
            out=tiled(out, tile.block_m, block_d),
            lse_ptr=lse,
            lengths_ptr=lengths,
            heads=heads,
            group=heads // k.shape[1],
            queries=queries,
            keys=keys,
            scale_log2=scale_log2,
            CAUSAL=causal,
            HAS_EDGE=causal or lengths is not None or keys % tile.block_n != 0,
            BLOCK_M=tile.block_m,
            BLOCK_N=tile.block_n,
            BLOCK_D=block_d,
            num_warps=tile.warps,
            num_stages=tile.stages,
        )
    return out
