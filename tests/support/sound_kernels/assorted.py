"""Pooling, convolution, recurrences, sparse matrices, sampling and quantisation."""

import torch
import triton
import triton.language as tl
from torch.nn import functional

from . import attention, matmuls, norms
from .case import Case, gradients, halves, normal


@triton.jit
def max_pool_kernel(in_ptr0, out_ptr0, xnumel, WIDTH: tl.constexpr):
    xindex = tl.program_id(0) * 256 + tl.arange(0, 256)
    xmask = xindex < xnumel
    corner = in_ptr0 + 2 * (xindex % (WIDTH // 2)) + 2 * WIDTH * (xindex // (WIDTH // 2))
    upper = tl.maximum(tl.load(corner, xmask), tl.load(corner + 1, xmask))
    lower = tl.maximum(tl.load(corner + WIDTH, xmask), tl.load(corner + WIDTH + 1, xmask))
    tl.store(out_ptr0 + xindex, tl.maximum(upper, lower), xmask)


def max_pool(x):
    y = x.new_empty(len(x), x.shape[1] // 2, x.shape[2] // 2)
    max_pool_kernel[(triton.cdiv(y.numel(), 256),)](x, y, y.numel(), x.shape[2])
    return y


@triton.jit
def conv_kernel(X, W, Y, side, C: tl.constexpr):
    pixel, c = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None], tl.arange(0, C)
    acc = tl.zeros((64, C), tl.float32)
    for tap in range(9):
        i, j = pixel // side + tap // 3 - 1, pixel % side + tap % 3 - 1
        inside = (i >= 0) & (i < side) & (j >= 0) & (j < side)
        x = tl.load(X + (i * side + j) * C + c, inside, other=0.0)
        acc = tl.dot(x, tl.load(W + (tap * C + c[:, None]) * C + c), acc)
    tl.store(Y + pixel * C + c, acc, pixel < side * side)


def conv_as_matmul(x, w):
    side, _, channels = x.shape
    conv_kernel[(triton.cdiv(side * side, 64),)](x, w, y := torch.empty_like(x), side, channels)
    return y


def plain_conv(x, w):
    return functional.conv2d(x.permute(2, 0, 1), w.permute(3, 2, 0, 1), padding=1).permute(1, 2, 0)


@triton.jit
def recurrent_kernel(Q, K, V, OUT, steps, D: tl.constexpr, PART: tl.constexpr):
    d, mine = tl.arange(0, D), tl.program_id(0) * PART + tl.arange(0, PART)
    state = tl.zeros((D, PART), tl.float32)
    for t in range(tl.program_id(1) * steps, (tl.program_id(1) + 1) * steps):
        state += tl.load(K + t * D + d)[:, None] * tl.load(V + t * D + mine)
        tl.store(OUT + t * D + mine, tl.sum(state * tl.load(Q + t * D + d)[:, None], 0))


def recurrent_attention(q, k, v):
    heads, steps, d = q.shape
    recurrent_kernel[d // 8, heads](q, k, v, out := torch.empty_like(v), steps, d, 8)
    return out


@triton.jit
def sparse_kernel(STARTS, COLUMNS, VALUES, DENSE, OUT, N: tl.constexpr):
    row, j = tl.program_id(0), tl.arange(0, N)
    acc = tl.zeros((N,), tl.float32)
    for entry in range(tl.load(STARTS + row), tl.load(STARTS + row + 1)):
        acc += tl.load(VALUES + entry) * tl.load(DENSE + tl.load(COLUMNS + entry) * N + j)
    tl.store(OUT + row * N + j, acc)


def sparse_matmul(starts, columns, values, dense):
    out = dense.new_empty(len(starts) - 1, dense.shape[1])
    sparse_kernel[(len(out),)](starts, columns, values, dense, out, dense.shape[1])
    return out


def sparse_rows():
    columns = torch.rand(24, 16).argsort(1)[:, :10].sort(1).values.flatten()
    return torch.arange(0, 241, 10), columns, torch.randn(240), torch.randn(16, 64)


def plain_sparse_matmul(starts, columns, values, dense):
    return (values[:, None] * dense[columns]).unflatten(0, (len(starts) - 1, -1)).sum(1)


@triton.jit
def to_int8_kernel(X, CODES, SCALES, N: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, N)
    x = tl.load(X + at).to(tl.float32)
    scale = tl.max(tl.abs(x)) / 127
    tl.store(CODES + at, tl.floor(x / scale + 0.5).to(tl.int8))
    tl.store(SCALES + tl.program_id(0), scale)


@triton.jit
def scaled_matmul_kernel(A, B, A_SCALES, B_SCALES, C, N: tl.constexpr, K: tl.constexpr):
    i, j = matmuls.tile_at(tl.program_id(0), N, 64)
    depth = tl.arange(0, K)
    acc = tl.dot(tl.load(A + i * K + depth), tl.load(B + j * K + depth[:, None]))
    tl.store(C + i * N + j, acc * tl.load(A_SCALES + i) * tl.load(B_SCALES + j))


def int8_linear(x, w, w_scales):
    codes, scales = torch.empty_like(x, dtype=torch.int8), x.new_empty(len(x))
    to_int8_kernel[(len(x),)](x, codes, scales, x.shape[1])
    y = x.new_empty(len(x), len(w))
    scaled_matmul_kernel[(matmuls.tiles(*y.shape),)](codes, w, scales, w_scales, y, *w.shape)
    return y


def whole_numbers():
    """Each row of `x` reaches 127, so that quantising it loses nothing."""
    x, w = torch.randint(-127, 128, (2, 64, 128))
    x[:, 0] = 127
    return x.float(), w.to(torch.int8), torch.rand(64)


@triton.jit
def rotate_half_kernel(X, COS, SIN, Y, D: tl.constexpr):
    row, d = tl.program_id(0) * D, tl.arange(0, D)
    twin = tl.load(X + row + (d + D // 2) % D) * tl.where(d < D // 2, -1.0, 1.0)
    x = tl.load(X + row + d)
    tl.store(Y + row + d, x * tl.load(COS + row + d) + twin * tl.load(SIN + row + d))


def rotate_half(x, cos, sin):
    rotate_half_kernel[(len(x),)](x, cos, sin, y := torch.empty_like(x), x.shape[1])
    return y


@triton.jit
def chunk_lse_kernel(LOGITS, LSE, n):
    row, chunk = tl.program_id(0), tl.program_id(1)
    cols = chunk * 1024 + tl.arange(0, 1024)
    x = tl.load(LOGITS + row * n + cols, cols < n, other=-float("inf"))
    lse = tl.max(x) + tl.log(tl.sum(tl.exp(x - tl.max(x))))
    tl.store(LSE + row * tl.num_programs(1) + chunk, lse)


@triton.jit
def chunk_exp_kernel(LOGITS, LSE, Y, n):
    row, cols = tl.program_id(0), tl.program_id(1) * 1024 + tl.arange(0, 1024)
    x = tl.load(LOGITS + row * n + cols, cols < n)
    tl.store(Y + row * n + cols, tl.exp(x - tl.load(LSE + row)), cols < n)


def softmax_over_a_vocabulary(logits):
    grid, n = (len(logits), triton.cdiv(logits.shape[1], 1024)), logits.shape[1]
    chunk_lse_kernel[grid](logits, parts := logits.new_empty(grid), n)
    chunk_exp_kernel[grid](logits, parts.logsumexp(1), y := torch.empty_like(logits), n)
    return y


@triton.jit
def dx_kernel(X, W, DY, DX, RSTD, N: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, N)
    x, g = tl.load(X + at), tl.load(DY + at) * tl.load(W + tl.arange(0, N))
    rstd = tl.rsqrt(tl.sum(x * x) / N + 1e-5)
    tl.store(RSTD + tl.program_id(0), rstd)
    tl.store(DX + at, (g - x * rstd * rstd * tl.sum(g * x) / N) * rstd)


@triton.jit
def dw_kernel(X, DY, RSTD, DW, rows, N: tl.constexpr):
    cols, acc = tl.program_id(0) * 64 + tl.arange(0, 64), tl.zeros((16, 64), tl.float32)
    for first in range(0, rows, 16):
        i = first + tl.arange(0, 16)[:, None]
        x = tl.load(X + i * N + cols, i < rows, other=0.0)
        dy = tl.load(DY + i * N + cols, i < rows, other=0.0)
        acc += x * dy * tl.load(RSTD + i, i < rows, other=0.0)
    tl.store(DW + cols, tl.sum(acc, 0))


def rms_backward_by_rows_then_columns(dy, x, w):
    (rows, n), dx, dw = x.shape, torch.empty_like(x), torch.empty_like(w)
    dx_kernel[(rows,)](x, w, dy, dx, rstd := x.new_empty(rows), n)
    dw_kernel[(n // 64,)](x, dy, rstd, dw, rows, n)
    return dx, dw


@triton.jit
def grey_kernel(RGB, GREY, pixels):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    inside, red = at < pixels, RGB + 3 * at
    grey = 0.3 * tl.load(red, inside) + 0.6 * tl.load(red + 1, inside)
    tl.store(GREY + at, grey + 0.1 * tl.load(red + 2, inside), inside)


def to_grey(rgb):
    grey_kernel[(triton.cdiv(len(rgb), 512),)](rgb, grey := rgb.new_empty(len(rgb)), len(rgb))
    return grey


@triton.jit
def distances_kernel(A, B, OUT, n, D: tl.constexpr):
    i, j = matmuls.tile_at(tl.program_id(0), n, 32)
    acc = tl.zeros((32, 32), tl.float32)
    for d in tl.static_range(D):
        gap = tl.load(A + i * D + d, i < n) - tl.load(B + j * D + d, j < n)
        acc += gap * gap
    tl.store(OUT + i * n + j, tl.sqrt(acc), (i < n) & (j < n))


def distances(a, b):
    n = len(a)
    distances_kernel[(matmuls.tiles(n, n, 32),)](a, b, out := a.new_empty(n, n), *a.shape)
    return out


@triton.jit
def penalty_kernel(LOGITS, SEEN, n, COUNT: tl.constexpr):
    row = tl.program_id(0)
    at = LOGITS + row * n + tl.load(SEEN + row * COUNT + tl.arange(0, COUNT))
    tl.store(at, tl.load(at) - 0.5)


def penalise(logits, seen):
    penalty_kernel[(len(logits),)](logits, seen, logits.shape[1], seen.shape[1])
    return logits


def prefill_then_decode(q, k, v, last):
    return attention.flash(q, k, v)[0], attention.split_decode(last, k, v)


CASES = {
    "max pooling": Case(max_pool, normal((3, 20, 28)), lambda x: functional.max_pool2d(x, 2)),
    "convolution as a matmul": Case(
        conv_as_matmul, halves((18, 18, 32), (3, 3, 32, 32)), plain_conv
    ),
    "recurrent linear attention": Case(
        recurrent_attention, normal(*[(1, 12, 64)] * 3), lambda q, k, v: (q @ k.mT).tril() @ v
    ),
    "sparse matmul": Case(sparse_matmul, sparse_rows, plain_sparse_matmul),
    "quantise, then an int8 matmul": Case(
        int8_linear, whole_numbers, lambda x, w, scales: x @ w.T.double() * scales
    ),
    "rotary by a second, rolled load": Case(
        rotate_half,
        normal(*[(20, 64)] * 3),
        lambda x, cos, sin: x * cos + torch.cat([-x[:, 32:], x[:, :32]], 1) * sin,
    ),
    "softmax split over programs": Case(
        softmax_over_a_vocabulary, normal((3, 5000)), lambda x: x.softmax(1)
    ),
    "rms norm backward by rows, then columns": Case(
        rms_backward_by_rows_then_columns,
        normal((30, 128), (30, 128), 128),
        lambda *inputs: gradients(norms.plain_rms_norm, *inputs),
    ),
    "colour to grey": Case(
        to_grey, normal((2000, 3)), lambda rgb: rgb @ rgb.new_tensor([0.3, 0.6, 0.1])
    ),
    "pairwise distances": Case(distances, normal((90, 8), (90, 8)), torch.cdist),
    "penalty on tokens already seen": Case(
        penalise,
        lambda: (torch.randn(4, 900), torch.rand(4, 900).argsort(1)[:, :32].contiguous()),
        lambda logits, seen: logits.scatter(1, seen, logits.gather(1, seen) - 0.5),
    ),
    "prefill, then a step of decoding": Case(
        prefill_then_decode,
        normal(*[(2, 100, 32)] * 3, (2, 32)),
        lambda q, k, v, last: (
            attention.causal(q, k, v),
            attention.sdpa(last[:, None], k, v)[:, 0],
        ),
    ),
}
