"""`trace`: every load and store of a kernel, as its programs ask for them."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tutorlib.models import GPU, roofline
from tutorlib.models.units import pretty
from tutorlib.models.warp import SECTOR
from tutorlib.tracing.memory import Access
from tutorlib.tracing.routing import INTERPRETER, Target, taking_launches
from tutorlib.tracing.triton_adapter import Launch, Work, interpret


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """What `fn` returned, and what each of its launches did. An atomic is a load and a store."""

    result: Any
    launches: list[tuple[Launch, Work]] = field(default_factory=list)

    @property
    def accesses(self) -> list[Access]:
        return [access for _, work in self.launches for access in work.accesses]

    @property
    def programs(self) -> int:
        return sum(math.prod(launch.grid) for launch, _ in self.launches)

    @property
    def bytes_loaded(self) -> int:
        return sum(access.nbytes for access in self.accesses if access.kind != "store")

    @property
    def bytes_stored(self) -> int:
        return sum(access.nbytes for access in self.accesses if access.kind != "load")

    @property
    def sectors(self) -> int:
        """Sectors summed over accesses. A lower bound: Triton may split a tile less neatly."""
        total = 0
        for access in self.accesses:
            tensor = access.argument.tensor
            addresses = (access.offsets + int(tensor.storage_offset())) * tensor.element_size()
            total += np.unique(addresses // SECTOR).size
        return total

    def __repr__(self) -> str:
        return (
            f"Traced on the CPU: {self.programs:,} programs loaded {self.bytes_loaded:,} bytes "
            f"and stored {self.bytes_stored:,}."
        )


def trace(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Trace:
    """Call `fn`, interpreting every Triton kernel that it launches and logging each access.

    Raises `OutOfBounds` before an access outside a tensor argument. PyTorch's own operators run
    as usual and are not logged.
    """
    if hasattr(fn, "arg_names"):
        raise TypeError("trace takes the function that launches a kernel, not the kernel itself.")
    launches: list[tuple[Launch, Work]] = []
    with taking_launches(lambda launch: launches.append((launch, interpret(launch))), INTERPRETER):
        result = fn(*args, **kwargs)
    return Trace(result, launches)


def _sample(grid: tuple[int, ...], count: int, seconds: float) -> Iterator[tuple[int, ...]]:
    """Up to `count` programs spread over the grid, and no new one after `seconds`."""
    total, deadline = math.prod(grid), time.monotonic() + seconds
    for index in np.random.default_rng(0).choice(total, min(count, total), replace=False):
        yield tuple(int(i) for i in np.unravel_index(index, grid))
        if time.monotonic() > deadline:
            return


def estimate(call: Callable[[], Any], gpu: GPU) -> str | None:
    """A roofline estimate from a few traced programs, which may work on meta tensors."""
    seconds, traffic = 0.0, 0.0

    def add(launch: Launch) -> None:
        nonlocal seconds, traffic
        work = interpret(launch, programs=_sample(launch.grid, count=32, seconds=0.3))
        sampled = len({access.program for access in work.accesses})
        scale = math.prod(launch.grid) / max(sampled, 1)
        nbytes = scale * sum(access.nbytes for access in work.accesses)
        half = any(access.argument.tensor.element_size() == 2 for access in work.accesses)
        dots = roofline(gpu, "fp16" if half else "fp32").time(scale * work.dot_flops, nbytes)
        seconds += max(dots, scale * work.other_flops / gpu.fp32)
        traffic += nbytes

    with taking_launches(add, Target.of(gpu)):
        call()
    if not traffic:
        return None
    return (
        f"Modelled: it asks for about {pretty(traffic, 'B')}, and the {gpu.name}'s roofline gives "
        f"{pretty(seconds, 's')} if all of that comes from DRAM."
    )
