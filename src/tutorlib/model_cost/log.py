"""The steps that a GPU would be given, noted as a model's operators arrive."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._library.custom_ops import OPDEFS
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from tutorlib.model_cost import custom
from tutorlib.model_cost.calls import Call, Touched, arguments_by_name, changed_by, tensors
from tutorlib.model_cost.corrections import run_on_meta
from tutorlib.model_cost.errors import CannotAnalyze, is_about_meta
from tutorlib.model_cost.lifetimes import Block, Lifetimes
from tutorlib.model_cost.modules import Modules
from tutorlib.model_cost.stand_ins import StandIns
from tutorlib.model_cost.steps import Step, Value
from tutorlib.runtime.launches import Launch, tensors_in

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_BY_VALUE = torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape
_READ_BY_THE_HOST = "batch_sizes", "lengths"  # arguments that describe a packed sequence


@cache
def _is_made_of_others(op: Any) -> bool:
    has = partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    return has(_COMPOSITE) and not has(torch._C.DispatchKey.CUDA)


def _written(op: Any, given: dict[str, Any], result: Any) -> list[Tensor]:
    return [x for x in tensors(result) or changed_by(op, given) if x.is_meta]


class Log(TorchDispatchMode):
    """`phase` is that of the steps to come. `on_step` is told of each, and what it writes."""

    def __init__(self, modules: Modules, *, training: bool) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.partly_replaced: set[Value] = set()
        self.phase, self.modules = "forward", modules
        self.host_allocates = False  # or a new tensor is the GPU's, whatever device it names
        self.on_step: Callable[[Step, list[Block]], None] = lambda *_: None
        self.lifetimes = Lifetimes(self.steps.__len__)
        self.stand_ins = StandIns(modules.whereabouts, self.lifetimes, training)

    def add(self, step: Step, reads: Touched, writes: Touched) -> None:
        with self.stand_ins.aside():
            read, written = self._blocks(reads), self._blocks(writes)
        module = self.modules.current
        if self.phase == "optimizer":  # it is in no module, but works for the one with that weight
            module = next((block.module for block, _ in read if block.module), "")
        step = replace(step, module=module, phase=self.phase, reads={}, writes={})
        for block, size in read:
            step.reads[block.value] = step.reads.get(block.value, 0) + size
        for block, size in written:
            if size < block.extent:
                self.partly_replaced.add(block.value)
            block.writes, block.module = block.writes + 1, block.module or module
            step.writes[block.value] = size
        self.on_step(step, [block for block, _ in written])
        self.steps.append(step)

    def _blocks(self, touched: Touched) -> list[tuple[Block, int]]:
        """Each view once, so that x * x reads x once."""
        on_the_gpu = [(self.lifetimes[x.untyped_storage()], x, n) for x, n in touched if x.is_meta]
        views = dict.fromkeys((block, x.storage_offset(), n) for block, x, n in on_the_gpu)
        return [(block, n) for block, _, n in views]

    def add_launch(self, launch: Launch) -> None:
        """Of a Triton or CUDA kernel, which could write any of its tensors."""
        arguments = tree_map_only(Tensor, self.stand_ins.twin, launch.arguments)
        self.stand_ins.forget_values([*tensors_in([*arguments.values()])])
        self.add(*custom.count_launch(launch.kernel, arguments))

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        """Its steps are dropped, and of its blocks only those that outlive it count."""
        steps, blocks = len(self.steps), len(self.lifetimes.blocks)
        yield
        del self.steps[steps:]
        for block in self.lifetimes.blocks[blocks:]:
            block.born, block.freed = steps, steps if block.freed < math.inf else math.inf

    def with_lengths_on_the_host(self, given: dict[str, Any]) -> dict[str, Any]:
        lengths = {name: given[name] for name in _READ_BY_THE_HOST if name in given}
        return given | self.stand_ins.values_of(lengths, "a packed sequence")

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, stand_ins = kwargs or {}, self.stand_ins
        if stand_ins.paused or op.namespace == "profiler":
            return op(*args, **kwargs)
        args, kwargs = tree_map_only(Tensor, stand_ins.twin, (args, kwargs))
        if _is_made_of_others(op):  # autograd would have opened it, but for inference mode
            with self:
                return op._op_dk(_COMPOSITE, *args, **kwargs)
        if op.namespace == "tutorlib":  # its launches say what it costs
            with self:
                return OPDEFS[op.name()]._init_fn(*args, **kwargs)
        with stand_ins.aside():
            call, result = self._run(op, args, kwargs)
            counted = custom.count(call) if call else []
        for each in counted:
            self.add(*each)
        return result

    def _run(self, op: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Call | None, Any]:
        """The call, unless it is the host's own, and its result."""
        stand_ins, given = self.stand_ins, arguments_by_name(op, args, kwargs)
        on_the_host = [x.is_cpu for x in tensors((args, kwargs))]
        stays = all(on_the_host) if on_the_host else self.host_allocates
        if stays and str(given.get("device") or "cpu") == "cpu":
            return None, tree_map_only(Tensor, stand_ins.on_the_host, op(*args, **kwargs))
        if "device" in [*given][len(args) :]:
            kwargs["device"] = torch.device("meta")
        if op is torch.ops.aten.index.Tensor and stand_ins.knows(args[1]):  # a mask sets the shape
            args = args[0], stand_ins.values_of(args[1], "index")
        if "lengths" in given:
            args = [*self.with_lengths_on_the_host(given).values()][: len(args)]
        result = self._on_meta(op, args, kwargs, given)
        call = Call(op, given, _written(op, given, result))
        for x in tensors(result):
            if x.is_cpu:
                stand_ins.on_the_host(x)
            else:
                self.lifetimes.add(x.untyped_storage(), self.modules.current)
        return call, result

    def _on_meta(self, op: Any, args: Any, kwargs: dict[str, Any], given: dict[str, Any]) -> Any:
        stand_ins = self.stand_ins
        try:
            result = run_on_meta(op, args, kwargs)
        except RuntimeError as error:
            if not is_about_meta(error):
                raise
            name = op.__name__.split(".")[0].replace("_local_scalar_dense", "item")
            if op.namespace != "aten":
                raise CannotAnalyze(
                    f"analyze cannot tell the shape of what {op.name()} returns, in "
                    f"{self.modules.whereabouts()}. Give it one with torch.library.register_fake."
                ) from None
            if not any(tag in op.tags for tag in _BY_VALUE) and not stand_ins.knows((args, kwargs)):
                raise
            args, kwargs = stand_ins.values_of((args, kwargs), name)
            return tree_map_only(Tensor, stand_ins.adopt, op(*args, **kwargs))
        if not op.is_view and torch.Tag.inplace_view not in op.tags:
            stand_ins.follow(op, args, kwargs, _written(op, given, result))
        return result
