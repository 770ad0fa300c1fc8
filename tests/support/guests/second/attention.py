"""Answers to the exercises on tiled attention, forward and backward."""

import torch
import triton
import triton.language as tl

from .draw import right, wrong


@triton.jit
def load_rows(ptr, rows, inside, D: tl.constexpr):
    return tl.load(ptr + rows[:, None] * D + tl.arange(0, D)[None, :], inside[:, None], other=0.0)


@triton.jit
def store_rows(ptr, rows, inside, tile, D: tl.constexpr):
    tl.store(ptr + rows[:, None] * D + tl.arange(0, D)[None, :], tile, inside[:, None])


@triton.jit
def dot(a, b):
    return tl.dot(a, b, input_precision="ieee")


@triton.jit
def empty_state(BLOCK_M: tl.constexpr, D: tl.constexpr):
    top = tl.full((BLOCK_M,), -float("inf"), tl.float32)
    return top, tl.zeros((BLOCK_M,), tl.float32), tl.zeros((BLOCK_M, D), tl.float32)


@triton.jit
def absorb(top, total, acc, scores, v):
    new_top = tl.maximum(top, tl.max(scores, axis=1))
    p, rescale = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
    return new_top, total * rescale + tl.sum(p, axis=1), acc * rescale[:, None] + dot(p, v)


@triton.jit
def scores_block_store_kernel(q_ptr, k_ptr, out_ptr, n, scale, D: tl.constexpr):
    rows = tl.program_id(0) * 32 + tl.arange(0, 32)
    q = load_rows(q_ptr, rows, rows < n, D)
    for tile in range(tl.cdiv(n, 16)):
        keys = tile * 16 + tl.arange(0, 16)
        corner = tl.program_id(0) * 32, tile * 16
        out = tl.make_block_ptr(out_ptr, (n, n), (n, 1), corner, (32, 16), (1, 0))
        tl.store(out, dot(q, load_rows(k_ptr, keys, keys < n, D).T) * scale, boundary_check=(0,))


@wrong("scores")
def scores_checking_one_boundary(q, k):
    """The block pointer's store checks only the rows, so the last tile of keys spills into the
    next row when n is no multiple of 16."""
    n, d = q.shape
    out = q.new_empty(n, n)
    scores_block_store_kernel[(triton.cdiv(n, 32),)](q, k, out, n, d**-0.5, d)
    return out


@triton.jit
def scores_by_keys_kernel(q_ptr, k_ptr, out_ptr, n, scale, D: tl.constexpr):
    keys = tl.program_id(0) * 64 + tl.arange(0, 64)
    k = load_rows(k_ptr, keys, keys < n, D).T * scale
    for start in tl.range(0, n, 16, num_stages=2):
        rows = start + tl.arange(0, 16)
        offs = rows.to(tl.int64)[:, None] * n + keys[None, :]
        inside = (rows[:, None] < n) & (keys[None, :] < n)
        tl.store(out_ptr + offs, dot(load_rows(q_ptr, rows, rows < n, D), k), inside)


@right("scores")
def scores_with_the_keys_held(q, k):
    """Each program holds 64 keys, already scaled, and loops over the queries."""
    n, d = q.shape
    out = q.new_empty(n, n)
    scores_by_keys_kernel[(triton.cdiv(n, 64),)](q, k, out, n, d**-0.5, d)
    return out


@triton.jit
def score_logsumexp_scalar_start_kernel(q_ptr, k_ptr, out_ptr, n, scale, D: tl.constexpr):
    rows = tl.program_id(0) * 32 + tl.arange(0, 32)
    q = load_rows(q_ptr, rows, rows < n, D)
    top, total = -float("inf"), 0.0
    for start in range(0, n, 32):
        keys = start + tl.arange(0, 32)
        scores = dot(q, load_rows(k_ptr, keys, keys < n, D).T) * scale
        scores = tl.where(keys[None, :] < n, scores, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, axis=1))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(scores - new_top[:, None]), axis=1)
        top = new_top
    tl.store(out_ptr + rows, top + tl.log(total), rows < n)


