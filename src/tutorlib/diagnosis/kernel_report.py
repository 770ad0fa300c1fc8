"""`report`: the course's instruments, turned on any kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch

from tutorlib import models
from tutorlib.diagnosis import compiled, costs, faults, smaller_case
from tutorlib.diagnosis.agreement import (
    TF32_TOLERANCE,
    Agreement,
    compare,
    in_float64,
    tolerance_for,
)
from tutorlib.diagnosis.breakdowns import breakdown
from tutorlib.diagnosis.copies import copies
from tutorlib.diagnosis.findings import Finding
from tutorlib.diagnosis.placement import Placement
from tutorlib.diagnosis.report_card import Report
from tutorlib.diagnosis.trial import check_then_time, rehearse
from tutorlib.measure import journal
from tutorlib.measure.device import live_gpu
from tutorlib.measure.meter import Values, lessons_meter
from tutorlib.measure.reading import Reading
from tutorlib.runtime.cards import on_the_card_of
from tutorlib.runtime.errors import NotInterpreted
from tutorlib.runtime.guard import FAILURES, TimeUp, described, time_limit
from tutorlib.runtime.interrupts import tidy_interrupts
from tutorlib.runtime.launches import tensors_in
from tutorlib.runtime.resources import planned_launches, resources_of
from tutorlib.tracing.sampling import demand_of
from tutorlib.tracing.tracer import Trace, require_launcher
from tutorlib.tracing.usage import usages
from tutorlib.tracing.watching import watch

_KIND = "report"  # of its entries in a recording
_SECONDS = 4.0
_MOST_INPUT, _MOST_TENSOR, _MOST_LANES = 2**21, 2**22, 2**23
_MOST_KERNELS = 4


@dataclass(frozen=True)
class _Case:
    """What the caller brought. The reference runs when it is first needed, and only once."""

    fn: Callable[..., Any]
    inputs: Sequence[Any]
    reference: Callable[..., Any] | None

    def on_copies(self, device: str | None = None) -> Callable[[], Any]:
        return partial(self.fn, *copies(self.inputs, device))

    @cached_property
    def expected(self) -> tuple[Any, str]:
        assert self.reference
        try:
            return in_float64(self.reference, copies(self.inputs)), "the reference in float64"
        except RuntimeError:  # it may hold weights of its own, which are not float64
            expected = self.reference(*copies(self.inputs))
            return expected, "the reference, which would not run in float64"

    def judge(self, result: Any, at_least: float = 1e-12) -> Agreement:
        tolerance = max(tolerance_for(result, self.inputs), at_least)
        return compare(result, self.expected[0], tolerance)


def report(
    fn: Callable[..., Any], /, *inputs: Any, reference: Callable[..., Any] | None = None
) -> Report:
    """Examine the kernels that `fn(*inputs)` launches, and say what to fix next."""
    require_launcher(fn, "report")
    if reference is not None and not callable(reference):
        raise TypeError("reference must be a function of the same inputs, and not its result.")
    with tidy_interrupts(), on_the_card_of(*inputs):
        return _examined(_Case(fn, inputs, reference))


def _examined(case: _Case) -> Report:
    call = partial(report, case.fn, *case.inputs, reference=case.reference)
    live, meter = live_gpu(), lessons_meter()
    recorded = {} if live else _recorded(call)
    found = Report(meter.gpu if meter and recorded else live or models.gpu("H100"))
    tensors = list(tensors_in(case.inputs))
    hollow = any(x.is_meta for x in tensors)
    can_be_timed = bool(recorded) or bool(live and not hollow)
    measured: dict[str, float] = {}
    with torch.no_grad():
        small = not hollow and sum(x.numel() for x in tensors) <= _MOST_INPUT
        trace = _traced(found, case) if small else None
        if trace is None and not found.faults:
            if can_be_timed:
                found.notes.append(smaller_case.advice(tensors))
            else:
                found.add_fault(Finding(None, smaller_case.advice(tensors)))
        if trace or not found.faults:
            _compile(found, case)
            if not can_be_timed:
                found.notes.append("Not timed: no GPU is in use.")
            elif not found.faults:
                measured = _time(found, case, trace, recorded)
    if live and meter:
        meter.keep(_KIND, call, measured)
    return found


def _recorded(call: Callable[[], Any]) -> Values:
    """What a GPU found in this lesson. A learner's own kernel has no entry, and lacks none."""
    if (meter := lessons_meter()) is None:
        return {}
    if journal.mode() == "render":
        return meter.replay(_KIND, call, quiet=True)
    try:
        return meter.recorded(_KIND, call) or {}
    except ValueError:  # its source cannot be read
        return {}


