# Importing a module registers its answers.
from . import attention, cuda, elementwise, products, rows, sequences  # noqa: F401
from .draw import DRAW

__all__ = ["DRAW"]
