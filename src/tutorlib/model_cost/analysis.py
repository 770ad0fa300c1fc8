"""`analyze`: where a model spends its time and energy."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import torch

from tutorlib.measure.energy import Steady, steady
from tutorlib.model_cost.calls import tensors
from tutorlib.model_cost.capture import capture
from tutorlib.model_cost.fitting import hardware
from tutorlib.model_cost.fusion import fuse
from tutorlib.model_cost.pricing import Cost, Op, price, sums, total
from tutorlib.model_cost.steps import UNKNOWN, Program
from tutorlib.models import GPU, Hardware
from tutorlib.models.units import require_at_least


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Analysis(Cost):
    """The totals of a model's `ops`, in the order that they run, on one machine."""

    ops: list[Op]
    hardware: Hardware
    is_fused: bool
    measured: Steady | None
    program: Program = field(repr=False)

    @property
    def unknown_ops(self) -> list[str]:
        """Those with no cost rule. Each counts a launch and its tensors' bytes, and no FLOPs."""
        return list(dict.fromkeys(op.name for op in self.ops if op.kind == UNKNOWN))

    @property
    def in_doubt(self) -> float:
        """The share of the latency that is in unknown operators. It is the least that they take."""
        unknown = sum(op.latency_s for op in self.ops if op.kind == UNKNOWN)
        return unknown / self.latency_s if unknown else 0.0

    @property
    def ranking(self) -> list[Op]:
        """The operators by their share of the EDP, the largest first."""
        return sorted(self.ops, key=lambda op: -op.share_of(self))

    def operators_for(self, share: float) -> int:
        """How few operators make up this share of the EDP."""
        if not 0 <= share <= 1:
            raise ValueError(f"share must be from 0 to 1, as in 0.8; got {share}")
        running = itertools.accumulate((op.share_of(self) for op in self.ranking), initial=0.0)
        return next(
            (n for n, reached in enumerate(running) if reached >= share - 1e-9), len(self.ops)
        )

    def by_name(self) -> dict[str, Cost]:
        return self._added_up(lambda op: op.name)

    def by_phase(self) -> dict[str, Cost]:
        return self._added_up(lambda op: op.phase)

    def by_module(self, depth: int = 1) -> dict[str, Cost]:
        """Each module that is `depth` levels down, with all inside it. The model itself is ""."""
        require_at_least(0, depth=depth)
        return self._added_up(lambda op: ".".join(op.module.split(".")[:depth]))

    @property
    def groups(self) -> list[list[Op]]:
        """The operators of each kernel."""
        return [list(ops) for _, ops in itertools.groupby(self.ops, lambda op: op.kernel)]

    def _added_up(self, key: Callable[[Op], str]) -> dict[str, Cost]:
        parts = defaultdict(list)
        for op in self.ops:
            parts[key(op)].append(op)
        return {name: total(ops) for name, ops in parts.items()}

    def on(self, gpu: str | GPU | Hardware) -> Self:
        """The same operators on another machine."""
        return replace(self, **priced(self.program, hardware(gpu), is_fused=self.is_fused))

    def fused(self) -> Self:
        """The same operators, with each that can in the kernel of its producer."""
        return replace(self, **priced(self.program, self.hardware, is_fused=True))

    def unfused(self) -> Self:
        return replace(self, **priced(self.program, self.hardware, is_fused=False))

    def _overview(self, *, chart: bool) -> Any:
        from tutorlib.views.analyses import overview

        return overview(self, chart=chart)

    def __repr__(self) -> str:
        return str(self._overview(chart=False).text)

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return str(self._overview(chart=True).html)


def priced(program: Program, machine: Hardware, *, is_fused: bool) -> dict[str, Any]:
    """The fields of an `Analysis`."""
    kernels = fuse(program, machine.on_chip) if is_fused else program.kernels()
    ops = [op for number, kernel in enumerate(kernels) for op in price(kernel, number, machine)]
    about = {"hardware": machine, "is_fused": is_fused, "measured": None, "program": program}
    return {"ops": ops, **about, **sums(ops)}


@contextmanager
def on_its_gpu(model: Any, inputs: Any, named: dict[str, Any]) -> Iterator[None]:
    """For a real run, which must leave the buffers and the random state as they were."""
    module = model if isinstance(model, torch.nn.Module) else torch.nn.Identity()
    given = [x for x in (*tensors((inputs, named)), *module.parameters()) if x.ndim]
    if not given or not all(x.is_cuda for x in given):
        raise ValueError(
            "measure=True runs the model, so it and its inputs must be on a GPU. "
            "Leave it out for the prediction alone, which needs none."
        )
    saved = [(x, x.clone()) for x in module.buffers()]
    try:
        with torch.cuda.device(given[0].device), torch.random.fork_rng([given[0].device]):
            yield
    finally:
        with torch.no_grad():
            for buffer, before in saved:
                buffer.copy_(before)


def analyze(
    model: Callable[..., Any],
    /,
    *inputs: Any,
    gpu: str | GPU | Hardware = "H100",
    measure: bool = False,
    **named: Any,
) -> Analysis:
    """The cost of the forward pass `model(*inputs, **named)`, as eager PyTorch runs it on `gpu`.

    Nothing is computed, so the tensors may be on any device, "meta" too. With `measure`, the model
    is also run on the GPU that holds it, for its real time and energy.
    """
    if not callable(model) or isinstance(model, type):
        raise TypeError(f"analyze takes a module or a function first; got {model!r:.60}.")
    machine = hardware(gpu)
    found = Analysis(**priced(capture(model, inputs, named), machine, is_fused=False))
    if not measure:
        return found
    with on_its_gpu(model, inputs, named):
        return replace(found, measured=steady(partial(model, *inputs, **named)))
