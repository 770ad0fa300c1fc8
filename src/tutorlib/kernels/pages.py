"""Reading a KV cache that may be kept in pages, which a table then puts in order."""

import triton
import triton.language as tl

from tutorlib.kernels.tiles import Tiled, load_tile


@triton.jit
def load_pages(
    pool: tl.tuple,
    table: tl.tuple,
    place: tl.tuple,
    PAGE: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> tl.tensor:
    batch, head, start = place
    table_ptr, table_shape, table_strides = table
    pool_ptr, shape, strides = pool
    table_ptr += batch.to(tl.int64) * table_strides[0]
    pool_ptr += head.to(tl.int64) * strides[1]

    token = (start + tl.arange(0, ROWS)).to(tl.uint32)  # which is quicker to divide
    entry, slot = (token // PAGE).to(tl.int64), (token % PAGE).to(tl.int64)
    page = tl.load(table_ptr + entry * table_strides[1], mask=entry < table_shape[1], other=0)
    page = tl.minimum(tl.maximum(page, 0), shape[0] - 1)  # in the pool, whatever the table holds
    rows = page.to(tl.int64) * strides[0] + slot * strides[2]
    cols = tl.arange(0, COLS)[None, :]
    ptrs = pool_ptr + rows[:, None] + cols.to(tl.int64) * strides[3]
    return tl.load(ptrs, mask=cols < shape[3], other=0.0)


@triton.jit
def load_cache(
    cache: "Tiled",
    table: "Tiled | None",
    place: tl.tuple,
    PAGE: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> tl.tensor:
    """A tile from `place` on, which is (sequence, head, token). Past the end it holds anything."""
    if table is None:
        tile = load_tile(cache, (place[0], place[1], place[2], 0), ROWS, COLS)
    else:
        tile = load_pages(cache, table, place, PAGE, ROWS, COLS)
    return tile
