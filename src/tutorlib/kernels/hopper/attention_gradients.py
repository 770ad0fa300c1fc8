"""Attention's backward pass on Hopper, in five matmuls a tile. Lesson 16 explains it.

A job is 128 keys against all the queries that see them. Each of two consumers holds the gradients
of 64 keys. For every tile of queries they pool their dS in shared memory, and each turns it into
half of that tile's dQ, which it adds to sums in global memory. Blocks add in no fixed order.
"""

import math
from typing import Any

import torch
from triton._C.libtriton import ir
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language._core import builtin
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from tutorlib.kernels.hopper import CONSUMER_ROWS, GradientPlan, shares
from tutorlib.kernels.hopper.jobs import job, my_jobs
from tutorlib.kernels.hopper.query_sums import PIECE, finish, prepare
from tutorlib.kernels.hopper.rings import (
    accumulator,
    as_operand,
    described,
    matrix,
    new_barriers,
    new_ring,
    nth,
    put,
    release,
    reserve,
    send,
    slots_for,
    sync_warps,
    take,
)
from tutorlib.runtime.routing import target_for

ROWS = gl.constexpr(CONSUMER_ROWS)
KEYS = gl.constexpr(2 * CONSUMER_ROWS)  # in a job


@builtin
def reduce_add(target: Any, corner: Any, source: Any, _semantic: Any = None) -> None:
    """Have the TMA add a tile to global memory. Gluon has the instruction, and no name for it."""
    corner = _semantic._convert_to_ir_values(corner, require_i64=False)
    add = ir.DESCRIPTOR_REDUCE_KIND.ADD
    _semantic.builder.create_async_tma_reduce(add, target.handle, corner, source.handle)


@gluon.jit
def first_query(col: gl.tensor, shape: gl.tuple, CAUSAL: gl.constexpr) -> gl.tensor:
    """The first that sees this key, or less than 0 if all do with room to spare."""
    _, _, _, keys, queries = shape
    return (col + queries - keys) * CAUSAL


@gluon.jit
def walk(i: gl.tensor, shape: gl.tuple, CAUSAL: gl.constexpr, BLOCK_M: gl.constexpr) -> gl.tuple:
    """Where job i lies, and the first and the end of the tiles of queries that it needs."""
    _, _, _, _, queries = shape
    batch, part, col = job(i, shape, CAUSAL, KEYS)
    first = gl.maximum(first_query(col, shape, CAUSAL), 0) // BLOCK_M
    return batch, part, col, first, gl.cdiv(queries, BLOCK_M)


@gluon.jit
def put_queries(
    queue: gl.tuple, n: gl.tensor, sources: gl.tuple, corner: gl.tuple, offset: gl.tensor
) -> None:
    """A tile of queries, with their dO, log-sum-exp and delta, all behind one barrier."""
    q_ring, douts, lses, deltas = queue
    q, dout, lse, delta = sources
    tile, full = reserve(q_ring, n)
    mbarrier.expect(full, 2 * q.block_type.nbytes + 2 * lse.block_type.nbytes)
    tma.async_copy_global_to_shared(q, corner, full, tile)
    tma.async_copy_global_to_shared(dout, corner, full, nth(douts, n))
    tma.async_copy_global_to_shared(lse, [offset], full, nth(lses, n))
    tma.async_copy_global_to_shared(delta, [offset], full, nth(deltas, n))


