"""Runs an operator on meta tensors, and mends what its result there has unlike a GPU's."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from tutorlib.model_cost.calls import is_channels_last

aten = torch.ops.aten
_CONVOLUTIONS = {aten.convolution.default: 0, aten.convolution_backward.default: 1}  # where x is
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def _in_channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=_CHANNELS_LAST.get(x.ndim, torch.contiguous_format))


def run_on_meta(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if op is aten._grouped_mm.default:  # meta takes only bf16, and a GPU any float
        in_bf16 = (x.bfloat16() for x in args[:2])
        return op(*in_bf16, *args[2:], **kwargs).to(args[0].dtype)
    if op.name().startswith(("aten::_foreach_", "aten::_fused_")) and not op._schema.returns:
        return None  # it works in place, and some such have no kernel for meta
    result = op(*args, **kwargs)
    if op in _CONVOLUTIONS and any(map(is_channels_last, args[_CONVOLUTIONS[op] :][:2])):
        return tree_map_only(Tensor, _in_channels_last, result)
    return result
