"""Which elements a program of softmax takes, in the forward pass and the backward.

It takes several short rows, one long row, or a part of one. A load is 16 bytes wide only at an
aligned address, so a RAGGED row is cut in three: a body of whole, aligned vectors, and the few
elements before and after it, which are its ends.

One tensor, the source, may have any strides. The others are contiguous.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

MOST_PARTS = tl.constexpr(128)


class Layout(NamedTuple):
    """The source, as `count` rows of `cols` columns in matrices of `rows` rows.

    `gap` is what a step to the next matrix adds to a step to the next row, and `span` the columns
    in each part of a split row. Both are None where there is no such thing.
    """

    count: Any
    rows: Any
    cols: Any
    row_stride: Any
    col_stride: Any
    gap: Any
    span: Any


class Rows(NamedTuple):
    """A program's rows. `source` and `dense` are the offsets at which their bodies start.

    `head`, `body` and `tail` are lengths that add up to the row's, so `tail` is negative in a row
    that ends within its head. `seen` and `readable` count from the body's start.
    """

    source: Any
    dense: Any
    stride: Any
    head: Any
    body: Any
    tail: Any
    seen: Any
    readable: Any


class Lanes(NamedTuple):
    """A tile's offsets, and masks for what to load, what the row may see, and what to store."""

    source: Any
    dense: Any
    read: Any
    seen: Any
    written: Any


@triton.jit
def own_rows(
    layout: "Layout",
    CAUSAL: tl.constexpr,
    ROWS: tl.constexpr,
    VECTOR: tl.constexpr,
    RAGGED: tl.constexpr,
) -> "Rows":
    row, cols = tl.program_id(0), layout.cols
    if ROWS > 1:
        row = row.to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None, None]
        cols = tl.where(row < layout.count, cols, 0)
    source, dense, seen = row.to(tl.int64) * layout.row_stride, row.to(tl.int64) * layout.cols, cols
    if layout.gap is not None:
        source += (row // layout.rows).to(tl.int64) * layout.gap
    if CAUSAL:
        seen = tl.maximum((row % layout.rows).to(tl.int32) + 1 + cols - layout.rows, 0)
    if layout.span is not None:  # from here on, a part is just a shorter row
        first = tl.program_id(1).to(tl.int64) * layout.span
        source, dense = source + first * layout.col_stride, dense + first
        cols = tl.minimum(cols - first, layout.span).to(tl.int32)
        seen = tl.maximum(tl.minimum(seen - first, cols), 0).to(tl.int32)

    head = 0
    if RAGGED:
        head = (-dense & (VECTOR - 1)).to(tl.int32)
        source, dense, seen = source + head, dense + head, seen - head
    # Dividing and multiplying is how the compiler learns that a number is a multiple.
    source, dense = source // VECTOR * VECTOR, dense // VECTOR * VECTOR
    body = tl.maximum(cols - head, 0) // VECTOR * VECTOR
    readable = body
    if CAUSAL:  # a mask that ends on a multiple of 16 lets the loads stay wide
        readable = tl.minimum(tl.cdiv(seen, 16) * 16, body)
    return Rows(source, dense, layout.col_stride, head, body, cols - head - body, seen, readable)


@triton.jit
def body_lanes(rows: "Rows", offs: tl.tensor, used: tl.tensor = True) -> "Lanes":
    """A mask `used` that ends at a constant WIDTH lets the compiler drop the lanes past it."""
    source = rows.source + offs.to(tl.int64) * rows.stride
    read, seen = offs < rows.readable, offs < tl.minimum(rows.seen, rows.body)
    return Lanes(source, rows.dense + offs, read & used, seen & used, (offs < rows.body) & used)


@triton.jit
def resident_columns(ROWS: tl.constexpr, BLOCK: tl.constexpr, RUN: tl.constexpr) -> tl.tensor:
    """Several rows are folded into runs, and a warp's threads lie along a run and down the rows.

    So with a short RUN few threads share a row, and its sum takes few shuffles.
    """
    if ROWS > 1:
        offs = tl.arange(0, BLOCK // RUN)[None, :, None] * RUN + tl.arange(0, RUN)[None, None, :]
    else:
        offs = tl.arange(0, BLOCK)
    return offs


@triton.jit
def row_max(x: tl.tensor) -> tl.tensor:
    if len(x.shape) > 1:
        x = tl.max(x, 1, keep_dims=True)
    return tl.max(x, -1, keep_dims=len(x.shape) > 1)


@triton.jit
def row_sum(x: tl.tensor) -> tl.tensor:
    if len(x.shape) > 1:
        x = tl.sum(x, 1, keep_dims=True)
    return tl.sum(x, -1, keep_dims=len(x.shape) > 1)


@triton.jit
def end_lanes(rows: "Rows", VECTOR: tl.constexpr) -> "Lanes":
    """Half of these lanes lie before the body, and half after it."""
    lane = tl.arange(0, 2 * VECTOR) - VECTOR
    offs = tl.where(lane < 0, lane, rows.body + lane)
    inside = (lane >= -rows.head) & (lane < rows.tail)
    seen = inside & (offs < rows.seen)
    return Lanes(rows.source + offs, rows.dense + offs, seen, seen, inside)


@triton.jit
def part_index() -> tl.tensor:
    """Where this program's part stands among those of all the rows."""
    return tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)


@triton.jit
def load_parts(ptr: tl.tensor, other: tl.constexpr) -> tl.tensor:
    """The number that each part of this program's row has left at its `part_index`."""
    part, parts = tl.arange(0, MOST_PARTS), tl.num_programs(1)
    return tl.load(ptr + tl.program_id(0) * parts + part, mask=part < parts, other=other)
