"""Patterns in the addresses of one buffer, which tell why its elements are touched as they are."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from tutorlib.tracing.touches import Touches, distinct

_FEW_JUMPS = 4  # one for each axis of a tile, and one to the next tile


def _first_lanes(touches: Touches) -> np.ndarray:
    return np.flatnonzero(np.diff(touches.access, prepend=-1))


def is_irregular(touches: Touches) -> bool:
    """Whether data chooses where lanes or tiles go, as in a gather by a table.

    Strides make only a few lengths of jump.
    """

    def jumps_about(places: np.ndarray) -> bool:
        steps = np.diff(places)
        counts = np.sort(np.unique(steps[np.abs(steps) > touches.width], return_counts=True)[1])
        return bool(2 * counts[-_FEW_JUMPS:].sum() < counts.sum())

    return jumps_about(touches.places) or jumps_about(touches.places[_first_lanes(touches)])


def _tiles_by_program(touches: Touches) -> Iterator[list[np.ndarray]]:
    """For each program, the places of each of its accesses, in order."""
    starts = _first_lanes(touches)
    tiles: dict[int, list[np.ndarray]] = {}
    for start, tile in zip(starts, np.split(touches.places, starts)[1:], strict=True):
        tiles.setdefault(int(touches.program[start]), []).append(tile)
    yield from tiles.values()


def _is_part_of(tile: np.ndarray, held: np.ndarray) -> bool:
    """Not so a shifted or shuffled copy, which Triton cannot make from a tile in registers."""
    if 2 * tile.size <= held.size:
        return bool(np.isin(tile, held).all())
    return np.array_equal(tile, held)


def _at_hand(tiles: list[np.ndarray], room: int) -> int:
    """The elements that are touched again while theirs is still the latest tile."""
    held, count = tiles[0], 0
    for tile in tiles[1:]:
        if held.size <= room and _is_part_of(tile, held):
            count += distinct(tile)
        else:
            held = tile
    return count


def _overlap(tiles: list[np.ndarray]) -> bool:
    """Whether different tiles have elements in common, as a stencil's do."""
    different = {tile.tobytes(): tile for tile in tiles}.values()
    return sum(map(distinct, different)) > distinct(np.concatenate(tiles))


def repeats(touches: Touches, room: int, *, in_loops: bool) -> int:
    """The elements that a program touches again, although it had `room` to keep them.

    A loop over tiles may be there for inputs that are too long to keep. So if its passes count at
    all, they count from three up.
    """
    total = 0
    for tiles in _tiles_by_program(touches):
        if len(tiles) == 1:
            continue
        elements = distinct(np.concatenate(tiles))
        again, at_hand = sum(map(distinct, tiles)) - elements, _at_hand(tiles, room)
        passes = max(Counter(tile.tobytes() for tile in tiles).values())
        if 2 * at_hand > again:  # and not only where a pass turns back
            total += at_hand
        elif in_loops and passes > 2 and elements <= room and not _overlap(tiles):
            total += again
    return total
