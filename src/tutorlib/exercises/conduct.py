"""What an answer must do before its values count: finish, stay in bounds, and store its result."""

from collections.abc import Sequence

import numpy as np
import torch

from tutorlib.analysis import faults, waste
from tutorlib.analysis.findings import FINE, WORSE, Finding, Map
from tutorlib.exercises.runs import Run
from tutorlib.tracing.errors import OutOfBounds
from tutorlib.tracing.guard import Refused, TimeUp, described, their_line
from tutorlib.tracing.launches import adapter
from tutorlib.tracing.memory import Access, who
from tutorlib.tracing.watching import STALL

_LIBRARY = "tutorlib.kernels."
_LOADING_HELPERS = "tutorlib.kernels.tiles"
_MANY_LAUNCHES = 100


def borrowed(run: Run) -> Finding | None:
    for launch, work in run.trace.launches:
        for fn in (launch.kernel.fn, *work.helpers):
            if str(fn.__module__).startswith(_LIBRARY) and fn.__module__ != _LOADING_HELPERS:
                seen = f"This runs {fn.__name__} from tutorlib.kernels. Write your own."
                return Finding("the library's own kernel", seen)
    return None


def stopped(run: Run, error: BaseException, stalled: float, earlier: Sequence[Run]) -> Finding:
    if isinstance(error, OutOfBounds) and error.access:
        return _out_of_bounds(error, error.access, earlier)
    if isinstance(error, TimeUp):
        return _too_slow(run, error, stalled)
    return Finding("work left to PyTorch" if isinstance(error, Refused) else None, described(error))


def _outsizes(access: Access) -> bool:
    tile = sorted((side for side in access.tile if side > 1), reverse=True)
    sides = sorted(access.argument.tensor.shape, reverse=True)
    return not access.masked_lanes and any(a > b for a, b in zip(tile, sides, strict=False))


def _out_of_bounds(error: OutOfBounds, access: Access, earlier: Sequence[Run]) -> Finding:
    picture, tensor = faults.overrun_map(access), access.argument.tensor
    outside = access.offsets[~access.argument.contains(access.offsets)]
    # The first input has round sizes, and is not square, so that confused strides fail on it too.
    fine_when_round = bool(earlier) and not any(map(unstored, earlier[:1]))
    if not outside.size or outside.min() < 0 or not (fine_when_round or _outsizes(access)):
        return Finding(None, f"It goes out of bounds. {described(error)}", picture)
    sides = [side for side in access.tile if side > 1]
    if not access.masked_lanes:
        cause: str | None = "no tail mask"
        advice = "No lane of that tile is masked off. It needs a mask that tests each of its axes."
    elif tensor.is_contiguous() and outside.tolist() == [tensor.numel()]:
        cause, advice = "tail mask off by one", "The last index is one less than the size."
    elif len(sides) > 1 and any(access.offsets.size % side == 0 for side in sides):
        cause, advice = "no tail mask", "Its mask cuts the tile along one axis, and not the other."
    else:
        cause, advice = None, "Its mask lets that lane through. Check the offsets and the bound."
    fine = "It stays in bounds where tiles fit exactly, but here " * fine_when_round
    verb = "loads" if access.kind == "load" else "stores"
    seen = (
        f"{fine}{who(access.program).lower() if fine else who(access.program)} {verb} out of "
        f"bounds, at offset {outside[0]} of {access.argument.name}, which has "
        f"{tensor.numel():,} elements. {advice}\n{their_line(error)}"
    )
    return Finding(cause, seen, picture)


