"""Runs a model on stand-ins, logs the operators that a GPU would be given, and leaves no trace."""

import gc
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from tutorlib.model_cost.errors import CannotAnalyze, is_about_meta
from tutorlib.model_cost.gpu_paths import as_on_a_gpu
from tutorlib.model_cost.lifetimes import Lifetimes
from tutorlib.model_cost.log import Log
from tutorlib.model_cost.modules import Modules, clear_caches
from tutorlib.model_cost.steps import Program
from tutorlib.runtime.interrupts import tidy_interrupts
from tutorlib.runtime.routing import INTERPRETER, taking_launches


@contextmanager
def _without_fast_paths() -> Iterator[None]:
    """They would hide operators, and nn.MultiheadAttention takes its own in some grad modes."""
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.compiler.set_stance("force_eager"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Using `torch.compile.*global hooks")
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)


@contextmanager
def _keeping_random_states() -> Iterator[None]:
    """Stand-ins draw nothing from PyTorch's generators, but a model may use others too."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


@contextmanager
def _naming_the_module(modules: Modules) -> Iterator[None]:
    """An error that is the stand-ins' doing becomes ours. The model's own is only added to."""
    try:
        yield
    except CannotAnalyze:
        raise
    except Exception as error:
        where = modules.where_it_was_raised(error)
        if not is_about_meta(error):
            error.add_note(f"analyze was running {where}.")
            raise
        raise CannotAnalyze(
            f"analyze runs a model on the meta device, and {where} cannot run there: "
            f"{str(error).splitlines()[0]:.200}\nAnalyse the other parts, or make this one a "
            "torch.library.custom_op, and give that a cost with tutorlib.set_cost."
        ) from error


def _run(run: Callable[[Log], Any], log: Log, training: bool) -> Program:
    with (
        _keeping_random_states(),
        _without_fast_paths(),
        _naming_the_module(log.modules),
        log.modules.watched(),
        torch.inference_mode(False),
        torch.set_grad_enabled(training),
        as_on_a_gpu(log),
        log.stand_ins,
        taking_launches(log.add_launch, INTERPRETER),
        log,
    ):
        result = run(log)
        kept = {block.value for block in log.lifetimes.alive()}
        del result  # only now, so that what it holds counted as kept
        return Program(log.steps, frozenset(kept | log.partly_replaced))


def _clean_up(lifetimes: Lifetimes) -> None:
    if lifetimes.alive():  # a stand-in has outlived the call
        clear_caches(lambda x: x.is_meta and x.untyped_storage() in lifetimes)
        gc.collect()


def capturing(model: Any, run: Callable[[Log], Any], *, training: bool = False) -> Program:
    """The steps of `run(log)`, in which `model` sees only stand-ins."""
    log = Log(Modules(model), training=training)
    try:
        with tidy_interrupts():
            program = _run(run, log, training)
    finally:
        log.stand_ins.close()
        _clean_up(log.lifetimes)
    if any(block.writes for block in log.lifetimes.alive()):
        warnings.warn(
            "The model kept a tensor outside its modules, as in a global cache. That tensor has no "
            "values, so clear the cache before you run the model.",
            stacklevel=4,
        )
    return program


def capture(model: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Program:
    """The steps of one call, with no gradients."""

    def call(log: Log) -> Any:
        copied = log.stand_ins.copied
        return model(*map(copied, args), **{name: copied(arg) for name, arg in kwargs.items()})

    return capturing(model, call)
