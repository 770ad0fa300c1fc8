"""One call of an operator, and the bytes of its tensors."""

import math
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from tutorlib.model_cost.steps import Step

Touched = list[tuple[Tensor, int]]
Counted = tuple[Step, Touched, Touched]  # a step, what it reads, and what it writes


def nbytes(x: Tensor) -> int:
    """An axis that is broadcast costs nothing."""
    sizes = (size for size, stride in zip(x.shape, x.stride(), strict=True) if stride or not size)
    return math.prod(sizes) * x.element_size()


def is_channels_last(x: Tensor) -> bool:
    return x.ndim > 3 and x.stride(1) == 1 and not x.is_contiguous()


def tensors(value: Any) -> list[Tensor]:
    """Those in any nest of tuples, lists and dicts."""
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = [*value.values()]
    return [x for item in value for x in tensors(item)] if isinstance(value, tuple | list) else []


def whole(*values: Any) -> Touched:
    return [(x, nbytes(x)) for x in tensors(values)]


def arguments_by_name(op: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    given = {argument.name: argument.default_value for argument in op._schema.arguments}
    return given | dict(zip(given, args, strict=False)) | kwargs


def changed_by(op: Any, given: dict[str, Any]) -> list[Tensor]:
    """The arguments that it writes in place."""
    return tensors([given[argument.name] for argument in op._schema.arguments if argument.is_write])


@dataclass(frozen=True)
class Call:
    """An operator with its arguments by name, and its results."""

    op: Any
    given: dict[str, Any]
    results: list[Tensor]

    @property
    def name(self) -> str:
        """Without the decorations that set its variants apart."""
        name: str = self.op.__name__.split(".")[0]
        return name.strip("_").removeprefix("native_").removeprefix("fused_")

    @property
    def inputs(self) -> list[Tensor]:
        outs = {a.name for a in self.op._schema.arguments if a.is_out}
        return tensors([value for name, value in self.given.items() if name not in outs])

    def step(self, kind: str, role: str = "", flops: int = 0, **more: Any) -> Step:
        elements = self.results[0].numel() if self.results else 0
        return Step(more.pop("name", self.name), kind, role, flops, elements=elements, **more)

    def plain(self, kind: str, role: str = "", flops: int = 0, **more: Any) -> Counted:
        """Each input is read once, and each result written once."""
        return self.step(kind, role, flops, **more), whole(self.inputs), whole(self.results)
