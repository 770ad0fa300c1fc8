"""A widget for whether a step of training fits a card."""

from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache
from typing import Any

import torch

from tutorlib import views
from tutorlib.model_cost.step_analysis import StepAnalysis, analyze_step
from tutorlib.views.analyses import unknown_operators
from tutorlib.views.base import View
from tutorlib.views.steps import verdict
from tutorlib.widgets.following import Followed
from tutorlib.widgets.panel import Choice, Panel

_CARDS = "L4", "RTX 4090", "A100 40GB", "H100"
_PRECISIONS: dict[str, dict[str, Any]] = {
    "fp32": {},
    "bf16 autocast": {"autocast": torch.bfloat16},
    "bf16 weights": {"dtype": torch.bfloat16},
}


def training_step(
    model: torch.nn.Module, inputs: Callable[[int, int], Any], **options: Any
) -> Panel:
    """`inputs(batch, length)` makes the model's input, or a dict of its named arguments.

    `options` go to `analyze_step`, as `loss` and `optimizer` do.
    """
    followed = Followed(model), Followed(inputs)

    @lru_cache(maxsize=64)
    def as_given(version: Hashable, batch: int, length: int) -> StepAnalysis:
        given = followed[1].now()(batch, length)
        args, named = ((), given) if isinstance(given, dict) else ((given,), {})
        latest: Any = followed[0].now()
        return analyze_step(latest, *args, **named, **options)

    @lru_cache(maxsize=64)
    def changed(step: StepAnalysis, precision: str, checkpointing: bool) -> StepAnalysis:
        changes = _PRECISIONS[precision] | ({"checkpointing": True} if checkpointing else {})
        return step.changed(**changes) if changes else step

    def draw(
        batch: int, length: int, precision: str, checkpointing: bool, card: str
    ) -> Iterator[View]:
        version = tuple(each.version() for each in followed)
        step = changed(as_given(version, batch, length), precision, checkpointing).on(card)
        yield verdict(step)
        row = {
            "peak [B]": step.peak_bytes,
            "a step [s]": step.latency_s,
            "a token [s]": step.latency_s / (batch * length),
        }
        yield views.table({card: row})
        yield from unknown_operators(step)
        yield views.memory_over_time(step)

    return Panel(
        draw,
        batch=Choice("batch", [1, 2, 4, 8, 16, 32, 64], 16),
        length=Choice("length", [256, 1024, 2048, 4096], 1024),
        precision=Choice("precision", list(_PRECISIONS), "fp32"),
        checkpointing=Choice("checkpointing", [False, True], False),
        card=Choice("card", _CARDS, "RTX 4090"),
    ).show()
