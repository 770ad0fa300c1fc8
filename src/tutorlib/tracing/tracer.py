"""`trace`: every load and store of a kernel, as its programs ask for them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tutorlib.models.units import counted
from tutorlib.models.warp import SECTOR
from tutorlib.runtime.accesses import Access
from tutorlib.runtime.cuda_cells import CudaKernel
from tutorlib.runtime.launches import Launch, Suspect, Work
from tutorlib.runtime.routing import INTERPRETER, interpret, taking_launches
from tutorlib.runtime.whereabouts import Line
from tutorlib.tracing.line_costs import LineCost, line_costs


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """What `fn` returned, and what each of its launches did. An atomic is a load and a store."""

    result: Any
    launches: list[tuple[Launch, Work]] = field(default_factory=list)

    @property
    def accesses(self) -> list[Access]:
        return [access for _, work in self.launches for access in work.accesses]

    @property
    def is_cuda(self) -> bool:
        return bool(self.launches) and all(launch.is_cuda for launch, _ in self.launches)

    @property
    def programs(self) -> int:
        return sum(math.prod(launch.grid) for launch, _ in self.launches)

    @property
    def is_whole(self) -> bool:
        """Whether every program ran."""
        return all(work.finished == math.prod(launch.grid) for launch, work in self.launches)

    def suspects(self, kind: Suspect) -> list[Line]:
        noted = (line for _, work in self.launches for line in work.suspects.get(kind, ()))
        return list(dict.fromkeys(noted))

    @property
    def dot_precisions(self) -> set[str]:
        return {precision for _, work in self.launches for precision in work.dot_precisions}

    @property
    def bytes_loaded(self) -> int:
        return sum(access.nbytes for access in self.accesses if access.kind != "store")

    @property
    def bytes_stored(self) -> int:
        return sum(access.nbytes for access in self.accesses if access.kind != "load")

    @property
    def sectors(self) -> int:
        """Summed over each warp's requests in CUDA, and over accesses in Triton.

        There it is a lower bound, since Triton may split a tile less neatly.
        """
        tiles = [a for launch, work in self.launches if not launch.is_cuda for a in work.accesses]
        in_cuda = sum(line.cost for line in self.lines if line.space == "global")
        return in_cuda + sum(np.unique(access.places // SECTOR).size for access in tiles)

    @cached_property
    def lines(self) -> list[LineCost]:
        """What each line of its CUDA kernels cost."""
        return list(line_costs(self.launches))

    @property
    def wavefronts(self) -> int:
        """The passes of shared memory's loads and stores. Triton hides its own."""
        shared = [line for line in self.lines if line.space == "shared"]
        return sum(line.cost for line in shared if line.kind != "atomic")

    @property
    def atomics(self) -> int:
        """On global memory, with one for each element that a lane updates."""
        return sum(access.offsets.size for access in self.accesses if access.kind == "atomic")

    def __repr__(self) -> str:
        unit = "block" if self.is_cuda else "program"
        return (
            f"Traced on the CPU: {counted(self.programs, unit)} loaded "
            f"{self.bytes_loaded:,} bytes and stored {self.bytes_stored:,}."
        )


def require_launcher(fn: Any, taker: str) -> None:
    if hasattr(fn, "arg_names") or isinstance(fn, CudaKernel):
        raise TypeError(
            f"{taker} takes the function that launches a kernel, not the kernel itself."
        )
    if not callable(fn):
        raise TypeError(
            f"{taker} takes the function that launches a kernel, without calling it; "
            f"got {type(fn).__name__}."
        )


def trace(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Trace:
    """Call `fn`, interpreting every kernel that it launches and logging each access.

    Raises `OutOfBounds` before an access outside a tensor argument, and `DataRace` for a race in
    a CUDA kernel. PyTorch's own operators run as usual and are not logged.
    """
    require_launcher(fn, "trace")
    launches: list[tuple[Launch, Work]] = []
    with taking_launches(lambda launch: launches.append((launch, interpret(launch))), INTERPRETER):
        result = fn(*args, **kwargs)
    return Trace(result, launches)
