"""A linear layer whose weight stays packed until it is in registers."""

import math
from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from tutorlib.kernels import checks
from tutorlib.kernels.operators import autocast, registered
from tutorlib.kernels.packed_weights import PackedWeight, unpack
from tutorlib.kernels.partial_sums import add_parts
from tutorlib.kernels.tiles import Tiled, by_pointers, dot, load_tile, store_tile, streamable, tiled
from tutorlib.models.units import KIB, ceil_div, power_of_two_at_least
from tutorlib.models.warp import LINE
from tutorlib.runtime.remembering import remembered
from tutorlib.runtime.routing import Target, running_on, target_for

_MOST_SPLITS = 16
_FEWEST_STEPS = 4  # in a split; with fewer, its pipeline never fills


@triton.jit(do_not_specialize=["row_tiles", "splits", "share", "steps"])
def packed_matmul_kernel(
    x: "Tiled",
    words: "Tiled",
    scales: "Tiled",
    sums: "Tiled",
    row_tiles: tl.tensor,
    splits: tl.tensor,
    share: tl.tensor,
    steps: tl.tensor,
    BITS: tl.constexpr,
    GROUP: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    pid = tl.program_id(0)
    row, split = pid % row_tiles * BLOCK_M, pid // row_tiles % splits
    col = pid // row_tiles // splits * BLOCK_N
    WORDS: tl.constexpr = BLOCK_K * BITS // 32
    GROUPS: tl.constexpr = (BLOCK_K + GROUP - 1) // GROUP

    # The product is transposed. Only the left operand of Hopper's tensor cores may come from
    # registers, where the weights are unpacked, and only the right one may be narrow.
    acc = tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
    for step in range(split * share, tl.minimum((split + 1) * share, steps)):
        x_tile = load_tile(x, (row, step * BLOCK_K), BLOCK_M, BLOCK_K)
        word_tile = load_tile(words, (col, step * WORDS), BLOCK_N, WORDS)
        scale = load_tile(scales, (step * BLOCK_K // GROUP, col), GROUPS, BLOCK_N).T
        integers = unpack(word_tile, BITS, x_tile.dtype).reshape(BLOCK_N, GROUPS, BLOCK_K // GROUPS)
        weights = (integers * scale[:, :, None]).reshape(BLOCK_N, BLOCK_K)
        # Given `acc` to add to, the assembler would wait for each 16 columns before the next.
        acc = tl.fma(dot(weights, x_tile.T), 1.0, acc)
    store_tile(sums, (split, row, col), acc.T)


@dataclass(frozen=True, kw_only=True)
class PackedTile:
    block_m: int
    block_n: int
    block_k: int
    warps: int
    stages: int
    programs_an_sm: int


def choose_tile(rows: int, bits: int, group: int, itemsize: int, target: Target) -> PackedTile:
    """A step takes a whole line of each row of words, if the tile of `x` beside it stays small."""
    if itemsize == 4 or target.capability < (8, 0):  # no tensor cores
        return PackedTile(block_m=16, block_n=32, block_k=64, warps=4, stages=2, programs_an_sm=4)
    block_m = min(max(power_of_two_at_least(rows), 16), 128)
    roomy = target.shared_per_block >= 160 * KIB
    block_k = min(256 if roomy else 8 * LINE // bits, 16 * KIB // (block_m * itemsize))
    if block_k % group:
        block_k = math.gcd(block_k, group)  # so that a step has whole groups, or lies within one
    return PackedTile(
        block_m=block_m,
        block_n=128,
        block_k=block_k,
        warps=4 if roomy and block_m == 16 else 8,
        stages=3,
        programs_an_sm=2 if roomy and block_m < 128 else 1,
    )


def quantized_matmul(x: torch.Tensor, packed: PackedWeight) -> torch.Tensor:
    """`x @ packed.dequantize().T` for an `x` of (..., in), summed in fp32 and in a fixed order."""
    if not isinstance(packed, PackedWeight):
        raise TypeError(f"packed must be a result of quantize, got {type(packed).__name__}")
    x, scales = autocast(*checks.signs_resolved(x, packed.scales))
    arguments = x, packed.words, scales, packed.bits, packed.group
    checks.packed_shapes(*arguments)
    out: torch.Tensor = (_operator if torch.compiler.is_compiling() else _launch)(*arguments)
    return out


def _like_result(x: torch.Tensor, words: torch.Tensor, *_: object) -> torch.Tensor:
    return x.new_empty(*x.shape[:-1], words.shape[0])


@registered("quantized_matmul", _like_result)
def _operator(
    x: torch.Tensor, words: torch.Tensor, scales: torch.Tensor, bits: int, group: int
) -> torch.Tensor:
    return quantized_matmul(x, PackedWeight(words, scales, bits, group))


@remembered
def _launch(
    x: torch.Tensor, words: torch.Tensor, scales: torch.Tensor, bits: int, group: int
) -> torch.Tensor:
    m, n, k = math.prod(x.shape[:-1]), len(words), x.shape[-1]
    if 0 in (m, n, k):
        return x.new_zeros(*x.shape[:-1], n)
    target = target_for(x)
    tile = choose_tile(m, bits, group, x.element_size(), target)
    row_tiles, steps = ceil_div(m, tile.block_m), ceil_div(k, tile.block_k)
    programs = row_tiles * ceil_div(n, tile.block_n)
    room = tile.programs_an_sm * target.sms
    share = ceil_div(steps, max(min(room // programs, steps // _FEWEST_STEPS, _MOST_SPLITS), 1))
    splits = ceil_div(steps, share)
    out = _like_result(x, words)
    sums = out.view(1, m, n) if splits == 1 else x.new_empty(splits, m, n, dtype=torch.float32)
    with running_on(x):
        packed_matmul_kernel[(programs * splits,)](
            x=tiled(streamable(x.reshape(m, k)), tile.block_m, tile.block_k),
            words=tiled(words, tile.block_n, tile.block_k * bits // 32),
            scales=tiled(scales.T, ceil_div(tile.block_k, group), tile.block_n),
            sums=by_pointers(sums),
            row_tiles=row_tiles,
            splits=splits,
            share=share,
            steps=steps,
            BITS=bits,
            GROUP=group,
            BLOCK_M=tile.block_m,
            BLOCK_N=tile.block_n,
            BLOCK_K=tile.block_k,
            num_warps=tile.warps,
            num_stages=tile.stages,
        )
        if splits > 1:
            add_parts(sums, out)
    return out
