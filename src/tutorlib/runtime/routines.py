"""What one call of a launcher did, in a form that can be repeated on other tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tutorlib.runtime.triton_gate import adapter

_aten = torch.ops.aten
_EMPTY = {_aten.empty, _aten.empty_like, _aten.empty_strided, _aten.new_empty}
_ZEROS = {_aten.zeros, _aten.zeros_like, _aten.new_zeros}
# PyTorch's allocator gives each layer of a model the same addresses at every step.
_MOST_LAYERS = 128

Make = Callable[[], torch.Tensor]
Pick = Callable[[list[torch.Tensor]], Any]


@dataclass(slots=True)
class Routine:
    """Allocate, launch, and pick the result from what was allocated. It holds no tensor.

    Its buffers are the call's tensors, and after them those that it allocates.
    """

    card: int
    allocations: list[Make]
    launches_on: Callable[[tuple[int, ...], int], list[Callable[[], None]]]
    pick: Pick
    stream_of: Callable[[int], int]
    was_repeated: bool = False

    def repeat(self, addresses: list[int]) -> Any:
        """Run on the current stream. `addresses`, those of the call's tensors, is added to."""
        if torch._C._cuda_getDevice() != self.card:
            with torch.cuda.device(self.card):
                return self.repeat(addresses)
        made, self.was_repeated = [], True
        for make in self.allocations:
            made.append(tensor := make())
            addresses.append(tensor.data_ptr())
        for launch in self.launches_on(tuple(addresses), self.stream_of(self.card)):
            launch()
        return self.pick(made)


class _Buffers(TorchDispatchMode):
    """Follows a launcher's operators, to know which buffer each of its tensors is a view of."""

    def __init__(self, given: list[torch.Tensor]) -> None:
        super().__init__()
        self.buffers, self.given = list(given), len(given)
        self.allocations: list[Make] = []
        self.did_more = False  # than allocate, and take views
        # A tensor's id is its own only while it lives, so each is held here beside its buffer.
        self._homes = {id(x): (buffer, x) for buffer, x in enumerate(given)}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or PyTorch would import its compiler, which takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if op is _aten.as_strided.default and len(args) == 4:
            self.did_more = True  # its offset counts from the storage, and not from the tensor
        elif op.is_view:
            self._add_views(args[0], result if isinstance(result, list | tuple) else [result])
        elif op.overloadpacket in _EMPTY or op.overloadpacket in _ZEROS:
            self._add_buffer(result, zeroed=op.overloadpacket in _ZEROS)
        elif not (op.overloadpacket is _aten.fill_ and result.numel() == 0):
            self.did_more = True
        return result

    def _add_views(self, of: torch.Tensor, views: Sequence[torch.Tensor]) -> None:
        for view in views:
            if view.untyped_storage() is not of.untyped_storage():
                self.did_more = True  # `reshape` and its like may copy
            elif id(of) in self._homes:
                self._homes[id(view)] = self._homes[id(of)][0], view

    def _add_buffer(self, x: torch.Tensor, zeroed: bool) -> None:
        self._homes[id(x)] = len(self.buffers), x
        self.buffers.append(x)
        self.did_more |= x.device != self.buffers[0].device
        # This is how code from torch.compile allocates: on the current card, past the dispatcher.
        empty = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
        make = partial(empty, (*x.shape,), x.stride(), x.dtype)
        self.allocations.append((lambda: make().zero_()) if zeroed else make)

    def locate(self, x: torch.Tensor) -> tuple[int, int]:
        """Its buffer, and the bytes from there. A tensor from elsewhere is a `LookupError`."""
        buffer, _ = self._homes[id(x)]
        return buffer, x.data_ptr() - self.buffers[buffer].data_ptr()

    def picker(self, result: Any) -> Pick:
        if type(result) is tuple:
            picks = [self.picker(item) for item in result]
            return lambda made: tuple([pick(made) for pick in picks])
        if result is None:
            return lambda made: None
        buffer, _ = self.locate(result)
        whole, index = self.buffers[buffer], buffer - self.given
        if index < 0 or result.dtype != whole.dtype:
            raise LookupError("The result is not among the allocations.")
        if (layout := _layout(result)) == _layout(whole):
            return lambda made: made[index]
        return lambda made: made[index].as_strided(*layout)


def _layout(x: torch.Tensor) -> tuple[Any, ...]:
    return x.shape, x.stride(), x.storage_offset()


def noted(call: Callable[[], Any], given: list[torch.Tensor]) -> tuple[Any, Routine | None]:
    """The result of a call on the tensors `given`, and its routine, if all that it did fits one."""
    with adapter.watching() as launches, _Buffers(given) as buffers:
        result = call()
    if buffers.did_more or not launches:
        return result, None
    try:
        relaunches = [adapter.relauncher(launch, buffers.locate) for launch in launches]
        pick = buffers.picker(result)
    except (LookupError, AttributeError):
        return result, None

    @lru_cache(_MOST_LAYERS)
    def launches_on(addresses: tuple[int, ...], stream: int) -> list[Callable[[], None]]:
        return [relaunch(addresses, stream) for relaunch in relaunches]

    card = given[0].get_device()
    return result, Routine(card, buffers.allocations, launches_on, pick, adapter.stream_getter())
