"""A kernel launch as plain data, and what its programs did."""

import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from tutorlib.runtime.accesses import Access


@dataclass(frozen=True, eq=False)
class Launch:
    """One `kernel[grid](...)`. `options` holds `num_warps` and its like."""

    kernel: Any
    grid: tuple[int, ...]
    arguments: dict[str, Any]
    options: dict[str, Any]


@dataclass
class Work:
    """What the programs of a launch did. FLOPs outside `tl.dot` count element-wise operators."""

    accesses: list[Access] = field(default_factory=list)
    dot_flops: int = 0
    other_flops: int = 0
    # What a GPU would multiply in, unlike the interpreter: "fp16", "tf32", "tf32x3" or "fp32".
    dot_precisions: set[str] = field(default_factory=set)
    dot_depths: set[int] = field(default_factory=set)  # the inner dimensions of its tl.dots
    finished: int = 0  # programs
    helpers: set[types.FunctionType] = field(default_factory=set)  # jit functions that they called


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif type(value).__name__ == "TensorDescriptor":  # Triton's or Gluon's
        yield value.base
    elif isinstance(value, tuple | list):
        for item in value:
            yield from tensors_in(item)


def python_function(value: Any) -> types.FunctionType | None:
    """The function under `triton.jit`, `autotune` or `heuristics`; None for anything else."""
    triton = sys.modules.get("triton")
    if triton is None or not isinstance(value, triton.KernelInterface):
        return None
    while not isinstance(value, types.FunctionType):
        value = value.fn
    return value
