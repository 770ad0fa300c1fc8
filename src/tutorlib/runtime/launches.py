"""A kernel launch as plain data, and what its programs did."""

import enum
import math
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from tutorlib.models.gpus import WARP
from tutorlib.models.units import round_up
from tutorlib.runtime.accesses import Access, Requests
from tutorlib.runtime.native import NativeFunction
from tutorlib.runtime.whereabouts import Line, running_line

LARGEST_GRID = 2**31 - 1, 65_535, 65_535


def position(number: int, sides: tuple[int, ...]) -> tuple[int, ...]:
    """Of a program in a grid, or a thread in a block. Axis 0 changes fastest, as on a GPU."""
    found = []
    for side in sides:
        number, index = divmod(number, side)
        found.append(index)
    return tuple(found)


@dataclass(frozen=True)
class Geometry:
    """A CUDA launch's threads are numbered through its blocks, each filled up to whole warps."""

    grid: tuple[int, ...]
    block: tuple[int, ...]

    @cached_property
    def threads(self) -> int:
        return math.prod(self.block)

    @cached_property
    def padded(self) -> int:
        return round_up(self.threads, WARP)

    def who(self, number: int) -> str:
        block, thread = divmod(number, self.padded)
        places = position(thread, self.block), position(block, self.grid)
        return "thread {} of block {}".format(*(p[0] if len(p) == 1 else p for p in places))


@dataclass(frozen=True, eq=False)
class Launch:
    """One `kernel[grid](...)`. `options` holds `num_warps` and its like.

    For a `CudaKernel`, they are the block's `threads` and its dynamic `shared` bytes. If it is
    autotuned, `configs` are those that the tuner may choose from, with this launch's first.
    """

    kernel: Any
    grid: tuple[int, ...]
    arguments: dict[str, Any]
    options: dict[str, Any]
    configs: tuple[Any, ...] = ()
    line: Line = field(default_factory=running_line)

    @property
    def is_cuda(self) -> bool:
        return isinstance(self.kernel, NativeFunction)

    @property
    def geometry(self) -> Geometry:
        return Geometry(self.grid, self.options["threads"])


class Suspect(enum.Enum):
    """What a line of a Triton kernel did that may be harmless, or may be why it is wrong."""

    NO_OTHER = "loaded with lanes masked off and no `other`"
    ANY_ORDER = "let the compiler reorder a tile"
    FALSE_HINT = "gave tl.multiple_of a number that is none"
    WRAPPED = "overflowed an integer of 8 or 16 bits"
    OVERFLOWED = "made an infinity of finite numbers"
    MADE_NAN = "made a NaN of numbers that were none"
    NEGATIVE_REMAINDER = "took the remainder of a negative integer"
    ORDER_MATTERS = "reduced with a function whose result depends on the order"
    ROUNDED = "rounded to a float of 8 or 16 bits"


@dataclass
class Work:
    """What the programs of a launch did. FLOPs outside `tl.dot` count element-wise operators."""

    accesses: list[Access] = field(default_factory=list)
    requests: list[Requests] = field(default_factory=list)  # only in CUDA
    dot_flops: int = 0
    other_flops: int = 0
    # What a GPU would multiply in, unlike the interpreter: "fp16", "tf32", "tf32x3" or "fp32".
    dot_precisions: set[str] = field(default_factory=set)
    dot_depths: set[int] = field(default_factory=set)  # the inner dimensions of its tl.dots
    dot_bytes: int = 0  # of the largest pair of operands
    barriers: int = 0
    reductions: int = 0  # with scans and dots: all that brings a program's lanes together
    finished: int = 0  # programs
    helpers: set[types.FunctionType] = field(default_factory=set)  # jit functions that they called
    suspects: dict[Suspect, dict[Line, None]] = field(default_factory=dict)  # ordered sets

    @property
    def steps(self) -> int:
        return self.finished + len(self.accesses)

    def suspect(self, kind: Suspect) -> Line:
        """Note the line that is running."""
        self.suspects.setdefault(kind, {})[line := running_line()] = None
        return line


def is_descriptor(value: Any) -> bool:
    return type(value).__name__ == "TensorDescriptor"  # Triton's or Gluon's


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif is_descriptor(value):
        yield value.base
    elif isinstance(value, tuple | list):
        for item in value:
            yield from tensors_in(item)


def python_function(value: Any) -> types.FunctionType | None:
    """The function under `triton.jit`, `autotune` or `heuristics`; None for anything else."""
    triton = sys.modules.get("triton")
    if triton is None or not isinstance(value, triton.KernelInterface):
        return None
    while not isinstance(value, types.FunctionType):
        value = value.fn
    return value
