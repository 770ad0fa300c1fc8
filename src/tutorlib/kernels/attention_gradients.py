"""Attention's backward pass in two kernels, which both recompute the weights from the log-sum-exp.

A query's gradient is a sum over keys, and a key's is a sum over queries. So the first kernel holds
a tile of queries and the second a tile of keys. Every gradient is stored once, with no atomics, and
is the same on every run. A caller who can do without that may get Hopper's single kernel.
"""

import math
from dataclasses import replace

import torch
import triton
import triton.language as tl

from tutorlib.kernels import hopper
from tutorlib.kernels.partial_sums import add_parts
from tutorlib.kernels.tiled_attention import keys_seen, place, scale_or_default, valid_keys
from tutorlib.kernels.tiles import Tiled, dot, load_tile, row_width, store_tile, streamable, tiled
from tutorlib.models.tiling import Tile
from tutorlib.models.units import KIB, round_up
from tutorlib.runtime.remembering import remembered
from tutorlib.runtime.routing import Target, running_on, target_for

_BUSY_ENOUGH = 0.85  # of the SMs, over all the waves of a launch


@triton.jit
def query_gradient_kernel(
    q: "Tiled",
    k: "Tiled",
    v: "Tiled",
    out: "Tiled",
    dout: "Tiled",
    dq: "Tiled",
    lse_ptr: tl.tensor,
    delta_ptr: tl.tensor,
    lengths_ptr: "tl.tensor | None",
    heads: tl.tensor,
    group: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    scale: tl.tensor,
    scale_log2: tl.tensor,
    CAUSAL: tl.constexpr,
    HAS_EDGE: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """Walks the keys as the forward pass does. It also leaves each query's delta for the next."""
    batch, head, row = place(heads, queries, BLOCK_M)
    valid, offs_m = valid_keys(lengths_ptr, batch, keys), row + tl.arange(0, BLOCK_M)
    edge = keys_seen(row, queries, valid, CAUSAL) // BLOCK_N * BLOCK_N
    stop = keys_seen(row + BLOCK_M - 1, queries, valid, CAUSAL)

    q_tile = load_tile(q, (batch, head, row, 0), BLOCK_M, BLOCK_D)
    dout_tile = load_tile(dout, (batch, head, row, 0), BLOCK_M, BLOCK_D)
    out_tile = load_tile(out, (batch, head, row, 0), BLOCK_M, BLOCK_D)
    delta = tl.sum(out_tile.to(tl.float32) * dout_tile.to(tl.float32), 1)
    offs_row = (batch * heads + head).to(tl.int64) * queries + offs_m
    tl.store(delta_ptr + offs_row, delta, mask=offs_m < queries)
    lse = tl.load(lse_ptr + offs_row, mask=offs_m < queries, other=0.0)

    acc = tl.zeros((BLOCK_M, BLOCK_D), tl.float32)
    for MASKED in tl.static_range(1 + HAS_EDGE):  # unrolled: whole tiles, then those at the edge
        for start in range(edge if MASKED else 0, stop if MASKED else edge, BLOCK_N):
            k_tile = load_tile(k, (batch, head // group, start, 0), BLOCK_N, BLOCK_D)
            v_tile = load_tile(v, (batch, head // group, start, 0), BLOCK_N, BLOCK_D)
            scores, dp = dot(q_tile, k_tile.T), dot(dout_tile, v_tile.T)
            ds = tl.exp2(scores * scale_log2 - lse[:, None]) * (dp - delta[:, None])
            if MASKED:
                offs_n = start + tl.arange(0, BLOCK_N)
                seen = keys_seen(offs_m[:, None], queries, valid, CAUSAL)
                ds = tl.where(offs_n[None, :] < seen, ds, 0.0)
                if lengths_ptr is not None:  # padding may hold NaN, and 0 * NaN is NaN
                    k_tile = tl.where(offs_n[:, None] < valid, k_tile, 0.0)
            acc = dot(ds, k_tile, acc)
    store_tile(dq, (batch, head, row, 0), acc * scale)


@triton.jit
def key_gradient_kernel(
    q: "Tiled",
    k: "Tiled",
    v: "Tiled",
    dout: "Tiled",
    dk: "Tiled | None",
    dv: "Tiled | None",
    lse_ptr: tl.tensor,
    delta_ptr: tl.tensor,
    lengths_ptr: "tl.tensor | None",
    heads: tl.tensor,
    group: tl.tensor,
    parts: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    scale: tl.tensor,
    scale_log2: tl.tensor,
    CAUSAL: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """Walks the queries of a group of heads that share these keys. Tiles are (keys, queries).

    A key head serves `parts` such groups, and each of them has a head of `dk` and `dv`.
    """
    pid, tiles, kv_heads = tl.program_id(0), tl.cdiv(keys, BLOCK_N), heads // group
    batch, kv_head, col = pid // tiles // kv_heads, pid // tiles % kv_heads, pid % tiles * BLOCK_N
    valid, offs_n = valid_keys(lengths_ptr, batch, keys), col + tl.arange(0, BLOCK_N)
    # Queries from `first` on see some of these keys, and from `edge` on they see them all.
    first, edge, stop = 0, 0, tl.where(col < valid, queries, 0)
    if CAUSAL:
        first = tl.maximum(col + queries - valid, 0) // BLOCK_M * BLOCK_M
        edge = tl.cdiv(tl.maximum(col + BLOCK_N - 1 + queries - valid, 0), BLOCK_M) * BLOCK_M

    k_tile = load_tile(k, (batch, kv_head // parts, col, 0), BLOCK_N, BLOCK_D)
    v_tile = load_tile(v, (batch, kv_head // parts, col, 0), BLOCK_N, BLOCK_D)
    dk_acc = tl.zeros((BLOCK_N, BLOCK_D), tl.float32)
    dv_acc = tl.zeros((BLOCK_N, BLOCK_D), tl.float32)
    # Given one bare loop, the assembler makes each wgmma wait for the last. A count of members that
    # it cannot foresee keeps a second loop round it, and a causal mask brings one anyway.
    members = group if CAUSAL else tl.where(col < valid, group, 0)
    for member in range(members):
        head = kv_head * group + member
        offs_head = tl.cast(batch * heads + head, tl.int64) * queries
        for MASKED in tl.static_range(1 + CAUSAL):  # unrolled: whole tiles, then the diagonal
            last = tl.minimum(edge, stop) if MASKED else stop
            for start in range(first if MASKED else edge, last, BLOCK_M):
                # Queries past the end load as zeros, gradient and all, and so add nothing.
                offs_m = start + tl.arange(0, BLOCK_M)
                lse = tl.load(lse_ptr + offs_head + offs_m, mask=offs_m < queries, other=0.0)
                delta = tl.load(delta_ptr + offs_head + offs_m, mask=offs_m < queries, other=0.0)
                q_tile = load_tile(q, (batch, head, start, 0), BLOCK_M, BLOCK_D)
                dout_tile = load_tile(dout, (batch, head, start, 0), BLOCK_M, BLOCK_D)
                scores, dp = dot(k_tile, q_tile.T), dot(v_tile, dout_tile.T)
                p = tl.exp2(scores * scale_log2 - lse[None, :])
                if MASKED:
                    seen = keys_seen(offs_m[None, :], queries, valid, CAUSAL)
                    p = tl.where(offs_n[:, None] < seen, p, 0.0)
                dv_acc = dot(p, dout_tile, dv_acc)
                dk_acc = dot(p * (dp - delta[None, :]), q_tile, dk_acc)
    real = offs_n[:, None] < valid  # whatever padding holds has stayed in its own rows
    if dk is not None:  # the compiler drops all work on a gradient that is not stored
        store_tile(dk, (batch, kv_head, col, 0), tl.where(real, dk_acc * scale, 0.0))
    if dv is not None:
        store_tile(dv, (batch, kv_head, col, 0), tl.where(real, dv_acc, 0.0))


def choose_query_tile(block_d: int, itemsize: int, target: Target) -> Tile:
    """Tuned on Hopper, and otherwise one that fits."""
    if itemsize == 4 or target.capability < (8, 0):  # no tensor cores
        held, streamed = {128: (16, 16), 256: (8, 16)}.get(block_d, (32, 32))
        return Tile(block_m=held, block_n=streamed, warps=4, stages=1)
    if block_d == 256:
        if target.tma:
            return Tile(block_m=128, block_n=32, warps=8, stages=3)
        return Tile(block_m=32, block_n=32, warps=8, stages=1)
    if target.shared_per_block < 200 * KIB:
        return Tile(block_m=64, block_n=32, warps=4, stages=2)
    if block_d <= 64:
        return Tile(block_m=64, block_n=64, warps=4, stages=3)
    return Tile(block_m=128, block_n=64, warps=8, stages=3)


def choose_key_tiles(query_tile: Tile, block_d: int) -> dict[tuple[str, ...], Tile]:
    """For each launch of the key kernel, the gradients that it finds, and its tile.

    That is the query tile turned round, since here the keys are held and the queries stream past.
    """
    turned = replace(query_tile, block_m=query_tile.block_n, block_n=query_tile.block_m)
    if turned.block_n < 128:
        return {("dk", "dv"): turned}
    if block_d < 256:  # it has two sums to hold, and so has room for half the keys
        return {("dk", "dv"): Tile(block_m=64, block_n=64, warps=4, stages=2)}
    # One sum takes half of a thread's registers. Finding the scores twice beats spilling the other.
    return {("dk",): turned, ("dv",): replace(turned, block_m=64, stages=2)}


def choose_parts(shares: int, group: int, sms: int) -> int:
    """Into how many parts to cut the query heads that share keys: the fewest that fill the GPU.

    Whole groups make `shares` equal pieces of work. Each part gets gradients of its own.
    """

    def busy(parts: int) -> float:
        return min(shares * parts / round_up(shares * parts, sms), _BUSY_ENOUGH)

    return max((parts for parts in range(1, group + 1) if group % parts == 0), key=busy)


def _in_two_kernels(
    inputs: tuple[torch.Tensor, ...],
    gradients: tuple[torch.Tensor, ...],
    lengths: torch.Tensor | None,
    causal: bool,
    scale: float,
) -> None:
    (q, k, v, out, lse, dout), (dq, dk, dv) = inputs, gradients
    (batch, heads, queries, _), (_, kv_heads, keys, _) = q.shape, k.shape
    block_d = row_width(q)
    for_both = {
        "lse_ptr": lse,
        "delta_ptr": lse.new_empty(lse.shape),
        "lengths_ptr": None if lengths is None else lengths.to(torch.int32).contiguous(),
        "heads": heads,
        "queries": queries,
        "keys": keys,
        "scale": scale,
        "scale_log2": scale * math.log2(math.e),
        "CAUSAL": causal,
        "BLOCK_D": block_d,
    }
    tile = choose_query_tile(block_d, q.element_size(), target_for(q))
    query_gradient_kernel[(batch * heads * triton.cdiv(queries, tile.block_m),)](
        q=tiled(q, tile.block_m, block_d),
        k=tiled(k, tile.block_n, block_d),
        v=tiled(v, tile.block_n, block_d),
        out=tiled(out, tile.block_m, block_d),
        dout=tiled(dout, tile.block_m, block_d),
        dq=tiled(dq, tile.block_m, block_d),
        group=heads // kv_heads,
        HAS_EDGE=causal or lengths is not None or keys % tile.block_n != 0,
        BLOCK_M=tile.block_m,
        BLOCK_N=tile.block_n,
        num_warps=tile.warps,
        num_stages=tile.stages,
        **for_both,
    )
    for wanted, key_tile in choose_key_tiles(tile, block_d).items():
        key_gradient_kernel[(batch * dk.shape[1] * triton.cdiv(keys, key_tile.block_n),)](
            q=tiled(q, key_tile.block_m, block_d),
            k=tiled(k, key_tile.block_n, block_d),
            v=tiled(v, key_tile.block_n, block_d),
            dout=tiled(dout, key_tile.block_m, block_d),
            dk=tiled(dk, key_tile.block_n, block_d) if "dk" in wanted else None,
            dv=tiled(dv, key_tile.block_n, block_d) if "dv" in wanted else None,
            group=heads // dk.shape[1],
            parts=dk.shape[1] // kv_heads,
            BLOCK_M=key_tile.block_m,
            BLOCK_N=key_tile.block_n,
            num_warps=key_tile.warps,
            num_stages=key_tile.stages,
            **for_both,
        )


@remembered
def launch_backward(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    out: torch.Tensor,
    lse: torch.Tensor,
    lengths: torch.Tensor | None,
    dout: torch.Tensor,
    causal: bool,
    scale: float | None,
    deterministic: bool = True,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The gradients of q, k and v, from what the forward pass saved and the output's gradient."""
    batch, kv_heads, keys, head_dim = k.shape
    if q.numel() == 0 or keys == 0:
        return q.new_zeros(q.shape), k.new_zeros(k.shape), v.new_zeros(v.shape)
    parts = choose_parts(hopper.shares(k, causal), q.shape[1] // kv_heads, target_for(q).sms)
    dq = q.new_empty(q.shape)
    dk, dv = (k.new_empty(batch, kv_heads * parts, keys, head_dim) for _ in range(2))
    q, k, v, dout = map(streamable, (q, k, v, dout))
    inputs, scale = (q, k, v, out, lse.contiguous(), dout), scale_or_default(q, scale)
    may = not deterministic and lengths is None and hopper.accepts(q, k, v, dout, dk)
    with running_on(q):
        if may and hopper.gradients_pay(q, k, causal):
            hopper.GRADIENTS(inputs, (dq, dk, dv), causal, scale, hopper.GradientPlan())
        else:
            _in_two_kernels(inputs, (dq, dk, dv), lengths, causal, scale)
        if parts > 1:
            dk, dv = (add_parts(x, k.new_empty(k.shape), batch * kv_heads) for x in (dk, dv))
    return dq, dk, dv
