"""Scale, causal mask and softmax in one kernel."""

import math
from typing import Any

import torch
import triton
import triton.language as tl

from tutorlib.kernels import checks
from tutorlib.kernels.operators import are_plain, differentiable, needs_operator, registered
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
    row_max,
    row_sum,
)
from tutorlib.kernels.row_plans import RowPlan, choose_plan
from tutorlib.kernels.rows import as_matrices
from tutorlib.kernels.softmax_gradient import softmax_backward
from tutorlib.runtime.remembering import remembered
from tutorlib.runtime.routing import running_on

WIDEST_RESIDENT_ROW = 32_768  # as fp32, half of an SM's registers


@triton.jit
def load_scores(
    x_ptr: tl.tensor,
    lanes: "Lanes",
    SIGN: tl.constexpr,
    CAUSAL: tl.constexpr,
    LAST_READ: tl.constexpr = False,
) -> tl.tensor:
    EVICT: tl.constexpr = "evict_first" if LAST_READ else ""
    x = tl.load(x_ptr + lanes.source, lanes.read, other=-float("inf"), eviction_policy=EVICT)
    x = x.to(tl.float32)
    if CAUSAL or SIGN != 1:  # the sign of the scale, which is nearly always 1
        x = tl.where(lanes.seen, x * SIGN, -float("inf"))
    return x


@triton.jit
def add_tile(top: tl.tensor, total: tl.tensor, x: tl.tensor, scale_log2: tl.tensor) -> tl.tuple:
    new_top = tl.maximum(top, tl.max(x))
    shift = tl.where(new_top == -float("inf"), 0.0, new_top)  # inf - inf would be NaN
    total *= tl.exp2((top - shift) * scale_log2)
    total += tl.sum(tl.exp2((x - shift) * scale_log2))
    return new_top, total


@triton.jit
def top_and_total(
    x_ptr: tl.tensor,
    rows: "Rows",
    scale_log2: tl.tensor,
    SIGN: tl.constexpr,
    CAUSAL: tl.constexpr,
    BLOCK: tl.constexpr,
    VECTOR: tl.constexpr,
    RAGGED: tl.constexpr,
) -> tl.tuple:
    top = tl.full((), -float("inf"), tl.float32)
    total = tl.zeros((), tl.float32)
    if RAGGED:
        ends = load_scores(x_ptr, end_lanes(rows, VECTOR), SIGN, CAUSAL)
    for start in range(0, rows.readable, BLOCK):
        x = load_scores(x_ptr, body_lanes(rows, start + tl.arange(0, BLOCK)), SIGN, CAUSAL)
        top, total = add_tile(top, total, x, scale_log2)
    if RAGGED:
        top, total = add_tile(top, total, ends, scale_log2)
    return top, total


@triton.jit
def softmax_parts_kernel(
    x_ptr: tl.tensor,
    tops_ptr: tl.tensor,
    totals_ptr: tl.tensor,
    layout: "Layout",
    scale_log2: tl.tensor,
    SIGN: tl.constexpr,
    CAUSAL: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    VECTOR: tl.constexpr,
    RAGGED: tl.constexpr,
) -> None:
    """The first read of a split row: each part's own maximum and sum."""
    rows = own_rows(layout, CAUSAL, ROWS, VECTOR, RAGGED)
    top, total = top_and_total(x_ptr, rows, scale_log2, SIGN, CAUSAL, BLOCK, VECTOR, RAGGED)
    tl.store(tops_ptr + part_index(), top)
    tl.store(totals_ptr + part_index(), total)


