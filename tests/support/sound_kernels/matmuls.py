"""Matmuls: tiled, split, grouped, persistent and quantised."""

from functools import partial

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from .case import Case, halves, normal


@triton.jit
def product(A, B, i, j, m, n, k, start, stop, BLOCK: tl.constexpr):
    """The tile of rows `i` and columns `j`, summed from `start` to `stop`."""
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for first in range(start, stop, 32):
        depth = first + tl.arange(0, 32)
        a = tl.load(A + i * k + depth[None, :], (i < m) & (depth[None, :] < k), other=0.0)
        b = tl.load(B + depth[:, None] * n + j, (depth[:, None] < k) & (j < n), other=0.0)
        acc = tl.dot(a, b, acc)
    return acc


@triton.jit
def tile_at(number, n, BLOCK: tl.constexpr):
    across, side = tl.cdiv(n, BLOCK), tl.arange(0, BLOCK)
    return number // across * BLOCK + side[:, None], number % across * BLOCK + side[None, :]


def tiles(m, n, block=64):
    return triton.cdiv(m, block) * triton.cdiv(n, block)


@triton.autotune(
    [triton.Config({"BLOCK": 64}, num_stages=3), triton.Config({"BLOCK": 128}, num_warps=8)],
    key=["m", "n", "k"],
)
@triton.heuristics({"HAS_BIAS": lambda arguments: arguments["BIAS"] is not None})
@triton.jit
def linear_kernel(A, B, BIAS, C, m, n, k, BLOCK: tl.constexpr, HAS_BIAS: tl.constexpr):
    i, j = tile_at(tl.program_id(0), n, BLOCK)
    acc = product(A, B, i, j, m, n, k, 0, k, BLOCK)
    if HAS_BIAS:
        acc += tl.load(BIAS + j, j < n)
    tl.store(C + i * n + j, acc, (i < m) & (j < n))


def linear(a, b, bias=None):
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    linear_kernel[lambda meta: (tiles(m, n, meta["BLOCK"]),)](a, b, bias, c, m, n, k)
    return c


@triton.jit
def persistent_kernel(A, B, C, m, n, k, BLOCK: tl.constexpr):
    for number in range(
        tl.program_id(0), tl.cdiv(m, BLOCK) * tl.cdiv(n, BLOCK), tl.num_programs(0)
    ):
        i, j = tile_at(number, n, BLOCK)
        tl.store(C + i * n + j, product(A, B, i, j, m, n, k, 0, k, BLOCK), (i < m) & (j < n))


def persistent_matmul(a, b, block=64, programs=2):
    c = a.new_empty(len(a), b.shape[1])
    persistent_kernel[(programs,)](a, b, c, *c.shape, len(b), block)
    return c


@triton.jit
def split_k_kernel(A, B, C, m, n, k, DEPTH: tl.constexpr, ATOMIC: tl.constexpr):
    i, j = tile_at(tl.program_id(0), n, 64)
    split = tl.program_id(1)
    acc = product(A, B, i, j, m, n, k, split * DEPTH, (split + 1) * DEPTH, 64)
    if ATOMIC:
        tl.atomic_add(C + i * n + j, acc, (i < m) & (j < n))
    else:
        tl.store(C + (split * m + i) * n + j, acc, (i < m) & (j < n))


@triton.jit
def add_splits_kernel(PARTS, C, size, splits):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    acc = tl.zeros((1024,), tl.float32)
    for split in range(splits):
        acc += tl.load(PARTS + split * size + at, at < size)
    tl.store(C + at, acc, at < size)


def split_k(a, b, how):
    (m, k), n = a.shape, b.shape[1]
    splits, atomic = triton.cdiv(k, 128), how == "atomics"
    sums = torch.zeros(1 if atomic else splits, m, n, device=a.device)
    split_k_kernel[tiles(m, n), splits](a, b, sums, m, n, k, 128, atomic)
    if atomic:
        return sums[0].to(a.dtype)
    if how == "pytorch":
        return sums.sum(0).to(a.dtype)
    add_splits_kernel[(triton.cdiv(m * n, 1024),)](sums, c := a.new_empty(m, n), m * n, splits)
    return c


