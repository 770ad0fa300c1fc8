"""What all views share: the palette, labels with units, and how a notebook displays them.

Pictures carry their own light background, so they read the same in every theme. The colours are
Okabe and Ito's, and none is the only carrier of a meaning: a number, marker or label repeats it.
"""

import base64
import html
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tutorlib.measure.reading import Reading

PAPER, INK, MUTED, RULE, EMPTY = "#fcfcfa", "#1f2328", "#59616b", "#c9ccd1", "#eceef0"
BLUE, ORANGE, GREEN, RED, PINK, SKY = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#d55e00",
    "#cc79a7",
    "#56b4e9",
)
STRONG = [BLUE, RED, GREEN, PINK, ORANGE, SKY]
TINTS = ["#9fd0f0", "#f5cd7a", "#8fd9c4", "#e6bcd3", "#f7f1a0", "#f0ac80", "#c4c9f0"]


@dataclass(frozen=True, repr=False)
class View:
    """Something to look at: `html` for a widget, `text` in words, and `images` by MIME type."""

    html: str
    text: str
    images: dict[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        return self.text

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        if "image/png" in self.images:
            return {"text/plain": self.text, **self.images}
        # JupyterLab shows no SVG output in a notebook that came from elsewhere, but shows an <img>.
        return {"text/plain": self.text, "text/html": self.html, **self.images}


def picture(mime: str, data: bytes, text: str) -> View:
    encoded = base64.b64encode(data).decode()
    tag = (
        f'<img src="data:{mime};base64,{encoded}" alt="{html.escape(text)}" style="max-width:100%">'
    )
    return View(tag, text, {mime: encoded if mime == "image/png" else data.decode()})


def split_unit(label: str) -> tuple[str, str]:
    """("time", "s") from "time [s]"."""
    found = re.fullmatch(r"(.*?)\s*\[(.*)\]", label)
    return (found[1], found[2]) if found else (label, "")


def provenance(values: Iterable[Any], otherwise: str) -> str:
    """Where these numbers came from. Plain numbers do not know, so `otherwise` speaks for them."""
    sources = {s for v in values if isinstance(v, Reading) for s in v.sources}
    return "; ".join(sorted(sources, reverse=True)) or otherwise
