"""A right answer to every kernel exercise, built differently from its solution."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def _each(out, n, FORMULA: tl.constexpr, inputs):
    for start in range(tl.program_id(0) * 128, n, tl.num_programs(0) * 128):
        at = start + tl.arange(0, 128)
        tl.store(out + at, FORMULA(inputs, at, at < n), at < n)


def _elementwise(formula):
    def launch(*inputs):
        out = torch.zeros(inputs[0].shape, dtype=inputs[0].dtype, device=inputs[0].device)
        _each[(3,)](out, out.numel(), formula, inputs)
        return out

    return launch


@_elementwise
@triton.jit
def blend(inputs, at, ok):
    y = tl.load(inputs[1] + at, ok)
    return y + tl.load(inputs[2] + at, ok) * (tl.load(inputs[0] + at, ok) - y)


@_elementwise
@triton.jit
def cubic(inputs, at, ok):
    x = tl.load(inputs[0] + at, ok)
    return x * tl.fma(x, x, 1.0)


@_elementwise
@triton.jit
def softplus(inputs, at, ok):
    x = tl.load(inputs[0] + at, ok).to(tl.float32)
    return tl.where(x > 20, x, tl.log(1 + tl.exp(x)))


@triton.jit
def _tile(base, rows, cols, shape, strides, other=0.0):
    ok = (rows[:, None] < shape[0]) & (cols[None, :] < shape[1])
    return tl.load(base + rows[:, None] * strides[0] + cols[None, :] * strides[1], ok, other)


@triton.jit
def _put(base, rows, cols, shape, tile):
    ok = (rows[:, None] < shape[0]) & (cols[None, :] < shape[1])
    tl.store(base + rows[:, None] * shape[1] + cols[None, :], tile, ok)


@triton.jit
def _column_strips(x, bias, out, shape, strides):
    cols = tl.program_id(0) * 16 + tl.arange(0, 16)
    kept = tl.load(bias + cols, cols < shape[1])
    for top in range(0, shape[0], 64):
        rows = top + tl.arange(0, 64)
        _put(out, rows, cols, shape, _tile(x, rows, cols, shape, strides) + kept[None, :])


def add_bias(x, bias):
    out = x.new_empty(x.shape)
    _column_strips[(triton.cdiv(x.shape[1], 16),)](x, bias, out, tuple(x.shape), x.stride())
    return out


@triton.autotune([triton.Config({"SIDE": 16}), triton.Config({"SIDE": 64})], key=["m"])
@triton.jit
def _turn(x, out, m, n, SIDE: tl.constexpr):
    across = tl.cdiv(n, SIDE)
    rows = tl.program_id(0) // across * SIDE + tl.arange(0, SIDE)
    cols = tl.program_id(0) % across * SIDE + tl.arange(0, SIDE)
    _put(out, cols, rows, (n, m), tl.trans(_tile(x, rows, cols, (m, n), (n, 1))))


def transpose(x):
    (m, n), out = x.shape, torch.empty(x.numel(), device=x.device)
    _turn[lambda meta: (triton.cdiv(m, meta["SIDE"]) * triton.cdiv(n, meta["SIDE"]),)](x, out, m, n)
    return out.view(n, m)


@triton.jit
def _extremes(x, out, n):
    x += tl.program_id(0) * n
    high, low = -3e38, 3e38
    for step in range(tl.cdiv(n, 64)):
        at = step * 64 + tl.arange(0, 64)
        part = tl.load(x + at, at < n, 3e38)
        low = tl.minimum(low, tl.min(part))
        high = tl.maximum(high, tl.max(tl.where(at < n, part, low)))
    tl.store(out + tl.program_id(0), high - low)


def row_range(x):
    out = torch.empty(len(x), device=x.device)
    _extremes[(len(x),)](x, out, x.shape[1])
    return out


@triton.jit
def _column_by_column(x, out, shape, strides):
    rows = tl.program_id(0) * 128 + tl.arange(0, 128)
    total = tl.zeros((128,), tl.float32)
    for col in range(shape[1]):
        total += tl.load(x + rows * strides[0] + col * strides[1], rows < shape[0], 0.0)
    tl.store(out + rows, total, rows < shape[0])


def row_sums(x):
    out = x.new_empty(len(x))
    _column_by_column[(triton.cdiv(len(x), 128),)](x, out, tuple(x.shape), x.stride())
    return out


@triton.jit
def _four_rows(x, lengths, out, shape, WIDTH: tl.constexpr, NORM: tl.constexpr):
    rows, cols = tl.program_id(0) * 4 + tl.arange(0, 4), tl.arange(0, WIDTH)
    ok = (rows[:, None] < shape[0]) & (cols[None, :] < shape[1])
    if lengths is not None:
        ok &= cols[None, :] < tl.load(lengths + rows, rows < shape[0])[:, None]
    tile = tl.load(x + rows[:, None] * shape[1] + cols[None, :], ok, 0.0 if NORM else -1e30)
    if NORM:
        tile *= tl.rsqrt(tl.sum(tile * tile, 1, keep_dims=True) / shape[1] + 1e-6)
    else:
        tile = tl.exp2((tile - tl.max(tile, 1, keep_dims=True)) * 1.442695)
        tile *= 1 / tl.sum(tile, 1, keep_dims=True)
    _put(out, rows, cols, shape, tile)


def padded_softmax(x, lengths, norm=False):
    out, width = torch.empty_like(x), triton.next_power_of_2(x.shape[1])
    _four_rows[(triton.cdiv(len(x), 4),)](x, lengths, out, tuple(x.shape), width, norm)
    return out


def rms_norm(x):
    return padded_softmax(x, None, norm=True)


@triton.jit
def _clamped(x, out, n, WIDTH: tl.constexpr):
    at = tl.arange(0, WIDTH)
    row = tl.load(x + tl.program_id(0) * n + tl.minimum(at, n - 1))
    p = tl.where(at < n, tl.exp(row - tl.max(row)), 0.0)
    tl.store(out + tl.program_id(0) * n + at, p / tl.sum(p), at < n)


def softmax(x):
    out = torch.empty_like(x)
    _clamped[(len(x),)](x.contiguous(), out, x.shape[1], triton.next_power_of_2(x.shape[1]))
    return out


@triton.jit
def _lane_by_lane(x, v, out, n):
    """Every lane keeps a maximum and sums of its own, and they are merged at the end."""
    top = tl.full((64,), -1e30, tl.float32)
    total, acc = tl.zeros((64,), tl.float32), tl.zeros((64,), tl.float32)
    for start in range(0, n, 64):
        at = tl.program_id(0) * n + start + tl.arange(0, 64)
        ok = start + tl.arange(0, 64) < n
        part = tl.load(x + at, ok, -float("inf"))
        factor, top = tl.exp(top - tl.maximum(top, part)), tl.maximum(top, part)
        total = total * factor + tl.exp(part - top)
        if v is not None:
            acc = acc * factor + tl.exp(part - top) * tl.load(v + at, ok, 0.0)
    factor = tl.exp(top - tl.max(top))
    if v is None:
        tl.store(out + tl.program_id(0), tl.max(top) + tl.log(tl.sum(total * factor)))
    else:
        tl.store(out + tl.program_id(0), tl.sum(acc * factor) / tl.sum(total * factor))


def weighted_mean(x, v):
    out = x.new_empty(len(x))
    _lane_by_lane[(len(x),)](x, v, out, x.shape[1])
    return out


def logsumexp(x):
    return weighted_mean(x, None)


@triton.jit
def _product(a, b, bias, out, m, n, k, a_strides, b_strides, scale):
    cols = tl.program_id(0) * 32 + tl.arange(0, 32)
    rows = tl.program_id(1) * 128 + tl.arange(0, 128)
    total = tl.zeros((128, 32), tl.float32)
    left = k
    while left > 0:
        deep = (tl.cdiv(left, 32) - 1) * 32 + tl.arange(0, 32)
        slab = _tile(a, rows, deep, (m, k), a_strides)
        total = tl.dot(slab, _tile(b, deep, cols, (k, n), b_strides), total)
        left -= 32
    if bias is not None:
        total += tl.load(bias + cols, cols < n)[None, :]
        total = tl.where(total > 0, total, 0.0)
    _put(out, rows, cols, (m, n), total * scale)


def _multiply(a, b, bias=None, scale=1.0):
    (m, k), n = a.shape, b.shape[1]
    out = a.new_empty(m, n)
    grid = triton.cdiv(n, 32), triton.cdiv(m, 128)
    _product[grid](a, b, bias, out, m, n, k, a.stride(), b.stride(), scale)
    return out


def linear_relu(x, w, bias):
    return _multiply(x, w.t(), bias)


def gram(x):
    return _multiply(x.T, x)


def scores(q, k):
    return _multiply(k, q.T, scale=q.shape[1] ** -0.5).T


@triton.jit
def _split_k(a, b, out, m, n, k):
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)
    cols = tl.program_id(1) * 64 + tl.arange(0, 64)
    deep = tl.program_id(2) * 64 + tl.arange(0, 64)
    part = tl.dot(_tile(a, rows % m, deep, (m, k), (k, 1)), _tile(b, deep, cols, (k, n), (n, 1)))
    ok = (rows[:, None] < m) & (cols[None, :] < n)
    tl.atomic_add(out + rows[:, None] * n + cols[None, :], part, ok)


def matmul(a, b):
    (m, k), n = a.shape, b.shape[1]
    out = a.new_empty(m, n).zero_()
    _split_k[tuple(triton.cdiv(size, 64) for size in (m, n, k))](a, b, out, m, n, k)
    return out


@triton.jit
def _backwards(q, k, v, out, n, WINDOW: tl.constexpr, D: tl.constexpr, LSE: tl.constexpr):
    """Visits the keys from last to first, keeping a finished average and a log-sum-exp."""
    first = tl.program_id(0) * 64
    rows = first + tl.arange(0, 64)
    queries = q.load([first, 0]) * D**-0.5
    lse, mean = tl.full((64,), -1e30, tl.float32), tl.zeros((64, D), tl.float32)
    stop = tl.minimum(first + 64, n) if WINDOW else n
    start = tl.maximum(first + 1 - WINDOW, 0) if WINDOW else 0
    for tile in range(tl.cdiv(stop, 16) - 1, start // 16 - 1, -1):
        cols = tile * 16 + tl.arange(0, 16)
        seen = cols[None, :] < n
        if WINDOW:
            seen &= (cols[None, :] <= rows[:, None]) & (cols[None, :] > rows[:, None] - WINDOW)
        s = tl.where(seen, tl.dot(queries, k.load([tile * 16, 0]).T), -float("inf"))
        top = tl.maximum(lse, tl.max(s, 1))
        new = top + tl.log(tl.exp(lse - top) + tl.sum(tl.exp(s - top[:, None]), 1))
        if not LSE:
            mean *= tl.exp(lse - new)[:, None]
            mean += tl.dot(tl.exp(s - new[:, None]), v.load([tile * 16, 0]))
        lse = new
    if LSE:
        tl.store(out + rows, lse, rows < n)
    else:
        _put(out, rows, tl.arange(0, D), (n, D), mean)


def attention(q, k, v, window=0):
    (n, d), lse = q.shape, v is None
    out = q.new_empty(n) if lse else q.new_empty(n, d)
    tiles = zip((q, k, k if lse else v), (64, 16, 16), strict=True)
    described = [TensorDescriptor.from_tensor(x, [rows, d]) for x, rows in tiles]
    _backwards[(triton.cdiv(n, 64),)](*described, out, n, window, d, lse)
    return out


def score_logsumexp(q, k):
    return attention(q, k, None)


def causal_attention(q, k, v):
    return attention(q, k, v, window=2**30)


def window_attention(q, k, v):
    return attention(q, k, v, window=50)


@triton.jit
def _row_pairs(p, dp, out, shape, WIDE: tl.constexpr):
    rows, cols = tl.program_id(0) * 2 + tl.arange(0, 2), tl.arange(0, WIDE)
    weights = _tile(p, rows, cols, shape, (shape[1], 1))
    product = weights * _tile(dp, rows, cols, shape, (shape[1], 1))
    _put(out, rows, cols, shape, product - weights * tl.sum(product, 1)[:, None])


def softmax_gradient(p, dp):
    out, wide = torch.empty_like(p), triton.next_power_of_2(p.shape[1])
    _row_pairs[(triton.cdiv(len(p), 2),)](p, dp, out, tuple(p.shape), wide)
    return out


@triton.jit
def _by_atomics(q, k, v, dout, lse, delta, out, n, D: tl.constexpr):
    """One program for each tile of scores. With `v` it adds to dQ, and without to a causal dV."""
    rows, cols = tl.program_id(0) * 64 + tl.arange(0, 64), tl.program_id(1) * 64 + tl.arange(0, 64)
    d = tl.arange(0, D)
    if v is not None or tl.program_id(1) <= tl.program_id(0):
        keys, given = _tile(k, cols, d, (n, D), (D, 1)), _tile(dout, rows, d, (n, D), (D, 1))
        scores = tl.dot(_tile(q, rows, d, (n, D), (D, 1)), keys.T) * D**-0.5
        p = tl.exp(scores - tl.load(lse + rows, rows < n, 0.0)[:, None])
        if v is None:
            at, part = cols, tl.dot(tl.where(cols[None, :] <= rows[:, None], p, 0.0).T, given)
        else:
            p = tl.where(cols[None, :] < n, p, 0.0)
            dp = tl.dot(given, _tile(v, cols, d, (n, D), (D, 1)).T)
            dp -= tl.load(delta + rows, rows < n, 0.0)[:, None]
            at, part = rows, tl.dot(p * dp, keys) * D**-0.5
        tl.atomic_add(out + at[:, None] * D + d, part, at[:, None] < n)


def query_gradient(q, k, v, dout, lse, delta):
    out, tiles = torch.zeros_like(q), triton.cdiv(len(q), 64)
    _by_atomics[tiles, tiles](q, k, v, dout, lse, delta, out, *q.shape)
    return out


def causal_value_gradient(q, k, dout, lse):
    return query_gradient(q, k, None, dout, lse, None)


@triton.jit
def _one_by_one(q, k, v, lengths, out, n, D: tl.constexpr):
    """A running mean and log-sum-exp. Without `q`, `k` holds the scores themselves."""
    me, d = tl.program_id(0), tl.arange(0, D)
    lse, mean = -1e30, tl.zeros((D,), tl.float32)
    if q is not None:
        query = tl.load(q + me * D + d) * D**-0.5
    for row in range(me * n, me * n + (n if q is None else tl.load(lengths + me))):
        score = tl.load(k + row) if q is None else tl.sum(query * tl.load(k + row * D + d))
        lse = tl.maximum(lse, score) + tl.log(1 + tl.exp(-tl.abs(lse - score)))
        mean += tl.exp(score - lse) * (tl.load(v + row * D + d) - mean)
    tl.store(out + me * D + d, mean)


def ragged_decode(q, k, v, lengths):
    out = v.new_empty(v.shape[::2])
    _one_by_one[(len(v),)](q, k, v, lengths, out, *v.shape[1:])
    return out


def merge(means, lse):
    return ragged_decode(None, lse, means, None)


@triton.jit
def _token_by_token(q, k, v, out, n, D: tl.constexpr):
    me, d = tl.program_id(0), tl.arange(0, D)
    state = tl.zeros((D, D), tl.float32)
    for row in range(me * n, me * n + n):
        key, value = tl.load(k + row * D + d)[:, None], tl.load(v + row * D + d)
        if q is None:
            state += (tl.maximum(key, 0.0) + tl.exp(tl.minimum(key, 0.0))) * value
        else:
            state = 0.9 * state + key * value
            tl.store(out + row * D + d, tl.sum(tl.load(q + row * D + d)[:, None] * state, 0))
    if q is None:
        _put(out + me * D * D, d, d, (D, D), state)


def fading_attention(q, k, v):
    heads, n, d = k.shape
    out = k.new_empty(heads, d if q is None else n, d)
    _token_by_token[(heads,)](q, k, v, out, n, d)
    return out


def key_state(k, v):
    return fading_attention(None, k, v)


@_elementwise
@triton.jit
def gate(inputs, at, ok):
    x = tl.load(inputs[0] + at, ok)
    return x * tl.sigmoid(x) * tl.load(inputs[1] + at, ok)


@triton.jit
def _norm_pairs(x, residual, out, shape, WIDE: tl.constexpr):
    rows, cols, n = tl.program_id(0) * 2 + tl.arange(0, 2), tl.arange(0, WIDE), shape[1]
    total = _tile(x, rows, cols, shape, (n, 1)) + _tile(residual, rows, cols, shape, (n, 1))
    total = (total - tl.sum(total, 1)[:, None] / n) * (cols < n)
    _put(out, rows, cols, shape, total * tl.rsqrt(tl.sum(total * total, 1) / n + 1e-5)[:, None])


def add_norm(x, residual):
    out, wide = torch.empty_like(x), triton.next_power_of_2(x.shape[1])
    _norm_pairs[(triton.cdiv(len(x), 2),)](x, residual, out, tuple(x.shape), wide)
    return out


@triton.jit
def _turn_by_matmul(x, cos, sin, out, n, D: tl.constexpr):
    rows, d = tl.program_id(0) * 16 + tl.arange(0, 16), tl.arange(0, D)
    turn = (d[None, :] == d[:, None] + D // 2).to(tl.float32) - (d[:, None] == d[None, :] + D // 2)
    tile = _tile(x, rows, d, (n, D), (D, 1))
    turned = tl.dot(tile, turn) * _tile(sin, rows, d, (n, D), (D, 1))
    _put(out, rows, d, (n, D), tile * _tile(cos, rows, d, (n, D), (D, 1)) + turned)


def rotary(x, cos, sin):
    out = torch.empty_like(x)
    _turn_by_matmul[(triton.cdiv(len(x), 16),)](x, cos, sin, out, *x.shape)
    return out


@triton.jit
def _two_losses(logits, labels, out, rows, n, WIDTH: tl.constexpr):
    """It has no branch, and picks the label's logit out of the tile."""
    row, col = tl.program_id(0) * 2 + tl.arange(0, 2), tl.arange(0, WIDTH)[None, :]
    label = tl.load(labels + row, row < rows, other=-100)[:, None]
    x = tl.load(logits + row[:, None] * n + col, (label >= 0) & (col < n), other=-float("inf"))
    x = tl.where(label >= 0, x, 0.0)
    x -= tl.max(x, 1, keep_dims=True)
    log_p = x - tl.log(tl.sum(tl.exp(x), 1, keep_dims=True))
    tl.store(out + row, -tl.sum(tl.where(col == label, log_p, 0.0), 1), row < rows)


