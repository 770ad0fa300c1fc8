"""Runs a launch's programs in turn on the CPU, with every access checked."""

import math
from collections.abc import Iterable
from typing import Any

import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.tools.tensor_descriptor import TensorDescriptor

from tutorlib.runtime.interrupts import deliver_interrupt, tidy_interrupts
from tutorlib.runtime.launches import Launch, Work, position
from tutorlib.runtime.memory import Memory
from tutorlib.runtime.triton_adapter.accessing import checked
from tutorlib.runtime.triton_adapter.arithmetic import arithmetic
from tutorlib.runtime.triton_adapter.internals import builder, explain
from tutorlib.runtime.triton_adapter.language import on_numpy
from tutorlib.runtime.triton_adapter.reductions import by_trees
from tutorlib.runtime.triton_adapter.rewriting import rewritten
from tutorlib.runtime.triton_adapter.undefined import undefined


def interpret(
    launch: Launch,
    *,
    log: bool = True,
    programs: Iterable[int] | None = None,
    work: Work | None = None,
) -> Work:
    """Run the launch's programs, or just those numbered in `programs`, in turn on the CPU.

    A caller that passes its own `work` keeps what was done before an error.
    """
    memory, work = Memory(), work or Work()
    grid = (*launch.grid, 1, 1)[:3]
    try:
        with (
            tidy_interrupts(),
            on_numpy(work),
            checked(memory, work, len(launch.grid), log),
            undefined(work),
            arithmetic(work),
            by_trees(work),
        ):
            values = dict(launch.arguments)
            for param in launch.kernel.params:
                if not param.is_constexpr:
                    values[param.name] = _to_triton(param.name, values[param.name], memory)
            body = rewritten(launch.kernel.fn)
            builder.set_grid_dim(*grid)
            for number in range(math.prod(launch.grid)) if programs is None else programs:
                deliver_interrupt()
                builder.set_grid_idx(*position(number, grid))
                body(**values)
                work.finished += 1
    except Exception as error:
        explain(error)
        raise
    memory.write_back()
    return work


def _to_triton(name: str, value: Any, memory: Memory) -> Any:
    if isinstance(value, torch.Tensor):
        pointer = interpreter._implicit_cvt(value)
        pointer.handle.data[0] = memory.place(name, value)
        return pointer
    if isinstance(value, TensorDescriptor):
        descriptor = interpreter._implicit_cvt(value)
        descriptor.handle.base.data[0] = memory.place(name, value.base)
        return descriptor
    if isinstance(value, tuple):
        items = [_to_triton(name, item, memory) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, bool):
        return interpreter.interpreter_semantic.to_tensor(value)
    if isinstance(value, float):  # a GPU receives an fp32, which promotes an fp16 tile
        return tl.tensor(builder.get_fp32(value), tl.float32)
    return interpreter._implicit_cvt(value)
