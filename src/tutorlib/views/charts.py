"""Charts. An axis named "size [B]" is labelled in that unit; the corner says who measured."""

import io
import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogLocator, MultipleLocator

from tutorlib.measure.reading import NOT_RECORDED
from tutorlib.models import Roofline
from tutorlib.models.units import power_of_two_at_least, pretty
from tutorlib.views.base import (
    BLUE,
    EMPTY,
    INK,
    MUTED,
    PAPER,
    STRONG,
    TINTS,
    View,
    picture,
    provenance,
    split_unit,
)
from tutorlib.views.text import cell_text

_MARKERS = "osD^vP"
_HATCHES = "", "//", "..", "\\\\", "xx"
_WIDTH = 7.6  # inches, at 100 pixels each


def _axes(
    title: str, height: float = 3.9, left: float = 1.25, right: float = 0.3, top: float = 0.45
) -> Axes:
    # Fixed margins, because automatic layout would draw everything twice.
    figure = Figure((_WIDTH, height), dpi=100, facecolor=PAPER)
    box = left / _WIDTH, 0.72 / height, 1 - (left + right) / _WIDTH, 1 - (0.72 + top) / height
    axes = figure.add_axes(box, facecolor=PAPER)
    figure.text(0.02, 1 - 0.28 / height, title, fontsize=11, weight="bold", color=INK)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    axes.grid(color=EMPTY)
    axes.set_axisbelow(True)
    return axes


def _label(axis: Any, label: str) -> None:
    name, unit = split_unit(label)
    axis.set_label_text(name, fontsize=9.5)
    axis.set_major_formatter(FuncFormatter(lambda v, _: pretty(v, unit) if v else "0"))


def _finish(axes: Axes, title: str, origin: str) -> View:
    axes.minorticks_off()
    axes.figure.text(0.985, 0.02, origin, ha="right", fontsize=8, style="italic", color=MUTED)
    for text in axes.figure.findobj(Text):
        text.set_parse_math(False)  # a name from a recording may hold dollar signs
    png = io.BytesIO()
    axes.figure.canvas.print_figure(png, format="png", dpi=100, facecolor=PAPER)
    return picture("image/png", png.getvalue(), f"{title} ({origin})")


def _finite(values: Iterable[float]) -> list[float]:
    return [value for value in values if math.isfinite(value)]


def lines(
    series: Mapping[str, Mapping[Any, float]],
    title: str,
    x: str,
    y: str,
    *,
    log_x: bool = True,
    log_y: bool = False,
    marks: Mapping[str, float] | None = None,
    source: str = "modelled",
) -> View:
    """One line for each series of {x: y}. Modelled series are dashed; `marks` are places on x."""
    axes = _axes(title, top=0.62 if marks else 0.45)
    values = [value for points in series.values() for value in points.values()]
    origin = provenance(values, source)
    for (name, points), colour, marker in zip(series.items(), cycle(STRONG), cycle(_MARKERS)):
        if not points:
            continue
        measured = bool(provenance(points.values(), ""))
        if not measured and source not in origin:
            origin += f"; dashed: {source}"
        style, fill = ("-", colour) if measured else ("--", PAPER)
        label = name if _finite(points.values()) else f"{name} (not recorded)"
        xs, ys = list(points), list(points.values())
        axes.plot(xs, ys, style, color=colour, marker=marker, ms=4.5, mfc=fill, label=label)
    if log_x:
        xs = sorted({place for points in series.values() for place in points})
        axes.set_xscale("log", base=2)
        axes.set_xlim(xs[0] / 1.2, xs[-1] * 1.2)
        powers = range(math.ceil(math.log2(xs[0])), math.floor(math.log2(xs[-1])) + 1)
        axes.set_xticks([2.0**power for power in powers[:: math.ceil(len(powers) / 9) or 1]])
    if log_y and _finite(values):
        binary = split_unit(y)[1] == "B"
        axes.set_yscale("log", base=2 if binary else 10)
        if not binary and max(_finite(values)) < 200 * min(_finite(values)):
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            under = [tick for tick in axes.get_yticks() if tick <= min(_finite(values))]
            axes.set_ylim(bottom=min(under[-1:] + [axes.get_ylim()[0]]))  # so that it can be read
    else:
        axes.set_ylim(0, 1.12 * max(_finite(values), default=1))
    for name, place in (marks or {}).items():
        axes.axvline(place, color=MUTED, linestyle=":", linewidth=1)
        axes.text(
            place, 1, name, transform=axes.get_xaxis_transform(), ha="center", va="bottom", size=8.5
        )
    _label(axes.xaxis, x)
    _label(axes.yaxis, y)
    if len(series) > 1:
        axes.legend(fontsize=9, facecolor=PAPER, edgecolor=EMPTY)
    return _finish(axes, title, origin)


