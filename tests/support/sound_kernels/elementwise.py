"""Element-wise work, gathers and scatters, stencils and changes of layout."""

import torch
import triton
import triton.language as tl
from torch.nn import functional

import tutorlib

from .case import Case, halves, normal


def blocks(x):
    return (triton.cdiv(x.numel(), 1024),)


@triton.jit
def gate_kernel(GATE, UP, OUT, n):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    gate = tl.load(GATE + at, at < n).to(tl.float32)
    tl.store(OUT + at, gate * tl.sigmoid(gate) * tl.load(UP + at, at < n), at < n)


def swiglu(gate, up):
    out = torch.empty(gate.shape, dtype=gate.dtype, device="cuda")
    gate_kernel[blocks(out)](gate.contiguous(), up.contiguous(), out, out.numel())
    return out


@triton.jit
def dropout_kernel(X, Y, n, chance, seed):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    kept = tl.rand(seed, at) >= chance
    tl.store(Y + at, tl.where(kept, tl.load(X + at, at < n) / (1 - chance), 0.0), at < n)


def dropout(x):
    dropout_kernel[blocks(x)](x, y := torch.empty_like(x), len(x), 0.25, 7)
    return y


def dropout_by_the_same_mask(x):
    return x * tutorlib.trace(dropout, torch.ones(len(x))).result


@triton.jit
def adam_kernel(P, G, M, V, n, rate):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    g = tl.load(G + at, at < n)
    m = 0.9 * tl.load(M + at, at < n) + 0.1 * g
    v = 0.99 * tl.load(V + at, at < n) + 0.01 * g * g
    tl.store(P + at, tl.load(P + at, at < n) - rate * m / (tl.sqrt(v) + 1e-8), at < n)
    tl.store(M + at, m, at < n)
    tl.store(V + at, v, at < n)


def adam(p, g, m, v):
    adam_kernel[blocks(p)](p, g, m, v, len(p), 0.01)
    return p, m, v


def plain_adam(p, g, m, v):
    m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
    return p - 0.01 * m / (v.sqrt() + 1e-8), m, v


@triton.jit
def largest_kernel(X, LARGEST, n):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.atomic_max(LARGEST, tl.max(tl.abs(tl.load(X + at, at < n, other=0.0))))


@triton.jit
def to_fp8_kernel(X, LARGEST, OUT, n):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    scaled = tl.load(X + at, at < n) * (448.0 / tl.load(LARGEST))
    tl.store(OUT + at, tl.clamp(scaled, -448.0, 448.0).to(tl.float8e4nv), at < n)


def to_fp8(x):
    largest, out = x.new_zeros(1), torch.empty_like(x, dtype=torch.float8_e4m3fn)
    largest_kernel[blocks(x)](x, largest, len(x))
    to_fp8_kernel[blocks(x)](x, largest, out, len(x))
    return out, largest / 448


def plain_to_fp8(x):
    scale = x.abs().amax(0, keepdim=True) / 448
    return (x / scale).to(torch.float8_e4m3fn).double(), scale


@triton.jit
def exchange_kernel(NEW, STATE, OLD, n):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(OLD + at, tl.atomic_xchg(STATE + at, tl.load(NEW + at, at < n), at < n), at < n)


def exchange(new, state):
    exchange_kernel[blocks(new)](new, state, old := torch.empty_like(new), len(new))
    return state, old


@triton.jit
def embedding_kernel(TABLE, IDS, ROWS, tokens, D: tl.constexpr, BACKWARD: tl.constexpr):
    token, d = tl.program_id(0) * 16 + tl.arange(0, 16)[:, None], tl.arange(0, D)[None, :]
    live = token < tokens
    chosen = TABLE + tl.load(IDS + token, live, other=0) * D + d
    if BACKWARD:
        tl.atomic_add(chosen, tl.load(ROWS + token * D + d, live), live)
    else:
        tl.store(ROWS + token * D + d, tl.load(chosen, live), live)


def embedding(table, ids):
    rows = table.new_empty(len(ids), table.shape[1])
    embedding_kernel[(triton.cdiv(len(ids), 16),)](table, ids, rows, *rows.shape, False)
    return rows


def embedding_backward(rows, ids):
    table = rows.new_zeros(10, rows.shape[1])
    embedding_kernel[(triton.cdiv(len(ids), 16),)](table, ids, rows, *rows.shape, True)
    return table


