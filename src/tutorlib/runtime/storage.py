"""Tensors that hold no values in memory, which is the only place where a kernel can look."""

import torch


def require_memory(name: str, x: torch.Tensor) -> None:
    if not _has_memory(x):
        raise TypeError(
            f"{name} has no memory of its own for a kernel to read, as with a tensor inside "
            "torch.vmap, a fake one, or a wrapper such as DTensor. Pass a plain tensor."
        )


def _has_memory(x: torch.Tensor) -> bool:
    """A meta tensor counts, since launches are planned on those, and so does an empty one."""
    try:
        starts_at_null = x.data_ptr() == x.storage_offset() * x.element_size()
    except RuntimeError:
        return False
    return not starts_at_null or x.is_meta or not x.numel()
