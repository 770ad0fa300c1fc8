"""Faults that show in the addresses of a finished trace, whatever the kernel is for."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch

from tutorlib.diagnosis import causes, races
from tutorlib.diagnosis.findings import FINE, WORSE, Finding, Map
from tutorlib.runtime.launches import Suspect, tensors_in
from tutorlib.tracing.tracer import Trace
from tutorlib.tracing.usage import Usage
from tutorlib.tracing.watching import Watched

EDGE, UNREAD = "the edge is not covered", "part of an input left out"
GAPS = "tiles left out"


def no_launch(trace: Trace) -> Finding | None:
    if trace.launches:
        return None
    seen = "It launches no Triton kernel and no CUDA kernel, and only those can be traced."
    return Finding("no kernel launched", seen)


def unsafe(watched: Watched) -> Finding | None:
    """What may go wrong on a GPU, whether or not it did here."""
    return (
        causes.suspected(watched.trace, Suspect.FALSE_HINT)
        or causes.unset(watched, only_atomics=True)
        or races.race(watched.trace)
    )


def on_host(watched: Watched) -> Finding | None:
    for launch, _ in watched.trace.launches:
        for tensor in tensors_in(list(launch.arguments.values())):
            if line := watched.on_host.get(tensor.untyped_storage()):
                seen = (
                    "A tensor that is made with no device is on the CPU, where a GPU's kernel "
                    f"cannot reach it. Give it device=x.device, for one of the inputs x.\n{line}"
                )
                return Finding("tensor on the CPU", seen)
    return None


def _runs_diagonally(use: Usage, result: torch.Tensor) -> bool:
    steps = np.diff(use.stores.places)[np.diff(use.stores.access) == 0]
    diagonal = sum(result.stride()) * use.stores.width
    return result.ndim == 2 and steps.size > 0 and bool((steps == diagonal).all())


def unstored(watched: Watched, uses: Sequence[Usage], expected: torch.Tensor) -> Finding | None:
    """The elements of the one tensor that it returns which lack a value, for want of a store."""
    trace, result = watched.trace, watched.trace.result
    if finding := no_launch(trace):
        return finding
    if not trace.programs:
        return Finding(EDGE, "Its grid has no programs. Round the grid up.")
    storage = result.untyped_storage()
    use = next((use for use in uses if use.tensor.untyped_storage() is storage), None)
    if not use or not use.stores.nbytes:
        return Finding(None, "No kernel stores anything in the tensor that it returns.")
    missing = use.stores.times(result) == 0
    should_be_zero = not expected.cpu().numpy()[missing].any()
    if not missing.any() or (should_be_zero and storage not in watched.operators.unset):
        return None
    seen = f"{missing.sum():,} of the result's {missing.size:,} elements are never stored."
    kept = tuple(slice(int(index.max(initial=0)) + 1) for index in np.nonzero(~missing))
    if should_be_zero:
        cause = "zeros not stored"
        seen += " All of them should be zero, and torch.empty does not make them so."
    elif _runs_diagonally(use, result):
        cause = "no new axis"
        line = next(a.moment.line for a in reversed(trace.accesses) if a.kind != "load")
        seen += (
            " Each store covers only the diagonal of its tile, since two offsets with one axis are "
            "added lane by lane. To broadcast them, write rows[:, None] and cols[None, :]."
            f"\n{line or ''}"
        )
    elif not missing[kept].any():
        cause = EDGE
        seen += (
            " They lie at the far edge. Is the grid rounded up? Check each thread's index too."
            if trace.is_cuda
            else " They lie at the far edge. Check the grid, each program's offsets, and the "
            "masks. Either every tile has a program of its own, or each program loops over several."
        )
    else:
        cause = GAPS
        is_by_rows = missing.ndim == 2 and (missing.all(1) == missing.any(1)).all()
        seen += " They are whole rows." if is_by_rows else ""
        seen += " Does every tile get to some program, and does its mask let all of it through?"
    key = {FINE: "stored", WORSE: "never stored"}
    return Finding(cause, seen, Map("The result", np.where(missing, WORSE, FINE), key))


def too_few_programs(sample: Trace) -> Finding | None:
    """If every program stored as much as the busiest of a sample, the result would have gaps."""
    (launch, work), storage = sample.launches[-1], sample.result.untyped_storage()
    stored: Counter[tuple[int, ...]] = Counter()
    for access in sample.accesses:
        if access.kind != "load" and access.argument.tensor.untyped_storage() is storage:
            stored[access.program] += access.nbytes // access.itemsize
    most = max(stored.values(), default=0) * math.prod(launch.grid)
    is_plain = len(sample.launches) == 1 and not any(a.kind == "atomic" for a in work.accesses)
    if not is_plain or not 0 < most < sample.result.numel():
        return None
    seen = (
        f"Its {math.prod(launch.grid):,} programs store about {most:,} of the result's "
        f"{sample.result.numel():,} elements.\n{launch.line}"
    )
    return Finding(EDGE, seen)


def unread(uses: Sequence[Usage]) -> Finding | None:
    """For a task that needs every element of its inputs."""
    for use in (use for use in uses if use.role == "input"):
        if count := int((use.loads.times(use.tensor) == 0).sum()):
            seen = f"{count:,} of the {use.tensor.numel():,} elements of {use.name} are never read."
            return Finding(UNREAD, seen)
    return None
