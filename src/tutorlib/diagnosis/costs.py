"""The waste that is worth mending in a kernel with no budget.

A budget counts every byte that is asked for. Time does not: caches serve most repeats, and some
trips cannot be avoided. Each finding here saves a fair share of the traffic, and can be acted on.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tutorlib.diagnosis import fusion, lanes, waste
from tutorlib.diagnosis.findings import Finding
from tutorlib.diagnosis.stages import Stage, stages_of
from tutorlib.models.warp import SECTOR
from tutorlib.tracing.patterns import is_irregular, repeats
from tutorlib.tracing.touches import Touches, distinct, paired
from tutorlib.tracing.usage import Usage
from tutorlib.tracing.watching import Watched

_WORTH_SAYING = 0.15  # of the bytes that the launches move to and from DRAM
_CACHE_SPEED = 4  # about so many times DRAM's, so that fewer repeats than this hide behind it
_ROOM = 2**14  # the elements that a program can keep in registers
_TINY_TILE, _FAIR_TILE = 24, 48  # FLOPs for each number loaded: the side of a square tile
_POORLY_USED = 0.45  # of the sectors; an odd start alone costs a run of 32 bytes at most half
_INTERLEAVED = 4  # fields that lie side by side, as in a pair, a pixel or a box
_EVERY_ELEMENT = 0.75  # atomics for each element loaded
_IF_LONGER = "Only if the real input is too long for a tile does it take two passes."


def _kept_in_memory(stage: Stage) -> Iterator[Finding]:
    """What one program moves again, and could have kept in registers."""
    for use, part in stage.parts.items():
        loads, stores = part.loads, part.stores
        # A matmul's accumulator leaves no room for a loop's worth of tiles.
        if again := repeats(stores, _ROOM, in_loops=not stage.dot_flops) * stores.width:
            yield replace(waste.revisited_output(part), wasted=again * (2 if loads.nbytes else 1))
        elif use.role == "temporary" and part.asked == use.asked and _is_read_back(part):
            yield waste.stored_for_nothing(part)
        elif stage.dot_flops or stage.launch.is_cuda or stage.is_minor(loads.elements):
            continue  # these loads are judged by `_little_reuse`
        elif not stage.takes_twice(use) and (again := repeats(loads, _ROOM, in_loops=True)):
            found = waste.read_again(part, again * loads.width, by_one_program=True)
            yield replace(found, seen=f"{found.seen} {_IF_LONGER}")


def _is_read_back(part: Usage) -> bool:
    """Whether each program loads just what it stored, and has room for that."""
    loads, stores = part.loads, part.stores
    same = np.array_equal(
        paired(loads.program, loads.places), paired(stores.program, stores.places)
    )
    return same and distinct(stores.places) == stores.places.size <= _ROOM * distinct(loads.program)


def _little_reuse(stage: Stage) -> Iterator[Finding]:
    """The buffer that programs have most in common, if the caches cannot hide that."""
    if stage.has_a_table and not stage.dot_flops:
        return  # which programs want the same rows is then up to the data

    def again(loads: Touches) -> int:
        """Shifted loads of one program are a stencil's. Those of a matmul or a warp all count."""
        owners = loads.request if stage.dot_flops or stage.launch.is_cuda else loads.program
        return distinct(paired(owners, loads.places)) - loads.elements

    parts = stage.parts.values()
    shared = {part: again(part.loads) for part in parts if not part.stores.nbytes}
    repeated = sum(shared.values())
    once = sum(part.loads.elements + part.stores.elements for part in parts)
    side = stage.dot_flops / max(repeated + sum(part.loads.elements for part in parts), 1)
    hidden = once if 0 < side < _TINY_TILE else _CACHE_SPEED * once
    if side < _FAIR_TILE and repeated > hidden:
        worst = max(shared, key=lambda part: shared[part])
        found = lanes.little_reuse(worst) if stage.launch.is_cuda else waste.little_reuse(worst, 0)
        seen = f"{found.seen} L2 serves many such reads, so time the change."
        wasted = sum(count * part.loads.width for part, count in shared.items())
        yield replace(found, seen=seen, wasted=wasted // _CACHE_SPEED)


def _sectors(touches: Touches, owners: np.ndarray) -> int:
    return SECTOR * distinct(paired(owners, touches.places // SECTOR))


def _strided(stage: Stage) -> Iterator[Finding]:
    """Sectors that are moved piecemeal, where a tile of another shape would take them whole."""
    for part in stage.parts.values():
        if stage.has_a_table and 0 < part.stores.elements < part.tensor.numel():
            continue  # the table picks what is written, as in a paged cache
        for touches in (part.loads, part.stores):
            well_used = touches.nbytes >= _POORLY_USED * touches.sector_bytes
            if well_used or stage.is_minor(touches.elements) or is_irregular(touches):
                continue
            by_program = _sectors(touches, touches.program)
            interleaved = touches.sector_bytes <= _INTERLEAVED * by_program
            moved = by_program if interleaved else touches.sector_bytes
            # No tile can do better than the launch as a whole, which may want just one column.
            best_use = touches.distinct_bytes / _sectors(touches, touches.launch)
            least = distinct(paired(touches.access, touches.places)) * touches.width / best_use
            if least < _POORLY_USED * moved:
                yield replace(waste.scattered(part, touches), wasted=round(moved - least))


def _many_atomics(stage: Stage) -> Iterator[Finding]:
    """An atomic for every element of the input, where a tile's values could be combined first."""
    loaded = sum(part.loads.elements for part in stage.parts.values() if not part.stores.nbytes)
    for part in stage.parts.values():
        stores = part.stores
        count = int(stores.atomic.sum())
        if count < max(_EVERY_ELEMENT * loaded, lanes.MANY_ATOMICS * stores.elements, 1):
            continue
        if not is_irregular(stores):
            how = "Give each program a larger share, reduce that in registers, as with tl.sum,"
        elif not part.tensor.is_floating_point():
            how = "Count a whole tile first, as with tl.histogram,"
        else:
            continue  # a scatter by a table
        seen = (
            f"{part.name} is updated {count:,} times, and updates of one element take turns. "
            f"{how} and make one atomic of the result."
        )
        picture = waste.times_map(part, stores, "updated")
        yield Finding("too many atomics", seen, picture, SECTOR * (count - stores.elements))


def worth_mending(watched: Watched, uses: Sequence[Usage]) -> list[Finding]:
    """With what likely costs the most time first."""
    stages = stages_of(watched, uses)
    found = [
        *fusion.between_launches(stages, uses, watched.operators.calls),
        *fusion.left_to_pytorch(stages, watched.operators.calls),
    ]
    for stage in stages:
        found += [*_kept_in_memory(stage), *_little_reuse(stage)]
        if not stage.launch.is_cuda:  # `lanes` knows CUDA's warps, and can name the line
            found += [*_strided(stage), *_many_atomics(stage)]

    # A kernel may be launched many times, or have one habit with several buffers.
    by_cause: dict[str | None, Finding] = {}
    for finding in sorted(found, key=lambda finding: -finding.wasted):
        worst = by_cause.get(finding.cause)
        total = replace(worst, wasted=worst.wasted + finding.wasted) if worst else finding
        by_cause[finding.cause] = total
    least = _WORTH_SAYING * sum(stage.dram_bytes for stage in stages)
    worthy = [finding for finding in by_cause.values() if finding.wasted > least]
    in_cuda = [part for stage in stages if stage.launch.is_cuda for part in stage.parts.values()]
    by_line = lanes.worth_mending(watched.trace.lines, in_cuda)
    return by_line + sorted(worthy, key=lambda finding: -finding.wasted)
