"""Wrong answers and unusual right ones to the kernel exercises.

They are model-written without sight of the grader, from the notebooks alone. The labels are
model-labelled too, by reasoning and by runs on a CPU: none of these answers has run on a GPU.
"""

from . import attention, cuda, elementwise, matmuls, rows, sequences
from .lists import RIGHT, WRONG

__all__ = ["RIGHT", "WRONG", "attention", "cuda", "elementwise", "matmuls", "rows", "sequences"]
