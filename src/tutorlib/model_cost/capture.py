"""Runs a model on stand-ins, and logs the operators that a GPU would be given.

The model runs in inference mode, where composite operators such as attention arrive whole. Those
with no kernel of their own are then opened.
"""

import gc
import itertools
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from tutorlib.model_cost import rules
from tutorlib.model_cost.modules import Modules, clear_caches
from tutorlib.model_cost.stand_ins import StandIns
from tutorlib.model_cost.steps import UNKNOWN, Program, Step, Value
from tutorlib.runtime.interrupts import tidy_interrupts
from tutorlib.runtime.launches import Launch, tensors_in
from tutorlib.runtime.routing import INTERPRETER, taking_launches

aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_BY_VALUE = torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape


def _is_made_of_others(op: Any) -> bool:
    has = partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    recurrent = op.__name__.split(".")[0] in rules.RECURRENT
    return has(_COMPOSITE) and not has(torch._C.DispatchKey.CUDA) and not recurrent


class _Log(TorchDispatchMode):
    def __init__(self, stand_ins: StandIns, modules: Modules, held: Any) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.held = held  # the value in each storage, for as long as that lives
        self.partly_replaced: set[Value] = set()
        self._stand_ins, self._modules, self._numbers = stand_ins, modules, itertools.count()

    def _value(self, x: Tensor, *, written: bool) -> Value:
        storage = x.untyped_storage()
        number, writes = self.held.get(storage) or (next(self._numbers), 0)
        if written:
            writes += 1
        self.held[storage] = number, writes
        return number, writes

    def add(self, step: Step, reads: rules.Touched, writes: rules.Touched) -> None:
        step = replace(step, module=self._modules.current, reads={}, writes={})
        for touched, into in ((reads, step.reads), (writes, step.writes)):
            views = {(id(x.untyped_storage()), x.storage_offset(), n): x for x, n in touched}
            for (*_, size), x in views.items():  # so that x * x reads x once
                if into is step.writes and size < x.untyped_storage().nbytes():
                    self.partly_replaced.add(self._value(x, written=False))
                value = self._value(x, written=into is step.writes)
                into[value] = into.get(value, 0) + size
        self.steps.append(step)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._stand_ins.paused:
            return op(*args, **kwargs)
        args, kwargs = tree_map_only(Tensor, self._stand_ins.twin, (args, kwargs))
        names = [a.name for a in op._schema.arguments]
        given = {a.name: a.default_value for a in op._schema.arguments}
        if "device" in names[len(args) :]:
            kwargs["device"] = torch.device("meta")
        given |= dict(zip(names, args, strict=False)) | kwargs

        if op is aten.dropout.default and given["train"] and 0 < given["p"] < 1:
            with self:  # one kernel on a GPU, which also writes the mask
                return aten.native_dropout(**given)[0]
        result = self._as_on_a_gpu(op, given)
        if result is None and _is_made_of_others(op):
            with self:
                return op._op_dk(_COMPOSITE, *args, **kwargs)
        if result is None:
            with self._stand_ins.aside():
                result = self._run(op, args, kwargs)
        for counted in rules.count(rules.Call(op, given, rules.tensors(result))):
            self.add(*counted)
        return result

    def _as_on_a_gpu(self, op: Any, given: dict[str, Any]) -> Any:
        """The result of an operator that is one kernel on a GPU, and would be many on meta."""
        if op is aten.scaled_dot_product_attention.default:
            q, v = given["query"], given["value"]
            if rules.is_fused_attention(*rules.tensors(given)):
                with self._stand_ins.aside():
                    op(**given)  # for its checks of the arguments
                out = q.new_empty(*q.shape[:3], v.shape[3])
                return torch.empty_like(q) if out.shape == q.shape else out  # in the layout of q
        if op is aten.rms_norm.default:
            return op(**given)
        return None

    def _run(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        stand_ins = self._stand_ins
        try:
            result = op(*args, **kwargs)
        except (RuntimeError, NotImplementedError) as error:
            if any(tag in op.tags for tag in _BY_VALUE) and "meta" in str(error).lower():
                name = op.__name__.split(".")[0].replace("_local_scalar_dense", "item")
                args, kwargs = stand_ins.values_of((args, kwargs), name)
                return tree_map_only(Tensor, stand_ins.adopt, op(*args, **kwargs))
            raise
        if not op.is_view and torch.Tag.inplace_view not in op.tags:
            stand_ins.follow(op, args, kwargs, rules.tensors(result))
        return result


@contextmanager
def _triton_launches(log: _Log) -> Iterator[None]:
    """A Triton kernel has no rule. Each of its tensors is taken to move once."""

    def add(launch: Launch) -> None:
        given = [*tensors_in([*launch.arguments.values()])]
        log.add(Step(launch.kernel.__name__, UNKNOWN), rules.whole(given), [(x, 0) for x in given])

    with taking_launches(add, INTERPRETER):
        yield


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


def _run(model: Callable[..., Any], args: Any, kwargs: dict[str, Any], held: Any) -> Program:
    modules = Modules(model)
    stand_ins = StandIns(lambda: modules.current)
    log = _Log(stand_ins, modules, held)
    with _without_fast_paths(), modules.watched(), torch.inference_mode(), stand_ins:
        args = [stand_ins.copied(arg) for arg in args]
        kwargs = {name: stand_ins.copied(arg) for name, arg in kwargs.items()}
        with _triton_launches(log), log:
            result = model(*args, **kwargs)
        program = Program(log.steps, frozenset({*held.values(), *log.partly_replaced}))
        del result  # only now, so that what it holds counted as kept
        return program


def capture(model: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Program:
    if torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu"):
        raise RuntimeError("analyze cannot follow autocast. Convert the model with .to(dtype).")
    held: weakref.WeakKeyDictionary[Any, Value] = weakref.WeakKeyDictionary()
    try:
        with tidy_interrupts():
            program = _run(model, args, kwargs, held)
    finally:
        if held:  # a stand-in has outlived the call
            clear_caches(lambda x: x.is_meta and x.untyped_storage() in held)
            gc.collect()
    if any(writes for _, writes in held.values()):
        warnings.warn(
            "The model kept a tensor outside its modules, as in a global cache. That tensor has no "
            "values, so clear the cache before you run the model.",
            stacklevel=3,
        )
    return program
