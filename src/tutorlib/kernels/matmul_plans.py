"""Chooses a matmul's tile, and the parts that its sum is split into."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tutorlib.models.units import KIB, ceil_div
from tutorlib.runtime.routing import Target

_SECOND_LAUNCH = 200 * KIB  # an estimate of what an SM loads in the time of one more kernel


@dataclass(frozen=True, kw_only=True)
class MatmulPlan:
    block_m: int
    block_n: int
    block_k: int
    stages: int
    warps: int = 4
    parts: int = 1

    def tiles(self, m: int, n: int) -> int:
        return ceil_div(m, self.block_m) * ceil_div(n, self.block_n)

    def slabs_a_part(self, k: int) -> int:
        return ceil_div(k, self.block_k * self.parts)


_WITHOUT_TENSOR_CORES = (MatmulPlan(block_m=64, block_n=64, block_k=16, stages=2),)
_IN_LITTLE_SHARED_MEMORY = (
    MatmulPlan(block_m=128, block_n=128, block_k=32, stages=4),
    MatmulPlan(block_m=64, block_n=128, block_k=32, stages=4),
    MatmulPlan(block_m=64, block_n=64, block_k=64, stages=3),
    MatmulPlan(block_m=16, block_n=64, block_k=128, stages=3),
)
# The smaller the tile, the deeper its slabs, so that as many bytes are in flight.
_IN_MUCH_SHARED_MEMORY = (
    MatmulPlan(block_m=128, block_n=256, block_k=64, stages=4, warps=8),
    MatmulPlan(block_m=128, block_n=128, block_k=64, stages=3),
    MatmulPlan(block_m=64, block_n=128, block_k=64, stages=4),
    MatmulPlan(block_m=64, block_n=64, block_k=128, stages=4),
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
        yield plan
        if (room := target.sms // plan.tiles(m, n)) > 1:
            depth = replace(plan, parts=room).slabs_a_part(k) * plan.block_k
            yield replace(plan, parts=ceil_div(k, depth))  # so that no part is empty


def busiest_sm(plan: MatmulPlan, m: int, n: int, k: int, itemsize: int, sms: int) -> int:
    """The bytes that pass through the SM with the most programs. The others must wait for it."""
    waves = ceil_div(plan.tiles(m, n) * plan.parts, sms)
    loaded = (plan.block_m + plan.block_n) * plan.slabs_a_part(k) * plan.block_k * itemsize
    area = plan.block_m * plan.block_n
    if plan.parts == 1:
        return waves * (loaded + area * itemsize)
    return waves * (loaded + 2 * area * 4) + _SECOND_LAUNCH  # parts are stored in fp32, and read


def choose_plan(m: int, n: int, k: int, itemsize: int, target: Target) -> MatmulPlan:
    """A large tile asks for fewer bytes in all, but may leave SMs idle in its last wave."""
    plans = _candidates(m, n, k, itemsize, target)
    return min(plans, key=lambda plan: busiest_sm(plan, m, n, k, itemsize, target.sms))
