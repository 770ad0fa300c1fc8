"""Masked loads and stores of a contiguous matrix, for the answers that multiply tiles."""

import triton
import triton.language as tl


@triton.jit
def get(ptr, rows, cols, height, width):
    inside = (rows[:, None] < height) & (cols[None, :] < width)
    return tl.load(ptr + rows[:, None] * width + cols[None, :], mask=inside, other=0.0)


@triton.jit
def put(ptr, rows, cols, height, width, tile):
    inside = (rows[:, None] < height) & (cols[None, :] < width)
    tl.store(ptr + rows[:, None].to(tl.int64) * width + cols[None, :], tile, mask=inside)


@triton.jit
def dot(a, b):
    return tl.dot(a, b, input_precision="ieee")


@triton.jit
def tile_of(index, BLOCK: tl.constexpr):
    return index * BLOCK + tl.arange(0, BLOCK)
