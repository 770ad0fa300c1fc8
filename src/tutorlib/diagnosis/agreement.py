"""The one comparison of a result with its reference in float64."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from tutorlib.diagnosis.copies import mapped
from tutorlib.diagnosis.findings import BAD, FINE, WORSE, Finding, Map
from tutorlib.models.units import counted
from tutorlib.runtime.launches import tensors_in

# The largest error allowed, as a fraction of the largest value: a few roundings in each type.
_TOLERANCE = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
TF32_TOLERANCE = 5e-3  # tl.dot's default for fp32 on a GPU cuts each input to 10 fraction bits


@dataclass(frozen=True)
class Agreement:
    """`error` is a share of the largest value. `fault` is None if that is within tolerance."""

    error: float
    fault: Finding | None

    def require(self, what: str) -> None:
        if self.fault:
            raise AssertionError(f"{what} gives wrong values. {self.fault.seen}")


def tolerance_for(*values: Any) -> float:
    """That of the least precise of these tensors."""
    return max((_TOLERANCE.get(x.dtype, 0.0) for x in tensors_in(values)), default=0.0)


def widened(x: torch.Tensor) -> torch.Tensor:
    """An input as the reference takes it: a leaf, so that `backward` can fill its `grad`."""
    wide = x.double() if x.is_floating_point() else x.clone()
    return wide.detach().requires_grad_(x.requires_grad)


def in_float64(reference: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    return reference(*mapped(list(inputs), widened))


def errors(result: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """Each element's error as a share of the largest expected value. A stray NaN is infinite."""
    result = result.double()
    same = (result == expected) | (result.isnan() & expected.isnan())
    largest = float(expected.nan_to_num(0, 0, 0).abs().max()) if expected.numel() else 0.0
    distances = (result - expected).abs().masked_fill(same, 0.0)
    return (distances / (largest or 1.0)).nan_to_num(torch.inf, torch.inf)


def misshapen(result: Any, expected: Any) -> Finding | None:
    """Why the two cannot be compared, if so. Each is a tensor, or several."""
    ours, theirs = list(tensors_in(result)), list(tensors_in(expected))
    if result is None:
        return Finding("no return", "It returned None. The launcher must `return` its output.")
    if not ours or len(ours) != len(theirs):
        return Finding(None, f"Expected {counted(len(theirs), 'tensor')}, got {result!r:.60}.")
    for got, wanted in zip(ours, theirs, strict=True):
        if got.shape != wanted.shape:
            seen = f"Expected shape {tuple(wanted.shape)}, got {tuple(got.shape)}."
            return Finding("wrong shape", f"The shapes differ. {seen}")
    return None


def compare(result: Any, expected: Any, tolerance: float) -> Agreement:
    """The worst error in a tensor, or in several, and what is wrong with the first that is."""
    if fault := misshapen(result, expected):
        return Agreement(torch.inf, fault)
    pairs = list(zip(tensors_in(result), tensors_in(expected), strict=True))
    worst = 0.0
    for index, (got, wanted) in enumerate(pairs):
        got, wanted = got.detach(), wanted.detach().to(got.device, torch.float64)
        error = float(errors(got, wanted).max()) if got.numel() else 0.0
        worst = max(worst, error)
        if error > tolerance and not fault:
            fault = _wrong_values(got, wanted, tolerance)
            if len(pairs) > 1:
                fault = replace(fault, seen=f"In result {index}, {fault.seen}")
    return Agreement(worst, fault)


def _wrong_values(result: torch.Tensor, expected: torch.Tensor, tolerance: float) -> Finding:
    """What is wrong with the values, with no guess at why."""
    off = errors(result, expected)
    wrong = off > tolerance
    broken = wrong & ~result.isfinite()
    seen = f"Wrong values: {int(wrong.sum()):,} of {wrong.numel():,}"
    seen += f" ({int(broken.sum()):,} NaN or infinite)." if broken.any() else "."
    worst = tuple(int(i) for i in np.unravel_index(int(off.argmax()), off.shape))
    seen += f" Element {list(worst)} is {result[worst]:.5g}, and should be {expected[worst]:.5g}."
    factor = float(result[worst].double() / expected[worst])
    scaled = factor and wrong.sum() > 8 and not broken.any()
    if scaled and errors(result, factor * expected).max() <= tolerance:
        seen += f" Every value is {factor:.4g} times the right one."
    marks = torch.where(broken, WORSE, torch.where(wrong, BAD, FINE)).cpu().numpy()
    key = {FINE: "right", BAD: "wrong", WORSE: "NaN or infinite"}
    return Finding(None, seen, Map("Where the result is wrong", marks, key))
