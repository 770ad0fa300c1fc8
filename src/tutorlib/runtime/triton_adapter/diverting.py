"""Takes launches away from the GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
from triton.runtime import jit
from triton.runtime.autotuner import Autotuner

from tutorlib.runtime.cards import on_the_card_of
from tutorlib.runtime.errors import KernelRuleError
from tutorlib.runtime.launches import Launch, tensors_in
from tutorlib.runtime.triton_adapter.helpers import forget_if_outdated
from tutorlib.runtime.triton_adapter.internals import explain, patched


@contextmanager
def divert(handler: Callable[[Launch], None], *, keep_cuda: bool = False) -> Iterator[None]:
    """Send every Triton launch to `handler`. With `keep_cuda`, those on CUDA tensors still run."""
    run, tune = jit.JITFunction.run, Autotuner.run

    def stays(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        return keep_cuda and any(t.is_cuda for t in tensors_in([*args, *kwargs.values()]))

    def diverted_run(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        forget_if_outdated(kernel)
        if stays(args, kwargs):
            try:
                with on_the_card_of(*args, *kwargs.values()):
                    return run(kernel, *args, grid=grid, warmup=warmup, **kwargs)
            except Exception as error:
                explain(error)
                raise
        options = {name: kwargs.pop(name) for name in list(kwargs) if name not in kernel.arg_names}
        bound = kernel.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = dict(bound.arguments)
        if not warmup:
            handler(Launch(kernel, _grid(grid, arguments), arguments, options))
        return None

    def first_config(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        if stays(args, kwargs):
            with on_the_card_of(*args, *kwargs.values()):
                return tune(tuner, *args, **kwargs)
        with patch.object(tuner, "configs", tuner.configs[:1]):  # tuning would need a GPU
            return tune(tuner, *args, **kwargs)

    with patched(jit.JITFunction, run=diverted_run), patched(Autotuner, run=first_config):
        yield


def _grid(grid: Any, arguments: dict[str, Any]) -> tuple[int, ...]:
    grid = grid(arguments) if callable(grid) else grid
    sequence = isinstance(grid, tuple | list) and 1 <= len(grid) <= 3
    if not sequence or not all(isinstance(n, int | np.integer) and n >= 0 for n in grid):
        raise KernelRuleError(
            f"A grid is a tuple of one to three whole numbers, as in kernel[(8,)]; got {grid!r}."
        )
    return tuple(int(n) for n in grid)
