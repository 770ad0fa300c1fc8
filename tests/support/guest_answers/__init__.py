"""Answers to the kernel exercises, which a model wrote without reading the grader.

Each of `WRONG` has one flaw that makes it wrong or unsafe on a GPU, for some input that its
exercise allows. Each of `RIGHT` is sound and within its budget, but unlike the course's solution.
None has been run on a GPU: they were interpreted, and compiled for an H100.
"""

from . import (  # noqa: F401  (importing a module registers its answers)
    right_attention,
    right_cuda,
    right_elementwise,
    right_matmul,
    right_rows,
    wrong_attention,
    wrong_cuda,
    wrong_elementwise,
    wrong_matmul,
    wrong_rows,
)
from .guest import RIGHT, WRONG, Guest

__all__ = ["RIGHT", "WRONG", "Guest"]
