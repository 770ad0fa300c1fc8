"""Hands a matrix to a matmul in a form that Hopper's TMA engine can copy: as aligned rows."""

import torch
import triton
import triton.language as tl

from tutorlib.kernels.tiles import Tiled, by_pointers, describable, load_tile, store_tile, tiled
from tutorlib.models.units import ceil_div, power_of_two_at_least, round_up
from tutorlib.runtime.routing import target_for

_USES_THAT_PAY_FOR_A_COPY = 3000  # on an H100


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


def _is_flipped(x: torch.Tensor) -> bool:
    return x.stride(0) == 1 and (x.stride(1) != 1 or x.shape[1] == 1)


def aligned(x: torch.Tensor, uses: int) -> torch.Tensor:
    """`x`, or a copy that the TMA reads well. Each element takes part in `uses` products.

    It cannot read rows that are out of line by 16 bytes, and is slow if they start within a sector.
    """
    lying = x.T if _is_flipped(x) else x
    if not target_for(x).tma or x.element_size() != 2:
        return x
    in_sectors = lying.stride(0) * x.element_size() % 32 == 0
    if describable(lying) and (in_sectors or uses < _USES_THAT_PAY_FOR_A_COPY):
        return x
    copy = with_aligned_rows(lying)
    return copy.T if _is_flipped(x) else copy


def operand(x: torch.Tensor, rows: int, cols: int) -> tuple[Tiled, bool]:
    """`x` for `load_slab`, in slabs of (rows, cols), and whether it is FLIPPED.

    The columns of `weight.T` are the rows of `weight`, so that is passed in its place.
    """
    return (tiled(x.T, cols, rows), True) if _is_flipped(x) else (tiled(x, rows, cols), False)


@triton.jit
def load_slab(
    tensor: "Tiled", corner: tl.tuple, ROWS: tl.constexpr, COLS: tl.constexpr, FLIPPED: tl.constexpr
) -> tl.tensor:
    if FLIPPED:  # the tensor cores read a slab either way round
        slab = tl.trans(load_tile(tensor, (corner[1], corner[0]), COLS, ROWS))
    else:
        slab = load_tile(tensor, corner, ROWS, COLS)
    return slab
