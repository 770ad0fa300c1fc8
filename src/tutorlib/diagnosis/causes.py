"""Why a traced call went wrong, whatever its kernels are for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from tutorlib.diagnosis import source_lines
from tutorlib.diagnosis.agreement import errors
from tutorlib.diagnosis.findings import Finding
from tutorlib.runtime.accesses import Access
from tutorlib.runtime.launches import Suspect, tensors_in
from tutorlib.tracing.tracer import Trace
from tutorlib.tracing.watching import Watched

_A_ROUNDING = 0.05  # of the largest value
_ADVICE = {
    Suspect.FALSE_HINT: (
        "false hint",
        "A hint to the compiler is a promise, and here it is not true. The compiler then moves 16 "
        "bytes at a time where that is not safe. Leave the hint out.",
    ),
    Suspect.WRAPPED: (
        "integers too narrow",
        "An integer of 16 bits wraps round past 32,767, and one of 8 bits past 127. Keep offsets "
        "and counts in tl.int32, or in tl.int64 for over 2**31 elements.",
    ),
    Suspect.ROUNDED: (
        "floats too narrow",
        "fp16 has three digits and ends at 65,504, and bf16 has two digits. Keep sums and other "
        "steps in fp32.",
    ),
    Suspect.OVERFLOWED: (
        "overflow",
        "This is the first line at which a number becomes infinite. Arrange the steps so that "
        "none grows so large, as by subtracting a maximum before exp.",
    ),
    Suspect.MADE_NAN: (
        "an operation with no value",
        "This is the first line that makes a NaN, as 0 / 0, 0 * inf and inf - inf do, and the log "
        "or the root of a negative number.",
    ),
    Suspect.NEGATIVE_REMAINDER: (
        "negative remainder",
        "In a kernel, % and // round towards zero as in C, so -1 % 4 is -1 and not 3. Add the "
        "divisor first.",
    ),
    Suspect.ORDER_MATTERS: (
        "reduction depends on the order",
        "A GPU joins the lanes of tl.reduce in a tree, in any order. So its function must give the "
        "same for (a, b) as for (b, a), and either side may stand for many lanes.",
    ),
}


def explained(symptom: Finding, cause: Finding | None) -> Finding:
    if cause is None:
        return symptom
    joint = "\n" if "\n" in cause.seen else " "
    return replace(symptom, cause=cause.cause, seen=f"{cause.seen}{joint}{symptom.seen}")


def of_any_fault(watched: Watched) -> Finding | None:
    """These lead to stray accesses and endless loops, as well as to wrong values."""
    trace = watched.trace
    wrapped = suspected(trace, Suspect.WRAPPED)
    return _not_the_argument(watched) or dropped(trace) or wrapped or unset(watched)


def of_wrong_values(watched: Watched, expected: torch.Tensor, tolerance: float) -> Finding | None:
    result = watched.trace.result.detach().cpu()
    return (
        _kept_strides(result, expected, tolerance)
        or _lost_digits(watched, result, expected)
        or suspected(watched.trace, Suspect.ORDER_MATTERS, Suspect.NEGATIVE_REMAINDER)
    )


def _not_the_argument(watched: Watched) -> Finding | None:
    """An input goes to no kernel, and a tensor from outside the call is read in its place."""
    given = {x.untyped_storage() for x in tensors_in(list(watched.inputs))}
    launched = [list(launch.arguments.values()) for launch, _ in watched.trace.launches]
    if given <= {x.untyped_storage() for x in tensors_in(launched)} or watched.operators.calls:
        return None
    known = given | watched.operators.made
    for launch, _ in watched.trace.launches:
        for name, value in launch.arguments.items():
            if isinstance(value, torch.Tensor) and value.untyped_storage() not in known:
                seen = (
                    f"The kernel's {name} is a tensor from outside the function, such as a global "
                    "of an earlier cell, and one of the function's own arguments is never read. "
                    f"Check the names in the launch.\n{launch.line}"
                )
                return Finding("a global tensor in place of the argument", seen)
    return None


def dropped(trace: Trace) -> Finding | None:
    if not (lines := source_lines.with_a_dropped_result(trace)):
        return None
    seen = (
        "This line does nothing. Like tl.advance, the functions of tiles return a new value and "
        f"leave the old one as it was. Assign it, as in p = tl.advance(p, ...).\n{lines[0]}"
    )
    return Finding("result dropped", seen)


def suspected(trace: Trace, *kinds: Suspect) -> Finding | None:
    for kind in kinds:
        if lines := trace.suspects(kind):
            cause, advice = _ADVICE[kind]
            return Finding(cause, f"{advice}\n{lines[0]}")
    return None


def spare_lanes_counted(trace: Trace) -> Finding | None:
    """For values that are right where tiles fit exactly: a tile that holds some elements twice."""
    for access in trace.accesses:
        if access.kind == "load" and access.lanes is not None:
            times = np.unique(access.offsets, return_counts=True)[1]
            if len(set(times.tolist())) > 1:
                seen = (
                    f"The spare lanes of this tile load elements of {access.argument.name} again, "
                    "as when an index is clamped or wrapped. That keeps them in bounds, but they "
                    f"must not count in a sum.\n{access.moment.line or ''}"
                )
                return Finding("spare lanes counted", seen)
    return None


def _first_to_read_unset(accesses: Sequence[Access]) -> list[Access]:
    """Of these accesses to one storage, those that are the first at some place, and read it."""
    numbers = np.repeat(np.arange(len(accesses)), [access.offsets.size for access in accesses])
    places = np.concatenate([access.places for access in accesses])
    firsts = (accesses[n] for n in np.unique(numbers[np.unique(places, return_index=True)[1]]))
    return [first for first in firsts if first.kind != "store" and first.moment.update != "XCHG"]


def unset(watched: Watched, *, only_atomics: bool = False) -> Finding | None:
    """A load of what torch.empty left may be thrown away later. An atomic cannot be."""
    by_storage: dict[torch.UntypedStorage, list[Access]] = {}
    for access in watched.trace.accesses:
        if (storage := access.argument.tensor.untyped_storage()) in watched.operators.unset:
            by_storage.setdefault(storage, []).append(access)
    for accesses in by_storage.values():
        if all(access.kind == "store" for access in accesses):
            continue
        for access in _first_to_read_unset(accesses):
            if access.moment.update or not only_atomics:
                return _read_unset(access)
    return None


def _read_unset(access: Access) -> Finding:
    name, leftovers = access.argument.name, "whatever was in that memory before (here, NaN)"
    seen = (
        f"An atomic updates {name}, which came from torch.empty and holds {leftovers}. Allocate it "
        "with torch.zeros, or with torch.full for a maximum."
        if access.kind == "atomic"
        else f"It loads part of {name} that nothing has stored. That came from torch.empty, and "
        f"holds {leftovers}. Store it first, mask the load, or allocate it with torch.zeros."
    )
    return Finding("memory never set", f"{seen}\n{access.moment.line or ''}".strip())


def _kept_strides(result: torch.Tensor, expected: torch.Tensor, tolerance: float) -> Finding | None:
    room = result.untyped_storage().nbytes() // result.element_size() - result.storage_offset()
    if result.is_contiguous() or room < result.numel():
        return None
    as_written = result.as_strided(result.shape, result.contiguous().stride())
    if (errors(as_written, expected) > tolerance).any():
        return None
    seen = (
        f"The kernel writes it as a contiguous tensor, but its strides are {result.stride()}. "
        "torch.empty_like keeps the strides of a transposed view. Allocate it by its shape, as "
        "with x.new_empty(rows, columns), or give the kernel its strides."
    )
    return Finding("output not contiguous", seen)


def _lost_digits(watched: Watched, result: torch.Tensor, expected: torch.Tensor) -> Finding | None:
    trace, is_finite = watched.trace, bool(result.double().isfinite().all())
    is_in_fp32 = all(x.itemsize >= 4 for x in tensors_in(list(watched.inputs)))
    rounded = suspected(trace, Suspect.ROUNDED) if is_in_fp32 else None
    if is_finite:
        return rounded if errors(result, expected).max() <= _A_ROUNDING else None
    if rounded and trace.suspects(Suspect.OVERFLOWED):
        return rounded
    return suspected(trace, Suspect.OVERFLOWED, Suspect.MADE_NAN)
