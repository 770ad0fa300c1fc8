"""Triton kernels in the styles of real libraries, to test the advice of `report`.

The kernels and their references are model-written.

- `SOUND`: kernels with nothing worth mending.
- `WASTEFUL`: their twins, which are right too, and each have one `cause` of waste.
"""

from . import assorted, attention, elementwise, matmuls, norms, reductions, wasteful
from .case import Case

SOUND: dict[str, Case] = {
    **norms.CASES,
    **attention.CASES,
    **matmuls.CASES,
    **reductions.CASES,
    **elementwise.CASES,
    **assorted.CASES,
}
WASTEFUL: dict[str, Case] = wasteful.CASES

__all__ = ["SOUND", "WASTEFUL", "Case"]
