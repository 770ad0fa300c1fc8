"""Where PyTorch chooses by the device, meta tensors are sent the way that a GPU's go.

That must happen before autograd sees an operator, and for calls from C++ too. So these are kernels
in PyTorch's dispatcher, under a key that it never uses. Only the analysing thread turns it on.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from tutorlib.model_cost import autocast
from tutorlib.model_cost.calls import arguments_by_name, tensors
from tutorlib.model_cost.flex import following_flex_attention
from tutorlib.model_cost.log import Log
from tutorlib.model_cost.optimizers import following_optimizers
from tutorlib.model_cost.rules import RECURRENT, is_fused_attention
from tutorlib.model_cost.whole_operators import run_whole

aten = torch.ops.aten
# It stands beside the GPU's autocast, and has no kernels.
_KEY = torch._C.DispatchKey.AutocastIPU  # type: ignore[attr-defined]
_OTHERWISE_ON_A_GPU = "dropout", "rms_norm", "_pad_packed_sequence", *RECURRENT
_current: ContextVar[tuple[Log, autocast.Autocast]] = ContextVar("analysis")


def _additive(mask: Tensor | None, q: Tensor) -> Tensor | None:
    if mask is None or mask.dtype != torch.bool:
        return mask
    return torch.where(mask, q.new_zeros(()), -torch.inf)


def _as_on_a_gpu(log: Log, op: Any, given: dict[str, Any]) -> Any:
    """The result of an operator that takes another way on a GPU. Otherwise None."""
    name = op.overloadpacket.__name__
    if name == "dropout" and given["train"] and 0 < given["p"] < 1:
        return aten.native_dropout(**given)[0]  # which also writes the mask
    if name == "scaled_dot_product_attention" and is_fused_attention(*tensors(given)):
        mask = _additive(given["attn_mask"], given["query"])
        return run_whole(log, op, given | {"attn_mask": mask})
    if name == "_pad_packed_sequence":  # which fills in the lengths by hand
        with patch.object(log, "host_allocates", True):
            return op.decompose(**given)
    return run_whole(log, op, given) if name in ("rms_norm", *RECURRENT) else None


def _kernel(op: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
    (log, casts), name = _current.get(), op.overloadpacket.__name__
    onward: Callable[..., Any] = partial(op.redispatch, keys.remove(_KEY))
    if log.stand_ins.paused:
        return onward(*args, **kwargs)
    given = arguments_by_name(op, args, kwargs)
    if name not in autocast.OPERATORS and name not in RECURRENT:
        result = _as_on_a_gpu(log, op, given)
        return onward(*args, **kwargs) if result is None else result
    given = casts.arguments(name, given)
    with casts.suspended():
        result = _as_on_a_gpu(log, op, given)
        return onward(**given) if result is None else result


@cache
def _kernels() -> tuple[torch.library.Library, ...]:
    """They last as long as these objects."""
    rest, ours = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    rest.fallback(torch.library.fallthrough_kernel, _KEY.name)
    for name in (*autocast.OPERATORS, *_OTHERWISE_ON_A_GPU):
        packet = getattr(aten, name)
        for op in (getattr(packet, overload) for overload in packet.overloads()):
            is_cast = torch._C._dispatch_has_kernel(op.name()) and op.has_kernel_for_dispatch_key(
                torch._C.DispatchKey.AutocastCUDA
            )
            if is_cast or name in _OTHERWISE_ON_A_GPU:
                ours.impl(op, partial(_kernel, op), _KEY.name, with_keyset=True)
    return rest, ours


@contextmanager
def as_on_a_gpu(log: Log) -> Iterator[None]:
    _kernels()
    casts = autocast.Autocast()
    token = _current.set((log, casts))
    try:
        with (
            torch._C._IncludeDispatchKeyGuard(_KEY),
            torch._C._SetExcludeDispatchKeyGuard(_KEY, False),
            casts.switches(),
            following_flex_attention(log, casts),
            following_optimizers(log),
        ):
            yield
    finally:
        _current.reset(token)
