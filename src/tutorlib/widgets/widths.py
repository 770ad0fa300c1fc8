"""A widget for the bits of a weight: what fewer of them cost in error, and gain in speed."""

from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache

import torch

from tutorlib import models, views
from tutorlib.models import GPU
from tutorlib.views.base import View
from tutorlib.views.charts import trade_off
from tutorlib.views.text import note
from tutorlib.widgets.following import Followed
from tutorlib.widgets.panel import Choice, Panel

_WIDTHS = 2, 3, 4, 5, 6, 8
_OUTLIERS = {"none": 0, "10 times as large": 10, "50 times as large": 50}
_ROWS, _COLS, _APART = 64, 4096, 1024  # of the trial weight, and from one outlier to the next


def _trial_weight(outlier: float) -> torch.Tensor:
    weight = torch.randn(_ROWS, _COLS, generator=torch.Generator().manual_seed(0))
    if outlier:
        weight[:, ::_APART] = outlier * weight[:, ::_APART].sign()
    return weight


def weight_bits(gpu: GPU, rounded: Callable[[torch.Tensor, int, int], torch.Tensor]) -> Panel:
    """The error of `rounded(weight, bits, group)`, against the roofline's gain over fp16."""
    roof, followed = models.roofline(gpu), Followed(rounded)

    @lru_cache(maxsize=256)
    def error(version: Hashable, bits: int, group: int, outliers: str) -> float:
        """Over the size of an ordinary weight, which is 1."""
        weight = _trial_weight(_OUTLIERS[outliers])
        return float((followed.now()(weight, bits, group) - weight).square().mean().sqrt())

    def gain(stored: float, rows: int) -> float:
        return roof.time(2 * rows, 2) / roof.time(2 * rows, stored / 8)

    def draw(bits: int, group: int, outliers: str, rows: int) -> Iterator[View]:
        version, stored = followed.version(), bits + 16 / group
        errors = {width: error(version, width, group, outliers) for width in _WIDTHS}
        row = {
            "bits a weight, with scales": stored,
            "error [%]": errors[bits],
            "gain over fp16, at best [×]": gain(stored, rows),
        }
        yield views.table({f"{bits} bits": row}, source="error computed here, gain modelled")
        if 2 * rows / (stored / 8) < roof.ridge:
            yield note("info", "Reading the weights takes longest.", "Fewer bits would be faster.")
        else:
            yield note("info", "Multiplying takes longest.", "Fewer bits would only add error.")
        gains = {width: gain(width + 16 / group, rows) for width in _WIDTHS}
        title = f"Groups of {group:,}, for a batch of {rows:,} on the {gpu.name}"
        points = {f"{width} bits": (gains[width], errors[width]) for width in _WIDTHS}
        yield trade_off(
            points, title, "gain over fp16, at best [×]", "error [%]", chosen=f"{bits} bits"
        )

    return Panel(
        draw,
        bits=Choice("bits", _WIDTHS, 4),
        group=Choice("group", [16, 32, 128, 1024], 128),
        outliers=Choice("outliers", list(_OUTLIERS), "none"),
        rows=Choice("batch (rows of x)", [1, 16, 64, 128, 256, 512], 1),
    ).show()
