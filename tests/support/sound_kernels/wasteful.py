"""Twins of the sound kernels: each gives the same values, and has one costly habit."""

from dataclasses import replace
from functools import partial

import torch
import triton
import triton.language as tl

from . import elementwise, matmuls, norms, reductions
from .case import Case, halves, normal
from .elementwise import blocks


@triton.jit
def map_kernel(X, OTHER, Y, n, period, HOW: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    x = tl.load(X + at, at < n).to(tl.float32)
    if HOW == "silu":
        y = x * tl.sigmoid(x)
    elif HOW == "add":
        y = x + tl.load(OTHER + at % period, at < n)
    else:
        y = x * tl.load(OTHER + at % period, at < n)
    tl.store(Y + at, y, at < n)


def apply(how, x, other=None, out=None):
    out = torch.empty_like(x) if out is None else out
    map_kernel[blocks(x)](x, other, out, x.numel(), 1 if other is None else other.numel(), how)
    return out


def unfused_swiglu(gate, up):
    return apply("multiply", apply("silu", gate), up)


def swiglu_in_two_sweeps(gate, up):
    out = apply("silu", gate)
    return apply("multiply", out, up, out)


@triton.jit
def scratch_kernel(GATE, UP, SCRATCH, OUT, n):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    gate = tl.load(GATE + at, at < n)
    tl.store(SCRATCH + at, gate * tl.sigmoid(gate), at < n)
    tl.debug_barrier()
    tl.store(OUT + at, tl.load(SCRATCH + at, at < n) * tl.load(UP + at, at < n), at < n)


def swiglu_through_scratch(gate, up):
    out = torch.empty_like(gate)
    scratch_kernel[blocks(gate)](gate, up, torch.empty_like(gate), out, gate.numel())
    return out


def gate_and_swiglu(gate, up):
    activated = apply("silu", gate)
    return activated, apply("multiply", activated, up)


def dequantize_then_multiply(x, codes, scales):
    w = apply("multiply", codes, scales, torch.empty_like(codes, dtype=x.dtype))
    return matmuls.linear(x, w)


def eight_bit_weights():
    x, scales = halves((16, 128), 128)()
    return x, torch.randint(-9, 9, (128, 128), dtype=torch.int8), scales


@triton.jit
def three_pass_kernel(X, W, B, Y, n, BLOCK: tl.constexpr):
    row, lanes = X + tl.program_id(0) * n, tl.arange(0, BLOCK)
    mean, variance = 0.0, 0.0
    for first in range(0, n, BLOCK):
        mean += tl.sum(tl.load(row + first + lanes, first + lanes < n, other=0.0)) / n
    for first in range(0, n, BLOCK):
        away = tl.load(row + first + lanes, first + lanes < n, other=mean) - mean
        variance += tl.sum(away * away) / n
    for first in range(0, n, BLOCK):
        cols = first + lanes
        unit = (tl.load(row + cols, cols < n) - mean) * tl.rsqrt(variance + 1e-5)
        y = unit * tl.load(W + cols, cols < n) + tl.load(B + cols, cols < n)
        tl.store(Y + tl.program_id(0) * n + cols, y, cols < n)


def three_pass_norm(x, w, b, block):
    three_pass_kernel[(len(x),)](x, w, b, y := torch.empty_like(x), len(w), block)
    return y


@triton.jit
def rms_step_kernel(X, W, SCALES, Y, N: tl.constexpr, MEASURE: tl.constexpr):
    row, cols = tl.program_id(0), tl.arange(0, N)
    x = tl.load(X + row * N + cols)
    if MEASURE:
        tl.store(SCALES + row, tl.rsqrt(tl.sum(x * x) / N + 1e-5))
    else:
        tl.store(Y + row * N + cols, x * tl.load(SCALES + row) * tl.load(W + cols))


def rms_norm_finished_by_pytorch(x, w):
    rms_step_kernel[(len(x),)](x, w, scales := x.new_empty(len(x)), None, len(w), True)
    return x * scales[:, None] * w


def rms_norm_in_two_launches(x, w):
    scales, y = x.new_empty(len(x)), torch.empty_like(x)
    for measure in (True, False):
        rms_step_kernel[(len(x),)](x, w, scales, y, len(w), measure)
    return y


@triton.jit
def accumulating_kernel(A, B, C, m, n, k):
    i, j = matmuls.tile_at(tl.program_id(0), n, 64)
    tile, inside = C + i * n + j, (i < m) & (j < n)
    for first in range(0, k, 32):
        step = matmuls.product(A, B, i, j, m, n, k, first, first + 32, 64)
        tl.store(tile, tl.load(tile, inside) + step, inside)


def matmul_summed_in_memory(a, b):
    c = a.new_zeros(len(a), b.shape[1])
    accumulating_kernel[(matmuls.tiles(*c.shape),)](a, b, c, *c.shape, len(b))
    return c


def matmul_by_elements(a, b):
    c = a.new_empty(len(a), len(b))
    one_element_kernel[c.shape](a, b, c, a.shape[1])
    return c


@triton.jit
def one_element_kernel(A, B, C, K: tl.constexpr):
    i, j, depth = tl.program_id(0), tl.program_id(1), tl.arange(0, K)
    total = tl.sum(tl.load(A + i * K + depth) * tl.load(B + j * K + depth))
    tl.store(C + i * tl.num_programs(1) + j, total)


@triton.jit
def down_a_column_kernel(X, OUT, ROWS: tl.constexpr):
    col = tl.program_id(0)
    tl.store(OUT + col, tl.sum(tl.load(X + tl.arange(0, ROWS) * tl.num_programs(0) + col)))


def sums_down_columns(x):
    down_a_column_kernel[(x.shape[1],)](x, out := x.new_empty(x.shape[1]), len(x))
    return out


@triton.jit
def atomic_each_kernel(X, OUT, n, COUNT: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    x = tl.load(X + at, at < n, other=0)
    if COUNT:
        tl.atomic_add(OUT + x, 1, at < n)
    else:
        tl.atomic_add(OUT + 0 * at, x, at < n)


def atomic_each(x, shape):
    atomic_each_kernel[blocks(x)](x, out := x.new_zeros(shape), len(x), bool(shape))
    return out


def twin(family, name, launcher, cause, **changes):
    return replace(family.CASES[name], launcher=launcher, cause=cause, **changes)


INTERMEDIATE = "intermediate written to memory"
UNFINISHED = "unfinished result kept in memory"
PYTORCH = "work left to PyTorch"
swiglu_twin = partial(twin, elementwise, "swiglu, allocated on cuda", inputs=normal(5000, 5000))
norm_twin = partial(twin, norms, "layer norm", inputs=normal((12, 300), 300, 300))
matmul_twin = partial(twin, matmuls, "persistent matmul", inputs=halves((100, 96), (96, 90)))
CASES = {
    "swiglu in two kernels": swiglu_twin(unfused_swiglu, INTERMEDIATE),
    "swiglu through a scratch buffer": swiglu_twin(swiglu_through_scratch, INTERMEDIATE),
    "swiglu in two sweeps over its result": swiglu_twin(swiglu_in_two_sweeps, UNFINISHED),
    "swiglu that reads back its other result": swiglu_twin(
        gate_and_swiglu,
        "result read back",
        reference=lambda gate, up: (gate * gate.sigmoid(), gate * gate.sigmoid() * up),
    ),
    "a norm finished by pytorch": Case(
        rms_norm_finished_by_pytorch, normal((12, 256), 256), norms.plain_rms_norm, PYTORCH
    ),
    "silu in pytorch": swiglu_twin(
        lambda gate, up: apply("multiply", torch.nn.functional.silu(gate), up), PYTORCH
    ),
    "bias after a matmul": twin(
        matmuls,
        "autotuned matmul with a bias",
        lambda a, b, bias: apply("add", matmuls.linear(a, b), bias),
        INTERMEDIATE,
    ),
    "weights dequantised into memory": Case(
        dequantize_then_multiply,
        eight_bit_weights,
        lambda x, codes, scales: x @ (codes * scales),
        INTERMEDIATE,
    ),
    "scores stored for a softmax": Case(
        lambda q, k: reductions.online_softmax(matmuls.persistent_matmul(q, k, programs=4)),
        lambda: (torch.randn(100, 32) / 8, torch.randn(32, 1100)),
        lambda q, k: (q @ k).softmax(1),
        INTERMEDIATE,
    ),
    "squares stored for a sum": Case(
        lambda x: reductions.atomic_sum(apply("multiply", x, x), 1024),
        normal(5000),
        lambda x: x @ x,
        INTERMEDIATE,
    ),
    "products summed by pytorch": Case(
        lambda x, y: apply("multiply", x, y).sum(1),
        normal((20, 300), (20, 300)),
        torch.linalg.vecdot,
        PYTORCH,
    ),
    "a copy for the sake of layout": norm_twin(
        norms.layer_norm, PYTORCH, inputs=lambda: (torch.randn(300, 12).T, *torch.randn(2, 300))
    ),
    "a whole row loaded three times": norm_twin(
        partial(three_pass_norm, block=512), "row read twice or more"
    ),
    "three loops over a short row": norm_twin(
        partial(three_pass_norm, block=128), "row read twice or more"
    ),
    "a norm in two launches": Case(
        rms_norm_in_two_launches, normal((12, 256), 256), norms.plain_rms_norm, "row read twice"
    ),
    "matmul with tiny tiles": matmul_twin(
        partial(matmuls.persistent_matmul, block=16, programs=42), "too little reuse"
    ),
    "matmul summed in memory": matmul_twin(
        matmul_summed_in_memory, UNFINISHED, inputs=normal((100, 96), (96, 90))
    ),
    "matmul with a program an element": Case(
        matmul_by_elements, normal((12, 64), (12, 64)), matmuls.with_transposed, "too little reuse"
    ),
    "transpose by single rows": twin(
        elementwise, "transpose", partial(elementwise.transpose, rows=1), "strided stores"
    ),
    "sums down columns": Case(
        sums_down_columns, normal((128, 40)), lambda x: x.sum(0), "strided loads"
    ),
    "sum with an atomic an element": twin(
        reductions,
        "sum by atomics",
        partial(atomic_each, shape=()),
        "too many atomics",
        inputs=lambda: (torch.randint(9, (5000,)).float(),),
    ),
    "histogram with an atomic an element": twin(
        reductions, "histogram", partial(atomic_each, shape=(64,)), "too many atomics"
    ),
}
