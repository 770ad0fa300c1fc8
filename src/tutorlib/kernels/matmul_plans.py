"""Chooses a matmul's tile, the parts that its sum is split into, and what to do in a last wave."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from tutorlib.models.units import KIB, ceil_div
from tutorlib.runtime.routing import Target

# Both were fitted to the times of every tile on 43 shapes, on an H100.
_SECOND_LAUNCH = 300 * KIB  # what an SM loads in the time that one more kernel costs
_STORE = 4  # loaded bytes that cost as much as a stored one, which no arithmetic hides


@dataclass(frozen=True, kw_only=True)
class MatmulPlan:
    """With `programs`, there are only that many, and each takes one tile after another.

    `overlap` is for two launches, where one "follows" before the one that "leads" has ended.
    """

    block_m: int
    block_n: int
    block_k: int
    stages: int
    warps: int = 4
    parts: int = 1
    programs: int | None = None
    overlap: Literal["leads", "follows"] | None = None

    def tiles(self, m: int, n: int) -> int:
        return ceil_div(m, self.block_m) * ceil_div(n, self.block_n)

    def slabs_a_part(self, k: int) -> int:
        return ceil_div(k, self.block_k * self.parts)


@dataclass(frozen=True)
class Band:
    """The rows of the output from `start` to `stop`, which get a launch of their own."""

    start: int
    stop: int
    plan: MatmulPlan


_WITHOUT_TENSOR_CORES = (MatmulPlan(block_m=64, block_n=64, block_k=16, stages=2),)
_IN_LITTLE_SHARED_MEMORY = (
    MatmulPlan(block_m=128, block_n=128, block_k=32, stages=4, warps=8),
    MatmulPlan(block_m=64, block_n=128, block_k=32, stages=4),
    MatmulPlan(block_m=64, block_n=64, block_k=64, stages=3),
    MatmulPlan(block_m=16, block_n=64, block_k=128, stages=3),
)
# The smaller the tile, the more and deeper its slabs, so that as many bytes are in flight.
_IN_MUCH_SHARED_MEMORY = (
    MatmulPlan(block_m=128, block_n=256, block_k=64, stages=4, warps=8),
    MatmulPlan(block_m=128, block_n=128, block_k=64, stages=6, warps=8),
    MatmulPlan(block_m=64, block_n=128, block_k=64, stages=7),
    MatmulPlan(block_m=64, block_n=64, block_k=128, stages=6),
    MatmulPlan(block_m=64, block_n=32, block_k=128, stages=6),
    MatmulPlan(block_m=16, block_n=64, block_k=128, stages=5),
    MatmulPlan(block_m=16, block_n=32, block_k=256, stages=5),
)


def _candidates(m: int, n: int, k: int, itemsize: int, target: Target) -> Iterator[MatmulPlan]:
    """Each tile as it is and, if that leaves most SMs idle, with the sum split to fill them."""
    tiles: tuple[MatmulPlan, ...] = _IN_LITTLE_SHARED_MEMORY
    if itemsize == 4 or target.capability < (8, 0):
        tiles = _WITHOUT_TENSOR_CORES
    elif target.shared_per_block >= 200 * KIB:
        tiles = _IN_MUCH_SHARED_MEMORY
    for plan in tiles:
        if plan.block_m < min(m, 64):  # Hopper's fastest instruction takes 64 rows
            continue
        # An SM holds one block of a large tile, so no other would work while that starts or ends.
        alone = tiles is _IN_MUCH_SHARED_MEMORY and plan.block_m == 128
        yield (
            replace(plan, programs=target.sms) if alone and plan.tiles(m, n) > target.sms else plan
        )
        if (room := target.sms // plan.tiles(m, n)) > 1:
            depth = replace(plan, parts=room).slabs_a_part(k) * plan.block_k
            yield replace(plan, parts=ceil_div(k, depth))  # so that no part is empty


def busiest_sm(plan: MatmulPlan, m: int, n: int, k: int, itemsize: int, sms: int) -> int:
    """The bytes that pass through the SM with the most programs. The others must wait for it."""
    waves = ceil_div(plan.tiles(m, n) * plan.parts, sms)
    loaded = (plan.block_m + plan.block_n) * plan.slabs_a_part(k) * plan.block_k * itemsize
    stored = _STORE * plan.block_m * plan.block_n
    if plan.parts == 1:
        return waves * (loaded + stored * itemsize)
    return waves * (loaded + 2 * stored * 4) + _SECOND_LAUNCH  # parts go out in fp32, and back


def choose_plan(m: int, n: int, k: int, itemsize: int, target: Target) -> MatmulPlan:
    """A large tile asks for fewer bytes in all, but may leave SMs idle in its last wave."""
    plans = _candidates(m, n, k, itemsize, target)
    return min(plans, key=lambda plan: busiest_sm(plan, m, n, k, itemsize, target.sms))


def _overlapped(first: Band, rest: Band) -> list[Band]:
    if first.plan.parts > 1:  # the second might be given the memory of the first one's parts
        return [first, rest]
    return [
        replace(first, plan=replace(first.plan, overlap="leads")),
        replace(rest, plan=replace(rest.plan, overlap="follows")),
    ]


def choose_bands(m: int, n: int, k: int, itemsize: int, target: Target) -> list[Band]:
    """One plan for all the rows, or one for those that fill whole waves and one for the rest."""

    def band(start: int, stop: int) -> Band:
        return Band(start, stop, choose_plan(stop - start, n, k, itemsize, target))

    def cost(bands: list[Band]) -> int:
        each = (busiest_sm(b.plan, b.stop - b.start, n, k, itemsize, target.sms) for b in bands)
        return sum(each) + (len(bands) - 1) * 2 * _SECOND_LAUNCH  # and a pipeline to refill

    choices = [[band(0, m)]]
    for plan in _candidates(m, n, k, itemsize, target):
        in_whole_waves = plan.tiles(m, n) // target.sms * target.sms
        rows = in_whole_waves // ceil_div(n, plan.block_n) * plan.block_m
        if 0 < rows < m:
            choices.append([band(0, rows), band(rows, m)])
    bands = min(choices, key=cost)
    return _overlapped(*bands) if len(bands) == 2 and target.gluon else bands
