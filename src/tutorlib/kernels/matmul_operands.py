"""Hands a matrix to a matmul in a form that Hopper's TMA engine can copy: as aligned rows."""

import torch
import triton
import triton.language as tl

from tutorlib.kernels.tiles import Tiled, by_pointers, describable, load_tile, store_tile, tiled
from tutorlib.models.units import ceil_div, power_of_two_at_least, round_up
from tutorlib.runtime.routing import target_for


@triton.jit
def copy_kernel(
    x: "Tiled", out: "Tiled", across: tl.tensor, ROWS: tl.constexpr, COLS: tl.constexpr
) -> None:
    corner = tl.program_id(0) // across * ROWS, tl.program_id(0) % across * COLS
    store_tile(out, corner, load_tile(x, corner, ROWS, COLS))


def with_aligned_rows(x: torch.Tensor) -> torch.Tensor:
    """A copy. Its padding is written too, which keeps the stores wide."""
    rows, cols = x.shape
    out = x.new_empty(rows, round_up(cols, 16))
    wide = min(power_of_two_at_least(out.shape[1]), 256)
    high, across = 2048 // wide, ceil_div(cols, wide)
    grid = (ceil_div(rows, high) * across,)
    copy_kernel[grid](by_pointers(x), by_pointers(out), across, ROWS=high, COLS=wide)
    return out[:, :cols]


def operand(x: torch.Tensor, rows: int, cols: int) -> tuple[Tiled, bool]:
    """`x` for `load_slab`, in slabs of (rows, cols), and whether it is FLIPPED.

    The columns of `weight.T` are the rows of `weight`, so that is passed in its place. Rows that
    are not aligned are copied once: each is read many times, and narrow loads are not pipelined.
    """
    flipped = x.stride(0) == 1 and (x.stride(1) != 1 or x.shape[1] == 1)
    if flipped:
        x, rows, cols = x.T, cols, rows
    if target_for(x).tma and x.element_size() == 2 and not describable(x):
        x = with_aligned_rows(x)
    return tiled(x, rows, cols), flipped


@triton.jit
def load_slab(
    tensor: "Tiled", corner: tl.tuple, ROWS: tl.constexpr, COLS: tl.constexpr, FLIPPED: tl.constexpr
) -> tl.tensor:
    if FLIPPED:  # the tensor cores read a slab either way round
        slab = tl.trans(load_tile(tensor, (corner[1], corner[0]), COLS, ROWS))
    else:
        slab = load_tile(tensor, corner, ROWS, COLS)
    return slab