@triton.jit
def softmax_kernel(
    x_ptr: tl.tensor,
    out_ptr: tl.tensor,
    tops_ptr: "tl.tensor | None",
    totals_ptr: "tl.tensor | None",
    layout: "Layout",
    scale_log2: tl.tensor,
    SIGN: tl.constexpr,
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
        ends = load_scores(x_ptr, at_ends, SIGN, CAUSAL)

    if RESIDENT:  # the rows fit in registers: one read
        offs = resident_columns(ROWS, BLOCK, RUN)
        lanes = body_lanes(rows, offs, used=offs < WIDTH)
        x = load_scores(x_ptr, lanes, SIGN, CAUSAL)
        top = row_max(x)
        if RAGGED:
            top = tl.maximum(top, row_max(ends))
        p = tl.where(offs < WIDTH, tl.exp2((x - top) * scale_log2), 0.0)
        total = row_sum(p)
        if RAGGED:
            total += row_sum(tl.exp2((ends - top) * scale_log2))
        tl.store(out_ptr + lanes.dense, p * (1.0 / total), lanes.written)
    else:  # one read for the maximum and the sum, and another for the result
        if tops_ptr is None:
            top, total = top_and_total(x_ptr, rows, scale_log2, SIGN, CAUSAL, BLOCK, VECTOR, RAGGED)
        else:
            tops = load_parts(tops_ptr, -float("inf"))
            top = tl.max(tops)
            total = tl.sum(load_parts(totals_ptr, 0.0) * tl.exp2((tops - top) * scale_log2))
        # L2 is told to drop what is done with, and so keeps the rows that await their second read.
        for start in range(0, rows.body, BLOCK):
            lanes = body_lanes(rows, start + tl.arange(0, BLOCK))
            x = load_scores(x_ptr, lanes, SIGN, CAUSAL, LAST_READ=True)
            p = tl.exp2((x - top) * scale_log2) * (1.0 / total)
            tl.store(out_ptr + lanes.dense, p, lanes.written, eviction_policy="evict_first")

    if RAGGED:
        p_ends = tl.exp2((ends - top) * scale_log2) * (1.0 / total)
        tl.store(out_ptr + at_ends.dense, p_ends, at_ends.written)


def split_scale(scale: float) -> tuple[float, float]:
    """`scale` as a sign, and a positive factor in base 2 that may follow the subtraction.

    (x - max) * scale is exact where x is near the maximum; x * scale - max * scale is not.
    """
    sign = math.copysign(1.0, scale) if scale else 0.0
    return sign, (abs(scale) or 1.0) * math.log2(math.e)


@remembered
def softmax(x: torch.Tensor, *, scale: float = 1.0, causal: bool = False) -> torch.Tensor:
    """Softmax of `x * scale` over the last axis.

    With `causal`, the last two axes are queries and keys, and query i sees key j when
    j <= i + keys - queries. A row with nothing but -inf to see is NaN, as in PyTorch.
    """
    (x,) = checks.signs_resolved(x)
    checks.softmax_shape(x, causal)
    widened = (x.is_cuda or x.is_meta) and torch.is_autocast_enabled("cuda")
    dtype = torch.float32 if widened else x.dtype
    run = (_eagerly if are_plain(x) else _operator) if needs_operator(x) else _launch
    out: torch.Tensor = run(x, checks.scale(scale), bool(causal), dtype)
    return out


@remembered
def _launch(x: torch.Tensor, scale: float, causal: bool, dtype: torch.dtype) -> torch.Tensor:
    out = x.new_empty(x.shape, dtype=dtype)
    if out.numel():
        x = as_matrices(x)
        launch_plan(x, out, scale, causal, choose_plan(x, WIDEST_RESIDENT_ROW))
    return out


def launch_plan(
    x: torch.Tensor, out: torch.Tensor, scale: float, causal: bool, plan: RowPlan
) -> None:
    sign, scale_log2 = split_scale(scale)
    layout = plan.layout(x)
    grid = _, parts = plan.grid(layout)
    tops = totals = None
    options = {"SIGN": sign, "CAUSAL": causal, **plan.options()}
    with running_on(x):
        if parts > 1:
            tops, totals = x.new_empty(2, *grid, dtype=torch.float32)
            softmax_parts_kernel[grid](x, tops, totals, layout, scale_log2, **options)
        options |= plan.resident_options()
        softmax_kernel[grid](x, out, tops, totals, layout, scale_log2, **options)


@registered("softmax", lambda x, scale, causal, dtype: x.new_empty(x.shape, dtype=dtype))
def _operator(x: torch.Tensor, scale: float, causal: bool, dtype: torch.dtype) -> torch.Tensor:
    checks.tensors(x=x)
    return _launch(x, scale, causal, dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    x, scale, causal, _ = inputs
    ctx.options = scale, causal, x.dtype
    ctx.save_for_backward(output)


def _backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    return softmax_backward(*ctx.saved_tensors, grad, *ctx.options), None, None, None


_eagerly = differentiable(_operator, _launch, _save, _backward)
