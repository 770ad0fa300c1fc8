"""Hands a matrix to a matmul in a form that Hopper's TMA engine can copy: as aligned rows."""

import torch
import triton
import triton.language as tl

from tutorlib.kernels.tiles import Tiled, by_pointers, describable, load_tile, store_tile, tiled
from tutorlib.models.units import ceil_div, power_of_two_at_least, round_up
from tutorlib.runtime.routing import target_for

# How many products an element must take part in, on an H100, before copying it saves time.
_USES_OF_A, _USES_OF_B = 4000, 2000


@triton.jit
def copy_kernel(
    x: "Tiled", out: "Tiled", across: tl.tensor, ROWS: tl.constexpr, COLS: tl.constexpr
) -> None:
    corner = tl.program_id(0) // across * ROWS, tl.program_id(0) % across * COLS
    store_tile(out, corner, load_tile(x, corner, ROWS, COLS))


def with_aligned_rows(x: torch.Tensor) -> torch.Tensor:
    """A copy, in which no row of a slab straddles two of L2's lines of 128 bytes.

    Its padding is written too, which keeps the stores wide.
    """
    rows, cols = x.shape
    out = x.new_empty(rows, round_up(cols, 64 if cols > 64 else 16))
    wide = min(power_of_two_at_least(out.shape[1]), 256)
    high, across = 2048 // wide, ceil_div(cols, wide)
    grid = (ceil_div(rows, high) * across,)
    copy_kernel[grid](by_pointers(x), by_pointers(out), across, ROWS=high, COLS=wide)
    return out[:, :cols]


def _is_flipped(x: torch.Tensor) -> bool:
    return x.stride(0) == 1 and (x.stride(1) != 1 or x.shape[1] == 1)


def _lying(x: torch.Tensor) -> torch.Tensor:
    return x.T if _is_flipped(x) else x


def _in_sectors(x: torch.Tensor) -> bool:
    return _lying(x).stride(0) * x.element_size() % 32 == 0


def _readable(x: torch.Tensor, copy_pays: bool) -> torch.Tensor:
    if describable(_lying(x)) and (_in_sectors(x) or not copy_pays):
        return x
    copy = with_aligned_rows(_lying(x))
    return copy.T if _is_flipped(x) else copy


def aligned(a: torch.Tensor, b: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The operands, or copies that the TMA reads well.

    It cannot read rows that are out of line by 16 bytes. Rows that start within a sector take more
    requests, which L2 has time for if only one operand makes them. B's slabs are the larger.
    """
    if not target_for(a).tma or a.element_size() != 2:
        return a, b
    b = _readable(b, copy_pays=len(a) >= _USES_OF_B)
    return _readable(a, copy_pays=b.shape[1] >= _USES_OF_A and not _in_sectors(b)), b


def operand(x: torch.Tensor, rows: int, cols: int) -> tuple[Tiled, bool]:
    """`x` for `load_slab` or `store_slab`, in slabs of (rows, cols), and whether it is FLIPPED.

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


@triton.jit
def store_slab(tensor: "Tiled", corner: tl.tuple, slab: tl.tensor, FLIPPED: tl.constexpr) -> None:
    if FLIPPED:
        store_tile(tensor, (corner[1], corner[0]), tl.trans(slab))
    else:
        store_tile(tensor, corner, slab)
