from . import draw  # noqa: F401  (importing a module registers its answers)
from .draw import DRAW

__all__ = ["DRAW"]
