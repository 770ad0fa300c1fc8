"""From a trace's list of accesses to maps of who touched which element."""

import math
from dataclasses import dataclass

import numpy as np

from tutorlib.tracing.memory import Access, Argument
from tutorlib.tracing.tracer import Trace

UNTOUCHED = -1
_MOST_ELEMENTS = 2**22


@dataclass(frozen=True, eq=False)
class Footprint:
    """One argument as a matrix. `first` holds the number of what first touched each element."""

    name: str
    kind: str
    shape: tuple[int, ...]
    first: np.ndarray
    times: np.ndarray
    nbytes: int


def program_numbers(trace: Trace) -> list[int]:
    """The program behind each access, counted through all launches with axis 0 changing fastest."""
    numbers, before = [], 0
    for launch, work in trace.launches:
        for access in work.accesses:
            numbers.append(
                before + int(np.ravel_multi_index(access.program, launch.grid, order="F"))
            )
        before += math.prod(launch.grid)
    return numbers


def footprints(trace: Trace, program: int | None = None) -> list[Footprint]:
    """Elements marked by program or, for one `program`, by the order of its accesses."""
    if program is not None and not 0 <= program < trace.programs:
        raise ValueError(f"This trace has programs 0 to {trace.programs - 1}, not {program}.")
    groups: dict[tuple[Argument, str], list[tuple[int, Access]]] = {}
    for number, access in zip(program_numbers(trace), trace.accesses, strict=True):
        group = groups.setdefault((access.argument, access.kind), [])
        if program is None:
            group.append((number, access))
        elif number == program:
            group.append((len(group), access))
    return [_footprint(argument, kind, marked) for (argument, kind), marked in groups.items()]


def _footprint(argument: Argument, kind: str, marked: list[tuple[int, Access]]) -> Footprint:
    shape = tuple(argument.tensor.shape)
    if math.prod(shape) > _MOST_ELEMENTS:
        raise ValueError(
            f"{argument.name} has shape {shape}, too large to draw. Trace a smaller one."
        )
    first = np.full(shape or (1,), UNTOUCHED, np.int32)
    times = np.zeros_like(first)
    for mark, access in reversed(marked):
        index = tuple(argument.indices(access.offsets)) or (0,)
        first[index] = mark
        times[index] += 1
    cols = first.shape[-1]
    nbytes = sum(access.nbytes for _, access in marked)
    return Footprint(
        argument.name, kind, shape, first.reshape(-1, cols), times.reshape(-1, cols), nbytes
    )


def tiles_visited(trace: Trace) -> list[tuple[int, range, range]]:
    """For attention on one head: (program, query rows, key rows) of every tile of scores.

    The kernel's first two tensor arguments are taken to be q and k.
    """
    launch, _ = trace.launches[0]
    touched = {access.argument.name for access in trace.accesses}
    q_name, k_name, *_ = (name for name in launch.arguments if name in touched)
    queries: dict[int, range] = {}
    visits = []
    for number, access in zip(program_numbers(trace), trace.accesses, strict=True):
        if access.argument.name in (q_name, k_name):
            rows = access.argument.indices(access.offsets)[-2]
            span = range(int(rows.min()), int(rows.max()) + 1)
            if access.argument.name == q_name:
                queries[number] = span
            else:
                visits.append((number, span))
    return [(number, queries[number], keys) for number, keys in visits]