@triton.jit
def take_kernel(X, INDEX, OUT, n):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(OUT + at, tl.load(X + tl.load(INDEX + at, at < n, other=0), at < n), at < n)


def take(x, index):
    take_kernel[blocks(index)](x, index, out := x.new_empty(len(index)), len(index))
    return out


@triton.jit
def heat_kernel(X, Y, rows, cols):
    i = tl.program_id(0) * 16 + tl.arange(0, 16)[:, None]
    j = tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    inside, here = (i < rows) & (j < cols), X + i * cols + j
    total = tl.load(here, inside, other=0.0)
    total += tl.load(here - 1, inside & (j > 0), other=0.0)
    total += tl.load(here + 1, inside & (j < cols - 1), other=0.0)
    total += tl.load(here - cols, inside & (i > 0), other=0.0)
    total += tl.load(here + cols, inside & (i < rows - 1), other=0.0)
    tl.store(Y + i * cols + j, total / 5, inside)


def two_steps_of_heat(x):
    for _ in range(2):
        grid = triton.cdiv(len(x), 16), triton.cdiv(x.shape[1], 64)
        heat_kernel[grid](x, y := torch.empty_like(x), *x.shape)
        x = y
    return x


def plain_heat(x):
    cross = x.new_tensor([[[[0, 1, 0], [1, 1, 1], [0, 1, 0]]]]) / 5
    return functional.conv2d(functional.conv2d(x[None], cross, padding=1), cross, padding=1)[0]


@triton.jit
def causal_conv_kernel(X, W, Y, n, TAPS: tl.constexpr, BLOCK: tl.constexpr):
    channel, t = tl.program_id(0), tl.arange(0, BLOCK)
    acc = tl.zeros((BLOCK,), tl.float32)
    for back in tl.static_range(TAPS):
        x = tl.load(X + channel * n + t - back, (t >= back) & (t < n), other=0.0)
        acc += x * tl.load(W + channel * TAPS + TAPS - 1 - back)
    tl.store(Y + channel * n + t, acc, t < n)


def causal_conv(x, w):
    y, n = torch.empty_like(x), x.shape[1]
    causal_conv_kernel[(len(x),)](x, w, y, n, w.shape[1], triton.next_power_of_2(n))
    return y


@triton.jit
def transpose_kernel(X, Y, m, n, ROWS: tl.constexpr):
    i = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    j = tl.program_id(1) * 32 + tl.arange(0, 32)[None, :]
    inside = (i < m) & (j < n)
    tl.store(Y + j * m + i, tl.load(X + i * n + j, inside), inside)


def transpose(x, rows=32):
    m, n = x.shape
    transpose_kernel[triton.cdiv(m, rows), triton.cdiv(n, 32)](
        x, y := x.new_empty(n, m), m, n, rows
    )
    return y


def with_ids(*shape):
    return lambda: (torch.randn(shape), torch.randint(10, (400,)))


CASES = {
    "swiglu, allocated on cuda": Case(
        swiglu, halves((9, 500), (9, 500)), lambda gate, up: functional.silu(gate) * up
    ),
    "dropout from a seed": Case(dropout, normal(3000), dropout_by_the_same_mask),
    "adam": Case(adam, lambda: (*normal(3000, 3000, 3000)(), torch.rand(3000)), plain_adam),
    "fp8 with one scale": Case(to_fp8, normal(3000), plain_to_fp8),
    "exchange of floats": Case(exchange, normal(1500, 1500), lambda new, state: (new, state)),
    "embedding": Case(embedding, with_ids(10, 32), lambda table, ids: table[ids]),
    "embedding backward": Case(
        embedding_backward,
        with_ids(400, 32),
        lambda rows, ids: rows.new_zeros(10, 32).index_add(0, ids, rows),
    ),
    "permutation": Case(take, lambda: (torch.randn(9000), torch.randperm(9000)), torch.take),
    "stencil, twice": Case(two_steps_of_heat, normal((40, 150)), plain_heat),
    "causal convolution": Case(
        causal_conv,
        normal((12, 200), (12, 4)),
        lambda x, w: functional.conv1d(functional.pad(x, (3, 0)), w[:, None], groups=len(x)),
    ),
    "transpose": Case(transpose, halves((70, 100)), torch.t),
}
