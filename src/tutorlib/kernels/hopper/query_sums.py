"""The fp32 sums into which the backward kernel adds dQ, and the small kernels before and after it.

The sums lie in pieces of 64 × 64, two for each tile of queries. Within a piece they lie as the
threads of a warp group hold them, so each thread moves 16 bytes at once, with no bank conflict.
"""

import torch
import triton
import triton.language as tl

from tutorlib.kernels.tiles import Tiled, by_pointers, load_tile, store_tile

SIDE = tl.constexpr(64)
PIECE = tl.constexpr(64 * 64)


@triton.jit
def prepare_kernel(
    out: "Tiled",
    dout: "Tiled",
    lse_ptr: tl.tensor,
    padded_ptr: tl.tensor,
    delta_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    heads: tl.tensor,
    queries: tl.tensor,
    BLOCK_M: tl.constexpr,
) -> None:
    pid, tiles = tl.program_id(0), tl.cdiv(queries, BLOCK_M)
    sequence, row = pid // tiles, pid % tiles * BLOCK_M
    corner, offs = (sequence // heads, sequence % heads, row, 0), tl.arange(0, BLOCK_M)
    out_tile = load_tile(out, corner, BLOCK_M, 2 * PIECE // BLOCK_M).to(tl.float32)
    dout_tile = load_tile(dout, corner, BLOCK_M, 2 * PIECE // BLOCK_M).to(tl.float32)
    lse_ptr += sequence.to(tl.int64) * queries + row
    lse = tl.load(lse_ptr + offs, mask=row + offs < queries, other=0.0)
    tl.store(padded_ptr + pid * BLOCK_M + offs, lse)
    tl.store(delta_ptr + pid * BLOCK_M + offs, tl.sum(out_tile * dout_tile, 1))
    tl.store(sums_ptr + pid.to(tl.int64) * 2 * PIECE + tl.arange(0, 2 * PIECE), 0.0)


@triton.jit
def finish_kernel(
    sums_ptr: tl.tensor,
    dq: "Tiled",
    heads: tl.tensor,
    queries: tl.tensor,
    scale: tl.tensor,
    BLOCK_M: tl.constexpr,
) -> None:
    number = tl.num_programs(0) - 1 - tl.program_id(0)  # the last sums are still in L2
    tiles = tl.cdiv(queries, BLOCK_M)
    sequence, row, col = number // 2 // tiles, number // 2 % tiles * BLOCK_M, 0
    if BLOCK_M == SIDE:  # a tile's two pieces lie side by side
        col += number % 2 * SIDE
    else:
        row += number % 2 * SIDE
    held = tl.load(sums_ptr + number.to(tl.int64) * PIECE + tl.arange(0, PIECE))
    piece = held.reshape(8, 4, 8, 4, 2, 2).permute(1, 4, 2, 0, 3, 5).reshape(SIDE, SIDE)
    store_tile(dq, (sequence // heads, sequence % heads, row, col), piece * scale)


def prepare(
    out: torch.Tensor, dout: torch.Tensor, lse: torch.Tensor, block_m: int
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Each query's log-sum-exp and delta, with every head padded to whole tiles, and sums of 0."""
    batch, heads, queries, _ = out.shape
    tiles = batch * heads * triton.cdiv(queries, block_m)
    padded, delta = lse.new_empty(tiles * block_m), lse.new_empty(tiles * block_m)
    sums = lse.new_empty(tiles * 2 * PIECE.value)
    prepare_kernel[(tiles,)](
        out=by_pointers(out),
        dout=by_pointers(dout),
        lse_ptr=lse,
        padded_ptr=padded,
        delta_ptr=delta,
        sums_ptr=sums,
        heads=heads,
        queries=queries,
        BLOCK_M=block_m,
        num_warps=8,
    )
    return padded, delta, sums


def finish(sums: torch.Tensor, dq: torch.Tensor, scale: float, block_m: int) -> None:
    finish_kernel[(len(sums) // PIECE.value,)](
        sums_ptr=sums,
        dq=by_pointers(dq),
        heads=dq.shape[1],
        queries=dq.shape[2],
        scale=scale,
        BLOCK_M=block_m,
    )
