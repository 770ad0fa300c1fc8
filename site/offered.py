"""The settings that the site offers, where a widget has too many to draw them all beforehand.

They must answer every thing to try under that widget. A control that is not named keeps all.
"""

from collections.abc import Callable, Sequence
from typing import Any

Rule = Callable[[Sequence[Any]], list[Any]]


def only(*wanted: Any) -> Rule:
    return lambda options: [option for option in options if option in wanted]


def ends(first: int, *also: Any) -> Rule:
    """The first few, and the last, which is where edges show."""
    return lambda options: only(*options[:first], *also, options[-1])(options)


_CARDS = only("H100", "RTX 4090", "T4")

OFFERED: dict[str, dict[str, Rule]] = {
    "attention_explorer": {"gpu": _CARDS},
    "matmul_explorer": {"gpu": _CARDS},
    "programs": {"program": ends(18)},
    "threads": {"warp": ends(3, 7, 9), "request": ends(8)},
    "decoding": {
        "model": only("Llama 2 7B", "Llama 3.1 8B"),
        "card": only("H100", "H200"),
        "context": only(128, 1024, 4096, 32_768),
    },
    "resource_map": {
        "width": only(256, 512, 1024, 8192),
        "heads": only(16, 64),
        "depth": only(24),
        "length": only(512, 2048, 4096, 8192),
        "batch": only(1, 8),
    },
    "training_step": {
        "batch": only(1, 4, 16),
        "length": only(1024, 4096),
        "card": only("RTX 4090", "H100"),
    },
    "weight_bits": {"bits": only(3, 4, 8), "rows": only(1, 64, 128, 512)},
}
