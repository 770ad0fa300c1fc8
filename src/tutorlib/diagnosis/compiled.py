"""What only the compiler or the driver can say of a kernel, since the interpreter forgives it."""

import math
from typing import Any

import torch

from tutorlib.diagnosis.findings import Finding
from tutorlib.models import GPU, GPUS
from tutorlib.models.units import KIB, pretty
from tutorlib.runtime.errors import too_large
from tutorlib.runtime.guard import described
from tutorlib.runtime.launches import LARGEST_GRID, Launch, Suspect, Work
from tutorlib.runtime.resources import Resources
from tutorlib.runtime.triton_gate import adapter
from tutorlib.tracing.tracer import Trace

_TOO_LARGE, _TOO_MANY_WARPS, _RULED_OUT = "tile too large", "too many warps", "static assertion"
_MOST_WARPS = 32
_STAGES = 3  # by default
_SURELY_FITS = 200 * KIB
_ROOMIEST = GPUS["H100"]


class Objections:
    """Why no card would launch a kernel. Each form of it is compiled once, and only in part."""

    def __init__(self) -> None:
        self._known: dict[Any, Finding | None] = {}

    def to(self, trace: Trace) -> Finding | None:
        for launch, work in trace.launches:
            if not launch.is_cuda:
                if (form := _form(launch)) not in self._known:
                    self._known[form] = _refused(launch) or _overfull(launch, work)
                if finding := _past_the_limits(launch) or self._known[form]:
                    return finding
        return None

    def rule_out(self, trace: Trace) -> bool:
        """Whether an autotuner would pass over the configuration that was traced."""
        tuned = [(launch, work) for launch, work in trace.launches if len(launch.configs) > 1]
        finding = self.to(Trace(None, tuned))
        return finding is not None and finding.cause in (_TOO_LARGE, _TOO_MANY_WARPS, _RULED_OUT)


def _form(launch: Launch) -> tuple[Any, ...]:
    """What the compiler is told. It takes an integer that equals 1 for a constant."""

    def told(value: Any, is_constexpr: bool) -> Any:
        if isinstance(value, torch.Tensor):
            return value.dtype
        return value == 1 if isinstance(value, int | float) and not is_constexpr else repr(value)

    values = (told(launch.arguments[p.name], p.is_constexpr) for p in launch.kernel.params)
    return launch.kernel.fn, repr(launch.options), *values


def _past_the_limits(launch: Launch) -> Finding | None:
    warps = launch.options.get("num_warps", 4)
    if isinstance(warps, int) and warps > _MOST_WARPS and warps.bit_count() == 1:
        seen = (
            f"No GPU can launch {warps} warps in one program. A block has at most 1,024 threads, "
            f"so num_warps is at most {_MOST_WARPS}.\n{launch.line}"
        )
        return Finding(_TOO_MANY_WARPS, seen)
    for axis, (side, most) in enumerate(zip(launch.grid, LARGEST_GRID, strict=False)):
        if side > most:
            seen = (
                f"No GPU can launch {side:,} programs along axis {axis} of a grid. The limit is "
                f"{most:,}. Put the side that can be long on axis 0.\n{launch.line}"
            )
            return Finding("grid too large", seen)
    return None


def _refused(launch: Launch) -> Finding | None:
    try:
        adapter.type_check(launch, _ROOMIEST.capability)
    except Exception as error:  # the compiler's errors have no common class
        is_static = type(error).__name__ == "CompileTimeAssertionFailure"
        seen = (
            f"The interpreter forgives it, but it would not compile for a GPU. {described(error)}"
        )
        return Finding(_RULED_OUT if is_static else "does not compile", seen)
    return None


def _overfull(launch: Launch, work: Work) -> Finding | None:
    loaded = {
        (access.moment.line, access.argument): math.prod(access.tile) * access.itemsize
        for access in work.accesses
        if access.kind == "load"
    }
    stages = max(launch.options.get("num_stages") or 0, _STAGES)
    if stages * sum(loaded.values()) + work.dot_bytes < _SURELY_FITS:
        return None
    if (need := adapter.shared_memory(launch, _ROOMIEST.capability)) <= _ROOMIEST.shared_per_block:
        return None
    seen = (
        f"It cannot be launched. Its tiles need {pretty(need, 'B')} of shared memory, and no GPU "
        f"gives a block more than {pretty(_ROOMIEST.shared_per_block, 'B')}. Halve a side of the "
        f"tile, or lower num_stages.\n{launch.line}"
    )
    return Finding(_TOO_LARGE, seen)


def caveat(trace: Trace) -> str:
    """A loss of precision that is admitted. The interpreter multiplies fp32 in full."""
    if trace.suspects(Suspect.ROUNDED) and "fp16" in trace.dot_precisions:
        return "It multiplies in 16 bits. In fp16, a value over 65,504 would become infinite."
    if "tf32" in trace.dot_precisions:
        return 'On a GPU, its tl.dot would round fp32 to TF32, unless given input_precision="ieee".'
    return ""


def refused(name: str, gpu: GPU, error: Exception) -> Finding:
    return Finding(None, f"{name} does not compile for the {gpu.name}. {described(error)}")


def oversized(used: Resources, gpu: GPU) -> Finding | None:
    if used.shared <= gpu.shared_per_block:
        return None
    return Finding(_TOO_LARGE, too_large(used.shared, gpu.shared_per_block))


def spills(name: str, used: Resources) -> Finding | None:
    if not used.spilled:
        return None
    seen = (
        f"Each thread of {name} keeps {pretty(used.spilled, 'B')} in local memory, which "
        "is traffic that no trace shows. Use a smaller tile, or more warps."
    )
    return Finding("registers spill", seen)
