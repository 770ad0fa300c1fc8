"""Which roof a matmul or a convolution runs on. For fp32 that is a setting of PyTorch's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


def _settings() -> dict[str, Any]:
    cudnn: Any = torch.backends.cudnn
    return {"matmul": torch.backends.cuda.matmul, "convolution": cudnn.conv}


def precision_of(x: torch.Tensor, kind: str = "") -> str:
    """fp64 has no roof of its own here, and gets that of fp32."""
    if x.itemsize == 2:
        return "bf16" if x.dtype == torch.bfloat16 else "fp16"
    allowed = kind in _settings() and _settings()[kind].fp32_precision == "tf32"
    return "tf32" if allowed and x.itemsize == 4 else "fp32"


@contextmanager
def patch_precision(**wanted: str) -> Iterator[None]:
    """Set "tf32" or "ieee" for each kind that is named, and put the user's choice back after."""
    before = {kind: _settings()[kind].fp32_precision for kind in wanted}
    try:
        for kind, value in wanted.items():
            _settings()[kind].fp32_precision = value
        yield
    finally:
        for kind, value in before.items():
            _settings()[kind].fp32_precision = value
