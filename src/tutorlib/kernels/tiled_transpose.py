"""Transpose: read a tile along its rows and write it along its columns."""

import torch
import triton
import triton.language as tl

from tutorlib.kernels import checks
from tutorlib.runtime.remembering import remembered
from tutorlib.runtime.routing import running_on


@triton.jit
def transpose_kernel(
    x_ptr: tl.tensor,
    out_ptr: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    stride_row: tl.tensor,
    stride_col: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    # A 1-D grid, because the other axes stop at 65,535. Offsets are 64-bit.
    pid = tl.program_id(0).to(tl.int64)
    tiles_down = tl.cdiv(rows, BLOCK)
    offs_m = pid % tiles_down * BLOCK + tl.arange(0, BLOCK)[:, None]
    offs_n = pid // tiles_down * BLOCK + tl.arange(0, BLOCK)[None, :]
    mask = (offs_m < rows) & (offs_n < cols)
    tile = tl.load(x_ptr + offs_m * stride_row + offs_n * stride_col, mask=mask)
    # The store is contiguous along the other axis, so Triton turns the tile in shared memory.
    tl.store(out_ptr + offs_n * rows + offs_m, tile, mask=mask)


@remembered
def transpose(x: torch.Tensor) -> torch.Tensor:
    """A contiguous copy of the matrix `x.T`."""
    (x,) = checks.signs_resolved(x)
    checks.tensors(2, x=x)
    checks.no_gradients(x=x)
    rows, cols = x.shape
    out = x.new_empty(cols, rows)
    if out.numel():
        block = 256 // x.element_size()  # runs of 256 bytes in both directions
        grid = (triton.cdiv(rows, block) * triton.cdiv(cols, block),)
        with running_on(x):
            transpose_kernel[grid](x, out, rows, cols, *x.stride(), BLOCK=block, num_warps=8)
    return out
