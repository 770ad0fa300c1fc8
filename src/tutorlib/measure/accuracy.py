"""How far a result is from its float64 reference, and how far it may be."""

from typing import Any

import torch

# The largest error allowed, as a fraction of the largest value: a few roundings in each type.
TOLERANCE = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
TF32_TOLERANCE = 5e-3  # tl.dot's default for fp32 on a GPU cuts each input to 10 fraction bits


def error(result: Any, expected: torch.Tensor) -> float:
    """The largest error over the largest expected value. A NaN that is not expected gives NaN."""
    if not isinstance(result, torch.Tensor):
        raise AssertionError(f"Expected a tensor, got {result!r}. Is a `return` missing?")
    if result.shape != expected.shape:
        raise AssertionError(f"Expected shape {tuple(expected.shape)}, got {tuple(result.shape)}.")
    same = (result == expected) | (result.isnan() & expected.isnan())
    if same.all():
        return 0.0
    largest = expected.nan_to_num(0, 0, 0).abs().max()
    return float((result.double() - expected)[~same].abs().max() / largest)


def require_close(result: torch.Tensor, expected: torch.Tensor, what: str) -> None:
    found = error(result, expected)
    if not found <= TOLERANCE[result.dtype]:
        raise AssertionError(f"{what} gives wrong values: off by {found:.1e} of the largest.")
