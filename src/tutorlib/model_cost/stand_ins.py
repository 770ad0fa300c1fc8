"""Meta tensors in place of a model's own, so that it runs with no values, memory or GPU.

Masks and positions decide branches in many models. So a stand-in keeps its values on the side if
they are small, and follow from nothing but constants, integer inputs and masks.

What would stay on the CPU beside a GPU, such as an optimizer's count of steps, stays real. Those
are the host's tensors, and work on them is not counted.
"""

import copy
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from tutorlib.model_cost.calls import nbytes, tensors
from tutorlib.model_cost.errors import CannotAnalyze, NeedsValues
from tutorlib.model_cost.lifetimes import Lifetimes

_MOST_KNOWN = 4 * 2**20  # bytes in one storage
_READERS = "tolist", "numpy", "__array__"


def _over(storage: Any, like: Tensor) -> Tensor:
    empty = torch.empty(0, dtype=like.dtype, device=storage.device)
    return empty.set_(storage, like.storage_offset(), like.shape, like.stride())


class StandIns(TorchFunctionMode):
    """Replaces every real tensor that an operator is given, and every device that it names.

    A tensor first goes through `adapt`, which may give it another type or a smaller batch.
    """

    def __init__(self, running: Callable[[], str], lifetimes: Lifetimes, training: bool) -> None:
        super().__init__()
        self.paused = False
        self.adapt: Callable[[Tensor], Tensor] = lambda x: x
        self._running, self._lifetimes, self._training = running, lifetimes, training
        # Both are by the id of a real tensor or storage, which is kept alive beside its twin.
        self._twins: dict[int, tuple[Tensor, Tensor]] = {}
        self._storages: dict[int, tuple[Any, Any]] = {}
        self._values: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._of_the_host: weakref.WeakSet[Any] = weakref.WeakSet()

    @contextmanager
    def aside(self) -> Iterator[None]:
        """What runs here is our own work, on real tensors, and is not counted."""
        before, self.paused = self.paused, True
        try:
            with torch._C.DisableTorchFunction():
                yield
        finally:
            self.paused = before

    def close(self) -> None:
        self._twins.clear()
        self._storages.clear()

    def is_on_the_host(self, x: Tensor) -> bool:
        return x.untyped_storage() in self._of_the_host

    def on_the_host(self, x: Tensor) -> Tensor:
        self._of_the_host.add(x.untyped_storage())
        return x

    def twin(self, x: Tensor) -> Tensor:
        """The same stand-in every time, so that it can gather a gradient."""
        if torch._C._functorch.is_functorch_wrapped_tensor(x):
            raise CannotAnalyze(
                "analyze cannot follow vmap, or torch.func's other transforms, in "
                f"{self._running()}. Write that part with a batch axis, or pass its result in."
            )
        with self.aside():
            if x.layout != torch.strided or x.is_nested or x.is_quantized:
                raise TypeError(
                    f"analyze takes dense tensors, and {self._running()} has a sparse, nested or "
                    "quantised one. Pad it, or analyse a dense copy."
                )
            if x.untyped_storage() in self._lifetimes or self.is_on_the_host(x):
                return x
            if id(x) not in self._twins:
                with torch.inference_mode(False), torch.no_grad():
                    self._twins[id(x)] = x, self._new_twin(x)
            return self._twins[id(x)][1]

    def _new_twin(self, real: Tensor) -> Tensor:
        if real.is_cpu and not real.ndim and real.is_floating_point() and not real.requires_grad:
            return self.on_the_host(real.clone())
        x = self.adapt(real)
        storage = x.untyped_storage()
        if id(storage) not in self._storages:
            self._storages[id(storage)] = (
                storage,
                torch.UntypedStorage(storage.nbytes(), device="meta"),
            )
            if not x.is_floating_point():
                self._learn(self._storages[id(storage)][1], x)
        twin = _over(self._storages[id(storage)][1], x)
        self._lifetimes.add_given(twin.untyped_storage(), nbytes(twin))
        twin.requires_grad_(real.requires_grad)
        if not self._training and real.is_leaf and real.grad is not None:  # for an optimizer
            twin.grad = self.twin(real.grad)
        return twin

    def _learn(self, storage: Any, real: Tensor) -> None:
        if not real.is_meta and real.untyped_storage().nbytes() <= _MOST_KNOWN:
            self._values[storage] = real.untyped_storage().cpu().clone()

    def adopt(self, x: Tensor) -> Tensor:
        """A stand-in with the values that a real tensor has now, and no other tie to it."""
        with self.aside():
            twin = _over(torch.UntypedStorage(x.untyped_storage().nbytes(), device="meta"), x)
            self._lifetimes.add(twin.untyped_storage(), "")
            self._learn(twin.untyped_storage(), x)
            return twin.requires_grad_(x.requires_grad)

    def knows(self, given: Any) -> bool:
        return all(x.is_cpu or x.untyped_storage() in self._values for x in tensors(given))

    def values_of(self, given: Any, wanted_for: str) -> Any:
        def real(x: Tensor) -> Tensor:
            return x if x.is_cpu else _over(self._values[x.untyped_storage()], x)

        if not self.knows(given):
            raise NeedsValues(
                f"analyze runs a model without values, and `{wanted_for}` in {self._running()} "
                "needs them: a branch or a shape depends on what a tensor holds. Analyse the parts "
                "that do not. If the tensor is a mask, pass one that has values, and not one on "
                "the meta device. To generate text, pass eos_token_id=None; for a mixture of "
                "experts, choose its grouped matmul."
            )
        return tree_map_only(Tensor, real, given)

    def forget_values(self, changed: list[Tensor]) -> None:
        for x in changed:
            self._values.pop(x.untyped_storage(), None)

    def follow(self, op: Any, args: Any, kwargs: dict[str, Any], results: list[Tensor]) -> None:
        """Give the results their values if the arguments' are known, or else forget them."""
        storages = [x.untyped_storage() for x in results]
        small = all(storage.nbytes() <= _MOST_KNOWN for storage in storages)
        certain = torch.Tag.nondeterministic_seeded not in op.tags and op.namespace == "aten"
        if not (small and certain and self.knows((args, kwargs))):
            return self.forget_values(results)
        args, kwargs = self.values_of((args, kwargs), "")
        found = op(*args, **kwargs | ({"device": "cpu"} if "device" in kwargs else {}))
        for result, storage, value in zip(results, storages, tensors(found), strict=False):
            if storage not in self._values:
                self._values[storage] = torch.UntypedStorage(storage.nbytes())
                _over(self._values[storage], result).copy_(value)
        return None

    def __torch_function__(self, fn: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(fn, "__name__", "")
        if self.paused:
            return fn(*args, **kwargs)
        if name in ("backward", "grad") and not self._training:
            raise CannotAnalyze("analyze counts a forward pass. For more, use analyze_step.")
        if isinstance(fn, torch._ops.HigherOrderOperator):
            raise CannotAnalyze(
                f"analyze cannot follow `{name}` in {self._running()}, which takes functions as "
                "its arguments. Analyse the function that it would call."
            )
        if name in ("tensor", "as_tensor") and not tensors((args, kwargs)):
            with self.aside():
                made = fn(*args, **kwargs | {"device": "cpu"})
                stays = not made.ndim and str(kwargs.get("device") or "cpu") == "cpu"
                return self.on_the_host(made) if stays else self.adopt(made)
        if self._training and name == "rand" and args in (([],), ((),)) and not kwargs:
            with self.aside():  # the draw that decides whether to drop a layer: the worst case
                return self.on_the_host(torch.ones((), device="cpu"))
        args, kwargs = tree_map_only(Tensor, self.twin, (args, kwargs))
        if name in _READERS:
            with self.aside():
                return fn(*self.values_of(args, name), **kwargs)
        if name == "cpu" and not args[0].is_floating_point() and self.knows(args):
            with self.aside():
                return self.on_the_host(self.values_of(args[0], name).clone())
        if name == "cuda":
            return args[0].to("meta")
        if name in ("cpu", "pin_memory", "__deepcopy__"):
            return args[0]
        if name == "to":
            args = ["meta" if isinstance(arg, str | torch.device) else arg for arg in args]
        return fn(*args, **kwargs | ({"device": "meta"} if "device" in kwargs else {}))

    def copied(self, value: Any) -> Any:
        """An input that the model may change, such as a KV cache, without the caller's changing."""
        if isinstance(value, PackedSequence):
            with self.aside():
                steps = self.on_the_host(value.batch_sizes.clone())
            return value._replace(data=self.twin(value.data), batch_sizes=steps)
        if isinstance(value, Tensor):
            twin = self.twin(value)
            with self.aside():
                if twin.is_meta and twin.dtype == value.dtype and _is_an_additive_mask(value):
                    self._learn(twin.untyped_storage(), value)
            return twin
        if callable(value):  # a module, say, which is put back as it was
            return value
        return copy.deepcopy(value)


def _is_an_additive_mask(x: Tensor) -> bool:
    if x.is_meta or not x.is_floating_point() or x.itemsize == 1 or x.nbytes > _MOST_KNOWN:
        return False
    return bool(x.isneginf().any() and (x.isneginf() | (x == 0)).all())
