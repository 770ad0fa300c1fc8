"""How softmax shares its rows out among programs, in the forward pass and the backward."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from tutorlib.kernels.row_lanes import MOST_PARTS, Layout
from tutorlib.kernels.rows import row_tile
from tutorlib.models.units import ceil_div, round_up
from tutorlib.runtime.routing import target_for

_VECTOR = 8  # elements: 16 bytes of the narrowest type
_SMALLEST_TILE = 1024  # elements, since a GPU can start only so many programs a second
_TILE_OF_A_PART, _PARTS_AN_SM = 2048, 4


def _layout(x: torch.Tensor) -> Layout:
    (matrices, rows, cols), (matrix_stride, row_stride, col_stride) = x.shape, x.stride()
    gap = matrix_stride - rows * row_stride if matrices > 1 else 0
    return Layout(matrices * rows, rows, cols, row_stride, col_stride, gap or None, span=None)


@dataclass(frozen=True, kw_only=True)
class RowPlan:
    """A program takes `rows` rows, or one of a row's `parts`, in tiles of `block` columns.

    `vector` elements are loaded at once. `row_lanes` explains `ragged`, `width` and `run`.
    """

    block: int
    warps: int
    vector: int
    ragged: bool
    resident: bool
    rows: int = 1
    parts: int = 1
    width: int | None = None
    run: int | None = None

    def layout(self, x: torch.Tensor) -> Layout:
        span = round_up(ceil_div(x.shape[-1], self.parts), self.block) if self.parts > 1 else None
        return _layout(x)._replace(span=span)

    def grid(self, layout: Layout) -> tuple[int, int]:
        return ceil_div(layout.count, self.rows), ceil_div(layout.cols, layout.span or layout.cols)

    def options(self) -> dict[str, Any]:
        sizes = {"ROWS": self.rows, "BLOCK": self.block, "VECTOR": self.vector}
        return sizes | {"RAGGED": self.ragged, "num_warps": self.warps}

    def resident_options(self) -> dict[str, Any]:
        sizes = {"WIDTH": self.width or self.block, "RUN": self.run or self.block}
        return sizes | {"RESIDENT": self.resident}


def choose_plan(x: torch.Tensor, widest: int) -> RowPlan:
    """For the rows of `x`, which has three axes. Registers hold a row of up to `widest` columns."""
    count, _, cols, row_stride, col_stride, gap, _ = _layout(x)
    vector = math.gcd(_VECTOR, cols, row_stride, gap or 0)
    narrow = vector * x.element_size() < 16
    # A row can be cut only if it is as far out of line as its copy in a contiguous tensor.
    in_step = col_stride == 1 and math.gcd(_VECTOR, row_stride - cols, gap or 0) == _VECTOR
    ragged = narrow and in_step and cols >= _SMALLEST_TILE  # a short row is mostly ends
    if ragged:
        vector, narrow = _VECTOR, False
    plan = partial(RowPlan, vector=vector, ragged=ragged, resident=cols <= widest)

    if cols > widest:
        sms = target_for(x).sms
        if 2 * count <= sms:
            parts = min(_PARTS_AN_SM * sms // count, MOST_PARTS.value)
            return plan(block=_TILE_OF_A_PART, warps=4, parts=parts)
        # A block so large that few fit on an SM. Then L2 holds the rows in flight.
        return plan(block=16_384 if cols <= 65_536 else 32_768, warps=16)

    tile = row_tile(cols // vector * vector, widest)
    block = tile["BLOCK"]
    plan = partial(plan, block=block, warps=tile["num_warps"], rows=max(_SMALLEST_TILE // block, 1))
    if not narrow:
        return plan()
    # Narrow loads take many more instructions. So lanes past the row are dropped, by eighths of
    # the tile, and each thread takes at least four elements of a row.
    width = round_up(cols, ceil_div(block, 8))
    return plan(width=width, run=min(ceil_div(block * vector, 4), block))