def layers(
    ends: Sequence[float],
    parts: Mapping[str, Any],
    title: str,
    x: str,
    y: str,
    *,
    marks: Mapping[str, float],
    limit: Mapping[str, float],
) -> View:
    """Parts stacked on each other. Each has a height for every stretch of x, up to its end."""
    axes = _axes(title, right=1.75, top=0.62)
    heights = [[part[0], *part] for part in parts.values()]
    look: dict[str, Any] = {"colors": TINTS, "hatch": _HATCHES, "edgecolor": MUTED, "linewidth": 0}
    axes.stackplot([0, *ends], heights, step="pre", labels=list(parts), **look)
    highest = max(*map(sum, zip(*heights, strict=True)), *limit.values())
    axes.set(xlim=(0, ends[-1]), ylim=(0, 1.1 * highest))
    for name, height in limit.items():
        axes.axhline(height, color=INK, linestyle="--", linewidth=1.2, label=name)
    starts = list(marks.values())
    for name, start, end in zip(marks, starts, [*starts[1:], ends[-1]], strict=True):
        axes.axvline(start, color=MUTED, linestyle=":", linewidth=1)
        above = axes.get_xaxis_transform()
        axes.text((start + end) / 2, 1, name, transform=above, ha="center", va="bottom", size=8.5)
    axes.yaxis.set_major_locator(MultipleLocator(power_of_two_at_least(int(highest / 6))))
    _label(axes.xaxis, x)
    _label(axes.yaxis, y)
    axes.legend(fontsize=8.5, frameon=False, loc="upper left", bbox_to_anchor=(1, 1), reverse=True)
    return _finish(axes, title, "modelled")


def trade_off(
    points: Mapping[str, tuple[float, float]], title: str, x: str, y: str, *, chosen: str = ""
) -> View:
    """Named points of (gain, cost), joined in order. The cost's axis is logarithmic."""
    axes = _axes(title)
    gains, costs = zip(*points.values(), strict=True)
    axes.plot(gains, costs, "--o", color=BLUE, ms=5, mfc=PAPER)
    for name, point in points.items():
        weight = "bold" if name == chosen else "normal"
        axes.annotate(name, point, (9, -7), textcoords="offset points", size=9, weight=weight)
    if chosen:
        axes.plot(*points[chosen], "o", color=BLUE, ms=9)
    axes.set(xlim=(0, 1.15 * max(gains)), yscale="log")
    axes.margins(y=0.1)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    _label(axes.xaxis, x)
    _label(axes.yaxis, y)
    return _finish(axes, title, provenance([*gains, *costs], "modelled"))


def _bar_axes(lengths: Mapping[Any, float], title: str, x: str, top: float = 0.45) -> Axes:
    """Room for a bar for each key, from the top down, each with its length written at its end."""
    names = [str(name) for name in lengths]
    left = 0.35 + 0.072 * max(map(len, names), default=0)
    axes = _axes(title, height=0.8 + top + 0.33 * (len(names) or 1), left=left, right=0.45, top=top)
    ends = [value if math.isfinite(value) else 0 for value in lengths.values()]
    drawn = axes.barh(range(len(names)), ends, color=BLUE, height=0.62, tick_label=names)
    texts = [cell_text(value, split_unit(x)[1]) for value in lengths.values()]
    axes.bar_label(drawn, texts, padding=4, fontsize=9)
    axes.invert_yaxis()
    axes.set_xlim(0, 1.2 * (max(ends, default=0) or 1))
    axes.yaxis.grid(False)
    axes.locator_params(axis="x", nbins=5)
    if split_unit(x)[1] == "B":
        step = power_of_two_at_least(math.ceil(axes.get_xlim()[1] / 5))
        axes.xaxis.set_major_locator(MultipleLocator(step))
    _label(axes.xaxis, x)
    return axes


