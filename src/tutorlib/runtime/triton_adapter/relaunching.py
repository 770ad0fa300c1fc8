"""Launches a compiled kernel again on other memory, without Triton's look at every argument."""

import copy
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from types import CellType, FunctionType
from typing import Any

import torch
import triton
from triton.runtime import jit

from tutorlib.runtime.launches import is_descriptor

# Which of a call's buffers a tensor lies in, and how many bytes from that one's address.
Locate = Callable[[torch.Tensor], tuple[int, int]]
# Makes one argument from the addresses of a call's buffers.
Fill = Callable[[Sequence[int]], Any]
Relaunch = Callable[[tuple[int, ...], int], Callable[[], None]]

_encoded = threading.local()


@dataclass(frozen=True)
class Launched:
    """A launch that has gone to the GPU."""

    kernel: Any
    compiled: Any
    grid: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@contextmanager
def watching() -> Iterator[list[Launched]]:
    """Collect this thread's launches, which run as usual. Only one thread may watch at a time."""
    run, watcher, seen = jit.JITFunction.run, threading.get_ident(), []

    def watched_run(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        compiled = run(kernel, *args, grid=grid, warmup=warmup, **kwargs)
        if threading.get_ident() == watcher and not warmup:
            seen.append(Launched(kernel, compiled, grid, args, kwargs))
        return compiled

    try:
        jit.JITFunction.run = watched_run  # by hand, to spare the work of `patched`
        yield seen
    finally:
        jit.JITFunction.run = run


def is_observed() -> bool:
    """Whether a profiler, such as Triton's Proton, has asked to be told of every launch."""
    hook = triton.knobs.runtime.launch_enter_hook
    return bool(getattr(hook, "calls", hook))


def stream_getter() -> Callable[[int], int]:
    """The function that gives the handle of a GPU's current stream."""
    getter: Callable[[int], int] = triton.runtime.driver.active.get_current_stream
    return getter


def relauncher(launched: Launched, locate: Locate) -> Relaunch:
    """From the buffers' addresses and a stream, the result makes a launch that holds no tensor.

    It raises `LookupError` or `AttributeError` for a launch that cannot be repeated so.
    """
    kernel, compiled = launched.kernel, launched.compiled
    given = dict(zip(kernel.arg_names, launched.args, strict=False)) | launched.kwargs
    arguments = {param.name: given.get(param.name, param.default) for param in kernel.params}
    grid = launched.grid(arguments) if callable(launched.grid) else launched.grid
    x, y, z = (*grid, 1, 1)[:3]
    constants, fills = _taken_apart(list(arguments.values()), locate)
    encode, launch = _in_two_steps(compiled.run)
    loaded = compiled.function, compiled.packed_metadata

    def bound(addresses: tuple[int, ...], stream: int, _kept_loaded: Any = compiled) -> Any:
        values = constants.copy()
        for position, fill in fills:
            values[position] = fill(addresses)
        encode(x, y, z, stream, *loaded, None, None, None, *values)  # with no hooks
        return partial(launch, *_encoded.arguments)

    return bound


@cache
def _in_two_steps(run: Any) -> tuple[Callable[..., None], Callable[..., None]]:
    """Triton's launcher cut in two: its Python, which fills `_encoded`, and its C function.

    The Python encodes each descriptor for the TMA engine, which takes longer than the launch.
    """
    if run.global_scratch_size or run.profile_scratch_size:
        raise LookupError("The launcher allocates memory of its own.")

    def keep(*arguments: Any) -> None:
        _encoded.arguments = arguments

    encode, launch = copy.copy(run), run.launch
    encode.launch = keep
    if isinstance(launch, FunctionType):  # a wrapper for descriptors, around the C function
        cells = dict(zip(launch.__code__.co_freevars, launch.__closure__ or (), strict=True))
        closure = tuple((cells | {"launcher": CellType(keep)}).values())
        launch, wrapper = cells["launcher"].cell_contents, launch
        encode.launch = FunctionType(wrapper.__code__, wrapper.__globals__, closure=closure)
    return encode, launch


def _taken_apart(values: Sequence[Any], locate: Locate) -> tuple[list[Any], list[tuple[int, Fill]]]:
    """The values with a gap wherever one holds an address, and what fills each gap."""
    constants, fills = list(values), []
    for position, value in enumerate(values):
        if type(value) is not int and (fill := _fill_for(value, locate)):
            constants[position] = None
            fills.append((position, fill))
    return constants, fills


def _fill_for(value: Any, locate: Locate) -> Fill | None:
    if hasattr(value, "data_ptr"):
        buffer, offset = locate(value)
        return lambda addresses: addresses[buffer] + offset
    if is_descriptor(value):
        return _descriptor_fill(value, *locate(value.base))
    if isinstance(value, tuple):
        constants, fills = _taken_apart(value, locate)
        return _tuple_fill(constants, fills) if fills else None
    return None


def _tuple_fill(constants: list[Any], fills: list[tuple[int, Fill]]) -> Fill:
    def fill_tuple(addresses: Sequence[int]) -> tuple[Any, ...]:
        values = constants.copy()
        for position, fill in fills:
            values[position] = fill(addresses)
        return tuple(values)

    return fill_tuple


class _Address(int):
    """All that a launch asks of the tensor in a descriptor."""

    data_ptr = int.__int__


def _descriptor_fill(descriptor: Any, buffer: int, offset: int) -> Fill:
    kind, fields = type(descriptor), vars(descriptor) | {"base": None}

    def fill_descriptor(addresses: Sequence[int]) -> Any:
        made = object.__new__(kind)  # the constructor would check the layout again
        made.__dict__ = {**fields, "base": _Address(addresses[buffer] + offset)}
        return made

    return fill_descriptor
