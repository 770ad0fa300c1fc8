"""`report`: the course's instruments, turned on any kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from tutorlib import models
from tutorlib.analysis import faults, waste
from tutorlib.analysis.agreement import Reference, agreement
from tutorlib.analysis.copies import copies
from tutorlib.analysis.findings import Finding, shape_text
from tutorlib.analysis.placement import Placement, place
from tutorlib.measure.accuracy import TF32_TOLERANCE
from tutorlib.measure.device import live_gpu
from tutorlib.measure.timer import time_calls
from tutorlib.models.units import pretty
from tutorlib.tracing.errors import OutOfBounds, too_large
from tutorlib.tracing.guard import FAILURES, TimeUp, described, time_limit
from tutorlib.tracing.launches import tensors_in
from tutorlib.tracing.resources import Resources, planned_launches, resources_of
from tutorlib.tracing.tracer import Trace, require_launcher, sample
from tutorlib.tracing.usage import Usage, sector_use, usages
from tutorlib.tracing.watching import watch

_SECONDS = 4.0
_MOST_INPUT, _MOST_TENSOR, _MOST_LANES = 2**21, 2**22, 2**23
_MOST_KERNELS = 4


@dataclass(eq=False, repr=False)
class Report:
    """What was found. A figure that could not be had is None, and `notes` say why."""

    gpu: models.GPU
    agrees: bool | None = None
    error: float | None = None
    uses: list[Usage] = field(default_factory=list)
    resources: dict[str, Resources] = field(default_factory=dict)
    placement: Placement | None = None
    notes: list[str] = field(default_factory=list)
    faults: list[Finding] = field(default_factory=list)
    costs: list[Finding] = field(default_factory=list)

    @property
    def bytes_asked(self) -> int | None:
        return sum(use.asked for use in self.uses) if self.uses else None

    @property
    def bytes_needed(self) -> int | None:
        return sum(use.needed for use in self.uses) if self.uses else None

    @property
    def sector_use(self) -> float | None:
        return sector_use(*(each for use in self.uses for each in (use.loads, use.stores)))

    @property
    def seconds(self) -> float | None:
        return self.placement.seconds if self.placement else None

    @property
    def first(self) -> Finding:
        """The likeliest next thing to fix: a wrong kernel before a slow one."""
        timed = [self.placement.finding] if self.placement else []
        clean = Finding(None, "Nothing in its traffic or its registers needs mending.")
        return [*self.faults, *self.costs, *timed, clean][0]

    @property
    def advice(self) -> str:
        cause, seen = self.first.cause, self.first.seen
        return f"{cause[0].upper()}{cause[1:]}. {seen}" if cause else seen

    @property
    def message(self) -> str:
        from tutorlib.views import reports

        return reports.report(self, pictures=False).text

    def __repr__(self) -> str:
        return self.message

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        from tutorlib.views import reports

        return reports.report(self)._repr_mimebundle_()


def report(
    fn: Callable[..., Any], /, *inputs: Any, reference: Callable[..., Any] | None = None
) -> Report:
    """Examine the Triton kernels that `fn(*inputs)` launches, and say what to fix next."""
    require_launcher(fn, "report")
    if reference is not None and not callable(reference):
        raise TypeError("reference must be a function of the same inputs, and not its result.")
    live, tensors = live_gpu(), list(tensors_in(list(inputs)))
    found = Report(live or models.gpu("H100"))
    right = Reference(reference, inputs) if reference else None
    hollow = any(x.is_meta for x in tensors)
    with torch.no_grad():
        small = not hollow and sum(x.numel() for x in tensors) <= _MOST_INPUT
        trace = _traced(found, fn, inputs, right) if small else None
        if trace is None:
            if not found.faults and (hollow or not live):
                found.faults.append(Finding(None, _smaller_case(tensors)))
            if found.faults:
                return found
            found.notes.append(_smaller_case(tensors))
        _compile(found, partial(fn, *copies(inputs)))
        if not live:
            found.notes.append("Not timed: no GPU is in use.")
        elif not found.faults:
            _time(found, fn, inputs, right, trace)
    return found


def _smaller_case(tensors: Sequence[torch.Tensor]) -> str:
    large = sorted({size for x in tensors for size in x.shape[-2:] if size > 256})
    flat = all(x.ndim < 2 for x in tensors)
    ragged = {size: min(size, (5003 if flat else 150) + 20 * i) for i, size in enumerate(large)}

    def shrunk(shape: tuple[int, ...]) -> tuple[int, ...]:
        return *(min(n, 2) for n in shape[:-2]), *(ragged.get(n, n) for n in shape[-2:])

    changes = dict.fromkeys(
        f"{shape_text(shrunk(x.shape))} in place of {shape_text(x.shape)}"
        for x in tensors
        if shrunk(x.shape) != x.shape
    )
    why = "hold no values" if any(x.is_meta for x in tensors) else "are too large to trace"
    example = f": say {', and '.join(changes)}" if changes else ""
    return (
        f"These inputs {why}, since the tracer plays every program on the CPU. Call report with a "
        f"smaller case of a few tiles each way{example}. Keep the dtypes, the layout and the tile "
        "sizes, and use sizes that the tiles do not divide."
    )


def _is_too_large(trace: Trace) -> bool:
    accesses = trace.accesses
    return sum(access.offsets.size for access in accesses) > _MOST_LANES or any(
        access.argument.tensor.numel() > _MOST_TENSOR for access in accesses
    )


def _traced(
    found: Report,
    fn: Callable[..., Any],
    inputs: Sequence[Any],
    reference: Reference | None,
) -> Trace | None:
    """Fill in what a trace shows. With no trace, there is a fault unless size was the trouble."""
    given = copies(inputs)
    watched = watch(fn, given, seconds=_SECONDS, strict=False)
    trace, error = watched.trace, watched.error
    if isinstance(error, TimeUp) and watched.stalled > _SECONDS / 2:
        seen = f"{described(error)}\nIf every loop does end, trace a smaller case."
        found.faults.append(Finding(None, seen))
    elif isinstance(error, OutOfBounds):
        picture = faults.overrun_map(error.access) if error.access else None
        found.faults.append(Finding(None, f"It goes out of bounds. {described(error)}", picture))
    elif error and not isinstance(error, TimeUp):
        found.faults.append(Finding(None, f"It fails under the tracer. {described(error)}"))
    elif not error and not trace.launches:
        seen = "It launches no Triton kernel, and PyTorch's own kernels cannot be traced."
        found.faults.append(Finding(None, seen))
    if error or found.faults or _is_too_large(trace):
        return None

    found.uses = usages(trace, list(tensors_in(given)))
    found.faults += filter(None, [faults.race(found.uses)])
    if reference:
        _compare(found, trace.result, reference, "interpreted")
    found.costs += waste.worth_mending(found.uses, sum(w.dot_flops for _, w in trace.launches))
    if watched.operators:
        names = ", ".join(dict.fromkeys(watched.operators))
        found.notes.append(f"PyTorch also computes {names}. Those bytes are not counted below.")
        seen = f"Each of its operators ({names}) makes trips of its own. Fuse them into a kernel."
        found.costs.append(Finding("work left to PyTorch", seen))
    return trace


def _compare(
    found: Report, result: Any, reference: Reference, how: str, at_least: float = 0.0
) -> None:
    outcome = agreement(result, reference, at_least=at_least)
    found.agrees, found.error = not outcome.fault, outcome.error
    off = f"off by {outcome.error:.2g} of the largest value" if outcome.error else "exact"
    verb = "differs from" if outcome.fault else "agrees with"
    found.notes.append(f"It {verb} {outcome.against}: {off} ({how}).")
    found.faults += filter(None, [outcome.fault])


def _compile(found: Report, call: Callable[[], Any]) -> None:
    gpu = found.gpu
    try:
        with time_limit(_SECONDS):
            launches = planned_launches(call, gpu)
    except FAILURES as error:  # no kernel runs here, and the launcher may need their results
        found.notes.append(f"Its launches could not be listed for compiling. {described(error)}")
        return
    by_name = {launch.kernel.__name__: launch for launch in launches}
    for name, launch in list(by_name.items())[:_MOST_KERNELS]:
        try:
            used = found.resources[name] = resources_of(launch, gpu)
        except Exception as error:  # the compiler's errors have no common class
            seen = f"{name} does not compile for the {gpu.name}. {described(error)}"
            found.faults.append(Finding(None, seen))
            continue
        if used.shared > gpu.shared_per_block:
            seen = too_large(used.shared, gpu.shared_per_block)
            found.faults.append(Finding("tile too large", seen))
        elif used.spilled:
            seen = (
                f"Each thread of {name} keeps {pretty(used.spilled, 'B')} in local memory, which "
                "is traffic that no trace shows. Use a smaller tile, or more warps."
            )
            found.costs.insert(0, Finding("registers spill", seen))


def _time(
    found: Report,
    fn: Callable[..., Any],
    inputs: Sequence[Any],
    reference: Reference | None,
    trace: Trace | None,
) -> None:
    ptx = "".join(used.ptx for used in found.resources.values())
    try:
        if trace:
            work, nbytes = [(*pair, 1.0) for pair in trace.launches], found.bytes_needed or 0
        else:
            with time_limit(_SECONDS):
                work = sample(partial(fn, *copies(inputs, "meta")), found.gpu)
            touched = [access.argument.tensor for _, w, _ in work for access in w.accesses]
            views = {(x.untyped_storage(), x.storage_offset()): x.nbytes for x in touched}
            nbytes = sum(views.values())
        on_gpu = copies(inputs, "cuda")
        if reference:
            result, allowed = fn(*on_gpu), TF32_TOLERANCE * (".tf32" in ptx)
            how = f"run on {found.gpu.name}" + ", with TF32" * bool(allowed)
            _compare(found, result, reference, how, allowed)
        if not found.faults:
            seconds = time_calls([partial(fn, *on_gpu)])[0]
            found.placement = place(seconds, nbytes, work, ptx, found.gpu)
    except FAILURES as error:
        found.faults.append(Finding(None, f"It could not be timed. {described(error)}"))
