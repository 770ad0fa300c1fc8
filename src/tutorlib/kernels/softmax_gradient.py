"""Softmax's backward pass: dx = scale · p · (dp − Σ p · dp), along each row."""

import torch
import triton
import triton.language as tl

from tutorlib.kernels.operators import gradient
from tutorlib.kernels.row_lanes import (
    Lanes,
    Layout,
    Rows,
    body_lanes,
    end_lanes,
    load_parts,
    own_rows,
    part_index,
    resident_columns,
    row_sum,
)
from tutorlib.kernels.row_plans import RowPlan, choose_plan
from tutorlib.kernels.rows import as_matrices
from tutorlib.runtime.remembering import remembered
from tutorlib.runtime.routing import running_on

_WIDEST_RESIDENT_ROW = 16_384  # half of the forward pass's, since two rows are held


@triton.jit
def load_pair(
    p_ptr: tl.tensor,
    dp_ptr: tl.tensor,
    lanes: "Lanes",
    CAUSAL: tl.constexpr,
    LAST_READ: tl.constexpr = False,
) -> tl.tuple:
    EVICT: tl.constexpr = "evict_first" if LAST_READ else ""
    p = tl.load(p_ptr + lanes.dense, lanes.read, other=0.0, eviction_policy=EVICT)
    dp = tl.load(dp_ptr + lanes.source, lanes.read, other=0.0, eviction_policy=EVICT)
    p, dp = p.to(tl.float32), dp.to(tl.float32)
    if CAUSAL:  # a wide load may have brought hidden ones along
        dp = tl.where(lanes.seen, dp, 0.0)
    return p, dp


@triton.jit
def store_gradient(
    dx_ptr: tl.tensor,
    lanes: "Lanes",
    dx: tl.tensor,
    CAUSAL: tl.constexpr,
    MAKE_ROOM: tl.constexpr = False,
) -> None:
    EVICT: tl.constexpr = "evict_first" if MAKE_ROOM else ""
    if CAUSAL:  # a hidden score has no gradient, even in a row whose weights are NaN
        dx = tl.where(lanes.seen, dx, 0.0)
    tl.store(dx_ptr + lanes.dense, dx, lanes.written, eviction_policy=EVICT)


@triton.jit
def weighted_mean(
    p_ptr: tl.tensor,
    dp_ptr: tl.tensor,
    rows: "Rows",
    CAUSAL: tl.constexpr,
    BLOCK: tl.constexpr,
    VECTOR: tl.constexpr,
    RAGGED: tl.constexpr,
) -> tl.tensor:
    mean = tl.zeros((), tl.float32)
    if RAGGED:
        p_ends, dp_ends = load_pair(p_ptr, dp_ptr, end_lanes(rows, VECTOR), CAUSAL)
    for start in range(0, rows.readable, BLOCK):
        p, dp = load_pair(p_ptr, dp_ptr, body_lanes(rows, start + tl.arange(0, BLOCK)), CAUSAL)
        mean += tl.sum(p * dp)
    if RAGGED:
        mean += tl.sum(p_ends * dp_ends)
    return mean


@triton.jit
def gradient_parts_kernel(
    p_ptr: tl.tensor,
    dp_ptr: tl.tensor,
    means_ptr: tl.tensor,
    layout: "Layout",
    CAUSAL: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    VECTOR: tl.constexpr,
    RAGGED: tl.constexpr,
) -> None:
    """The first read of a split row: each part's share of Σ p · dp."""
    rows = own_rows(layout, CAUSAL, ROWS, VECTOR, RAGGED)
    mean = weighted_mean(p_ptr, dp_ptr, rows, CAUSAL, BLOCK, VECTOR, RAGGED)
    tl.store(means_ptr + part_index(), mean)


@triton.jit
def softmax_gradient_kernel(
    p_ptr: tl.tensor,
    dp_ptr: tl.tensor,
    dx_ptr: tl.tensor,
    means_ptr: "tl.tensor | None",
    layout: "Layout",
    scale: tl.tensor,
    CAUSAL: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    VECTOR: tl.constexpr,
    RAGGED: tl.constexpr,
    RESIDENT: tl.constexpr,
    WIDTH: tl.constexpr,
    RUN: tl.constexpr,
) -> None:
    rows = own_rows(layout, CAUSAL, ROWS, VECTOR, RAGGED)
    if RAGGED:
        at_ends = end_lanes(rows, VECTOR)
        p_ends, dp_ends = load_pair(p_ptr, dp_ptr, at_ends, CAUSAL)

    if RESIDENT:
        offs = resident_columns(ROWS, BLOCK, RUN)
        lanes = body_lanes(rows, offs, used=offs < WIDTH)
        p, dp = load_pair(p_ptr, dp_ptr, lanes, CAUSAL)
        mean = row_sum(p * dp)
        if RAGGED:
            mean += row_sum(p_ends * dp_ends)
        store_gradient(dx_ptr, lanes, scale * p * (dp - mean), CAUSAL)
    else:
        if means_ptr is None:
            mean = weighted_mean(p_ptr, dp_ptr, rows, CAUSAL, BLOCK, VECTOR, RAGGED)
        else:
            mean = tl.sum(load_parts(means_ptr, 0.0))
        for start in range(0, rows.body, BLOCK):
            lanes = body_lanes(rows, start + tl.arange(0, BLOCK))
            p, dp = load_pair(p_ptr, dp_ptr, lanes, CAUSAL, LAST_READ=True)
            store_gradient(dx_ptr, lanes, scale * p * (dp - mean), CAUSAL, MAKE_ROOM=True)

    if RAGGED:
        store_gradient(dx_ptr, at_ends, scale * p_ends * (dp_ends - mean), CAUSAL)


@gradient("softmax_backward", lambda p, dp, scale, causal, to: p.new_empty(p.shape, dtype=to))
@remembered
def softmax_backward(
    p: torch.Tensor, dp: torch.Tensor, scale: float, causal: bool, to: torch.dtype
) -> torch.Tensor:
    """The gradient of the input, in dtype `to`, from the output `p` and its gradient."""
    dx = p.new_empty(p.shape, dtype=to)
    if dx.numel():
        dp = as_matrices(dp)
        launch_plan(p.contiguous(), dp, dx, scale, causal, choose_plan(dp, _WIDEST_RESIDENT_ROW))
    return dx


def launch_plan(
    p: torch.Tensor, dp: torch.Tensor, dx: torch.Tensor, scale: float, causal: bool, plan: RowPlan
) -> None:
    layout = plan.layout(dp)
    grid = _, parts = plan.grid(layout)
    means, options = None, {"CAUSAL": causal, **plan.options()}
    with running_on(p):
        if parts > 1:
            means = p.new_empty(grid, dtype=torch.float32)
            gradient_parts_kernel[grid](p, dp, means, layout, **options)
        options |= plan.resident_options()
        softmax_gradient_kernel[grid](p, dp, dx, means, layout, scale, **options)
