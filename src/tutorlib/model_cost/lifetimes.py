"""When each storage is allocated and freed, counted in steps. PyTorch's references decide it."""

import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tutorlib.model_cost.steps import Value
from tutorlib.models.units import round_up

_GRAIN = 512  # bytes, to which PyTorch's allocator rounds up


@dataclass(eq=False)
class Block:
    """One storage. It is in memory from step `born`, and up to but not in step `freed`.

    `extent` is its size, and `nbytes` what it takes of the GPU's memory.
    """

    number: int
    extent: int
    nbytes: int
    born: int
    module: str
    freed: float = math.inf
    kind: str = ""
    writes: int = 0

    @property
    def value(self) -> Value:
        return self.number, self.writes


class Lifetimes:
    def __init__(self, now: Callable[[], int]) -> None:
        self.blocks: list[Block] = []
        self._now = now
        self._alive: dict[int, tuple[Block, Any]] = {}  # by a storage's id, with a weak reference

    def __contains__(self, storage: Any) -> bool:
        return id(storage) in self._alive

    def __getitem__(self, storage: Any) -> Block:
        return self._alive[id(storage)][0]

    def alive(self) -> list[Block]:
        return [block for block, _ in self._alive.values()]

    def add(self, storage: Any, module: str) -> None:
        """A storage that an operator has returned, and that may be known already."""
        if storage not in self:
            self._add(storage, round_up(storage.nbytes(), _GRAIN), self._now(), module)

    def add_given(self, storage: Any, in_use: int) -> None:
        """One that was there before. Only its views count: a batch may be cut from a data set."""
        if storage not in self:
            self._add(storage, 0, 0, "")
        block = self[storage]
        block.nbytes = round_up(min(block.nbytes + in_use, storage.nbytes()), _GRAIN)

    def _add(self, storage: Any, nbytes: int, born: int, module: str) -> None:
        block, key = Block(len(self.blocks), storage.nbytes(), nbytes, born, module), id(storage)

        def free(_: Any) -> None:
            block.freed = self._now()
            del self._alive[key]

        self.blocks.append(block)
        self._alive[key] = block, weakref.ref(storage, free)