def token_loss(logits, labels):
    out, width = logits.new_empty(len(logits)), triton.next_power_of_2(logits.shape[1])
    _two_losses[(triton.cdiv(len(out), 2),)](logits, labels, out, *logits.shape, width)
    return out


@triton.jit
def _there_and_back(q, k, v, out, n, D: tl.constexpr):
    """Tiles of 16 queries are dealt out forwards in one round, and backwards in the next."""
    d = tl.arange(0, D)
    for turn in range(tl.cdiv(n, 64)):
        first = 16 * (4 * turn + (3 - tl.program_id(0) if turn % 2 else tl.program_id(0)))
        rows = first + tl.arange(0, 16)
        if first < n:
            mine = _tile(q, rows, d, (n, D), (D, 1))
            lse, mean = tl.full((16,), -float("inf"), tl.float32), tl.zeros((16, D), tl.float32)
            for start in range(0, first + 1, 16):
                cols = start + tl.arange(0, 16)
                scores = tl.dot(mine, _tile(k, cols, d, (n, D), (D, 1)).T) * D**-0.5
                scores = tl.where(cols[None, :] <= rows[:, None], scores, -float("inf"))
                top = tl.maximum(lse, tl.max(scores, 1))
                grown = top + tl.log(tl.exp(lse - top) + tl.sum(tl.exp(scores - top[:, None]), 1))
                fresh = tl.dot(tl.exp(scores - grown[:, None]), _tile(v, cols, d, (n, D), (D, 1)))
                lse, mean = grown, mean * tl.exp(lse - grown)[:, None] + fresh
            _put(out, rows, d, (n, D), mean)


