"""`report`: the course's instruments, turned on any kernel."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from tutorlib import models
from tutorlib.diagnosis import causes, compiled, costs, faults, races, reruns, smaller_case
from tutorlib.diagnosis.agreement import TF32_TOLERANCE, Agreement, compare, misshapen
from tutorlib.diagnosis.breakdowns import breakdown
from tutorlib.diagnosis.case import Case
from tutorlib.diagnosis.compiled import Objections
from tutorlib.diagnosis.findings import Finding
from tutorlib.diagnosis.placement import Placement
from tutorlib.diagnosis.report_card import Report
from tutorlib.diagnosis.trial import check_then_time, rehearse
from tutorlib.measure import journal
from tutorlib.measure.device import live_gpu
from tutorlib.measure.meter import Values, lessons_meter
from tutorlib.measure.reading import Reading
from tutorlib.runtime.cards import on_the_card_of
from tutorlib.runtime.conditions import Conditions, under
from tutorlib.runtime.errors import NotInterpreted
from tutorlib.runtime.guard import FAILURES, TimeUp, described, time_limit
from tutorlib.runtime.interrupts import tidy_interrupts
from tutorlib.runtime.launches import tensors_in
from tutorlib.runtime.resources import planned_launches, resources_of
from tutorlib.tracing.sampling import demand_of
from tutorlib.tracing.tracer import Trace, require_launcher
from tutorlib.tracing.usage import Usage, usages
from tutorlib.tracing.watching import Watched

_KIND = "report"  # of its entries in a recording
_SECONDS, _A_MOMENT = 4.0, 0.3
_SAME_RESULT = 1e-3  # of the largest value, between two ways to run a kernel
_MOST_INPUT, _MOST_TENSOR, _MOST_LANES = 2**21, 2**22, 2**23
_MOST_KERNELS = 4


def report(
    fn: Callable[..., Any], /, *inputs: Any, reference: Callable[..., Any] | None = None
) -> Report:
    """Examine the kernels that `fn(*inputs)` launches, and say what to fix next."""
    require_launcher(fn, "report")
    if reference is not None and not callable(reference):
        raise TypeError("reference must be a function of the same inputs, and not its result.")
    with tidy_interrupts(), on_the_card_of(*inputs):
        return _examined(Case(fn, inputs, reference))


def _examined(case: Case) -> Report:
    call = partial(report, case.fn, *case.inputs, reference=case.reference)
    live, meter = live_gpu(), lessons_meter()
    recorded = {} if live else _recorded(call)
    found = Report(meter.gpu if meter and recorded else live or models.gpu("H100"))
    tensors = list(tensors_in(case.inputs))
    hollow = any(x.is_meta for x in tensors)
    can_be_timed = bool(recorded) or bool(live and not hollow)
    measured: dict[str, float] = {}
    trace, conditions, objections = None, Conditions(), Objections()
    if not hollow and sum(x.numel() for x in tensors) <= _MOST_INPUT:
        case, watched, others = _first_run(case, objections)
        trace, conditions = _traced(found, case, watched), watched.conditions
        if trace and not found.faults:
            found.add_fault(_only_on_a_gpu(case, watched, others))
    else:
        case = replace(case, autograd=False)
    if trace is None and not found.faults:
        if can_be_timed:
            found.notes.append(smaller_case.advice(tensors))
        else:
            found.add_fault(Finding(None, smaller_case.advice(tensors)))
    if trace and (objection := objections.to(trace)):
        found.add_fault(objection)
    elif trace or not found.faults:
        with under(conditions):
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


def _first_run(case: Case, objections: Objections) -> tuple[Case, Watched, Iterator[Watched]]:
    """And the runs of other configurations. A function that autograd hinders goes without it."""
    runs = reruns.each_config(partial(case.watched, seconds=_SECONDS), objections)
    watched = next(runs)
    if case.autograd and isinstance(watched.error, RuntimeError) and "grad" in str(watched.error):
        without = _first_run(replace(case, autograd=False), objections)
        if without[1].error is None:
            return without
    return case, watched, runs


def _traced(found: Report, case: Case, watched: Watched) -> Trace | None:
    """Fill in what a trace shows. With no trace, there is a fault unless size was the trouble."""
    trace = watched.trace
    if isinstance(watched.error, TimeUp):
        if watched.is_stuck and (stuck := breakdown(watched)):
            found.add_fault(replace(stuck, seen=f"{stuck.seen}\nOr else, trace a smaller case."))
        return None
    if isinstance(watched.error, NotInterpreted) and trace.is_cuda and not watched.error.lines:
        found.notes.append(str(watched.error))  # it is too large
        return None
    found.add_fault(breakdown(watched) or faults.no_launch(trace))
    if found.faults or _is_too_large(trace):
        return None

    found.uses = usages(trace, list(tensors_in(list(watched.inputs))))
    found.add_fault(faults.unsafe(watched) or races.repeated(trace, found.uses))
    if case.reference:
        agreement = _with_its_cause(case, watched, found.uses)
        _note_agreement(found, agreement, case.expected[1], "interpreted")
    elif any(x.isnan().any() for x in tensors_in(trace.result) if x.itemsize > 1):
        found.add_fault(causes.unset(watched))
    found.add_fault(None if found.faults else causes.dropped(trace))
    if misplaced := faults.on_host(watched):
        found.notes.append(misplaced.seen)
    found.lines = trace.lines
    found.costs += costs.worth_mending(watched, found.uses)
    if calls := watched.operators.calls:
        names = ", ".join(dict.fromkeys(call.name for call in calls))
        found.notes.append(f"PyTorch also computes {names}. Those bytes are not counted below.")
    return trace


def _with_its_cause(case: Case, watched: Watched, uses: Sequence[Usage]) -> Agreement:
    result, expected = watched.trace.result, case.expected[0]
    agreement = case.judge(result)
    if not agreement.fault or misshapen(result, expected):
        return agreement
    cause = causes.of_any_fault(watched)
    if not cause and isinstance(result, torch.Tensor) and isinstance(expected, torch.Tensor):
        expected = expected.detach().cpu()
        gaps = faults.unstored(watched, uses, expected)
        cause = gaps if gaps and gaps.map else None
        cause = cause or causes.of_wrong_values(watched, expected, case.tolerance(result))
    return replace(agreement, fault=causes.explained(agreement.fault, cause))


def _only_on_a_gpu(case: Case, right: Watched, others: Iterator[Watched]) -> Finding | None:
    """What other configurations, tuning, undefined lanes or another order would do to it."""

    def fault_of(watched: Watched) -> Finding | None:
        if case.reference:
            return case.judge(watched.trace.result).fault
        now, before = ([each.trace.result, list(each.inputs)] for each in (watched, right))
        return compare(now, before, case.tolerance(before, _SAME_RESULT)).fault

    def is_wrong(watched: Watched) -> bool:
        return fault_of(watched) is not None

    for watched in others:
        if isinstance(watched.error, TimeUp):
            continue
        if fault := breakdown(watched) or faults.unsafe(watched) or fault_of(watched):
            return replace(fault, seen=f"{fault.seen}\nThat happens {reruns.config_text(watched)}.")
    rerun = partial(case.watched, seconds=min(3 * right.seconds + _A_MOMENT, _SECONDS))
    # With no reference, a result that follows the programs' order may be meant to.
    return reruns.unsteady(right, rerun, is_wrong, in_any_order=case.reference is not None)


def _note_agreement(found: Report, outcome: Agreement, against: str, how: str) -> None:
    found.agrees, found.error = not outcome.fault, float(outcome.error)
    off = f"off by {found.error:.2g} of the largest value" if found.error else "exact"
    verb = "differs from" if outcome.fault else "agrees with"
    found.notes.append(f"It {verb} {against}: {off} ({how}).")
    found.add_fault(outcome.fault)


def _compile(found: Report, case: Case) -> None:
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
        if len(launch.configs) > 1:
            found.notes.append(f"{name} is autotuned. Its figures are for {launch.configs[0]}.")
        elif finding := compiled.oversized(used, gpu):
            found.add_fault(finding)
        elif finding := compiled.spills(name, used):
            found.costs.insert(0, finding)


def _tensor_bytes(trace: Trace) -> int:
    """For a trace of a few programs: every tensor that they touch, once."""
    touched = [access.argument.tensor for access in trace.accesses]
    return sum({(x.untyped_storage(), x.storage_offset()): x.nbytes for x in touched}.values())


def _time(found: Report, case: Case, trace: Trace | None, recorded: Values) -> dict[str, float]:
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


def _on_the_gpu(found: Report, case: Case, in_tf32: bool) -> Values:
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
