"""For attention on one head: the tiles of the score matrix that each program worked through."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from tutorlib.tracing.touches import log_of
from tutorlib.tracing.tracer import Trace


@dataclass(frozen=True)
class Visit:
    """One tile of scores. `step` counts a program's tiles from 1."""

    program: int
    step: int
    queries: range
    keys: range


@dataclass(frozen=True)
class TileWalk:
    """`reads` counts the loads of K, of which a tile may have several."""

    visits: list[Visit]
    reads: int

    @property
    def queries(self) -> int:
        return max(visit.queries.stop for visit in self.visits)

    @property
    def keys(self) -> int:
        return max(visit.keys.stop for visit in self.visits)

    @property
    def covered(self) -> float:
        """The share of the score matrix that lies in some tile."""
        seen = np.zeros((self.queries, self.keys), bool)
        for visit in self.visits:
            seen[visit.queries.start : visit.queries.stop, visit.keys.start : visit.keys.stop] = (
                True
            )
        return float(seen.mean())


def tile_walk(trace: Trace) -> TileWalk:
    """The kernel's first two tensor arguments are taken to be q and k."""
    launch, _ = trace.launches[0]
    touched = {access.argument.name for access in trace.accesses}
    q_name, k_name, *_ = (name for name in launch.arguments if name in touched)
    queries: dict[int, range] = {}
    key_tiles = []
    for entry in log_of(trace):
        argument = entry.access.argument
        if argument.name in (q_name, k_name):
            rows = argument.indices(entry.access.offsets)[-2]
            span = range(int(rows.min()), int(rows.max()) + 1)
            if argument.name == q_name:
                queries[entry.program] = span
            else:
                key_tiles.append((entry.program, span))
    steps: Counter[int] = Counter()
    visits = []
    for program, keys in dict.fromkeys(key_tiles):
        steps[program] += 1
        visits.append(Visit(program, steps[program], queries[program], keys))
    return TileWalk(visits, reads=len(key_tiles))
