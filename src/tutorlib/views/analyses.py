"""Tables and charts of what `analyze` found."""

from collections.abc import Callable, Mapping
from typing import Any

from tutorlib.measure.reading import Reading
from tutorlib.model_cost.analysis import Analysis
from tutorlib.model_cost.pricing import Cost, Op, total
from tutorlib.models.units import counted
from tutorlib.views.base import View
from tutorlib.views.charts import stacked_bars
from tutorlib.views.text import note, stacked, table

_MOST_ROWS = 14
_LONGEST_LABEL = 36


def _origin(analysis: Analysis) -> str:
    return f"{analysis.hardware.name}: {analysis.hardware.source}"


def label_of(op: Op) -> str:
    if op.module.isdigit():
        return f"{op.name} in layer {op.module}"
    return f"{op.name} in {op.module}" if op.module else op.name


def _kernel_label(ops: list[Op]) -> str:
    return label_of(ops[0]) if len(ops) == 1 else " + ".join(op.name for op in ops)


def _parts(
    analysis: Analysis, by: str, depth: int, top: int, rank: Callable[[Cost], float]
) -> dict[str, Cost]:
    """Labelled costs. If there are more than `top`, the largest, and the rest as one."""
    if by == "operator":
        parts: Mapping[str, Cost] = {
            f"{n}. {label_of(op)}": op for n, op in enumerate(analysis.ops, 1)
        }
    elif by == "kernel":
        parts = {
            f"{n}. {_kernel_label(ops)}": total(ops) for n, ops in enumerate(analysis.groups, 1)
        }
    elif by == "module":
        parts = {name or "(top level)": cost for name, cost in analysis.by_module(depth).items()}
    elif by == "name":
        parts = analysis.by_name()
    elif by == "phase":
        parts = analysis.by_phase()
    else:
        raise ValueError(
            f'by must be "operator", "kernel", "name", "module" or "phase", got {by!r}'
        )
    if len(parts) <= top and by != "name":
        return dict(parts)
    ranked = sorted(parts.items(), key=lambda part: -rank(part[1]))
    if len(parts) <= top:
        return dict(ranked)
    rest = [cost for _, cost in ranked[top - 1 :]]
    return dict(ranked[: top - 1]) | {f"{len(rest)} others": total(rest)}


def _row(cost: Cost, whole: Cost) -> dict[str, Any]:
    return {
        "FLOPs [FLOP]": cost.flops,
        "bytes [B]": cost.bytes,
        "FLOPs a byte": cost.intensity if cost.bytes else "–",
        "bound": cost.bound,
        "latency [s]": cost.latency_s,
        "energy [J]": cost.energy_j,
        "EDP share [%]": cost.share_of(whole),
    }


def costs(
    analysis: Analysis, by: str = "operator", *, depth: int = 1, top: int = _MOST_ROWS
) -> View:
    """A row for each "operator", "kernel", "name", "phase", or "module" `depth` levels down."""
    rows = {
        name: _row(cost, analysis)
        for name, cost in _parts(
            analysis, by, depth, top, lambda cost: cost.share_of(analysis)
        ).items()
    }
    return table(rows | {"in all": _row(analysis, analysis)}, by, source=_origin(analysis))


def energy(
    analysis: Analysis,
    by: str = "operator",
    *,
    depth: int = 1,
    top: int = _MOST_ROWS,
    title: str = "",
) -> View:
    """The rows of `costs` as bars of static, memory and compute energy."""
    bars = {
        name if len(name) <= _LONGEST_LABEL else f"{name[:14]}…{name[15 - _LONGEST_LABEL :]}": {
            "static": cost.static_j,
            "memory": cost.memory_j,
            "compute": cost.compute_j,
        }
        for name, cost in _parts(analysis, by, depth, top, lambda cost: cost.energy_j).items()
    }
    if not title:
        title = "Energy by kind of operator" if by == "name" else f"Energy by {by}"
        if analysis.is_fused:
            title += ", fused"
    return stacked_bars(bars, title, "energy [J]", source=_origin(analysis))


def _totals(cost: Cost) -> dict[str, Any]:
    return {
        "launches": cost.launches,
        "bytes [B]": cost.bytes,
        "latency [s]": cost.latency_s,
        "energy [J]": cost.energy_j,
        "EDP [J·s]": cost.edp,
    }


def fusion(analysis: Analysis, *, top: int = _MOST_ROWS) -> View:
    """Each fused kernel with its operators' parts in it, and the totals without and with fusion."""
    fused, rows = analysis.fused(), dict[str, Any]()
    groups = [group for group in fused.groups if len(group) > 1]
    if sum(map(len, groups)) > top:
        groups.sort(key=lambda ops: -total(ops).share_of(fused))
    for group in groups:
        whole = total(group)
        if rows and len(rows) + len(group) > top:
            break
        for place, op in enumerate(group, 1):
            rows[f"{op.kernel + 1}.{place} {label_of(op)}"] = {
                "bytes [B]": op.bytes,
                "latency [s]": op.latency_s,
                "energy [J]": op.energy_j,
                "share of its kernel [%]": op.share_of(whole),
            }
    totals = {"unfused": _totals(analysis.unfused()), "fused": _totals(fused)}
    shown = [table(totals, "in all", source=_origin(analysis))]
    if hidden := sum(map(len, groups)) - len(rows):
        shown.insert(0, note("info", f"Smaller kernels fuse {counted(hidden, 'more operator')}."))
    if rows:
        shown.insert(0, table(rows, "fused kernel, and operator", source=_origin(analysis)))
    return stacked(*shown)


def beside(what: str, real: float, predicted: float, unit: str, gpu: str) -> View:
    reading = Reading(real, f"measured here on {gpu}", unit=unit)
    return note("info", f"{what}: {reading!r}.", f"Predicted: {predicted / real:.2f} times that.")


def beside_the_measurement(analysis: Analysis) -> list[View]:
    if (found := analysis.measured) is None:
        return []
    latency = beside("Latency", found.seconds, analysis.latency_s, "s", found.gpu)
    if found.joules is None:
        return [latency, note("skipped", f"Energy is unavailable, because {found.why_not}.")]
    return [latency, beside("Energy", found.joules, analysis.energy_j, "J", found.gpu)]


def unknown_operators(analysis: Analysis) -> list[View]:
    """A warning, if there are any."""
    if not analysis.unknown_ops:
        return []
    instead = (
        f"Each counts one launch and its tensors' bytes. So {analysis.in_doubt:.0%} of the latency "
        "is in doubt, and may be far too low. tutorlib.set_cost gives one a cost."
    )
    return [note("skipped", f"No cost rule for: {', '.join(analysis.unknown_ops)}.", instead)]


def _the_few_that_matter(analysis: Analysis) -> str:
    if len(analysis.ops) < 2:
        return ""
    half, most, nearly_all = (analysis.operators_for(share) for share in (0.5, 0.8, 0.9))
    return (
        f"Of {len(analysis.ops)} operators, it takes {half} to make 50% of the EDP, {most} for 80% "
        f"and {nearly_all} for 90%."
    )


def overview(analysis: Analysis, *, chart: bool = True) -> View:
    by = "operator" if len(analysis.ops) <= _MOST_ROWS else "name"
    edp = Reading(analysis.edp, "modelled", unit="J·s")
    shown = [
        costs(analysis, by),
        note("info", f"EDP: {edp!r}.", _the_few_that_matter(analysis)),
        *beside_the_measurement(analysis),
        *unknown_operators(analysis),
    ]
    if chart and analysis.ops:
        shown.append(energy(analysis, by))
    return stacked(*shown)
