"""Tables and charts of what `analyze_step` found."""

from itertools import accumulate
from typing import Any

from tutorlib.model_cost.step_analysis import MARGIN, StepAnalysis
from tutorlib.model_cost.training import MeasuredStep
from tutorlib.models.units import pretty
from tutorlib.views import analyses
from tutorlib.views.base import View
from tutorlib.views.charts import layers
from tutorlib.views.text import note, stacked, table

_MOST_ROWS = 14
_PYTHON_A_LAUNCH = 50e-6  # about what small steps of transformers' models took, beside an H100
_SOURCE = "modelled, from the tensors' lifetimes"


def verdict(step: StepAnalysis) -> View:
    op, name = step.peak_op, step.hardware.name
    peak = f"Its peak is {pretty(step.peak_bytes, 'B')}"
    when = f"That is in the {op.phase} phase, at {analyses.label_of(op)}."
    if step.room == float("inf"):
        return note("info", f"{peak}.", f"{when} The {name} has no stated memory.")
    margin = f"once {pretty(MARGIN, 'B')} is left for the CUDA context and workspaces"
    room = f"The {name} has {pretty(max(step.room, 0), 'B')}, {margin}."
    if step.fits:
        return note("holds", f"The step fits. {peak}.", f"{when} {room}")
    return note("false", f"The step does not fit. {peak}.", f"{when} {room}")


def memory(step: StepAnalysis, *, depth: int = 0, top: int = _MOST_ROWS) -> View:
    """What is held at the peak: by kind, and for the largest modules `depth` levels down."""
    parts = step.memory_by_module(depth) if depth else {}
    ranked = sorted(parts.items(), key=lambda part: -sum(part[1].values()))
    rows = {name or "(top level)": held for name, held in ranked[:top]}
    if rest := [held for _, held in ranked[top:]]:
        rows[f"{len(rest)} others"] = {kind: sum(held[kind] for held in rest) for kind in rest[0]}
    rows["in all"] = step.memory
    shown = {name: {f"{kind} [B]": n for kind, n in held.items()} for name, held in rows.items()}
    return table(shown, "at the peak", source=_SOURCE)


def memory_over_time(step: StepAnalysis) -> View:
    """Memory through the step, by kind, against its predicted time."""
    ops, starts = step.eager_ops, dict[str, float]()
    times = [*accumulate((op.latency_s for op in ops), initial=0.0)]
    for op, start in zip(ops, times, strict=False):
        starts.setdefault(op.phase, start)
    starts.pop("loss", None)  # too short to name
    near = step.room < 1.5 * step.peak_bytes
    return layers(
        times[1:],
        step.held.timeline,
        "Memory through the step",
        "time [s]",
        "memory [B]",
        marks=starts,
        limit={"the card's room": step.room} if near else {},
    )


def remedies(step: StepAnalysis) -> View:
    """What would make it fit, and at what cost in time."""
    rows: dict[str, Any] = {
        remedy.name: {
            "peak [B]": remedy.step.peak_bytes,
            "fits": "yes" if remedy.fits else "no",
            "time for an example [×]": remedy.slowdown,
        }
        for remedy in step.remedies
        if remedy.step
    }
    shown = (
        [table(rows, "with", source="modelled, each by analysing the changed step")] if rows else []
    )
    for remedy in (remedy for remedy in step.remedies if not remedy.step):
        shown.append(note("skipped", f"Could not be tried: {remedy.name}.", remedy.why_not))
    if step.fits:
        shown.append(note("info", "The step fits as it is."))
    elif not any(remedy.fits for remedy in step.remedies):
        in_vain = "No change of precision, checkpointing or batch is enough."
        further = "Train fewer weights, take an optimizer with less state, or use a larger card."
        shown.append(note("info", in_vain, further))
    return stacked(*shown)


def _measured_peak(step: StepAnalysis) -> list[View]:
    if not isinstance(found := step.measured, MeasuredStep):
        return []
    return [analyses.beside("Peak", found.peak_bytes, step.peak_bytes, "B", found.gpu)]


def _python_as_the_limit(step: StepAnalysis) -> list[View]:
    each = step.latency_s / max(step.launches, 1)
    if each >= _PYTHON_A_LAUNCH:
        return []
    why = (
        f"Its {step.launches:,} launches last {pretty(each, 's')} on average. Python can need "
        f"{pretty(_PYTHON_A_LAUNCH, 's')} to make each, which is not counted. A larger batch or "
        "a CUDA graph would hide that."
    )
    return [note("info", "An eager run may be slower than this.", why)]


def overview(step: StepAnalysis, *, chart: bool = True) -> View:
    return stacked(
        verdict(step),
        memory(step),
        *([] if step.fits else [remedies(step)]),
        analyses.costs(step, "phase"),
        *_python_as_the_limit(step),
        *_measured_peak(step),
        *analyses.beside_the_measurement(step),
        *analyses.unknown_operators(step),
        *([memory_over_time(step)] if chart else []),
    )
