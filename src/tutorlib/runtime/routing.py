"""Decides where a launch goes, and which GPU a launcher should plan its tiles for."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from tutorlib.models import GPU, GPUS
from tutorlib.runtime.devices import Placing, placing
from tutorlib.runtime.interrupts import tidy_interrupts
from tutorlib.runtime.launches import Launch, Work, tensors_in
from tutorlib.runtime.triton_gate import adapter, divert


@dataclass(frozen=True)
class Target:
    """What a launcher needs to know about the GPU. `tma` is Hopper's tile-copying engine.

    `gluon` admits the fast paths, which can be compiled and run but not interpreted.
    """

    capability: tuple[int, int]
    sms: int
    shared_per_block: int
    tma: bool
    gluon: bool = False

    @classmethod
    def of(cls, gpu: GPU) -> "Target":
        return cls(gpu.capability, gpu.sms, gpu.shared_per_block, gpu.capability[0] == 9)


# One SM, so that launchers choose their largest tiles: few programs interpret faster than many.
INTERPRETER = Target((8, 0), 1, GPUS["A100 80GB"].shared_per_block, tma=False)

_planned: list[tuple[Target, Callable[[Launch], None]]] = []
_for_good = ExitStack()


@contextmanager
def taking_launches(
    handler: Callable[[Launch], None], target: Target, home: torch.device | None = None
) -> Iterator[Placing]:
    """Hand every launch to `handler`, while launchers plan for `target` and allocate at `home`."""
    with tidy_interrupts(), divert(handler), placing(home) as placed:
        _planned.append((target, handler))
        try:
            yield placed
        finally:
            _planned.pop()


@cache
def _cuda_target(device: torch.device) -> Target:
    card: Any = torch.cuda.get_device_properties(device)
    shared = card.shared_memory_per_block_optin
    hopper = card.major == 9
    return Target((card.major, card.minor), card.multi_processor_count, shared, hopper, hopper)


def target_for(tensor: torch.Tensor) -> Target:
    if _planned:
        return _planned[-1][0]
    return _cuda_target(tensor.device) if tensor.is_cuda else INTERPRETER


def interpret(launch: Launch, **how: Any) -> Work:
    """Run it on the CPU. Both interpreters take `log`, `programs` and `work`."""
    with torch._C.DisableTorchFunction():  # those modes are for the launcher
        if not launch.is_cuda:
            return adapter.interpret(launch, **how)
        from tutorlib.runtime import ptx  # which only CUDA kernels need

        return ptx.interpret(launch, **how)


def is_diverted() -> bool:
    return bool(_planned)


def send(launch: Launch) -> None:
    """Where a CUDA launch goes, if not to a GPU: to whoever is taking launches, or to the CPU."""
    (_planned[-1][1] if _planned else _run_on_cpu)(launch)


def _run_on_cpu(launch: Launch) -> None:
    if any(tensor.is_meta for tensor in tensors_in(list(launch.arguments.values()))):
        raise ValueError(
            "This kernel was given a tensor on the meta device, which has a shape but no values. "
            "Tensors on lab.big are for timing; to compute, make a small one on lab.device."
        )
    interpret(launch, log=False)


@contextmanager
def _interpreting() -> Iterator[None]:
    with tidy_interrupts(), divert(_run_on_cpu):
        yield


def running_on(tensor: torch.Tensor) -> AbstractContextManager[Any]:
    """Launch on the tensor's own GPU, or on the interpreter if it is on the CPU."""
    if _planned:
        return nullcontext()
    return torch.cuda.device(tensor.device) if tensor.is_cuda else _interpreting()


def interpret_cpu_tensors() -> None:
    """From now on, any Triton kernel that is given CPU tensors is interpreted."""
    with tidy_interrupts():
        _for_good.close()
        _for_good.enter_context(divert(_run_on_cpu, keep_cuda=True))
