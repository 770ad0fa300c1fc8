from . import (  # noqa: F401  (importing a module registers its answers)
    right_attention,
    right_cuda,
    right_elementwise,
    right_matmul,
    right_rows,
    tiles,
    wrong_attention,
    wrong_cuda,
    wrong_elementwise,
    wrong_matmul,
    wrong_rows,
)
from .draw import DRAW

__all__ = ["DRAW"]
