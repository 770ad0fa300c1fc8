"""Sound pieces that the Triton answers share. Their offsets have 64 bits."""

import triton
import triton.language as tl

INF = tl.constexpr(float("inf"))
LOG2_E = tl.constexpr(1.4426950408889634)


def flat_grid(rows, cols, block):
    """A grid of one axis, with a program for each square tile of a matrix."""
    return (triton.cdiv(rows, block) * triton.cdiv(cols, block),)


@triton.jit
def program():
    return tl.program_id(0).to(tl.int64)


@triton.jit
def span(tile, BLOCK: tl.constexpr):
    """The positions that make up a tile."""
    return tl.cast(tile, tl.int64) * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def square(tile, N, BLOCK: tl.constexpr):
    """The rows and columns of a tile of `flat_grid`."""
    across = tl.cdiv(N, BLOCK)
    return span(tile // across, BLOCK), span(tile % across, BLOCK)


@triton.jit
def load_tile(ptr, rows, cols, M, N, stride_m, stride_n):
    inside = (rows[:, None] < M) & (cols[None, :] < N)
    offs = rows[:, None] * stride_m + cols[None, :] * stride_n
    return tl.load(ptr + offs, mask=inside, other=0.0)


@triton.jit
def places(ptr, rows, cols, M, N):
    """The pointers and mask of a tile of a contiguous matrix."""
    return ptr + rows[:, None] * N + cols[None, :], (rows[:, None] < M) & (cols[None, :] < N)


@triton.jit
def store_tile(ptr, rows, cols, M, N, tile):
    pointers, inside = places(ptr, rows, cols, M, N)
    tl.store(pointers, tile, mask=inside)


@triton.jit
def load_rows(ptr, rows, n, D: tl.constexpr):
    offs = rows[:, None] * D + tl.arange(0, D)[None, :]
    return tl.load(ptr + offs, mask=rows[:, None] < n, other=0.0)


@triton.jit
def store_rows(ptr, rows, n, D: tl.constexpr, tile):
    tl.store(ptr + rows[:, None] * D + tl.arange(0, D)[None, :], tile, mask=rows[:, None] < n)


@triton.jit
def dot(a, b):
    return tl.dot(a, b, input_precision="ieee")


@triton.jit
def shift_for(top):
    """What to subtract before `exp`: the maximum, unless nothing has been seen yet."""
    return tl.where(top == -INF, 0.0, top)


@triton.jit
def empty_softmax(BLOCK: tl.constexpr, D: tl.constexpr):
    """The maximum, sum and accumulator of queries that have seen no key."""
    top = tl.full((BLOCK,), -INF, tl.float32)
    return top, tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK, D), tl.float32)


@triton.jit
def raise_top(top, total, scores):
    """A step of the online softmax: the maximum and sum, the weights, and the old sums' factor."""
    new_top = tl.maximum(top, tl.max(scores, axis=1))
    shift = shift_for(new_top)
    p, rescale = tl.exp(scores - shift[:, None]), tl.exp(top - shift)
    return new_top, total * rescale + tl.sum(p, axis=1), p, rescale


@triton.jit
def attend(top, total, acc, scores, v):
    top, total, p, rescale = raise_top(top, total, scores)
    return top, total, acc * rescale[:, None] + dot(p, v)


@triton.jit
def causal_tile(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, tile, D: tl.constexpr, BLOCK: tl.constexpr):
    """Causal attention for a tile of queries. Only the tile on the diagonal is masked."""
    rows = span(tile, BLOCK)
    q = load_rows(q_ptr, rows, n, D) * scale
    scores = dot(q, load_rows(k_ptr, rows, n, D).T)
    scores = tl.where(rows[None, :] <= rows[:, None], scores, -INF)
    top, total, acc = empty_softmax(BLOCK, D)
    top, total, acc = attend(top, total, acc, scores, load_rows(v_ptr, rows, n, D))
    for earlier in range(tile):
        keys = span(earlier, BLOCK)
        k, v = load_rows(k_ptr, keys, n, D), load_rows(v_ptr, keys, n, D)
        top, total, acc = attend(top, total, acc, dot(q, k.T), v)
    store_rows(out_ptr, rows, n, D, acc / total[:, None])


@triton.jit
def staged_scores(q_ptr, k_ptr, stage_ptr, out_ptr, n, scale, D: tl.constexpr, WAIT: tl.constexpr):
    """Scores of 32 queries, which are first turned by way of the program's own scratch memory."""
    rows, dims = span(program(), 32), tl.arange(0, D)
    stage_ptr += program() * 32 * D
    for half in tl.static_range(2):
        q = load_rows(q_ptr, span(2 * program() + half, 16), n, D)
        tl.store(stage_ptr + span(half, 16)[:, None] + dims[None, :] * 32, q * scale)
    if WAIT:
        tl.debug_barrier()
    turned = tl.reshape(tl.load(stage_ptr + tl.arange(0, D * 32)), (D, 32))
    for tile in range(tl.cdiv(n, 32)):
        keys = span(tile, 32)
        store_tile(out_ptr, rows, keys, n, n, dot(load_rows(k_ptr, keys, n, D), turned).T)


@triton.jit
def part_of_row(row_ptr, n, part, PARTS: tl.constexpr, BLOCK: tl.constexpr):
    """The maximum and the sum of exponentials over every PARTS-th tile of a row."""
    top, total = -float("inf"), 0.0
    for tile in range(part, tl.cdiv(n, BLOCK), PARTS):
        cols = span(tile, BLOCK)
        x = tl.load(row_ptr + cols, mask=cols < n, other=-INF)
        new_top = tl.maximum(top, tl.max(x))
        shift = shift_for(new_top)
        total = total * tl.exp(top - shift) + tl.sum(tl.exp(x - shift))
        top = new_top
    return top, total
