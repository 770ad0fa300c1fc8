"""Attention's forward pass on Hopper. Lesson 16 explains it, one idea at a time.

A block stays on its SM and works through many jobs. A job is one tile of queries against all the
keys that it sees. One warp, the producer, only loads. Each consumer, a group of four warps, has 64
of the job's queries, and does its softmax while the tensor cores work for it or for a neighbour.
"""

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma, warpgroup_mma, warpgroup_mma_wait

from tutorlib.kernels.hopper import CONSUMER_ROWS, Plan, shares
from tutorlib.kernels.hopper.jobs import job, my_jobs
from tutorlib.kernels.hopper.rings import (
    accumulator,
    as_operand,
    described,
    new_ring,
    put,
    release,
    send,
    take,
)
from tutorlib.models.units import power_of_two_at_least
from tutorlib.runtime.routing import target_for

ROWS = gl.constexpr(CONSUMER_ROWS)


@gluon.jit
def keys_seen(query: gl.tensor, shape: gl.tuple, CAUSAL: gl.constexpr) -> gl.tensor:
    _, _, _, queries, keys = shape
    return keys - gl.maximum(queries - 1 - query, 0) * CAUSAL


@gluon.jit
def produce(
    qkv: gl.tuple, rings: gl.tuple, shape: gl.tuple, CAUSAL: gl.constexpr, CONSUMERS: gl.constexpr
) -> None:
    q, k, v = qkv
    q_ring, k_ring, v_ring = rings
    _, _, group, _, _ = shape
    HEIGHT: gl.constexpr = CONSUMERS * ROWS
    KEYS: gl.constexpr = k.block_type.shape[2]
    n = 0  # tiles of keys so far, over all jobs
    for i in range(my_jobs(shape, CAUSAL, HEIGHT)):
        batch, head, row = job(i, shape, CAUSAL, HEIGHT)
        for reader in gl.static_range(CONSUMERS):
            put(q_ring, i * CONSUMERS + reader, q, [batch, head, row + reader * ROWS, 0])
        steps = gl.cdiv(keys_seen(row + HEIGHT - 1, shape, CAUSAL), KEYS)
        for step in range(steps):  # backwards, so that the tile that needs a mask comes first
            corner = [batch, head // group, (steps - 1 - step) * KEYS, 0]
            put(k_ring, n, k, corner)
            put(v_ring, n, v, corner)
            n += 1


@gluon.jit
def start_scores(q: gl.tensor, k: "gl.shared_memory_descriptor") -> gl.tensor:
    """Hand q @ k.T to the tensor cores, and return at once."""
    KEYS: gl.constexpr = k.shape[0]
    unset = gl.zeros([ROWS, KEYS], gl.float32, accumulator(4, KEYS))
    return warpgroup_mma(q, k.permute((1, 0)), unset, use_acc=False, is_async=True)


@gluon.jit
def softmax(scores: gl.tensor, top: gl.tensor, total: gl.tensor, scale: gl.tensor) -> gl.tuple:
    new_top = gl.maximum(top, gl.max(scores, 1) * scale)
    weights = gl.exp2(scores * scale - new_top[:, None])
    rescale = gl.exp2(top - new_top)
    return weights, new_top, total * rescale + gl.sum(weights, 1), rescale


@gluon.jit
def by_row(acc: gl.tensor, factors: gl.tensor) -> gl.tensor:
    return acc * gl.convert_layout(factors, gl.SliceLayout(1, acc.type.layout))[:, None]


@gluon.jit
def step_in_turn(
    state: gl.tuple, q: gl.tensor, rings: gl.tuple, n: gl.tensor, scale: gl.tensor
) -> gl.tuple:
    """Add tile n's values to the output, then find the weights for tile n + 1."""
    p, top, total, acc = state
    _, k_ring, v_ring = rings
    acc = warpgroup_mma(p, take(v_ring, n), acc)
    release(v_ring, n)
    scores = warpgroup_mma_wait(0, deps=[start_scores(q, take(k_ring, n + 1))])
    release(k_ring, n + 1)
    weights, top, total, rescale = softmax(scores, top, total, scale)
    return as_operand(weights, acc, p.dtype), top, total, by_row(acc, rescale)


@gluon.jit
def step_overlapped(
    state: gl.tuple, q: gl.tensor, rings: gl.tuple, n: gl.tensor, scale: gl.tensor
) -> gl.tuple:
    """The same step, with the softmax of tile n + 1 done while tile n's values are being added."""
    p, top, total, acc = state
    _, k_ring, v_ring = rings
    k, v = take(k_ring, n + 1), take(v_ring, n)
    scores = start_scores(q, k)
    acc = warpgroup_mma(p, v, acc, is_async=True)
    scores = warpgroup_mma_wait(1, deps=[scores])  # until only one matmul is still running
    release(k_ring, n + 1)
    weights, top, total, rescale = softmax(scores, top, total, scale)

    # Left alone, the compilers move the wait below to before the softmax, and nothing overlaps.
    # LLVM moves nothing past inline assembly that needs it, nor ptxas past a barrier's loop.
    total = gl.inline_asm_elementwise("", "=f,0", [total], gl.float32, is_pure=False, pack=1)
    take(v_ring, n)

    acc, p = warpgroup_mma_wait(0, deps=[acc, p])
    release(v_ring, n)
    return as_operand(weights, acc, p.dtype), top, total, by_row(acc, rescale)


@gluon.jit
def consume(work: gl.tuple, ME: gl.constexpr, CAUSAL: gl.constexpr, PLAN: gl.constexpr) -> None:
    rings, out, lse_ptr, shape, scale = work
    q_ring, k_ring, v_ring = rings
    _, heads, _, queries, keys = shape
    HEIGHT: gl.constexpr = PLAN.consumers * ROWS
    KEYS: gl.constexpr = k_ring[0].shape[3]
    WIDTH: gl.constexpr = k_ring[0].shape[4]
    SCORES: gl.constexpr = accumulator(4, KEYS)
    staging = gl.allocate_shared_memory(out.dtype, out.block_type.shape, out.layout)
    n = 0
    for i in range(my_jobs(shape, CAUSAL, HEIGHT)):
        batch, head, first = job(i, shape, CAUSAL, HEIGHT)
        row, my_q = first + ME * ROWS, i * PLAN.consumers + ME
        rows = row + gl.arange(0, ROWS, gl.SliceLayout(1, SCORES))
        q = take(q_ring, my_q)
        if PLAN.q_in_registers:  # then wgmma reads only keys from shared memory
            q = q.load(gl.DotOperandLayout(0, SCORES, 2))
            release(q_ring, my_q)

        steps = gl.cdiv(keys_seen(row + ROWS - 1, shape, CAUSAL), KEYS)
        if CAUSAL:  # pass over a tile that only the job's later queries see
            for _tile in range(steps, gl.cdiv(keys_seen(first + HEIGHT - 1, shape, CAUSAL), KEYS)):
                for ring in gl.static_range(1, 3):
                    take(rings[ring], n)
                    release(rings[ring], n)
                n += 1

        scores = warpgroup_mma_wait(0, deps=[start_scores(q, take(k_ring, n))])
        release(k_ring, n)
        if CAUSAL or keys % KEYS != 0:
            visible = keys_seen(rows, shape, CAUSAL) - (steps - 1) * KEYS
            cols = gl.arange(0, KEYS, gl.SliceLayout(0, SCORES))
            scores = gl.where(cols[None, :] < visible[:, None], scores, -float("inf"))
        top = gl.max(scores, 1) * scale
        weights = gl.exp2(scores * scale - top[:, None])
        acc = gl.zeros([ROWS, WIDTH], gl.float32, accumulator(4, WIDTH))
        state = as_operand(weights, acc, out.dtype), top, gl.sum(weights, 1), acc
        for _step in range(steps - 1):
            if PLAN.overlap:
                state = step_overlapped(state, q, rings, n, scale)
            else:
                state = step_in_turn(state, q, rings, n, scale)
            n += 1
        if not PLAN.q_in_registers:
            release(q_ring, my_q)

        p, top, total, acc = state
        acc = warpgroup_mma(p, take(v_ring, n), acc)
        release(v_ring, n)
        n += 1
        acc = by_row(acc, 1.0 / total)
        if WIDTH == 256:  # there is room to stage only half of it at a time
            acc, right = acc.reshape(ROWS, 2, 128).permute(0, 2, 1).split()
            send(out, [batch, head, row, 128], right, staging)
        send(out, [batch, head, row, 0], acc, staging)
        if lse_ptr is not None:
            offs = (batch * heads + head).to(gl.int64) * queries + rows
            gl.store(lse_ptr + offs, top + gl.log2(total), mask=rows < queries)
    tma.store_wait(0)


@gluon.jit(do_not_specialize=["sequences", "heads", "group", "queries", "keys"])
def hopper_attention_kernel(
    q: "tma.tensor_descriptor",
    k: "tma.tensor_descriptor",
    v: "tma.tensor_descriptor",
    out: "tma.tensor_descriptor",
    lse_ptr: "gl.tensor | None",
    sequences: gl.tensor,
    heads: gl.tensor,
    group: gl.tensor,
    queries: gl.tensor,
    keys: gl.tensor,
    scale_log2: gl.tensor,
    CAUSAL: gl.constexpr,
    PLAN: gl.constexpr,
) -> None:
    CONSUMERS: gl.constexpr = PLAN.consumers
    SLOTS: gl.constexpr = 65_536 // k.block_type.nbytes  # of keys, and as many of values
    JOBS: gl.constexpr = 1 if q.block_type.shape[3] == 256 else 2  # whose queries there is room for
    q_ring = new_ring(q, JOBS * CONSUMERS, 1)
    rings = q_ring, new_ring(k, SLOTS, CONSUMERS), new_ring(v, SLOTS, CONSUMERS)
    shape = sequences, heads, group, queries, keys
    work = rings, out, lse_ptr, shape, scale_log2
    # The lists give the warps, and the registers a thread, of each role after the first.
    if CONSUMERS == 2:
        gl.warp_specialize(
            [
                (consume, (work, 0, CAUSAL, PLAN)),
                (consume, (work, 1, CAUSAL, PLAN)),
                (produce, ((q, k, v), rings, shape, CAUSAL, CONSUMERS)),
            ],
            [4, 1],
            [240, 24],
        )
    else:
        gl.warp_specialize(
            [
                (consume, (work, 0, CAUSAL, PLAN)),
                (consume, (work, 1, CAUSAL, PLAN)),
                (consume, (work, 2, CAUSAL, PLAN)),
                (produce, ((q, k, v), rings, shape, CAUSAL, CONSUMERS)),
            ],
            [4, 4, 1],
            [160, 160, 32],
        )


def launch(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    out: torch.Tensor,
    lse: torch.Tensor | None,
    causal: bool,
    scale_log2: float,
    plan: Plan,
) -> None:
    batch, heads, queries, head_dim = q.shape
    width, blocks = max(power_of_two_at_least(head_dim), 64), shares(q, causal, plan.consumers)
    tile_keys = 128 if width <= 128 else 64  # a wide output leaves registers for half the scores
    if plan.persistent:
        blocks = min(blocks, target_for(q).sms)
    hopper_attention_kernel[(blocks,)](
        q=described(q, ROWS.value, width),
        k=described(k, tile_keys, width),
        v=described(v, tile_keys, width),
        out=described(out, ROWS.value, min(width, 128)),
        lse_ptr=lse,
        sequences=batch * heads,
        heads=heads,
        group=heads // k.shape[1],
        queries=queries,
        keys=k.shape[2],
        scale_log2=scale_log2,
        CAUSAL=causal,
        PLAN=plan,
    )