@gluon.jit
def produce(
    sources: gl.tuple,
    kv: gl.tuple,
    rings: gl.tuple,
    shape: gl.tuple,
    parts: gl.tensor,
    CAUSAL: gl.constexpr,
) -> None:
    queue, _, kv_rings = rings
    _, all_parts, group, _, _ = shape
    BLOCK_M: gl.constexpr = sources[0].block_type.shape[2]
    n = 0  # tiles of queries so far, over all jobs
    for i in range(my_jobs(shape, CAUSAL, KEYS)):
        batch, part, col, first, tiles = walk(i, shape, CAUSAL, BLOCK_M)
        begun = n
        for head in range(part * group, (part + 1) * group):
            for tile in range(first, tiles):
                offset = ((batch * all_parts * group + head) * tiles + tile) * BLOCK_M
                put_queries(queue, n, sources, [batch, head, tile * BLOCK_M, 0], offset)
                if n == begun:  # only now, since the last job gives up these slots last
                    for which in gl.static_range(2):
                        for reader in gl.static_range(2):
                            corner = [batch, part // parts, col + reader * ROWS, 0]
                            put(kv_rings[which], 2 * i + reader, kv[which], corner)
                n += 1


@gluon.jit
def start_product(held: "gl.shared_memory_descriptor", tile: gl.tensor) -> gl.tensor:
    """Hand held @ tile.T to the tensor cores, and return at once."""
    BLOCK_M: gl.constexpr = tile.shape[0]
    unset = gl.zeros([ROWS, BLOCK_M], gl.float32, accumulator(4, BLOCK_M))
    return warpgroup_mma(held, tile.permute((1, 0)), unset, use_acc=False, is_async=True)


@gluon.jit
def by_query(values: "gl.shared_memory_descriptor", like: gl.tensor) -> gl.tensor:
    return values.load(gl.SliceLayout(0, like.type.layout))[None, :]


@gluon.jit
def masked(
    p: gl.tensor, col: gl.tensor, row: gl.tensor, shape: gl.tuple, CAUSAL: gl.constexpr
) -> gl.tensor:
    """No weight for a key that is hidden, or past the end: its score of 0 could overflow."""
    _, _, _, keys, _ = shape
    if col + ROWS > keys or row < first_query(col + ROWS - 1, shape, CAUSAL):
        cols = col + gl.arange(0, ROWS, gl.SliceLayout(1, p.type.layout))
        since = gl.where(cols < keys, first_query(cols, shape, CAUSAL) - row, p.shape[1])
        offs = gl.arange(0, p.shape[1], gl.SliceLayout(0, p.type.layout))[None, :]
        # This is offs >= since. Threads differ only in bits 1 and 2 of offs, so the left side is a
        # constant, and needs no register.
        p = gl.where((offs & ~6) >= since[:, None] - (offs & 6), p, 0.0)
    return p


@gluon.jit
def pool(ds_ring: gl.tuple, n: gl.tensor, ds: gl.tensor, ME: gl.constexpr) -> gl.tensor:
    """Store this consumer's half of dS, and wait for the other's.

    The slot is surely free: the other consumer had done with it before it stored its last half.
    """
    tiles, full = ds_ring
    matrix(nth(tiles, n)).slice(ME * ROWS, ROWS).store(ds)
    fence_async_shared()
    sync_warps()
    mbarrier.arrive(nth(full, n))
    mbarrier.wait(nth(full, n), n >> 1 & 1)
    return matrix(nth(tiles, n))


@gluon.jit
def start_piece(ds: gl.tensor, k_tiles: gl.tensor, i: gl.tensor, ME: gl.constexpr) -> gl.tensor:
    """Start on half of dS.T @ k: half of a wide head's columns, or of a narrow one's queries."""
    piece = gl.zeros([ROWS, ROWS], gl.float32, accumulator(4, ROWS))
    for owner in gl.static_range(2):
        left, right = ds.slice(owner * ROWS, ROWS), matrix(nth(k_tiles, 2 * i + owner))
        if right.shape[1] > ROWS:
            right = right.slice(ME * ROWS, ROWS, 1)
        else:
            left = left.slice(ME * ROWS, ROWS, 1)
        piece = warpgroup_mma(left.permute((1, 0)), right, piece, use_acc=owner > 0, is_async=True)
    return piece


@gluon.jit
def add_piece(piece: gl.tensor, number: gl.tensor, sums: gl.tensor, staging: gl.tensor) -> None:
    held = piece.reshape(4, 2, 8, 8, 4, 2).permute(3, 0, 2, 4, 1, 5)  # as the threads hold it
    if isinstance(sums, tma.tensor_descriptor):  # one instruction, for the TMA
        tma.store_wait(0)  # the last piece must have left
        sync_warps()
        staging.store(held.reshape(staging.shape))
        fence_async_shared()
        sync_warps()
        reduce_add(sums, [number * staging.shape[0], 0], staging)
    else:  # each thread adds its own elements
        FOURS: gl.constexpr = gl.BlockedLayout([4], [32], [4], [0])
        ptrs = sums + number.to(gl.int64) * PIECE + gl.arange(0, PIECE, FOURS)
        gl.atomic_add(ptrs, gl.convert_layout(held.reshape(PIECE), FOURS), sem="relaxed")


@gluon.jit
def consume(
    work: gl.tuple, staging: gl.tensor, ME: gl.constexpr, CAUSAL: gl.constexpr, PLAN: gl.constexpr
) -> None:
    rings, sums, dk_out, dv_out, shape, scale, scale_log2 = work
    queue, ds_ring, kv_rings = rings
    q_ring, douts, lses, deltas = queue
    k_ring, v_ring = kv_rings
    _, all_parts, group, _, _ = shape
    BLOCK_M: gl.constexpr = lses.shape[1]
    WIDTH: gl.constexpr = dk_out.block_type.shape[3]
    RUNNING: gl.constexpr = 1 if PLAN.overlap else 0  # matmuls, while other work is done
    n = 0
    for i in range(my_jobs(shape, CAUSAL, KEYS)):
        batch, part, col, first, tiles = walk(i, shape, CAUSAL, BLOCK_M)
        col += ME * ROWS
        k, v = take(k_ring, 2 * i + ME), take(v_ring, 2 * i + ME)
        dk = gl.zeros([ROWS, WIDTH], gl.float32, accumulator(4, WIDTH))
        dv = gl.zeros([ROWS, WIDTH], gl.float32, accumulator(4, WIDTH))
        first_head = (batch * all_parts + part) * group
        for head in range(first_head, first_head + group):
            for tile in range(first, tiles):
                q, dout = take(q_ring, n), matrix(nth(douts, n))
                scores, dp = start_product(k, q), start_product(v, dout)
                scores = warpgroup_mma_wait(RUNNING, deps=[scores])
                p = gl.exp2(scores * scale_log2 - by_query(nth(lses, n), scores))
                p = masked(p, col, tile * BLOCK_M, shape, CAUSAL)
                dp = warpgroup_mma_wait(0, deps=[dp])
                ds = (p * (dp - by_query(nth(deltas, n), dp))).to(q.dtype)

                p, my_ds = as_operand(p, dv, q.dtype), as_operand(ds, dk, q.dtype)
                dv = warpgroup_mma(p, dout, dv, is_async=PLAN.overlap)
                piece = start_piece(pool(ds_ring, n, ds, ME), k_ring[0], i, ME)
                dk = warpgroup_mma(my_ds, q, dk, is_async=True)
                piece, dv, p = warpgroup_mma_wait(RUNNING, deps=[piece, dv, p])
                add_piece(piece, 2 * (head * tiles + tile) + ME, sums, staging)
                dk, my_ds = warpgroup_mma_wait(0, deps=[dk, my_ds])
                release(q_ring, n)
                n += 1
        for owner in gl.static_range(2):
            release(k_ring, 2 * i + owner)
        spare = nth(v_ring[0], 2 * i + ME)  # the results leave by way of the values' slot
        send(dv_out, [batch, part, col, 0], dv, spare)
        send(dk_out, [batch, part, col, 0], dk * scale, spare)
        tma.store_wait(0)
        release(v_ring, 2 * i + ME)


@gluon.jit(do_not_specialize=["sequences", "all_parts", "parts", "group", "queries", "keys"])
def hopper_gradients_kernel(
    q: "tma.tensor_descriptor",
    k: "tma.tensor_descriptor",
    v: "tma.tensor_descriptor",
    dout: "tma.tensor_descriptor",
    lse: "tma.tensor_descriptor",
    delta: "tma.tensor_descriptor",
    sums: "tma.tensor_descriptor | gl.tensor",
    dk: "tma.tensor_descriptor",
    dv: "tma.tensor_descriptor",
    sequences: gl.tensor,
    all_parts: gl.tensor,
    parts: gl.tensor,
    group: gl.tensor,
    queries: gl.tensor,
    keys: gl.tensor,
    scale: gl.tensor,
    scale_log2: gl.tensor,
    CAUSAL: gl.constexpr,
    PLAN: gl.constexpr,
) -> None:
    """Each key head has `parts` heads of `dk` and `dv`, and each of those `group` query heads."""
    BLOCK_M: gl.constexpr = q.block_type.shape[2]
    SLOTS: gl.constexpr = 2  # a third measured slower
    JOBS: gl.constexpr = 1 if BLOCK_M == ROWS else 2  # whose keys and values there is room for
    q_ring = new_ring(q, SLOTS, 2)
    queue = q_ring, slots_for(dout, SLOTS), slots_for(lse, SLOTS), slots_for(delta, SLOTS)
    ds_tiles = gl.allocate_shared_memory(q.dtype, [2, 1, 1, KEYS, BLOCK_M], q.layout)
    kv_rings = new_ring(k, 2 * JOBS, 2), new_ring(v, 2 * JOBS, 1)
    rings = queue, (ds_tiles, new_barriers(2, ARRIVALS=2)), kv_rings
    if PLAN.bulk:
        staging = slots_for(sums, 1).index(0), slots_for(sums, 1).index(0)
    else:
        staging = sums, sums  # never used
    shape = sequences, all_parts, group, keys, queries
    work = rings, sums, dk, dv, shape, scale, scale_log2
    gl.warp_specialize(
        [
            (consume, (work, staging[0], 0, CAUSAL, PLAN)),
            (consume, (work, staging[1], 1, CAUSAL, PLAN)),
            (produce, ((q, dout, lse, delta), (k, v), rings, shape, parts, CAUSAL)),
        ],
        [4, 1],
        [240, 24],
    )


def in_lines(x: torch.Tensor, *block: int) -> TensorDescriptor:
    """fp32 numbers for the TMA engine, in blocks that lie in shared memory as they do in `x`."""
    plain = gl.NVMMASharedLayout(swizzle_byte_width=0, element_bitwidth=32, rank=len(block))
    return TensorDescriptor.from_tensor(x.view(-1, *block[1:]), list(block), plain)


def launch(
    inputs: tuple[torch.Tensor, ...],
    gradients: tuple[torch.Tensor, ...],
    causal: bool,
    scale: float,
    plan: GradientPlan,
) -> None:
    """If `dk` and `dv` have more heads than `k`, neighbours are parts that the caller must add."""
    (q, k, v, out, lse, dout), (dq, dk, dv) = inputs, gradients
    width = 64 if q.shape[3] <= 64 else 128
    block_m, blocks = 2 * PIECE.value // width, shares(dk, causal)
    if plan.persistent:
        blocks = min(blocks, target_for(q).sms)
    lse, delta, sums = prepare(out, dout, lse, block_m)
    hopper_gradients_kernel[(blocks,)](
        q=described(q, block_m, width),
        k=described(k, ROWS.value, width),
        v=described(v, ROWS.value, width),
        dout=described(dout, block_m, width),
        lse=in_lines(lse, block_m),
        delta=in_lines(delta, block_m),
        sums=in_lines(sums, 16, 256) if plan.bulk else sums,
        dk=described(dk, ROWS.value, width),
        dv=described(dv, ROWS.value, width),
        sequences=dk.shape[0] * dk.shape[1],
        all_parts=dk.shape[1],
        parts=dk.shape[1] // k.shape[1],
        group=q.shape[1] // dk.shape[1],
        queries=q.shape[2],
        keys=k.shape[2],
        scale=scale,
        scale_log2=scale * math.log2(math.e),
        CAUSAL=causal,
        PLAN=plan,
    )
    finish(sums, dq, scale, block_m)
