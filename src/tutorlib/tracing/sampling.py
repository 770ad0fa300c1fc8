"""What whole launches ask of a GPU, from a trace of all their programs or of a few."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tutorlib.models import GPU, Roofline, roofline
from tutorlib.models.units import pretty
from tutorlib.runtime.launches import Launch, Work
from tutorlib.runtime.routing import Target, interpret, taking_launches
from tutorlib.tracing.tracer import Trace

_FEW_THREADS = 2**17


def _spread(total: int, count: int, is_enough: Callable[[], bool]) -> Iterator[int]:
    """The last and first of `total` programs, then up to `count` others until that is enough."""
    others = np.random.default_rng(0).choice(total, min(count, total), replace=False).tolist()
    for turn, number in enumerate(dict.fromkeys([total - 1, 0, *others] if total else [])):
        if turn > 1 and is_enough():
            return
        yield number


def affordable(launch: Launch, work: Work, steps: int) -> Iterator[int]:
    """A sample of programs that takes about so many `steps`; or all, for up to four times that."""
    total = math.prod(launch.grid)

    def is_enough() -> bool:
        return work.steps >= steps and work.steps / work.finished * total > 4 * steps

    if launch.is_cuda:  # whose blocks run all at once
        is_small = total * launch.geometry.padded <= _FEW_THREADS
        yield from range(total) if is_small else _spread(total, 6, lambda: False)
    elif total:
        yield 0
        if any(access.is_signal for access in work.accesses):  # each may wait for the one before
            yield from itertools.takewhile(lambda _: not is_enough(), range(1, total))
        else:
            yield from filter(None, _spread(total, 4 * steps, is_enough))


def sample(call: Callable[[], Any], gpu: GPU, *, others: int = 32) -> Trace:
    """Trace the first, the last and a few other programs of each launch that `call` would make.

    Tensors may be meta.
    """
    launches: list[tuple[Launch, Work]] = []

    def add(launch: Launch) -> None:
        count = min(others, 2) if launch.is_cuda else others  # blocks run all at once
        deadline = time.thread_time() + 0.3
        programs = _spread(math.prod(launch.grid), count, lambda: time.thread_time() > deadline)
        launches.append((launch, interpret(launch, programs=programs)))

    with taking_launches(add, Target.of(gpu)):
        call()
    return Trace(None, launches)


@dataclass(frozen=True)
class Demand:
    """`flops` are those of `tl.dot`, if there are any. `programs` is the largest launch's."""

    gpu: GPU
    flops: float
    precision: str
    bytes_asked: float
    programs: int

    @property
    def roof(self) -> Roofline:
        return roofline(self.gpu, self.precision)


def demand_of(trace: Trace, gpu: GPU) -> Demand:
    """Each launch is scaled up from the programs that were traced to its whole grid."""
    dots = others = asked = 0.0
    for launch, work in trace.launches:
        scale = math.prod(launch.grid) / max(work.finished, 1)
        dots += scale * work.dot_flops
        others += scale * work.other_flops
        asked += scale * sum(access.nbytes for access in work.accesses)
    programs = max((math.prod(launch.grid) for launch, _ in trace.launches), default=0)
    return Demand(gpu, dots or others, _precision(trace, gpu), asked, programs)


def _precision(trace: Trace, gpu: GPU) -> str:
    """The highest roof that it can reach."""
    if not gpu.dot_uses_tensor_cores:
        return "fp32"
    if "fp16" in trace.dot_precisions:
        return "fp16"
    return "tf32" if trace.dot_precisions & {"tf32", "tf32x3"} and gpu.tf32 else "fp32"


def estimate(call: Callable[[], Any], gpu: GPU) -> str | None:
    """A roofline estimate from a few traced programs."""
    demand = demand_of(sample(call, gpu), gpu)
    if not demand.bytes_asked:
        return None
    seconds = demand.roof.time(demand.flops, demand.bytes_asked)
    return (
        f"Modelled: it asks for about {pretty(demand.bytes_asked, 'B')}, and the {gpu.name}'s "
        f"roofline gives {pretty(seconds, 's')} if all of that comes from DRAM."
    )