def _is_too_large(trace: Trace) -> bool:
    accesses = trace.accesses
    return sum(access.offsets.size for access in accesses) > _MOST_LANES or any(
        access.argument.tensor.numel() > _MOST_TENSOR for access in accesses
    )


def _traced(found: Report, case: _Case) -> Trace | None:
    """Fill in what a trace shows. With no trace, there is a fault unless size was the trouble."""
    given = copies(case.inputs)
    watched = watch(case.fn, given, seconds=_SECONDS, strict=False)
    trace = watched.trace
    if isinstance(watched.error, TimeUp):
        if watched.is_stuck and (stuck := breakdown(watched)):
            found.add_fault(Finding(None, f"{stuck.seen}\nIf so, trace a smaller case."))
        return None
    if isinstance(watched.error, NotInterpreted) and not watched.error.lines:  # but too large
        found.notes.append(str(watched.error))
        return None
    found.add_fault(breakdown(watched) or faults.no_launch(trace))
    if found.faults or _is_too_large(trace):
        return None

    found.uses = usages(trace, list(tensors_in(given)))
    found.add_fault(faults.race(trace, found.uses))
    if case.reference:
        _note_agreement(found, case.judge(trace.result), case.expected[1], "interpreted")
    found.lines = trace.lines
    found.costs += costs.worth_mending(watched, found.uses)
    if watched.operators:
        names = ", ".join(dict.fromkeys(watched.operators))
        found.notes.append(f"PyTorch also computes {names}. Those bytes are not counted below.")
    return trace


def _note_agreement(found: Report, outcome: Agreement, against: str, how: str) -> None:
    found.agrees, found.error = not outcome.fault, float(outcome.error)
    off = f"off by {found.error:.2g} of the largest value" if found.error else "exact"
    verb = "differs from" if outcome.fault else "agrees with"
    found.notes.append(f"It {verb} {against}: {off} ({how}).")
    found.add_fault(outcome.fault)


def _compile(found: Report, case: _Case) -> None:
    gpu, call = found.gpu, case.on_copies()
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
            found.add_fault(compiled.refused(name, gpu, error))
            continue
        if finding := compiled.oversized(used, gpu):
            found.add_fault(finding)
        elif finding := compiled.spills(name, used):
            found.costs.insert(0, finding)


def _tensor_bytes(trace: Trace) -> int:
    """For a trace of a few programs: every tensor that they touch, once."""
    touched = [access.argument.tensor for access in trace.accesses]
    return sum({(x.untyped_storage(), x.storage_offset()): x.nbytes for x in touched}.values())


def _time(found: Report, case: _Case, trace: Trace | None, recorded: Values) -> dict[str, float]:
    """Check it on the GPU and place it on the roofline. Returns what a recording should keep."""
    try:
        sampled = trace or rehearse(case.on_copies("meta"), found.gpu, seconds=_SECONDS)
        demand = demand_of(sampled, found.gpu)
        values = recorded or _on_the_gpu(found, case, demand.precision == "tf32")
    except FAILURES as error:
        found.add_fault(Finding(None, f"It could not be timed. {described(error)}"))
        return {}
    if "error" in recorded:
        off = recorded["error"]
        _note_agreement(found, Agreement(off, None), "the reference", off.source)
    if "time" in values:
        nbytes = found.bytes_needed or _tensor_bytes(sampled)
        found.placement = Placement(values["time"], nbytes, demand)
    return {name: float(value) for name, value in values.items()}


def _on_the_gpu(found: Report, case: _Case, in_tf32: bool) -> Values:
    """Its "time", and its "error" if there is a reference; or nothing, if its values are wrong."""
    judge, how = partial(case.judge), f"run on {found.gpu.name}"
    if in_tf32:
        judge, how = partial(judge, at_least=TF32_TOLERANCE), f"{how}, with TF32"
    trial = check_then_time({"it": case.on_copies("cuda")}, judge if case.reference else None)
    values = {}
    if agreement := trial.agreements.get("it"):
        _note_agreement(found, agreement, case.expected[1], how)
        values["error"] = Reading(agreement.error, how)
    if not trial.seconds:
        return {}
    return values | {"time": Reading(trial.seconds["it"], f"measured here on {found.gpu.name}")}
