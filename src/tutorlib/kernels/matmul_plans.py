"""Chooses a matmul's tile, the parts that its sum is split into, and what to do in a last wave."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tutorlib.models.units import KIB, ceil_div
from tutorlib.runtime.routing import Target

# Both were fitted to the times of every tile on 43 shapes, on an H100.
_SECOND_LAUNCH = 300 * KIB  # what an SM loads in the time that one more kernel costs
_STORE = 4  # loaded bytes that cost as much as a stored one, which no arithmetic hides


@dataclass(frozen=True, kw_only=True)
class MatmulPlan:
    """With `programs`, there are only that many, and each takes one tile after another.

    Triton wants `block_n` to be a power of two, so a widened tile has `extra` columns beside those.
    If `swapped`, the tiles are those of the transposed product, and so have extra rows.
    """

    block_m: int
    block_n: int
    block_k: int
    stages: int
    warps: int = 4
    parts: int = 1
    programs: int | None = None
    extra: int = 0
    swapped: bool = False

    @property
    def width(self) -> int:
        return self.block_n + self.extra

    def tiles(self, m: int, n: int) -> int:
        rows, cols = (n, m) if self.swapped else (m, n)
        return ceil_div(rows, self.block_m) * ceil_div(cols, self.width)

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
_WIDENED = (
    MatmulPlan(block_m=128, block_n=256, extra=64, block_k=64, stages=4, warps=8),
    MatmulPlan(block_m=128, block_n=128, extra=64, block_k=64, stages=5, warps=8),
    MatmulPlan(block_m=128, block_n=128, extra=32, block_k=64, stages=6, warps=8),
)


def _has_much_shared_memory(target: Target) -> bool:
    return target.shared_per_block >= 200 * KIB


def _candidates(m: int, n: int, k: int, itemsize: int, target: Target) -> Iterator[MatmulPlan]:
    """Each tile as it is and, if that leaves most SMs idle, with the sum split to fill them."""
    has_much = _has_much_shared_memory(target)
    tiles: tuple[MatmulPlan, ...] = _IN_MUCH_SHARED_MEMORY if has_much else _IN_LITTLE_SHARED_MEMORY
    if itemsize == 4 or target.capability < (8, 0):
        tiles = _WITHOUT_TENSOR_CORES
    for plan in tiles:
        if plan.block_m < min(m, 64):  # Hopper's fastest instruction takes 64 rows
            continue
        # An SM holds one block of a large tile, so no other would work while that starts or ends.
        alone = has_much and plan.block_m == 128
        yield (
            replace(plan, programs=target.sms) if alone and plan.tiles(m, n) > target.sms else plan
        )
        if (room := target.sms // plan.tiles(m, n)) > 1:
            depth = replace(plan, parts=room).slabs_a_part(k) * plan.block_k
            yield replace(plan, parts=ceil_div(k, depth))  # so that no part is empty


def _widened(m: int, n: int, itemsize: int, target: Target) -> list[MatmulPlan]:
    """The wider tiles, either way round, that cover the output in a single wave."""
    by_descriptor = target.tma and itemsize == 2 and n % 8 == 0  # a store by pointers would spill
    if not by_descriptor or min(m, n) < 128 or not _has_much_shared_memory(target):
        return []
    plans = (replace(plan, swapped=swapped) for plan in _WIDENED for swapped in (False, True))
    return [plan for plan in plans if plan.tiles(m, n) <= target.sms]


def busiest_sm(plan: MatmulPlan, m: int, n: int, k: int, itemsize: int, sms: int) -> int:
    """The bytes that pass through the SM with the most programs. The others must wait for it."""
    waves = ceil_div(plan.tiles(m, n) * plan.parts, sms)
    loaded = (plan.block_m + plan.width) * plan.slabs_a_part(k) * plan.block_k * itemsize
    stored = _STORE * plan.block_m * plan.width
    if plan.parts == 1:
        return waves * (loaded + stored * itemsize)
    return waves * (loaded + 2 * stored * 4) + _SECOND_LAUNCH  # parts go out in fp32, and back


def choose_plan(m: int, n: int, k: int, itemsize: int, target: Target) -> MatmulPlan:
    """A large tile asks for fewer bytes in all, but may leave SMs idle in its last wave."""
    plans = _candidates(m, n, k, itemsize, target)
    return min(plans, key=lambda plan: busiest_sm(plan, m, n, k, itemsize, target.sms))


def choose_bands(m: int, n: int, k: int, itemsize: int, target: Target) -> list[Band]:
    """One plan for all the rows, or one for those that fill whole waves and one for the rest.

    Tiles that are a little wider may do without a second wave altogether.
    """

    def band(start: int, stop: int) -> Band:
        return Band(start, stop, choose_plan(stop - start, n, k, itemsize, target))

    def cost(bands: list[Band]) -> int:
        each = (busiest_sm(b.plan, b.stop - b.start, n, k, itemsize, target.sms) for b in bands)
        return sum(each) + (len(bands) - 1) * 2 * _SECOND_LAUNCH  # and a pipeline to refill

    def rows_in_whole_waves(plan: MatmulPlan) -> int:
        tiles = plan.tiles(m, n) // target.sms * target.sms
        return tiles // ceil_div(n, plan.block_n) * plan.block_m

    cuts = dict.fromkeys(map(rows_in_whole_waves, _candidates(m, n, k, itemsize, target)))
    choices = [[band(0, m)]]
    choices += ([band(0, cut), band(cut, m)] for cut in cuts if 0 < cut < m)
    choices += ([Band(0, m, plan)] for plan in _widened(m, n, itemsize, target))
    return min(choices, key=cost)
