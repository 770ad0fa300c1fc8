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
from tutorlib.tracing.launches import Launch, Work, adapter
from tutorlib.tracing.memory import Access
from tutorlib.tracing.routing import INTERPRETER, Target, taking_launches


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
            f"Traced on the CPU: {self.programs:,} program{'s' * (self.programs != 1)} loaded "
            f"{self.bytes_loaded:,} bytes and stored {self.bytes_stored:,}."
        )


def require_launcher(fn: Any, taker: str) -> None:
    if hasattr(fn, "arg_names"):
        raise TypeError(
            f"{taker} takes the function that launches a kernel, not the kernel itself."
        )
    if not callable(fn):
        raise TypeError(
            f"{taker} takes the function that launches a kernel, without calling it; "
            f"got {type(fn).__name__}."
        )


def trace(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Trace:
    """Call `fn`, interpreting every Triton kernel that it launches and logging each access.

    Raises `OutOfBounds` before an access outside a tensor argument. PyTorch's own operators run
    as usual and are not logged.
    """
    require_launcher(fn, "trace")
    launches: list[tuple[Launch, Work]] = []
    with taking_launches(
        lambda launch: launches.append((launch, adapter.interpret(launch))), INTERPRETER
    ):
        result = fn(*args, **kwargs)
    return Trace(result, launches)


def _spread(total: int, count: int, seconds: float) -> Iterator[int]:
    """The last and first of `total` programs, then up to `count` others until `seconds` pass."""
    deadline = time.monotonic() + seconds
    others = np.random.default_rng(0).choice(total, min(count, total), replace=False).tolist()
    for turn, number in enumerate(dict.fromkeys([total - 1, 0, *others] if total else [])):
        if turn > 1 and time.monotonic() > deadline:
            return
        yield number


def sample(call: Callable[[], Any], gpu: GPU) -> list[tuple[Launch, Work, float]]:
    """Trace a few programs of each launch, on tensors that may be meta.

    With each comes the factor that scales its work up to the whole grid.
    """
    launches = []

    def add(launch: Launch) -> None:
        total = math.prod(launch.grid)
        work = adapter.interpret(launch, programs=_spread(total, count=32, seconds=0.3))
        launches.append((launch, work, total / max(work.finished, 1)))

    with taking_launches(add, Target.of(gpu)):
        call()
    return launches


def estimate(call: Callable[[], Any], gpu: GPU) -> str | None:
    """A roofline estimate from a few traced programs."""
    seconds, traffic = 0.0, 0.0
    for _, work, scale in sample(call, gpu):
        nbytes = scale * sum(access.nbytes for access in work.accesses)
        half = any(access.argument.tensor.element_size() == 2 for access in work.accesses)
        dots = roofline(gpu, "fp16" if half else "fp32").time(scale * work.dot_flops, nbytes)
        seconds += max(dots, scale * work.other_flops / gpu.fp32)
        traffic += nbytes
    if not traffic:
        return None
    return (
        f"Modelled: it asks for about {pretty(traffic, 'B')}, and the {gpu.name}'s roofline gives "
        f"{pretty(seconds, 's')} if all of that comes from DRAM."
    )
