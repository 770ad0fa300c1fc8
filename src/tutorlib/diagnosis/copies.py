"""Copies of a caller's inputs, so that no instrument changes the originals."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tutorlib.runtime.storage import require_memory


def mapped(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value)
    if type(value) in (tuple, list):
        return type(value)(mapped(item, change) for item in value)
    return value


def copies(inputs: Sequence[Any], device: str | None = None) -> list[Any]:
    """With the same strides, alignment and sharing of storage, since those decide the traffic."""
    storages: dict[torch.UntypedStorage, torch.UntypedStorage] = {}

    def copy(x: torch.Tensor) -> torch.Tensor:
        require_memory("An input", x)
        old, place = x.untyped_storage(), device or x.device
        if old not in storages:
            storages[old] = torch.UntypedStorage(old.nbytes(), device=place)
            if place != "meta":
                storages[old].copy_(old)
        new = torch.empty(0, dtype=x.dtype, device=place)
        new.set_(storages[old], x.storage_offset(), x.shape, x.stride())
        new = new.conj() if x.is_conj() else new  # these two marks are not in the storage
        return torch._neg_view(new) if x.is_neg() else new

    return [mapped(value, copy) for value in inputs]
