"""A kernel exercise's inputs, and one run of an answer on them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch

from tutorlib.diagnosis import races, reruns
from tutorlib.diagnosis.findings import Finding, shape_text
from tutorlib.tracing.tracer import Trace
from tutorlib.tracing.usage import Usage, usages
from tutorlib.tracing.watching import Watched

Inputs = tuple[torch.Tensor, ...]


class Draw:
    """Seeded random tensors. It leaves PyTorch's global generator alone."""

    def __init__(self, seed: int, device: str = "cpu") -> None:
        self.device = device
        self._generator = None if device == "meta" else torch.Generator(device).manual_seed(seed)

    def __call__(self, *shape: int) -> torch.Tensor:
        """Standard normal values in fp32."""
        if self._generator is None:
            return torch.empty(shape, device="meta")
        return torch.randn(shape, generator=self._generator, device=self.device)

    def several(self, count: int, *shape: int) -> Inputs:
        return tuple(self(*shape) for _ in range(count))


@dataclass(frozen=True, eq=False)
class Run:
    """`inputs` are the answer's copies of the tensors `given`, and `wide` those in float64."""

    label: str
    given: Inputs
    inputs: dict[str, torch.Tensor]
    wide: Inputs
    reference: Callable[..., torch.Tensor]
    watched: Watched

    @property
    def trace(self) -> Trace:
        return self.watched.trace

    @property
    def is_hollow(self) -> bool:
        return self.given[0].is_meta

    @property
    def config(self) -> str:
        return reruns.config_text(self.watched)

    @cached_property
    def expected(self) -> torch.Tensor:
        return self.reference(*self.wide)

    @cached_property
    def result(self) -> torch.Tensor:
        result: torch.Tensor = self.trace.result
        return result.detach().cpu()

    @cached_property
    def uses(self) -> list[Usage]:
        return usages(self.trace, list(self.inputs.values()), list(self.inputs))

    @property
    def repeated(self) -> Finding | None:
        return races.repeated(self.trace, self.uses)

    @property
    def asked(self) -> int:
        return self.trace.bytes_loaded + self.trace.bytes_stored

    def use(self, name: str) -> Usage | None:
        return next((use for use in self.uses if use.tensor is self.inputs[name]), None)

    def __str__(self) -> str:
        return f"{self.label} ({shapes_text(self.inputs)}) {self.config}".strip()


def shapes_text(inputs: dict[str, torch.Tensor]) -> str:
    names: dict[str, list[str]] = {}
    for name, x in inputs.items():
        names.setdefault(shape_text(tuple(x.shape)), []).append(name)
    return "; ".join(f"{', '.join(same)} of {shape}" for shape, same in names.items())
