"""Takes launches away from the GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
from triton.runtime import jit
from triton.runtime.autotuner import Autotuner

from tutorlib.runtime.cards import on_the_card_of
from tutorlib.runtime.conditions import in_force
from tutorlib.runtime.errors import KernelRuleError
from tutorlib.runtime.launches import Launch, tensors_in
from tutorlib.runtime.triton_adapter.helpers import forget_if_outdated
from tutorlib.runtime.triton_adapter.internals import explain, patched

_TUNE = Autotuner.run


@contextmanager
def divert(handler: Callable[[Launch], None], *, keep_cuda: bool = False) -> Iterator[None]:
    """Send every Triton launch to `handler`. With `keep_cuda`, those on CUDA tensors still run."""
    run, tune = jit.JITFunction.run, Autotuner.run
    configs: tuple[Any, ...] = ()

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
            handler(Launch(kernel, _grid(grid, arguments), arguments, options, configs))
        return None

    def diverted_tune(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal configs
        if stays(args, kwargs):
            with on_the_card_of(*args, *kwargs.values()):
                return tune(tuner, *args, **kwargs)
        configs = _candidates(tuner, args, kwargs)
        try:
            with patch.dict(vars(tuner), _settings_for(configs[0], tuner)):
                result = _TUNE(tuner, *args, **kwargs)
            tuner.best_config = configs[0]
            return result
        finally:
            configs = ()

    with patched(jit.JITFunction, run=diverted_run), patched(Autotuner, run=diverted_tune):
        yield


def _candidates(tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """The configurations that are left after pruning, with the one that is to win first."""
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    left = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
    chosen = in_force().config
    return tuple(sorted(left, key=lambda config: (tuner.base_fn.__code__, config) != chosen))


def _settings_for(winner: Any, tuner: Any) -> dict[str, Any]:
    """What makes the tuner take this configuration, with no GPU to time it on."""
    if not in_force().tuning or len(tuner.configs) == 1:
        return {"configs": [winner]}
    return {
        "cache": {},
        "cache_results": False,
        "prune_configs": lambda kwargs: [winner, winner],  # Triton 3.9 gives a lone one no trial
        "do_bench": lambda trial, quantiles: trial() or quantiles,
    }


def _grid(grid: Any, arguments: dict[str, Any]) -> tuple[int, ...]:
    grid = grid(arguments) if callable(grid) else grid
    sequence = isinstance(grid, tuple | list) and 1 <= len(grid) <= 3
    if not sequence or not all(isinstance(n, int | np.integer) and n >= 0 for n in grid):
        tip = " Divide with triton.cdiv, since / gives a float." if "." in repr(grid) else ""
        raise KernelRuleError(
            "A grid is a tuple of one to three whole numbers, as in kernel[(8,)]; "
            f"got {grid!r}.{tip}"
        )
    return tuple(int(n) for n in grid)
