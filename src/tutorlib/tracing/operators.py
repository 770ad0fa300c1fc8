"""What a launcher asks of PyTorch beside its kernels."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from tutorlib.runtime.guard import Refused
from tutorlib.runtime.launches import tensors_in

_ALLOCATORS = ("empty", "zeros", "ones", "full", "scalar_tensor")
_HARMLESS = ("zero_", "fill_.Scalar", "_unsafe_view")
_GATHERS = ("index", "index_select", "gather", "embedding", "take")
_SCATTERS = ("index_put", "index_copy", "index_add", "index_fill", "scatter", "scatter_add")
_LEFTOVER = 113  # in a tensor of integers
_READERS = ("numpy", "tolist", "item", "__array__", "__dlpack__")
_LARGEST_ALLOCATION = 2**26  # elements
_RULE = "In an answer PyTorch may only allocate and make views, and a kernel does the work."


def _storages(tensors: list[torch.Tensor]) -> set[torch.UntypedStorage]:
    return {x.untyped_storage() for x in tensors if x.layout == torch.strided}


@dataclass(frozen=True, eq=False)
class Operator:
    """One call. `read` and `written` count the elements of its largest argument and result.

    `sets_grad` marks autograd's own filling of `.grad`, a copy only since a trace holds the tensor.
    """

    name: str
    sources: set[torch.UntypedStorage]
    results: set[torch.UntypedStorage]
    read: int
    written: int
    nbytes: int
    sets_grad: bool

    @classmethod
    def of(cls, name: str, arguments: Any, result: Any) -> "Operator":
        given, made = list(tensors_in(arguments)), list(tensors_in(result))
        sources, results = _storages(given), _storages(made)
        if name in _GATHERS:  # of the first argument, these touch only what is picked
            given = given[1:] + made
        elif name in _SCATTERS:
            given = made = given[1:]
        node = torch._C._current_autograd_node()
        return cls(
            name,
            sources,
            results,
            read=max((x.numel() for x in given), default=0),
            written=max((x.numel() for x in made), default=0),
            nbytes=sum(x.numel() * x.element_size() for x in given + made),
            sets_grad=node is not None and node.name().endswith("AccumulateGrad"),
        )


def _refusal(name: str) -> Refused:
    message = f"This asks PyTorch to compute `{name.strip('_')}`. {_RULE}"
    if name in ("clone", "_to_copy", "copy_"):
        message += " A copy, as by .contiguous() or .to(), is a trip to memory too."
    return Refused(message)


class Operators(TorchDispatchMode):
    """Notes the `calls` that compute, the storages that were `made`, and those left `unset`.

    With `strict`, PyTorch may compute nothing. Whoever runs the kernels counts them in `launched`.
    """

    def __init__(self, strict: bool) -> None:
        super().__init__()
        self.strict, self.paused = strict, False
        self.launched = 0
        self.calls: list[Operator] = []
        self.made: set[torch.UntypedStorage] = set()
        self.unset: set[torch.UntypedStorage] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator would spend seconds importing it

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = op.__name__.split(".")[0], kwargs or {}
        if self.paused or op.is_view or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        if name.removeprefix("new_").startswith(_ALLOCATORS):
            return self._allocate(op, args, kwargs)
        computes = name not in _HARMLESS and op.__name__ not in _HARMLESS
        if computes and self.strict:
            raise _refusal(name)
        before = self.launched
        result = op(*args, **kwargs)
        if computes and self.launched == before:  # or it is a custom operator, which is traced
            self.calls.append(Operator.of(name.strip("_"), args, result))
        written = _storages(list(tensors_in(result)))
        if name != "_unsafe_view":
            self.unset -= written
        if not op._schema.is_mutable:
            self.made |= written
        return result

    def _allocate(self, op: Any, args: Any, kwargs: Any) -> torch.Tensor:
        shape = next((tuple(arg) for arg in args if isinstance(arg, list | tuple)), ())
        is_huge = math.prod(shape) > _LARGEST_ALLOCATION
        device = kwargs.get("device") or next((x.device for x in tensors_in(args)), "cpu")
        if is_huge and self.strict and str(device) != "meta":
            raise Refused(f"This allocates a tensor of shape {shape}, far more than is needed.")
        tensor: torch.Tensor = op(*args, **kwargs)
        self.made.add(tensor.untyped_storage())
        if "empty" in op.__name__:
            self.unset.add(tensor.untyped_storage())
            if not is_huge and not tensor.is_meta:  # so that relying on leftovers fails every time
                tensor.fill_(math.nan if tensor.is_floating_point() else _LEFTOVER)
        return tensor


class NoReading(TorchFunctionMode):
    """Refuses the ways to a tensor's values that pass by the operators."""

    def __torch_function__(self, fn: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(fn, "__name__", "") in _READERS:
            raise Refused(f"This reads a tensor's values with `{fn.__name__}`. {_RULE}")
        return fn(*args, **(kwargs or {}))