@triton.jit
def grouped_kernel(POINTERS, SIZES):
    group = tl.program_id(0)
    A = tl.load(POINTERS + 3 * group).to(tl.pointer_type(tl.float16))
    B = tl.load(POINTERS + 3 * group + 1).to(tl.pointer_type(tl.float16))
    C = tl.load(POINTERS + 3 * group + 2).to(tl.pointer_type(tl.float16))
    sizes = SIZES + 3 * group
    m, n, k = tl.load(sizes), tl.load(sizes + 1), tl.load(sizes + 2)
    for number in range(tl.program_id(1), tl.cdiv(m, 64) * tl.cdiv(n, 64), tl.num_programs(1)):
        i, j = tile_at(number, n, 64)
        tl.store(C + i * n + j, product(A, B, i, j, m, n, k, 0, k, 64), (i < m) & (j < n))


def grouped_matmul(*operands):
    pairs = zip(operands[::2], operands[1::2], strict=True)
    groups = [(a, b, a.new_empty(len(a), b.shape[1])) for a, b in pairs]
    table = partial(torch.tensor, device=operands[0].device)
    pointers = table([[x.data_ptr() for x in group] for group in groups])
    sizes = table([[*c.shape, len(b)] for _, b, c in groups], dtype=torch.int32)
    grouped_kernel[len(groups), 2](pointers, sizes)
    return [c for _, _, c in groups]


@triton.jit
def experts_kernel(X, W, ORDER, EXPERTS, Y, tokens, N: tl.constexpr, K: tl.constexpr):
    block, j = tl.program_id(0), tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    token = tl.load(ORDER + block * 16 + tl.arange(0, 16))[:, None]
    weights = W + (tl.load(EXPERTS + block) * N + j) * K
    acc = tl.zeros((16, 64), tl.float32)
    for first in range(0, K, 32):
        depth = first + tl.arange(0, 32)
        x = tl.load(X + token * K + depth[None, :], token < tokens, other=0.0)
        acc = tl.dot(x, tl.load(weights + depth[:, None]), acc)
    tl.store(Y + token * N + j, acc, token < tokens)


