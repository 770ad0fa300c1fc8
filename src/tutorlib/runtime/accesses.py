"""A kernel's tensor arguments, and one access to them, as plain data."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from tutorlib.runtime.whereabouts import Line

VERBS = {"load": "load from", "store": "store to", "atomic": "update"}


@dataclass(frozen=True, eq=False)
class Argument:
    """A tensor as one kernel received it."""

    name: str
    tensor: torch.Tensor

    @cached_property
    def _axes(self) -> list[tuple[int, int, int]]:
        """(stride, size, axis) of the axes that move through memory, widest stride first."""
        axes = zip(self.tensor.stride(), self.tensor.shape, range(self.tensor.ndim), strict=True)
        return sorted((axis for axis in axes if axis[0] > 0 and axis[1] > 1), reverse=True)

    @cached_property
    def _layout(self) -> tuple[str, int]:
        """Whether the view is "dense", "gapped" or "overlapping", and the elements it spans."""
        kind, span = "dense", 1
        for stride, size, _ in reversed(self._axes):
            if stride < span:
                kind = "overlapping"
            elif stride > span and kind == "dense":
                kind = "gapped"
            span += stride * (size - 1)
        return kind, span if self.tensor.numel() else 0

    @cached_property
    def _every_offset(self) -> np.ndarray:
        offsets = np.zeros(1, np.int64)
        for stride, size, _ in self._axes:
            offsets = np.unique(offsets[:, None] + stride * np.arange(size))
        return offsets

    def _split(self, offsets: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        index = [np.zeros_like(offsets)] * self.tensor.ndim
        for stride, size, axis in self._axes:
            index[axis] = np.clip(offsets // stride, 0, size - 1)
            offsets = offsets - index[axis] * stride
        return index, offsets

    def indices(self, offsets: np.ndarray) -> list[np.ndarray]:
        """The index along each axis of the elements at these offsets."""
        return self._split(offsets)[0]

    def contains(self, offsets: np.ndarray) -> np.ndarray:
        kind, span = self._layout
        if kind == "dense" or span == 0:
            return (offsets >= 0) & (offsets < span)
        if kind == "gapped":
            return self._split(offsets)[1] == 0
        return np.isin(offsets, self._every_offset)


@dataclass(frozen=True)
class Moment:
    """When a Triton kernel made an access: after so many `barriers` and `reductions` in its launch.

    An atomic has an `order`, such as "acquire_release", and is an `update`, such as "XCHG". A
    volatile load acquires.
    """

    line: Line | None = None
    barriers: int = 0
    reductions: int = 0
    order: str = ""
    update: str = ""


@dataclass(frozen=True, eq=False)
class Access:
    """One load, store or atomic by one program. `offsets` holds the elements of unmasked lanes.

    In CUDA a program is a block, and `warps` says which of its warps asks for each element. In
    Triton, `lanes` numbers them within the tile, and `values` are those that they write.
    """

    kind: str
    program: tuple[int, ...]
    argument: Argument
    offsets: np.ndarray
    nbytes: int
    masked_lanes: int
    tile: tuple[int, ...]
    warps: np.ndarray | int = 0
    lanes: np.ndarray | None = None
    values: np.ndarray | None = None
    moment: Moment = Moment()

    @property
    def itemsize(self) -> int:
        return self.argument.tensor.element_size()

    @property
    def is_signal(self) -> bool:
        """Whether it can take or leave a lock, a flag or a ticket."""
        return bool(self.moment.order) and self.offsets.size == 1

    @property
    def places(self) -> np.ndarray:
        """The byte of the tensor's storage at which each unmasked lane starts."""
        return (self.offsets + int(self.argument.tensor.storage_offset())) * self.itemsize


@dataclass(frozen=True, eq=False)
class Requests:
    """One instruction of a CUDA kernel, as many warps ran it on "global" or "shared" memory.

    Each of the `threads`, numbered as in `Geometry`, moves `width` bytes at its `distance` into
    the `array`, whose own address is `start`. `may_merge` marks what the assembler may join.
    """

    line: int
    space: str
    kind: str
    array: str
    width: int
    itemsize: int
    threads: np.ndarray
    distances: np.ndarray
    start: int
    may_merge: bool


def who(program: tuple[int, ...]) -> str:
    return f"Program {program[0] if len(program) == 1 else program}"
