"""`attention`: the forward and backward kernels as one differentiable function."""

from collections.abc import Sequence
from typing import Any

import torch

from tutorlib.kernels import checks
from tutorlib.kernels.attention_gradients import launch_backward
from tutorlib.kernels.operators import (
    are_plain,
    autocast,
    autocast_may_change,
    differentiable,
    gradient,
    needs_operator,
    registered,
)
from tutorlib.kernels.tiled_attention import launch_forward
from tutorlib.runtime.remembering import remembered


@remembered
def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    key_lengths: torch.Tensor | Sequence[int] | None = None,
    block_m: int | None = None,
    block_n: int | None = None,
    deterministic: bool = True,
) -> torch.Tensor:
    """softmax(q kᵀ · scale) v, on tensors of shape (batch, heads, length, head_dim).

    `k` and `v` may have fewer heads than `q`. `key_lengths` holds each sequence's number of valid
    keys. With `causal`, query i sees key j when j <= i + valid_keys - queries. A query that sees no
    key gives zeros. `block_m` and `block_n` set the query and key tile of the forward pass.
    Unless `deterministic`, the backward pass may add in any order, which is faster on Hopper.
    """
    options = bool(causal), checks.optional_scale(scale), block_m, block_n
    as_given = key_lengths is None and are_plain(q, k, v) and not autocast_may_change(q, k, v)
    if as_given and needs_operator(q, k, v):  # its launcher makes the checks, and is remembered
        return _eagerly(q, k, v, None, *options, bool(deterministic))[0]
    q, k, v = autocast(*checks.signs_resolved(q, k, v))
    checks.attention_shapes(q, k, v)
    checks.tile_sides(block_m=block_m, block_n=block_n)
    arguments = q, k, v, checks.key_lengths(key_lengths, k), *options
    if not needs_operator(q, k, v):
        return launch_forward(*arguments)
    return (_eagerly if are_plain(q, k, v) else _operator)(*arguments, bool(deterministic))[0]


def _one_for_each_query(q: torch.Tensor) -> torch.Tensor:
    return q.new_empty(q.shape[:3], dtype=torch.float32)


@remembered
def _launch_for_training(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    lengths: torch.Tensor | None,
    causal: bool,
    scale: float | None,
    block_m: int | None,
    block_n: int | None,
    deterministic: bool,  # which only `_save` needs
) -> tuple[torch.Tensor, torch.Tensor]:
    checks.attention_shapes(q, k, v)
    checks.tile_sides(block_m=block_m, block_n=block_n)
    lse = _one_for_each_query(q)
    return launch_forward(q, k, v, lengths, causal, scale, block_m, block_n, lse), lse


@registered("attention", lambda q, *_: (q.new_empty(q.shape), _one_for_each_query(q)))
def _operator(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    lengths: torch.Tensor | None,
    causal: bool,
    scale: float | None,
    block_m: int | None,
    block_n: int | None,
    deterministic: bool = True,
) -> tuple[torch.Tensor, torch.Tensor]:
    lengths = checks.key_lengths(lengths, k)
    return _launch_for_training(q, k, v, lengths, causal, scale, block_m, block_n, deterministic)


def _like_inputs(*saved: Any) -> tuple[torch.Tensor, ...]:
    return tuple(x.new_empty(x.shape) for x in saved[:3])


_backward_operator = gradient("attention_backward", _like_inputs)(launch_backward)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, torch.Tensor]) -> None:
    q, k, v, lengths, ctx.causal, ctx.scale, _, _, ctx.deterministic = inputs
    ctx.save_for_backward(q, k, v, *output, lengths)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)  # or autograd would fill a gradient for the log-sum-exp


def _backward(ctx: Any, dout: torch.Tensor | None, _: None) -> tuple[torch.Tensor | None, ...]:
    if dout is None:
        return (None,) * 9
    in_order = ctx.deterministic or torch.are_deterministic_algorithms_enabled()
    dq, dk, dv = _backward_operator(*ctx.saved_tensors, dout, ctx.causal, ctx.scale, in_order)
    return dq, dk, dv, *(None,) * 6


_eagerly = differentiable(_operator, _launch_for_training, _save, _backward)
