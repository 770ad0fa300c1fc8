"""A launcher with its inputs and reference, and ways to make the inputs."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

import tutorlib


@dataclass(frozen=True)
class Case:
    """`inputs()` gives the arguments of both functions. `cause` is the waste to be found in it."""

    launcher: Callable
    inputs: Callable[[], tuple]
    reference: Callable
    cause: str | None = None

    def report(self):
        return tutorlib.report(self.launcher, *self.inputs(), reference=self.reference)


def normal(*shapes, dtype=torch.float32):
    """Inputs of these shapes."""
    return lambda: tuple(torch.randn(shape).to(dtype) for shape in shapes)


def halves(*shapes):
    return normal(*shapes, dtype=torch.float16)


def gradients(fn, dy, *inputs):
    with torch.enable_grad():
        leaves = [x.detach().requires_grad_() for x in inputs]
        return torch.autograd.grad(fn(*leaves), leaves, dy)