@wrong("score_logsumexp")
def score_logsumexp_started_from_scalars(q, k):
    """The maximum and sum start as single numbers and become tiles in the loop, a change of type
    that the compiler refuses."""
    n, d = q.shape
    out = q.new_empty(n)
    score_logsumexp_scalar_start_kernel[(triton.cdiv(n, 32),)](q, k, out, n, d**-0.5, d)
    return out


@triton.jit
def score_logsumexp_one_number_kernel(q_ptr, k_ptr, out_ptr, n, scale, D: tl.constexpr):
    rows = tl.program_id(0) * 32 + tl.arange(0, 32)
    q = load_rows(q_ptr, rows, rows < n, D).T
    lse = tl.full((32,), -float("inf"), tl.float32)
    for end in range(n, 0, -64):
        keys = end - 64 + tl.arange(0, 64)
        scores = dot(load_rows(k_ptr, keys, keys >= 0, D), q) * scale
        scores = tl.where(keys[:, None] >= 0, scores, -float("inf"))
        top = tl.maximum(lse, tl.max(scores, axis=0))
        lse = top + tl.log(tl.exp(lse - top) + tl.sum(tl.exp(scores - top[None, :]), axis=0))
    tl.store(out_ptr + rows, lse, rows < n)


@right("score_logsumexp")
def score_logsumexp_backwards_and_transposed(q, k):
    """It carries only the log-sum-exp, over transposed tiles counted back from the last key."""
    n, d = q.shape
    out = q.new_empty(n)
    score_logsumexp_one_number_kernel[(triton.cdiv(n, 32),)](q, k, out, n, d**-0.5, d)
    return out


