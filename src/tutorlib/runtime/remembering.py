"""Checks and plans are worked out once for a kind of call. After that it only launches."""

import dataclasses
import enum
import threading
from collections.abc import Callable, Iterable
from functools import partial, update_wrapper
from types import FunctionType
from typing import Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch.autograd import forward_ad

from tutorlib.runtime.routines import Routine, noted
from tutorlib.runtime.routing import is_diverted
from tutorlib.runtime.triton_gate import require_triton

P = ParamSpec("P")
R = TypeVar("R")

MOST_KINDS = 512  # of call, for each launcher
_TENSORS = {torch.Tensor, torch.nn.Parameter}
_PLAIN = {type(None), bool, int, float, str, torch.dtype}


class _Kind(enum.Enum):
    """What is known of a kind of call that has no routine."""

    SEEN_ONCE = enum.auto()
    DOES_MORE = enum.auto()


class _Memory:
    """One launcher's kinds of call.

    Noting is slower than a call, so it waits until a kind comes a second time. But the layers of a
    model repeat each new length of a KV cache: if the last new kind was repeated, it does not wait.
    """

    def __init__(self) -> None:
        self.known: dict[Any, Routine | _Kind] = {}
        self.newest: Routine | _Kind = _Kind.SEEN_ONCE

    def learn(self, key: Any, call: Callable[[], Any], tensors: list[torch.Tensor]) -> Any:
        pays = key in self.known or (type(self.newest) is Routine and self.newest.was_repeated)
        # While a CUDA graph is captured, the checks that would wait for the GPU are left out.
        if not pays or _noting.locked() or torch.cuda.is_current_stream_capturing():
            self._keep(key, _Kind.SEEN_ONCE)
            return call()
        with _noting:
            result, routine = noted(call, tensors)
        self._keep(key, routine or _Kind.DOES_MORE)
        return result

    def _keep(self, key: Any, what: Routine | _Kind) -> None:
        if len(self.known) >= MOST_KINDS:
            self.known.clear()
        self.known[key] = self.newest = what


_memories: WeakKeyDictionary[Any, _Memory] = WeakKeyDictionary()
_noting = threading.Lock()
_thread = threading.local()


def remembered(launcher: Callable[P, R]) -> Callable[P, R]:
    """On a GPU, note what `launcher` does for a kind of call, and from then on only repeat that.

    Calls are of one kind if they differ only in their tensors' values and addresses, with the same
    alignment to 16 bytes. The launcher and its checks must go by nothing else. It may allocate,
    take views and launch Triton's or Gluon's kernels. If it does more to a tensor, such as copy it
    or read a value, it is simply called every time.
    """
    memory, is_observed = _Memory(), require_triton().is_observed

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_watched() or is_diverted() or is_observed():
            return launcher(*args, **kwargs)
        tensors: list[torch.Tensor] = []
        addresses: list[int] = []
        autocast = torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda")
        facts = [autocast, *kwargs]
        if not _describe((*args, *kwargs.values()), facts, tensors, addresses) or not tensors:
            return launcher(*args, **kwargs)
        if not hasattr(_thread, "has_context"):
            _give_thread_a_context(tensors[0].get_device())
        key = *facts, *map(addresses.index, addresses)  # which of them are at one address
        found = memory.known.get(key)
        if type(found) is Routine:
            return found.repeat(addresses)
        if found is _Kind.DOES_MORE:
            return launcher(*args, **kwargs)
        return memory.learn(key, partial(launcher, *args, **kwargs), tensors)

    # torch.compile counts recompilations by code object, so launchers must not share one.
    call.__code__ = call.__code__.replace(co_name=launcher.__name__)
    _memories[call] = memory
    return update_wrapper(call, launcher)


def is_remembered(value: Any) -> bool:
    return isinstance(value, FunctionType) and value in _memories


def forget() -> None:
    """For whoever changes how a launcher plans, as a test or a search for tiles may."""
    for memory in _memories.values():
        memory.known.clear()
        memory.newest = _Kind.SEEN_ONCE


def is_watched() -> bool:
    """Whether PyTorch's compiler, a dispatch mode or a transform is following the operators."""
    return (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
    )


def plain_address(x: torch.Tensor) -> int:
    """Where an ordinary tensor's values lie, just as they are. For any other, 0."""
    try:
        if type(x) not in _TENSORS or x.is_neg() or x.is_nested:
            return 0
        address = x.data_ptr()
        return 0 if address == x.storage_offset() * x.itemsize else address
    except RuntimeError:  # it has no storage
        return 0


def _give_thread_a_context(card: int) -> None:
    """A new thread has none, and Triton makes its descriptors before it sees to that."""
    if card == torch.cuda.current_device():  # changing to another card gives one anyway
        torch.cuda.set_device(card)
        _thread.has_context = True


def _describe(
    values: Iterable[Any], facts: list[Any], tensors: list[torch.Tensor], addresses: list[int]
) -> bool:
    """Add to the three lists. False if one of the values needs more than a routine can do."""
    for value in values:
        kind = type(value)
        if kind in _PLAIN:
            facts += kind, value  # 16 and 16.0 are equal, and only one is a tile's side
        elif kind in _TENSORS:
            if not value.is_cuda or (value.requires_grad and torch.is_grad_enabled()):
                return False
            if not (address := plain_address(value)):
                return False
            facts += value.shape, value.stride(), value.dtype, value.get_device(), address % 16
            tensors.append(value)
            addresses.append(address)
        elif dataclasses.is_dataclass(kind):
            facts.append(kind)
            fields = [getattr(value, name) for name in kind.__dataclass_fields__]
            if not _describe(fields, facts, tensors, addresses):
                return False
        else:
            return False
    return True
