"""Why a traced call did not finish: it left a tensor, ran out of time, or raised."""

from collections.abc import Sequence

import numpy as np

from tutorlib.diagnosis import causes, source_lines, waste
from tutorlib.diagnosis.findings import BLANK, FINE, WORSE, Finding, Map
from tutorlib.models.units import round_up
from tutorlib.runtime.accesses import Access, who
from tutorlib.runtime.errors import KernelFault, OutOfBounds
from tutorlib.runtime.guard import Refused, TimeUp, described, their_line
from tutorlib.tracing.tracer import Trace
from tutorlib.tracing.usage import Usage
from tutorlib.tracing.watching import Watched

_WIDEST_STRIP = 2**20
_MANY_LAUNCHES = 100


def breakdown(
    watched: Watched, uses: Sequence[Usage] = (), *, fine_when_round: bool = False
) -> Finding | None:
    """`uses` are of the trace so far. `fine_when_round`: it has worked where tiles fit exactly."""
    error = watched.error
    if error is None:
        return None
    if isinstance(error, KernelFault) and error.lines:
        return _in_cuda(error, fine_when_round)
    if isinstance(error, OutOfBounds):
        if cause := causes.of_any_fault(watched):
            return causes.explained(
                Finding(None, f"It goes out of bounds. {described(error)}"), cause
            )
        return _out_of_bounds(error, watched.trace, fine_when_round)
    if isinstance(error, TimeUp):
        return causes.explained(_too_slow(watched, uses), causes.of_any_fault(watched))
    if isinstance(error, Refused):
        return Finding(waste.LEFT_TO_PYTORCH, described(error))
    return Finding(error.cause if isinstance(error, KernelFault) else None, described(error))


def _in_cuda(error: KernelFault, fine_when_round: bool) -> Finding:
    """Its interpreter has named the cause, the threads and the lines."""
    if not isinstance(error, OutOfBounds) or not error.access:
        return Finding(error.cause, str(error))
    picture = _overrun_map(error.access)
    if not fine_when_round:
        return Finding(error.cause, str(error), picture)
    return Finding(
        "no bounds check", f"It stays in bounds where blocks fit exactly. {error}", picture
    )


def _overrun_map(access: Access) -> Map | None:
    """The memory that an access out of bounds reaches over: for a matrix, as rows that go on."""
    tensor, low, high = access.argument.tensor, int(access.offsets.min()), int(access.offsets.max())
    as_rows = tensor.ndim == 2 and tensor.is_contiguous() and tensor.numel() and low >= 0
    if as_rows:
        low, high = 0, round_up(high + 1, tensor.shape[1]) - 1
    if high - low > _WIDEST_STRIP:
        return None
    marks = np.full(high + 1 - low, BLANK)
    marks[access.offsets - low] = np.where(access.argument.contains(access.offsets), FINE, WORSE)
    key = {BLANK: "not in this tile", FINE: "inside the tensor", WORSE: "outside it"}
    title = f"The tile that left {access.argument.name}"
    if as_rows:
        title += f", whose last row is {len(tensor) - 1}"
        return Map(title, marks.reshape(-1, tensor.shape[1]), key)
    return Map(title, marks, key, "offset", start=low)


def _outsizes(access: Access) -> bool:
    tile = sorted((side for side in access.tile if side > 1), reverse=True)
    sides = sorted(access.argument.tensor.shape, reverse=True)
    return not access.masked_lanes and any(a > b for a, b in zip(tile, sides, strict=False))


def _is_one_too_far(access: Access) -> bool:
    """Whether it would stay inside without the last lane along some of its tile's axes."""
    assert access.lanes is not None
    inside = access.argument.contains(access.offsets)
    is_last = [index == index.max() for index in np.unravel_index(access.lanes, access.tile)]
    edge = np.any([last for last in is_last if not last.all()] or is_last, axis=0)
    return bool(inside[~edge].all())


def _off_by_one(access: Access, trace: Trace) -> tuple[str, str] | None:
    lines = source_lines.with_or_equal(trace)
    if not _is_one_too_far(access) or not (lines or access.masked_lanes and len(access.tile) == 1):
        return None
    advice = "The last index is one less than the size."
    advice += " A mask must test with <, and not with <=." if lines else ""
    others = [line for line in lines[:3] if line != access.moment.line]
    return "tail mask off by one", "\n".join([advice, *map(str, others)])


def _mask_mistake(access: Access) -> tuple[str | None, str]:
    """The cause, and the advice."""
    sides = [side for side in access.tile if side > 1]
    if not access.masked_lanes:
        advice = "No lane of that tile is masked off. It needs a mask that tests each of its axes."
        return "no tail mask", advice
    if len(sides) > 1 and any(access.offsets.size % side == 0 for side in sides):
        return "no tail mask", "Its mask cuts the tile along one axis, and not the other."
    return None, "Its mask lets that lane through. Check the offsets and the bound."


def _out_of_bounds(error: OutOfBounds, trace: Trace, fine_when_round: bool) -> Finding:
    access, plainly = error.access, f"It goes out of bounds. {described(error)}"
    if access is None:
        return Finding(None, plainly)
    picture, argument = _overrun_map(access), access.argument
    outside = access.offsets[~argument.contains(access.offsets)]
    if not outside.size or outside.min() < 0:
        return Finding(None, plainly, picture)
    off_by_one = _off_by_one(access, trace)
    if not (off_by_one or fine_when_round or _outsizes(access)):
        return Finding(None, plainly, picture)
    cause, advice = off_by_one or _mask_mistake(access)
    culprit = who(access.program)
    if fine_when_round:
        culprit = f"It stays in bounds where tiles fit exactly, but here {culprit.lower()}"
    verb = "loads" if access.kind == "load" else "stores"
    seen = (
        f"{culprit} {verb} out of bounds, at offset {outside[0]} of {argument.name}, outside that "
        f"tensor of {argument.tensor.numel():,} elements. {advice}\n{their_line(error)}"
    )
    return Finding(cause, seen, picture)


def _too_slow(watched: Watched, uses: Sequence[Usage]) -> Finding:
    """An endless loop, unless the time went on a great many programs that did finish."""
    error, trace = watched.error, watched.trace
    question = f"{error} Does every loop end?"
    if watched.is_stuck and trace.accesses and trace.accesses[-1].is_signal:
        seen = (
            f"{error} A program waits at a lock or a flag. If it waits for a later program, a GPU "
            "may have no room to start that one. Do that work in a second launch, and let go of "
            f"every lock.\n{their_line(error)}"
        )
        return Finding("endless wait", seen)
    if watched.is_stuck:
        return Finding("endless loop", f"{question}\n{their_line(error)}")
    if (launches := len(trace.launches)) > _MANY_LAUNCHES:
        return Finding(None, f"{question} It made {launches:,} launches.\n{their_line(error)}")
    finished = sum(work.finished for _, work in trace.launches)
    seen = (
        f"{error} By then it had run {finished:,} of {trace.programs:,} programs. So many "
        "mean that its tiles are smaller than the budget admits, or that its grid is too large."
    )
    wasteful = [*waste.surplus(uses), *waste.strided(uses)]
    if not wasteful:
        return Finding(None, seen)
    worst = max(wasteful, key=lambda finding: finding.wasted)
    so_far = f"Of the {trace.bytes_loaded + trace.bytes_stored:,} bytes asked for so far:"
    return Finding(worst.cause, f"{seen} {so_far} {worst.seen}", worst.map)
