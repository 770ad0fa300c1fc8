"""What the compiler makes of a kernel for a given GPU. No GPU is needed."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

from tutorlib.models import GPU
from tutorlib.tracing.routing import Target, taking_launches
from tutorlib.tracing.triton_adapter import Launch, compile_for, compiling_in_threads, cuobjdump


@dataclass(frozen=True)
class Resources:
    """`registers` and `spilled` bytes a thread, and `shared` bytes and `warps` a block."""

    registers: int
    spilled: int
    shared: int
    warps: int
    ptx: str = field(default="", repr=False, compare=False)


def planned_launches(call: Callable[[], Any], gpu: GPU, *, fast: bool = False) -> list[Launch]:
    """The launches that `call` would make on `gpu`. None of them runs.

    They are of portable kernels, unless `fast` admits Hopper's fast paths.
    """
    launches: list[Launch] = []
    target = Target.of(gpu)
    with taking_launches(launches.append, replace(target, gluon=fast and target.tma)):
        call()
    return launches


def planned_launch(call: Callable[[], Any], gpu: GPU) -> Launch:
    launches = planned_launches(call, gpu)
    if len(launches) != 1:
        raise ValueError(
            f"Expected a function that launches one Triton kernel, saw {len(launches)}."
        )
    return launches[0]


def resources_of(launch: Launch, gpu: GPU) -> Resources:
    compiled = compile_for(launch, gpu.capability)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        report = subprocess.check_output([cuobjdump(), "-res-usage", file.name], text=True)
    used = {name: int(amount) for name, amount in re.findall(r"\b([A-Z]+):(\d+)", report)}
    facts = compiled.metadata
    return Resources(used["REG"], used["STACK"], facts.shared, facts.num_warps, compiled.asm["ptx"])


def resources(calls: Iterable[Callable[[], Any]], gpu: GPU) -> list[Resources]:
    """Compile the kernel that each call would launch on `gpu`; several are compiled at once."""
    launches = [planned_launch(call, gpu) for call in calls]
    if len(launches) == 1:
        return [resources_of(launches[0], gpu)]
    with compiling_in_threads(), ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(lambda launch: resources_of(launch, gpu), launches))
