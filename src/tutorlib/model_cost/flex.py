"""Flex attention as it runs once compiled: one kernel, which skips the blocks that are hidden."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn.attention import flex_attention

from tutorlib.model_cost.autocast import Autocast
from tutorlib.model_cost.calls import arguments_by_name, tensors
from tutorlib.model_cost.log import Log
from tutorlib.model_cost.whole_operators import run_whole


def _visible_share(log: Log, mask: tuple[Any, ...], scores: int) -> float:
    """All, if the mask's values are not known."""
    _, _, cut, _, full, *_, rows, cols, _ = mask
    counts = [log.stand_ins.twin(x) for x in tensors((cut, full))]
    with log.stand_ins.aside():
        if not log.stand_ins.knows(counts):
            return 1.0
        blocks = sum(x.sum(-1).double().mean() for x in log.stand_ins.values_of(counts, ""))
        return float(min(float(blocks) * rows * cols / scores, 1.0))


def _attend(log: Log, casts: Autocast, *arguments: Any) -> tuple[Tensor, ...]:
    q, k, v, _, mask, *_ = arguments
    op = torch.ops.aten.scaled_dot_product_attention
    given = casts.arguments(
        op.__name__, arguments_by_name(op.default, (q, k, v), {"enable_gqa": True})
    )
    out = run_whole(log, op.default, given, _visible_share(log, mask, q.shape[2] * k.shape[2]))
    statistics = q.new_empty(q.shape[:3], dtype=torch.float32)
    return out, statistics, statistics


def _mask_by_broadcasting(rule: Callable[..., Tensor], *sizes: int | None, **_: Any) -> Tensor:
    shape = [size or 1 for size in sizes[:4]]
    places = [torch.arange(n).view(-1, *[1] * (3 - axis)) for axis, n in enumerate(shape)]
    return rule(*places).expand(shape)


def following_flex_attention(log: Log, casts: Autocast) -> AbstractContextManager[Any]:
    """PyTorch makes the mask with vmap, in two places. The second only serves the backward pass."""
    return patch.multiple(
        flex_attention,
        flex_attention_hop=partial(_attend, log, casts),
        create_mask=_mask_by_broadcasting,
        _transpose_ordered=lambda *by_rows: by_rows,
        _validate_device=lambda *_: None,
        _FLEX_ATTENTION_DISABLE_COMPILE_DEBUG=True,
    )
