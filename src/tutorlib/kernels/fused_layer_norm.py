"""A residual add and a layer norm in one kernel. The sum never leaves the SM."""

import torch
import triton
import triton.language as tl

from tutorlib.kernels import checks
from tutorlib.kernels.operators import registered
from tutorlib.kernels.rows import as_matrices, row_tile
from tutorlib.runtime.remembering import remembered
from tutorlib.runtime.routing import running_on

_WIDEST_RESIDENT_ROW = 16_384


@triton.jit
def load_row(tensor: tl.tuple, offs: tl.tensor, cols: tl.tensor) -> tl.tensor:
    ptr, stride = tensor
    return tl.load(ptr + offs.to(tl.int64) * stride, mask=offs < cols, other=0.0).to(tl.float32)


@triton.jit
def add_layer_norm_kernel(
    x: tl.tuple,
    residual: tl.tuple,
    weight: tl.tuple,
    bias: tl.tuple,
    out_ptr: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    eps: tl.tensor,
    BLOCK: tl.constexpr,
    RESIDENT: tl.constexpr,
) -> None:
    """The first four arguments are each a pointer and its strides."""
    pid, offs = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    x_row = x[0] + pid // rows * x[1] + pid % rows * x[2], x[3]
    residual_row = residual[0] + pid // rows * residual[1] + pid % rows * residual[2], residual[3]
    out_ptr += pid * cols

    if RESIDENT:  # the row fits in registers: one read
        total = load_row(x_row, offs, cols) + load_row(residual_row, offs, cols)
        centred = tl.where(offs < cols, total - tl.sum(total) / cols, 0.0)
        normed = centred * tl.rsqrt(tl.sum(centred * centred) / cols + eps)
        out = normed * load_row(weight, offs, cols) + load_row(bias, offs, cols)
        tl.store(out_ptr + offs, out, mask=offs < cols)
    else:  # one read for the mean and the variance, merged tile by tile, and another for the result
        mean, squares = tl.zeros((), tl.float32), tl.zeros((), tl.float32)
        for start in range(0, cols, BLOCK):
            at, count = start + offs, tl.minimum(cols - start, BLOCK)
            total = load_row(x_row, at, cols) + load_row(residual_row, at, cols)
            own_mean = tl.sum(total) / count
            centred = tl.where(at < cols, total - own_mean, 0.0)
            gap, share = own_mean - mean, count / (start + count)
            squares += tl.sum(centred * centred) + gap * gap * share * start
            mean += gap * share
        for start in range(0, cols, BLOCK):
            at = start + offs
            total = load_row(x_row, at, cols) + load_row(residual_row, at, cols)
            normed = (total - mean) * tl.rsqrt(squares / cols + eps)
            out = normed * load_row(weight, at, cols) + load_row(bias, at, cols)
            tl.store(out_ptr + at, out, mask=at < cols)


@remembered
def add_layer_norm(
    x: torch.Tensor,
    residual: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor,
    eps: float = 1e-5,
) -> torch.Tensor:
    """`layer_norm(x + residual)` over the last axis. The sum is kept in fp32."""
    x, residual, weight, bias = checks.signs_resolved(x, residual, weight, bias)
    checks.layer_norm_shapes(x, residual, weight, bias, eps)
    if torch.compiler.is_compiling():
        compiled: torch.Tensor = _operator(x, residual, weight, bias, float(eps))
        return compiled
    out = x.new_empty(x.shape)
    if out.numel():
        x, residual = as_matrices(x), as_matrices(residual)
        matrices, rows, cols = x.shape
        with running_on(x):
            add_layer_norm_kernel[(matrices * rows,)](
                x=(x, *x.stride()),
                residual=(residual, *residual.stride()),
                weight=(weight, *weight.stride()),
                bias=(bias, *bias.stride()),
                out_ptr=out,
                rows=rows,
                cols=cols,
                eps=float(eps),
                **row_tile(cols, _WIDEST_RESIDENT_ROW),
            )
    return out


@registered("add_layer_norm")
def _operator(
    x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, eps: float
) -> torch.Tensor:
    return add_layer_norm(x, residual, weight, bias, eps)