def mixture_of_experts(x, w, order, experts):
    y = x.new_empty(len(x), w.shape[1])
    experts_kernel[len(experts), w.shape[1] // 64](x, w, order, experts, y, len(x), *w.shape[1:])
    return y


def routed():
    return *halves((60, 64), (3, 128, 64))(), torch.randperm(64), torch.tensor([0, 1, 1, 2])


def plain_mixture(x, w, order, experts):
    chosen = experts[order.argsort()[: len(x)] // 16]
    return (w[chosen] @ x[:, :, None])[:, :, 0]


@triton.jit
def block_pointer_kernel(A, B, C, m, n, k):
    i, j = tl.program_id(0) * 64, tl.program_id(1) * 64
    a = tl.make_block_ptr(A, (m, k), (k, 1), (i, 0), (64, 32), (1, 0))
    b = tl.make_block_ptr(B, (k, n), (1, k), (0, j), (32, 64), (0, 1))
    acc = tl.zeros((64, 64), tl.float32)
    for _ in range(0, k, 32):
        left = tl.load(a, boundary_check=(0, 1), padding_option="zero")
        acc = tl.dot(left, tl.load(b, boundary_check=(0, 1), padding_option="zero"), acc)
        a, b = tl.advance(a, (0, 32)), tl.advance(b, (32, 0))
    c = tl.make_block_ptr(C, (m, n), (n, 1), (i, j), (64, 64), (1, 0))
    tl.store(c, acc.to(tl.float16), boundary_check=(0, 1))


def by_block_pointers(a, b):
    (m, k), n = a.shape, len(b)
    c = a.new_empty(m, n)
    block_pointer_kernel[triton.cdiv(m, 64), triton.cdiv(n, 64)](a, b, c, m, n, k)
    return c


@triton.jit
def descriptor_kernel(a, b, c, k):
    i, j = tl.program_id(0) * 64, tl.program_id(1) * 64
    acc = tl.zeros((64, 64), tl.float32)
    for depth in range(0, k, 64):
        acc = tl.dot(a.load([i, depth]), b.load([j, depth]).T, acc)
    c.store([i, j], acc.to(tl.float16))


def by_descriptors(a, b):
    c = a.new_empty(len(a), len(b))
    described = (TensorDescriptor.from_tensor(x, [64, 64]) for x in (a, b, c))
    descriptor_kernel[triton.cdiv(len(a), 64), triton.cdiv(len(b), 64)](*described, a.shape[1])
    return c


@triton.jit
def gemv_kernel(W, X, Y, k):
    row, acc = tl.program_id(0), tl.zeros((256,), tl.float32)
    for first in range(0, k, 256):
        at = first + tl.arange(0, 256)
        acc += tl.load(W + row * k + at, at < k, other=0.0) * tl.load(X + at, at < k, other=0.0)
    tl.store(Y + row, tl.sum(acc))


def gemv(w, x):
    gemv_kernel[(len(w),)](w, x, y := w.new_empty(len(w)), len(x))
    return y


@triton.jit
def four_bit_kernel(X, PACKED, SCALES, Y, m, N: tl.constexpr, K: tl.constexpr):
    i, j = tl.arange(0, 16)[:, None], tl.program_id(0) * 32 + tl.arange(0, 32)[None, :]
    acc = tl.zeros((16, 32), tl.float32)
    for first in range(0, K, 32):
        depth = first + tl.arange(0, 32)[:, None]
        codes = (tl.load(PACKED + depth // 8 * N + j) >> (depth % 8 * 4)) & 15
        w = (codes - 8) * tl.load(SCALES + j * (K // 64) + depth // 64)
        acc = tl.dot(tl.load(X + i * K + depth.T, i < m, other=0.0), w.to(tl.float16), acc)
    tl.store(Y + i * N + j, acc, i < m)


def four_bit_matmul(x, packed, scales):
    y = x.new_empty(len(x), len(scales))
    four_bit_kernel[(len(scales) // 32,)](x, packed, scales, y, *y.shape, x.shape[1])
    return y


def four_bit_weights():
    x, scales = halves((5, 256), (128, 4))()
    return x, torch.randint(-(2**31), 2**31, (32, 128), dtype=torch.int32), scales


def plain_four_bit_matmul(x, packed, scales):
    codes = (packed[:, None] >> 4 * torch.arange(8)[:, None] & 15).flatten(0, 1)
    return x @ ((codes - 8) * scales.T.repeat_interleave(64, 0))


def with_transposed(a, b):
    return a @ b.T


CASES = {
    "autotuned matmul with a bias": Case(
        linear, halves((200, 96), (96, 190), 190), lambda a, b, bias: a @ b + bias
    ),
    "two matmuls in a row": Case(
        lambda x, up, down: linear(linear(x, up), down),
        halves((130, 64), (64, 256), (256, 64)),
        lambda x, up, down: x @ up @ down,
    ),
    "persistent matmul": Case(persistent_matmul, halves((190, 32), (32, 250)), torch.matmul),
    **{
        f"split-K, summed by {how}": Case(
            partial(split_k, how=how), halves((60, 250), (250, 100)), torch.matmul
        )
        for how in ("atomics", "a second kernel", "pytorch")
    },
    "grouped matmul by a table of pointers": Case(
        grouped_matmul,
        halves((100, 64), (64, 128), (70, 40), (40, 60)),
        lambda a, b, c, d: [a @ b, c @ d],
    ),
    "mixture of experts": Case(mixture_of_experts, routed, plain_mixture),
    "block pointers": Case(by_block_pointers, halves((130, 80), (150, 80)), with_transposed),
    "tensor descriptors": Case(by_descriptors, halves((130, 80), (152, 80)), with_transposed),
    "matrix times vector": Case(gemv, normal((30, 700), 700), torch.mv),
    "matmul with 4-bit weights": Case(four_bit_matmul, four_bit_weights, plain_four_bit_matmul),
}