@triton.jit
def attention_block_pointers_kernel(
    q_ptr, k_ptr, v_ptr, out_ptr, n, scale,
    D: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    first = tl.program_id(0) * BLOCK_M
    qs = tl.make_block_ptr(q_ptr, (n, D), (D, 1), (first, 0), (BLOCK_M, D), (1, 0))
    ks = tl.make_block_ptr(k_ptr, (D, n), (1, D), (0, 0), (D, BLOCK_N), (0, 1))
    vs = tl.make_block_ptr(v_ptr, (n, D), (D, 1), (0, 0), (BLOCK_N, D), (1, 0))
    q = tl.load(qs, boundary_check=(0,), padding_option="zero") * scale
    top, total, acc = empty_state(BLOCK_M, D)
    for start in range(0, n, BLOCK_N):
        k = tl.load(ks, boundary_check=(1,), padding_option="zero")
        v = tl.load(vs, boundary_check=(0,), padding_option="zero")
        scores = tl.where(tl.arange(0, BLOCK_N)[None, :] < n - start, dot(q, k), -float("inf"))
        top, total, acc = absorb(top, total, acc, scores, v)
        ks, vs = tl.advance(ks, (0, BLOCK_N)), tl.advance(vs, (BLOCK_N, 0))
    out = tl.make_block_ptr(out_ptr, (n, D), (D, 1), (first, 0), (BLOCK_M, D), (1, 0))
    tl.store(out, acc / total[:, None], boundary_check=(0,))


@wrong("attention")
def attention_with_tiles_shrunk_to_fit(q, k, v):
    """The tile of keys shrinks to fit a short sequence, and for n up to 8 it is shallower than
    the compiler lets a tl.dot be."""
    n, d = q.shape
    out, block_n = torch.empty_like(q), min(triton.next_power_of_2(n), 32)
    grid = (triton.cdiv(n, 32),)
    attention_block_pointers_kernel[grid](q, k, v, out, n, d**-0.5, d, 32, block_n)
    return out


@right("attention")
def attention_by_block_pointers(q, k, v):
    """Advancing block pointers, with k read already transposed, in tiles that depend on d."""
    n, d = q.shape
    out, grid = torch.empty_like(q), (triton.cdiv(n, 64),)
    attention_block_pointers_kernel[grid](q, k, v, out, n, d**-0.5, d, 64, 1024 // d)
    return out


@triton.jit
def causal_two_stages_kernel(
    q_ptr, k_ptr, v_ptr, out_ptr, n, scale,
    D: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    first = tl.program_id(0) * BLOCK_M
    rows = first + tl.arange(0, BLOCK_M)
    q = load_rows(q_ptr, rows, rows < n, D) * scale
    top, total, acc = empty_state(BLOCK_M, D)
    for start in range(0, first, BLOCK_N):
        keys = start + tl.arange(0, BLOCK_N)
        k, v = load_rows(k_ptr, keys, keys < n, D), load_rows(v_ptr, keys, keys < n, D)
        top, total, acc = absorb(top, total, acc, dot(q, k.T), v)
    for start in range(first, tl.minimum(first + BLOCK_M, n), BLOCK_N):
        keys = start + tl.arange(0, BLOCK_N)
        k, v = load_rows(k_ptr, keys, keys < n, D), load_rows(v_ptr, keys, keys < n, D)
        scores = tl.where(keys[None, :] <= rows[:, None], dot(q, k.T), -float("inf"))
        top, total, acc = absorb(top, total, acc, scores, v)
    store_rows(out_ptr, rows, rows < n, acc / total[:, None], D)


@wrong("causal_attention")
def causal_attention_with_wide_tiles_for_narrow_heads(q, k, v):
    """The unmasked stage needs BLOCK_N to divide BLOCK_M, but for d = 16 it is the larger, so
    that stage runs over the diagonal."""
    n, d = q.shape
    out, grid = torch.empty_like(q), (triton.cdiv(n, 32),)
    causal_two_stages_kernel[grid](q, k, v, out, n, d**-0.5, d, 32, 1024 // d)
    return out


@triton.jit
def causal_job(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, tile, D: tl.constexpr, BLOCK: tl.constexpr):
    rows = tile * BLOCK + tl.arange(0, BLOCK)
    q = load_rows(q_ptr, rows, rows < n, D) * scale
    k, v = load_rows(k_ptr, rows, rows < n, D), load_rows(v_ptr, rows, rows < n, D)
    scores = tl.where(rows[None, :] <= rows[:, None], dot(q, k.T), -float("inf"))
    top, total, acc = empty_state(BLOCK, D)
    top, total, acc = absorb(top, total, acc, scores, v)
    for back in range(tile):
        offs = (rows[:, None] - (back + 1) * BLOCK) * D + tl.arange(0, D)[None, :]
        scores = dot(q, tl.load(k_ptr + offs).T)
        top, total, acc = absorb(top, total, acc, scores, tl.load(v_ptr + offs))
    store_rows(out_ptr, rows, rows < n, acc / total[:, None], D)


@triton.jit
def causal_longest_first_kernel(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, D: tl.constexpr):
    tile = tl.num_programs(0) - 1 - tl.program_id(0)
    causal_job(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, tile, D, 32)


@right("causal_attention")
def causal_attention_from_the_diagonal_back(q, k, v):
    """The longest programs come first, and each starts on its diagonal and walks back unmasked."""
    n, d = q.shape
    out = torch.empty_like(q)
    causal_longest_first_kernel[(triton.cdiv(n, 32),)](q, k, v, out, n, d**-0.5, d)
    return out


@triton.jit
def persistent_pairs_kernel(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, D: tl.constexpr):
    tiles = tl.cdiv(n, 32)
    for pair in range(tl.program_id(0), tiles // 2, tl.num_programs(0)):
        causal_job(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, pair, D, 32)
        causal_job(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, tiles - 1 - pair, D, 32)
    if (tiles % 2 == 1) & (tl.program_id(0) == tiles // 2):
        causal_job(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, tiles // 2, D, 32)


@wrong("persistent_attention")
def persistent_attention_with_an_orphaned_middle(q, k, v):
    """The middle tile goes to the program of the same number, and with an odd count of nine or
    more tiles there is no such program."""
    n, d = q.shape
    out = torch.empty_like(q)
    persistent_pairs_kernel[(4,)](q, k, v, out, n, d**-0.5, d)
    return out


@triton.jit
def persistent_snake_kernel(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, D: tl.constexpr):
    for tile in range(tl.cdiv(n, 16)):
        owner = (tile & 3) ^ (3 * ((tile >> 2) & 1))
        if owner == tl.program_id(0):
            causal_job(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, tile, D, 16)


@right("persistent_attention")
def persistent_attention_dealt_to_and_fro(q, k, v):
    """Every program looks at every tile, and takes those that a to-and-fro deal gives it."""
    n, d = q.shape
    out = torch.empty_like(q)
    persistent_snake_kernel[(4,)](q, k, v, out, n, d**-0.5, d)
    return out


@triton.jit
def window_mask(scores, rows, keys):
    age = rows[:, None] - keys[None, :]
    return tl.where((age >= 0) & (age < 50) & (keys[None, :] >= 0), scores, -float("inf"))


@triton.jit
def window_penalty_kernel(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, D: tl.constexpr):
    first = tl.program_id(0) * 32
    rows = first + tl.arange(0, 32)
    q = load_rows(q_ptr, rows, rows < n, D) * scale
    top, total, acc = empty_state(32, D)
    for end in range(first + 32, tl.maximum(first - 49, 0), -32):
        keys = end - 32 + tl.arange(0, 32)
        k, v = load_rows(k_ptr, keys, keys < n, D), load_rows(v_ptr, keys, keys < n, D)
        age = rows[:, None] - keys[None, :]
        scores = dot(q, k.T) - tl.where((age >= 0) & (age < 50), 0.0, 1000.0)
        top, total, acc = absorb(top, total, acc, scores, v)
    store_rows(out_ptr, rows, rows < n, acc / total[:, None], D)


@wrong("window_attention")
def window_attention_with_a_finite_penalty(q, k, v):
    """Hidden keys only lose 1,000 from their scores, so one that outscores the window by that
    much takes the weight."""
    n, d = q.shape
    out = torch.empty_like(q)
    window_penalty_kernel[(triton.cdiv(n, 32),)](q, k, v, out, n, d**-0.5, d)
    return out


@triton.jit
def window_one_tile_kernel(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, D: tl.constexpr):
    first = tl.program_id(0) * 32
    rows, keys = first + tl.arange(0, 32), first - 49 + tl.arange(0, 128)
    seen = (keys >= 0) & (keys < tl.minimum(first + 32, n))
    q, k = load_rows(q_ptr, rows, rows < n, D), load_rows(k_ptr, keys, seen, D)
    scores = window_mask(dot(q, k.T) * scale, rows, keys)
    p = tl.exp(scores - tl.max(scores, axis=1)[:, None])
    out = dot(p, load_rows(v_ptr, keys, seen, D)) / tl.sum(p, axis=1)[:, None]
    store_rows(out_ptr, rows, rows < n, out, D)


@right("window_attention")
def window_attention_with_no_loop(q, k, v):
    """The 81 keys that 32 queries can see fit in one unaligned tile, so a plain softmax does."""
    n, d = q.shape
    out = torch.empty_like(q)
    window_one_tile_kernel[(triton.cdiv(n, 32),)](q, k, v, out, n, d**-0.5, d)
    return out


@triton.jit
def query_gradient_zero_keys_kernel(
    q_ptr, k_ptr, v_ptr, dout_ptr, lse_ptr, delta_ptr, dq_ptr, n, scale, D: tl.constexpr
):
    rows = tl.program_id(0) * 32 + tl.arange(0, 32)
    q, dout = load_rows(q_ptr, rows, rows < n, D), load_rows(dout_ptr, rows, rows < n, D)
    lse = tl.load(lse_ptr + rows, rows < n, other=0.0)[:, None]
    delta = tl.load(delta_ptr + rows, rows < n, other=0.0)[:, None]
    dq = tl.zeros((32, D), tl.float32)
    for start in range(0, n, 32):
        keys = start + tl.arange(0, 32)
        k, v = load_rows(k_ptr, keys, keys < n, D), load_rows(v_ptr, keys, keys < n, D)
        p = tl.exp(dot(q, k.T) * scale - lse)
        dq += dot(p * (dot(dout, v.T) - delta), k)
    store_rows(dq_ptr, rows, rows < n, dq * scale, D)


@wrong("query_gradient")
def query_gradient_trusting_zero_keys(q, k, v, dout, lse, delta):
    """Keys past the end are left to cancel as zeros, but their weight exp(-lse) is infinite when
    lse is below -89, which gives NaN."""
    n, d = q.shape
    dq, grid = torch.empty_like(q), (triton.cdiv(n, 32),)
    query_gradient_zero_keys_kernel[grid](q, k, v, dout, lse, delta, dq, n, d**-0.5, d)
    return dq


@triton.jit
def query_gradient_rotated_kernel(
    q_ptr, k_ptr, v_ptr, dout_ptr, lse_ptr, delta_ptr, dq_ptr, n, scale, D: tl.constexpr
):
    rows = tl.program_id(0) * 32 + tl.arange(0, 32)
    q, dout = load_rows(q_ptr, rows, rows < n, D).T, load_rows(dout_ptr, rows, rows < n, D).T
    lse = tl.load(lse_ptr + rows, rows < n, other=float("inf"))[None, :]
    delta = tl.load(delta_ptr + rows, rows < n, other=0.0)[None, :]
    dq, tiles = tl.zeros((D, 32), tl.float32), tl.cdiv(n, 16)
    for turn in range(tiles):
        keys = (turn + tl.program_id(0)) % tiles * 16 + tl.arange(0, 16)
        k, v = load_rows(k_ptr, keys, keys < n, D), load_rows(v_ptr, keys, keys < n, D)
        p = tl.where(keys[:, None] < n, tl.exp(dot(k, q) * scale - lse), 0.0)
        dq += dot(k.T, p * (dot(v, dout) - delta))
    store_rows(dq_ptr, rows, rows < n, dq.T * scale, D)


@right("query_gradient")
def query_gradient_transposed_and_staggered(q, k, v, dout, lse, delta):
    """Every tile is transposed, and each program starts on a different tile of keys and wraps."""
    n, d = q.shape
    dq, grid = torch.empty_like(q), (triton.cdiv(n, 32),)
    query_gradient_rotated_kernel[grid](q, k, v, dout, lse, delta, dq, n, d**-0.5, d)
    return dq


@triton.jit
def value_gradient_share(q_ptr, dout_ptr, lse_ptr, k, keys, rows, inside, scale, D: tl.constexpr):
    scores = dot(k, load_rows(q_ptr, rows, inside, D).T) * scale
    p = tl.exp(scores - tl.load(lse_ptr + rows, inside, other=0.0)[None, :])
    p = tl.where((keys[:, None] <= rows[None, :]) & inside[None, :], p, 0.0)
    return dot(p, load_rows(dout_ptr, rows, inside, D))


@triton.jit
def value_gradient_continue_kernel(
    q_ptr, k_ptr, dout_ptr, lse_ptr, dv_ptr, n, scale, D: tl.constexpr
):
    first = tl.program_id(0) * 32
    keys = first + tl.arange(0, 32)
    k, dv = load_rows(k_ptr, keys, keys < n, D), tl.zeros((32, D), tl.float32)
    for start in range(0, n, 32):
        if start < first:
            continue
        rows = start + tl.arange(0, 32)
        dv += value_gradient_share(q_ptr, dout_ptr, lse_ptr, k, keys, rows, rows < n, scale, D)
    store_rows(dv_ptr, keys, keys < n, dv, D)


@wrong("causal_value_gradient")
def causal_value_gradient_skipping_with_continue(q, k, dout, lse):
    """It skips hidden tiles with `continue`, which the compiler refuses."""
    n, d = q.shape
    dv = torch.empty_like(k)
    value_gradient_continue_kernel[(triton.cdiv(n, 32),)](q, k, dout, lse, dv, n, d**-0.5, d)
    return dv


@triton.jit
def value_gradient_backwards_kernel(
    q_ptr, k_ptr, dout_ptr, lse_ptr, dv_ptr, n, scale, D: tl.constexpr
):
    first = tl.program_id(0) * 16
    keys = first + tl.arange(0, 16)
    k, dv = load_rows(k_ptr, keys, keys < n, D), tl.zeros((16, D), tl.float32)
    for end in range(n, first, -64):
        rows = end - 64 + tl.arange(0, 64)
        dv += value_gradient_share(q_ptr, dout_ptr, lse_ptr, k, keys, rows, rows >= first, scale, D)
    store_rows(dv_ptr, keys, keys < n, dv, D)


@right("causal_value_gradient")
def causal_value_gradient_from_the_last_query(q, k, dout, lse):
    """Tiles of 64 queries are counted back from the end, and masked only from below."""
    n, d = q.shape
    dv = torch.empty_like(k)
    value_gradient_backwards_kernel[(triton.cdiv(n, 16),)](q, k, dout, lse, dv, n, d**-0.5, d)
    return dv