def persistent_attention(q, k, v):
    out = torch.empty_like(q)
    _there_and_back[(4,)](q, k, v, out, *q.shape)
    return out


@triton.jit
def _four_groups(x, codes, scales, out, n, k):
    """It puts the two halves of each byte back in order, and scales the weights."""
    rows, total = tl.program_id(0) * 32 + tl.arange(0, 32), tl.zeros((32, 128), tl.float32)
    for start in range(0, k, 128):
        both = _tile(codes, rows, start // 2 + tl.arange(0, 64), (n, k // 2), (k // 2, 1), 0)
        scale = _tile(scales, rows, start // 32 + tl.arange(0, 4), (n, k // 32), (k // 32, 1))
        integers = tl.interleave(both % 16, both // 16).to(tl.int32) - 8
        weights = (integers.reshape(32, 4, 32) * scale[:, :, None]).reshape(32, 128)
        cols = start + tl.arange(0, 128)
        total += weights * tl.load(x + cols, cols < k, other=0.0)[None, :]
    tl.store(out + rows, tl.sum(total, 1), rows < n)


def packed_matvec(x, codes, scales):
    out = x.new_empty(len(codes))
    _four_groups[(triton.cdiv(len(out), 32),)](x, codes, scales, out, len(out), len(x))
    return out


@triton.jit
def _page_by_page(v, table, lengths, out, width, PAGE: tl.constexpr, D: tl.constexpr):
    sequence, slots, d = tl.program_id(0), tl.arange(0, PAGE), tl.arange(0, D)
    length, mean = tl.load(lengths + sequence), tl.zeros((D,), tl.float32)
    for entry in range(tl.cdiv(length, PAGE)):
        page = v + tl.load(table + sequence * width + entry) * PAGE * D
        mean += tl.sum(_tile(page, slots, d, (length - entry * PAGE, D), (D, 1)), 0) / length
    tl.store(out + sequence * D + d, mean)


def paged_mean(v, table, lengths):
    out = v.new_empty(len(table), v.shape[2])
    _page_by_page[(len(table),)](v, table, lengths, out, table.shape[1], *v.shape[1:])
    return out
