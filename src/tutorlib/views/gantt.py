"""Timelines: a row for the tensor cores, and one for each group of warps."""

from collections.abc import Mapping

from tutorlib.models.timelines import Timeline
from tutorlib.views.base import EMPTY, MUTED, RULE, TINTS, View
from tutorlib.views.svg import MARGIN, WIDTH, Canvas

_LEFT, _LANE, _GAP = 104, 22, 4
_GROUPS = TINTS[0], TINTS[1], TINTS[2]


def timelines(named: Mapping[str, Timeline], title: str, *, cycles: int = 6000) -> View:
    """The first `cycles` of each timeline, one under another and to one scale."""
    if not named or cycles < 1000:
        raise ValueError("Give at least one timeline, and at least 1,000 cycles.")
    canvas, scale, y = Canvas(title), (WIDTH - MARGIN - _LEFT) / cycles, 40.0
    for name, timeline in named.items():
        canvas.text(MARGIN, y + 10, f"{name}: tensor cores busy {timeline.busy:.0%}", bold=True)
        groups = 1 + max(span.group for span in timeline.spans)
        lanes = ["tensor cores", *(f"warp group {group + 1}" for group in range(groups))]
        tops = [y + 22 + lane * (_LANE + _GAP) for lane in range(len(lanes))]
        for label, top in zip(lanes, tops, strict=True):
            canvas.text(_LEFT - 8, top + _LANE / 2, label, anchor="end")
            canvas.rect(_LEFT, top, cycles * scale, _LANE, EMPTY, EMPTY)
        for span in (span for span in timeline.spans if span.start < cycles):
            width = (min(span.end, cycles) - span.start) * scale
            label = span.what + (f" {span.group + 1}" if span.is_matmul and groups > 1 else "")
            fill = {"load": TINTS[3], "start": RULE}.get(span.what, _GROUPS[span.group % 3])
            top = tops[0 if span.is_matmul else span.group + 1]
            label = label if width >= 5.6 * len(label) + 3 else ""
            canvas.box(_LEFT + span.start * scale, top, width, _LANE, fill, label, 11)
        y = tops[-1] + _LANE + 8
    for tick in range(0, cycles, 1000 * max(cycles // 6000, 1)):
        canvas.line(_LEFT + tick * scale, y - 4, _LEFT + tick * scale, y + 1)
        canvas.text(_LEFT + tick * scale, y + 10, f"{tick:,}", size=11, anchor="middle", fill=MUTED)
    canvas.text(_LEFT - 16, y + 10, "cycles", size=11, anchor="end", fill=MUTED)
    caption = "Modelled. QK and PV are the two matmuls. Where a row is empty, it waits."
    return canvas.finish(y + 14, caption)