def _too_slow(run: Run, error: TimeUp, stalled: float) -> Finding:
    """An endless loop, unless the time went on a great many programs that did finish."""
    launches = run.trace.launches
    if stalled >= STALL or len(launches) > _MANY_LAUNCHES:
        seen = f"{error} A right answer needs a fraction of that time. Does every loop end?"
        if stalled >= STALL:
            return Finding("endless loop", f"{seen}\n{their_line(error)}")
        return Finding(None, f"{seen} It made {len(launches):,} launches.\n{their_line(error)}")
    finished = sum(work.finished for _, work in launches)
    seen = (
        f"{error} By then it had run {finished:,} of {run.trace.programs:,} programs. So many "
        "mean that its tiles are smaller than the budget admits, or that its grid is too large."
    )
    wasteful = sorted([*waste.surplus(run.uses), *waste.strided(run.uses)], key=lambda f: -f.wasted)
    if not wasteful:
        return Finding(None, seen)
    worst = wasteful[0]
    so_far = f"Of the {run.asked:,} bytes asked for so far: {worst.seen}"
    return Finding(worst.cause, f"{seen} {so_far}", worst.map)


def malformed(run: Run) -> Finding | None:
    result, wanted = run.trace.result, tuple(run.expected.shape)
    if result is None:
        return Finding("no return", "It returned None. The launcher must `return` its output.")
    if not isinstance(result, torch.Tensor) or result.is_meta:
        return Finding(None, f"It should return one tensor, and returned {result!r:.60}.")
    if tuple(result.shape) != wanted:
        return Finding("wrong shape", f"It returned shape {tuple(result.shape)}, not {wanted}.")
    return None


def touched_inputs(run: Run) -> Finding | None:
    for (name, given), before in zip(run.inputs.items(), run.wide, strict=True):
        use = run.use(name)
        if (use and use.stores.nbytes) or not torch.equal(given.to(before.dtype), before):
            seen = f"It writes to {name}, which belongs to the caller. Store into a new tensor."
            return Finding("input overwritten", seen)
    return None


def unstored(run: Run) -> Finding | None:
    result = run.trace.result
    storage = result.untyped_storage()
    if not run.trace.launches:
        seen = "It launches no Triton kernel, and every element must come from a kernel's store."
        return Finding("no kernel launched", seen)
    if not run.trace.programs:
        return Finding("the edge is not covered", "Its grid has no programs. Round the grid up.")
    use = next((use for use in run.uses if use.tensor.untyped_storage() is storage), None)
    if not use or not use.stores.nbytes:
        return Finding(None, "No kernel stores anything in the tensor that it returns.")
    missing = use.stores.times(result) == 0
    if not missing.any():
        return None
    seen, cause = (
        f"{missing.sum():,} of the result's {missing.size:,} elements are never stored.",
        None,
    )
    kept = tuple(slice(int(index.max()) + 1) for index in np.nonzero(~missing))
    if not run.expected.numpy()[missing].any():
        cause = "zeros not stored"
        seen += " All of them should be zero, and a kernel must write its zeros too."
    elif not missing[kept].any():
        cause = "the edge is not covered"
        seen += (
            " They lie at the far edge. Check the grid, each program's offsets, and the masks. "
            "Either every tile has a program of its own, or each program loops over several."
        )
    elif missing.ndim == 2 and (missing.all(1) == missing.any(1)).all():
        seen += " They are whole rows. Does every tile of rows get to some program?"
    key = {FINE: "stored", WORSE: "never stored"}
    return Finding(cause, seen, Map("The result", np.where(missing, WORSE, FINE), key))


def raced(run: Run) -> Finding | None:
    return faults.race(run.uses)


def compiler_objection(run: Run) -> str:
    """The interpreter runs some Python that Triton does not compile, such as `break`.

    It also multiplies fp32 in full, where a GPU would not.
    """
    try:
        for launch in {launch.kernel.fn: launch for launch, _ in run.trace.launches}.values():
            adapter.type_check(launch, (9, 0))
    except Exception as error:  # the compiler's errors have no common class
        return f"But it would not compile for a GPU. {described(error)}"
    if any(work.uses_tf32 for _, work in run.trace.launches):
        return 'On a GPU, its tl.dot would round fp32 to TF32, unless given input_precision="ieee".'
    return ""
