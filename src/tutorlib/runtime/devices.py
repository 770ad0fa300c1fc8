"""Lets a launcher that was written for a GPU run beside the interpreter."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tutorlib.runtime.whereabouts import Line, is_theirs, running_line

_FACTORIES = (torch.empty, torch.empty_strided, torch.zeros, torch.ones, torch.full, torch.tensor)
_IS_CUDA = vars(torch._C.TensorBase)["is_cuda"].__get__


def _is_a_gpu(value: Any) -> bool:
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class Placing(TorchFunctionMode):
    """Sends what a launcher puts on "cuda" to `home`, if there is one, and notes two things.

    `on_host` has the storages that it made with no device, which a GPU could not reach.
    `addressed` has the tensors whose address it took, as for a table of pointers.
    """

    def __init__(self, home: torch.device | None) -> None:
        self.home = home
        self.on_host: dict[torch.UntypedStorage, Line] = {}
        self.addressed: list[torch.Tensor] = []

    def __torch_function__(self, fn: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if fn == _IS_CUDA and is_theirs(sys._getframe(1)):
            return True
        if fn is torch.Tensor.data_ptr:
            self.addressed.append(args[0])
        if self.home and fn is torch.Tensor.cuda:
            return args[0].to(self.home)
        if self.home and fn is torch.Tensor.to:
            args = [self.home if _is_a_gpu(arg) else arg for arg in args]
        if self.home and _is_a_gpu(kwargs.get("device")):
            kwargs["device"] = self.home
        result = fn(*args, **kwargs)
        if fn in _FACTORIES and kwargs.get("device") is None and result.device.type == "cpu":
            self.on_host[result.untyped_storage()] = running_line()
        return result


_active: list[Placing] = []


@contextmanager
def placing(home: torch.device | None = None) -> Iterator[Placing]:
    """With no GPU, `home` is the CPU by default."""
    mode = Placing(home or (None if torch.cuda.is_available() else torch.device("cpu")))
    _active.append(mode)
    try:
        with mode:
            yield mode
    finally:
        _active.pop()


def addressed() -> list[torch.Tensor]:
    return [tensor for mode in _active for tensor in mode.addressed]