def bars(values: Mapping[Any, float], title: str, x: str, *, source: str = "modelled") -> View:
    """One labelled bar for each key, from the top down."""
    return _finish(
        _bar_axes(values, title, x),
        title,
        provenance(values.values(), source if values else NOT_RECORDED),
    )


def stacked_bars(
    rows: Mapping[Any, Mapping[str, float]], title: str, x: str, *, source: str = "modelled"
) -> View:
    """The same, with each bar cut into the named parts of its row."""
    axes = _bar_axes({name: sum(row.values()) for name, row in rows.items()}, title, x, top=0.7)
    parts, starts = dict.fromkeys(part for row in rows.values() for part in row), [0.0] * len(rows)
    for part, colour, hatch in zip(parts, cycle(TINTS), cycle(_HATCHES)):
        widths = [row.get(part, 0.0) for row in rows.values()]
        look: dict[str, Any] = {
            "color": colour,
            "hatch": hatch,
            "edgecolor": MUTED,
            "linewidth": 0.5,
        }
        axes.barh(range(len(rows)), widths, 0.62, starts, label=part, **look)
        starts = [start + width for start, width in zip(starts, widths, strict=True)]
    place: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1.06, 1), "borderaxespad": 0}
    axes.legend(ncols=len(parts), fontsize=8.5, frameon=False, **place)
    values = [value for row in rows.values() for value in row.values()]
    return _finish(axes, title, provenance(values, source))


def roofline(
    roofs: Mapping[str, Roofline],
    points: Mapping[str, tuple[float, float]],
    title: str,
    *,
    trail: Iterable[tuple[float, float]] = (),
    source: str = "roofs from the data sheet",
    reach: tuple[float, float] = (0.1, 5000),
) -> View:
    """Roofs, and points of (FLOPs a byte, FLOP/s). `trail` is drawn faintly behind the points."""
    axes = _axes(title, left=1.35, right=1.55)
    steps = list(trail)
    placed = [point for point in (*points.values(), *steps) if len(_finite(point)) == 2]
    low = min([reach[0], *(intensity / 1.5 for intensity, _ in placed)])
    high = max([reach[1], *(intensity * 1.5 for intensity, _ in placed)])
    rates = [rate for _, rate in placed]
    label_at = 0.0
    for name, roof in sorted(roofs.items(), key=lambda item: item[1].peak):
        if math.isfinite(roof.ridge):
            xs = [low, max(roof.ridge, low), high]
            axes.plot(xs, [roof.rate(i) for i in xs], color=INK, linewidth=1.3)
            label_at = max(roof.peak, 1.6 * label_at)  # clear of the roof below
            words = f" {name} roof, ridge {pretty(roof.ridge)}"
            axes.text(high, label_at, words, va="center", size=8.5)
            rates += [roof.rate(low), roof.peak]
    axes.plot([i for i, _ in steps], [rate for _, rate in steps], ".", color=MUTED, ms=6)
    for (name, point), colour, marker in zip(points.items(), cycle(STRONG), cycle(_MARKERS)):
        label = name if len(_finite(point)) == 2 else f"{name} (not recorded)"
        axes.plot(*point, marker, color=colour, mec=INK, mew=0.5, ms=8, label=label)
        if len(roofs) > 1 and len(_finite(point)) == 2:  # it may lie on another roof by chance
            limit = max(roof.rate(point[0]) for roof in roofs.values())
            axes.vlines(point[0], point[1], max(limit, point[1]), colour, ":", linewidth=1.2)
    axes.set(
        xlim=(low, high), ylim=(min(rates, default=1e11) / 1.5, max(rates, default=1e15) * 2.2)
    )
    axes.set(xscale="log", yscale="log")
    _label(axes.xaxis, "arithmetic intensity (FLOPs a byte)")
    _label(axes.yaxis, "arithmetic rate [FLOP/s]")
    if points:
        axes.legend(loc="lower right", fontsize=8.5, facecolor=PAPER, edgecolor=EMPTY)
    ceilings = provenance([roof.peak for roof in roofs.values()], source)
    origins = [ceilings, provenance([rate for _, rate in points.values()], "")]
    return _finish(axes, title, "; ".join(dict.fromkeys(filter(None, origins))))
