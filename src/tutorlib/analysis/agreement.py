"""Whether a kernel's result agrees with a reference that the caller brings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from tutorlib.analysis import faults
from tutorlib.analysis.copies import copies, mapped
from tutorlib.analysis.findings import Finding
from tutorlib.measure.accuracy import TOLERANCE, errors, widened
from tutorlib.tracing.launches import tensors_in


@dataclass(frozen=True)
class Agreement:
    """`error` is a share of the largest value. `fault` is None if that is within tolerance."""

    error: float
    fault: Finding | None
    against: str


@dataclass(frozen=True)
class Reference:
    """The caller's function and its inputs. It runs when first needed, and only once."""

    fn: Callable[..., Any]
    inputs: Sequence[Any]

    @cached_property
    def expected(self) -> tuple[Any, str]:
        try:
            return self.fn(*mapped(copies(self.inputs), widened)), "the reference in float64"
        except RuntimeError:  # it may hold weights of its own, which are not float64
            return self.fn(*copies(self.inputs)), "the reference, which would not run in float64"


def agreement(result: Any, reference: Reference, *, at_least: float = 0.0) -> Agreement:
    """Compare within the tolerance of the least precise tensor involved, or `at_least`."""
    expected, against = reference.expected
    ours, theirs = list(tensors_in(result)), list(tensors_in(expected))
    shapes = [[tuple(x.shape) for x in tensors] for tensors in (ours, theirs)]
    if not ours or shapes[0] != shapes[1]:
        seen = f"It returns tensors of shapes {shapes[0]}, and the reference {shapes[1]}."
        return Agreement(torch.inf, Finding(None, seen), against)
    dtypes = [x.dtype for x in (*ours, *tensors_in(list(reference.inputs)))]
    tolerance = max(at_least, 1e-12, *(TOLERANCE.get(dtype, 0.0) for dtype in dtypes))
    error, fault = 0.0, None
    for index, (got, wanted) in enumerate(zip(ours, theirs, strict=True)):
        wanted = wanted.detach().to(got.device, torch.float64)
        error = max(error, float(errors(got, wanted).max()) if got.numel() else 0.0)
        if not fault and (fault := faults.wrong_values(got, wanted, tolerance)) and len(ours) > 1:
            fault = replace(fault, seen=f"In result {index}, {fault.seen}")
    return Agreement(error, fault, against)
