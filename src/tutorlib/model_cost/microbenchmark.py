"""One operator at one size, to be timed on a GPU and set beside the steps that stand for it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tutorlib.model_cost.capture import capturing
from tutorlib.model_cost.log import Log
from tutorlib.model_cost.steps import Step
from tutorlib.models.units import ceil_div

Shape = tuple[int, ...]
TYPES = torch.bfloat16, torch.float32
_COLD_BYTES = 2**27  # of inputs, taken in turn so that they come from DRAM and not from L2


@dataclass(frozen=True)
class Microbenchmark:
    """`fn` on tensors of these shapes. If `metered`, it runs long enough to read its power.

    With `gradients`, what counts is the backward pass alone, for the inputs at those places.
    """

    name: str
    fn: Callable[..., Any]
    shapes: list[Shape]
    dtype: torch.dtype = torch.bfloat16
    metered: bool = False
    gradients: tuple[int, ...] = ()

    def __str__(self) -> str:
        shapes = ", ".join(str(list(shape)) for shape in self.shapes)
        call = f"{self.name}({shapes}, {str(self.dtype).removeprefix('torch.')})"
        return f"gradients {list(self.gradients)} of {call}" if self.gradients else call

    def inputs(self, device: str) -> list[Tensor]:
        return [torch.randn(shape, dtype=self.dtype, device=device) for shape in self.shapes]

    def _prepared(self, inputs: list[Tensor]) -> Callable[[], Any]:
        if not self.gradients:
            return partial(self.fn, *inputs)
        wanted = [inputs[place].requires_grad_() for place in self.gradients]
        with torch.enable_grad():
            out = self.fn(*inputs)
        return partial(torch.autograd.grad, out, wanted, torch.randn_like(out), retain_graph=True)

    def steps(self) -> list[Step]:
        inputs = self.inputs("meta")

        def run(log: Log) -> None:
            call = self._prepared([log.stand_ins.twin(x) for x in inputs])
            log.steps.clear()
            call()

        return capturing(self.fn, run, training=bool(self.gradients)).steps

    def on_a_gpu(self) -> tuple[Callable[[], Any], int]:
        """A call that runs the operator some number of times, and that number."""
        size = sum(map(math.prod, self.shapes)) * self.dtype.itemsize
        turns = min(ceil_div(_COLD_BYTES, size), 64)
        # A backward pass takes its forward pass's stream, and no graph can hold the default one.
        with torch.cuda.stream(torch.cuda.Stream()):
            calls = [self._prepared(self.inputs("cuda")) for _ in range(turns)]
        torch.cuda.synchronize()
        return lambda: [call() for call in calls], turns
