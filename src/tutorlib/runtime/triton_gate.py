"""The way to Triton, for code that must import where it is missing."""

import importlib
import importlib.util
import sys
import types
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

from tutorlib.runtime.errors import TESTED_TRITON, TritonUnavailable
from tutorlib.runtime.launches import Launch


def has_triton() -> bool:
    """One that tutorlib can work with."""
    try:
        require_triton()
    except TritonUnavailable:
        return False
    return True


def require_triton() -> types.ModuleType:
    """The adapter, or an error that says why this machine's Triton will not do."""
    if importlib.util.find_spec("triton") is None:
        raise TritonUnavailable(
            "This needs Triton, which is not installed. It runs on Linux, and on Windows under "
            "WSL2. Models, diagrams, recordings and analyze work without it."
        )
    try:
        return importlib.import_module("tutorlib.runtime.triton_adapter")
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
    from tutorlib.runtime import triton_adapter as adapter
else:
    adapter = _OnFirstUse()


def divert(
    handler: Callable[[Launch], None], *, keep_cuda: bool = False
) -> AbstractContextManager[Any]:
    """The adapter's `divert`. With a Triton that will not do, a launch raises the reason."""
    if has_triton():
        return adapter.divert(handler, keep_cuda=keep_cuda)
    if triton := sys.modules.get("triton"):
        return patch.object(triton.JITFunction, "run", lambda *args, **kwargs: require_triton())
    return nullcontext()
