"""What one load by one warp costs: sectors in global memory, wavefronts in shared memory."""

from collections import Counter
from collections.abc import Iterable

from tutorlib.models.arguments import Count, checked, plain
from tutorlib.models.gpus import WARP

SECTOR = 32
LINE = 128
BANKS = 32
WORD = 4


Addresses = Iterable[int | None]  # None for a lane that takes no part


def _lanes(addresses: Addresses, width: int) -> dict[int, int]:
    if width not in (1, 2, 4, 8, 16):
        raise ValueError(f"width must be 1, 2, 4, 8 or 16 bytes, got {width!r}")
    lanes = list(map(plain, addresses)) if isinstance(addresses, Iterable) else None
    if lanes is None or not all(address is None or type(address) is int for address in lanes):
        raise TypeError("addresses must be whole numbers of bytes, one for each lane")
    if len(lanes) > WARP:
        raise ValueError(f"A warp has {WARP} lanes, but addresses has {len(lanes)} entries.")
    active = {lane: address for lane, address in enumerate(lanes) if address is not None}
    for lane, address in active.items():
        if address < 0 or address % width:
            raise ValueError(
                f"Lane {lane} has address {address}. A GPU loads {width} bytes only from a "
                f"non-negative multiple of {width}. Addresses count bytes, not elements."
            )
    return active


@checked
def sectors(addresses: Addresses, width: Count = 4) -> int:
    """The 32-byte sectors touched when each lane loads `width` bytes from its byte address."""
    return len({address // SECTOR for address in _lanes(addresses, width).values()})


@checked
def lane_passes(addresses: Addresses, width: Count = 4) -> list[int]:
    """For each lane that takes part, the pass (from 0) in which shared memory serves it.

    A pass delivers 128 bytes, so wide loads are served in groups of lanes, one after another.
    Within a group, lanes that want different words of one bank take turns.
    """
    lanes = _lanes(addresses, width)
    unit = max(width, WORD)
    group = LINE // unit
    if any(all(a == lanes.get(i ^ d, a) for i, a in lanes.items()) for d in (1, 2)):
        group *= 2  # every lane shares its address with a neighbour, so twice as many fit
    passes: list[int] = []
    for start in range(0, WARP, group):
        first = max(passes, default=-1) + 1
        queue: Counter[int] = Counter()
        turn: dict[int, int] = {}
        for address in (lanes[lane] for lane in range(start, start + group) if lane in lanes):
            if address // unit not in turn:
                bank = address // WORD % BANKS
                turn[address // unit] = first + queue[bank]
                queue[bank] += 1
            passes.append(turn[address // unit])
    return passes


@checked
def wavefronts(addresses: Addresses, width: Count = 4) -> int:
    """The passes that shared memory needs when each lane loads `width` bytes from its address."""
    return max(lane_passes(addresses, width), default=-1) + 1
