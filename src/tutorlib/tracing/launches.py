"""A kernel launch as plain data, and the way to Triton for code that must import without it."""

import importlib
import importlib.util
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch

from tutorlib.tracing.errors import TESTED_TRITON, TritonUnavailable
from tutorlib.tracing.memory import Access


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
    uses_tf32: bool = False  # on a GPU; the interpreter never does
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


def has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None


def require_triton() -> types.ModuleType:
    """The adapter, or an error that says why this machine's Triton will not do."""
    if not has_triton():
        raise TritonUnavailable(
            "This needs Triton, which is not installed. It runs on Linux, and on Windows under "
            "WSL2. Models, diagrams, recordings and analyze work without it."
        )
    try:
        return importlib.import_module("tutorlib.tracing.triton_adapter")
    except (ImportError, AttributeError) as error:
        version = getattr(sys.modules.get("triton"), "__version__", "?")
        raise TritonUnavailable(
            f"Triton {version} lacks a name that tutorlib relies on ({error}). tutorlib works with "
            f"Triton {' to '.join(TESTED_TRITON)}; PyTorch 2.11 brings the first of those."
        ) from error


class _OnFirstUse:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # tools that inspect a module's globals ask for such names
            raise AttributeError(name)
        return getattr(require_triton(), name)


if TYPE_CHECKING:
    from tutorlib.tracing import triton_adapter as adapter
else:
    adapter = _OnFirstUse()


def divert(
    handler: Callable[[Launch], None], *, keep_cuda: bool = False
) -> AbstractContextManager[None]:
    """The adapter's `divert`. With no Triton there are no launches, so there is nothing to do."""
    return adapter.divert(handler, keep_cuda=keep_cuda) if has_triton() else nullcontext()
