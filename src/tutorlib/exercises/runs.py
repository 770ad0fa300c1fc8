"""A kernel exercise's inputs, and one run of an answer on them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch

from tutorlib.diagnosis import races, reruns
from tutorlib.diagnosis.agreement import tolerance_for
from tutorlib.diagnosis.findings import Finding, shape_text
from tutorlib.tracing.tracer import Trace
from tutorlib.tracing.usage import Usage, usages
from tutorlib.tracing.watching import Watched

Inputs = tuple[torch.Tensor, ...]
# Of the largest value. It admits a rounding to fp16 on the way, and no mistake of the lessons.
_TOLERANCE = 1e-3
_FEW = 32  # values, which may all be near zero by chance


def graders_tolerance(first: torch.Tensor, *_: torch.Tensor) -> float:
    return max(_TOLERANCE, tolerance_for(first)) if first.is_floating_point() else 0.0


class Draw:
    """Seeded random tensors. It leaves PyTorch's global generator alone."""

    def __init__(self, seed: int, device: str = "cpu") -> None:
        self.device = device
        self._generator = None if device == "meta" else torch.Generator(device).manual_seed(seed)

    def __call__(self, *shape: int, scale: float = 1) -> torch.Tensor:
        """Normal values in fp32. On the meta device, arithmetic would take seconds to load."""
        if self._generator is None:
            return torch.empty(shape, device="meta")
        return scale * torch.randn(shape, generator=self._generator, device=self.device)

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
    def size(self) -> int:
        """The longest side of any input."""
        return max(side for x in self.given for side in (1, *x.shape))

    @property
    def config(self) -> str:
        return reruns.config_text(self.watched)

    @cached_property
    def expected(self) -> torch.Tensor:
        return self.reference(*self.wide)

    @cached_property
    def tolerance(self) -> float:
        """A result of few values is judged against 1, the size of the inputs, if that is more."""
        is_few = 0 < self.expected.numel() <= _FEW
        largest = float(self.expected.abs().max()) if is_few else 1.0
        return graders_tolerance(*self.given) / (largest if 0 < largest < 1 else 1.0)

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
