"""Faults that show in a kernel's addresses or values, whatever the kernel is for."""

from collections.abc import Sequence

import numpy as np
import torch

from tutorlib.analysis.findings import BAD, BLANK, FINE, WORSE, Finding, Map, shape_text
from tutorlib.measure.accuracy import errors
from tutorlib.models.units import round_up
from tutorlib.tracing.memory import Access
from tutorlib.tracing.usage import Usage, paired, places_of

_WIDEST_STRIP = 2**20


def overrun_map(access: Access) -> Map | None:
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


def _clashes(use: Usage, *, with_loads: bool) -> np.ndarray:
    """Places that one program stores and another of the same launch stores, or loads, too."""
    stores, others = use.stores, use.loads if with_loads else use.stores
    plain = ~others.atomic
    keys, programs = paired(stores.launch, stores.places), stores.program
    order = np.lexsort((programs, keys))
    keys, programs = keys[order], programs[order]
    wanted, own = paired(others.launch, others.places)[plain], others.program[plain]
    first, last = np.searchsorted(keys, wanted, "left"), np.searchsorted(keys, wanted, "right")
    hit = last > first
    shared = (programs[first[hit]] != own[hit]) | (programs[last[hit] - 1] != own[hit])
    return np.unique(others.places[plain][hit][shared])


def race(uses: Sequence[Usage]) -> Finding | None:
    """Programs of one launch run in no order, so none may touch what another one stores."""
    kinds = [
        (False, "two programs write one element", "stored by more than one program"),
        (True, "one program reads what another writes", "stored by a program, loaded by another"),
    ]
    for with_loads, cause, how in kinds:
        for use in (use for use in uses if use.stores.nbytes):
            if (places := _clashes(use, with_loads=with_loads)).size:
                marks = np.where(np.isin(places_of(use.tensor), places), WORSE, FINE)
                return Finding(
                    cause,
                    f"In one launch, part of {use.name} ({shape_text(places.shape)}) is {how}. "
                    "The tracer runs programs in turn. A GPU does not, so the result would depend "
                    "on timing. Each program needs positions of its own, from tl.program_id.",
                    Map(f"The race in {use.name}", marks, {FINE: "safe", WORSE: how}),
                )
    return None


def wrong_values(result: torch.Tensor, expected: torch.Tensor, tolerance: float) -> Finding | None:
    """What is wrong with the values, with no guess at why."""
    off = errors(result, expected)
    wrong = off > tolerance
    if not wrong.any():
        return None
    broken = wrong & ~result.isfinite()
    seen = f"Wrong values: {int(wrong.sum()):,} of {wrong.numel():,}"
    seen += f" ({int(broken.sum()):,} NaN or infinite)." if broken.any() else "."
    worst = tuple(int(i) for i in np.unravel_index(int(off.argmax()), off.shape))
    seen += f" Element {list(worst)} is {result[worst]:.5g}, and should be {expected[worst]:.5g}."
    factor = float(result[worst] / expected[worst])
    scaled = factor and wrong.sum() > 8 and not broken.any()
    if scaled and errors(result, factor * expected).max() <= tolerance:
        seen += f" Every value is {factor:.4g} times the right one."
    marks = torch.where(broken, WORSE, torch.where(wrong, BAD, FINE)).cpu().numpy()
    key = {FINE: "right", BAD: "wrong", WORSE: "NaN or infinite"}
    return Finding(None, seen, Map("Where the result is wrong", marks, key))
