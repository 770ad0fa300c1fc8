"""Controls above pictures. Everything happens in the notebook's own thread."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from html import escape
from typing import Any

import ipywidgets
from IPython.display import display

from tutorlib.measure import journal
from tutorlib.runtime.guard import described
from tutorlib.views.base import View
from tutorlib.views.text import note

WIDGET_MIME = "application/vnd.jupyter.widget-view+json"
# A saved widget has no model once its kernel is gone, and JupyterLab would say just that.
_HIDE_A_DEAD_WIDGET = (
    ".jp-OutputArea-child:has(+ .jp-OutputArea-child .tutorlib-still):not(:has(.tutorlib-panel))"
    " {display: none}"
)


@dataclass(frozen=True)
class Choice:
    """A control: a slider over numbers, a menu of strings, or a box to tick."""

    label: str
    options: Sequence[Any]
    value: Any
    slider: bool = False

    @classmethod
    def among(cls, name: str, options: Sequence[Any]) -> "Choice":
        """It starts at the first. Numbers are put in order."""
        return cls(name, options if isinstance(options[0], str) else sorted(options), options[0])

    def build(self) -> Any:
        look = {"description": self.label, "style": {"description_width": "130px"}}
        look["layout"] = {"width": "370px"}
        if isinstance(self.value, bool):
            return ipywidgets.Checkbox(value=self.value, **look)
        menu = isinstance(self.value, str) and not self.slider
        kind = ipywidgets.Dropdown if menu else ipywidgets.SelectionSlider
        return kind(options=list(self.options), value=self.value, **look)


class Panel:
    """Redraws `draw(**values)` when a control moves, showing each view as soon as it is yielded.

    For a learner an error becomes a message, and the controls stay alive. Under the tests it is
    raised, and `show` moves every control through its range so that none goes untried.
    """

    def __init__(self, draw: Callable[..., Iterable[View]], **choices: Choice) -> None:
        self._draw, self._choices = draw, choices
        self.controls = {name: choice.build() for name, choice in choices.items()}
        self.fallbacks: dict[str, Any] = {}  # where `offer` would send each control
        self.views: list[View] = []
        self._drawing = False
        self.status = ipywidgets.HTML()
        self.caption = ipywidgets.Label()  # names the code that is shown
        self._toolbar = ipywidgets.HBox([self.caption, self.status], layout={"min_height": "32px"})
        self._slots = ipywidgets.VBox()
        wrapped = {"flex_flow": "row wrap", "max_width": "760px"}
        inputs = ipywidgets.Box(list(self.controls.values()), layout=wrapped)
        self._still_id = f"still-{self._slots.model_id}"
        hide_the_still = ipywidgets.HTML(f"<style>#{self._still_id} {{display: none}}</style>")
        hide_the_still.layout.display = "none"
        self._root = ipywidgets.VBox([inputs, self._toolbar, self._slots, hide_the_still])
        self._root.add_class("tutorlib-panel")
        for control in self.controls.values():
            control.observe(lambda _: self.redraw(), "value")

    @property
    def values(self) -> dict[str, Any]:
        return {name: control.value for name, control in self.controls.items()}

    def offer(self, name: str, options: Sequence[Any], otherwise: Any = None) -> Any:
        """From inside `draw`: give a control these options, and return the value that it then has.

        It keeps its value if it can, and else moves to `otherwise` or to the first.
        """
        control, self.fallbacks[name] = self.controls[name], otherwise or options[0]
        if list(control.options) != list(options):
            value = control.value
            control.options = list(options)
            control.value = value if value in options else self.fallbacks[name]
        return control.value

    def add_button(self, label: str, action: Callable[..., None]) -> None:
        """A button that runs the slow `action(**values)`, and is disabled meanwhile."""

        def press(_: Any = None) -> None:
            self.button.disabled = True
            self.redraw()  # which clears the error of an earlier press
            try:
                with self._reporting():
                    action(**self.values)
                    self.redraw()
            finally:
                self.button.disabled = False

        self.press = press
        self.button = ipywidgets.Button(description=label)
        self.button.on_click(press)
        self._toolbar.children = [self.button, self.caption, self.status]

    @contextmanager
    def busy(self, doing: str) -> Iterator[None]:
        self.status.value = f"<progress></progress> {escape(doing)}…"
        try:
            yield
        finally:
            self.status.value = ""

    def redraw(self) -> None:
        if self._drawing:  # `draw` itself changed a control
            return
        self.views, self._drawing = [], True
        try:
            with self._reporting():
                for view in self._draw(**self.values):
                    self._place(view)
        finally:
            self._drawing = False
        for slot in self._slots.children[len(self.views) :]:
            slot.value = ""

    def show(self) -> "Panel":
        self.redraw()
        if journal.mode() == "test":
            for control in self.controls.values():
                before = self.values
                for option in getattr(control, "options", [False, True]):
                    control.value = option
                for each, value in before.items():  # since `draw` may have moved the others
                    self.controls[each].value = value
        return self

    def _place(self, view: View) -> None:
        if len(self._slots.children) == len(self.views):
            self._slots.children = [*self._slots.children, ipywidgets.HTML()]
        self._slots.children[len(self.views)].value = view.html
        self.views.append(view)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if journal.mode() == "test":
                raise
            self._place(note("false", described(error)))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        """The live widget, with a still picture for readers that cannot run it."""
        settings = ", ".join(f"{c.label}: {self.values[name]}" for name, c in self._choices.items())
        shown = f"Shown for {settings}. {self.caption.value}".strip()
        parts = [note("info", "Run this cell to get the controls.", shown), *self.views]
        return {
            WIDGET_MIME: {"version_major": 2, "version_minor": 0, "model_id": self._root.model_id},
            "text/html": "".join(f"<div>{view.html}</div>" for view in parts),
            "text/plain": "\n".join(view.text for view in parts),
        }

    def _ipython_display_(self) -> None:
        """As two outputs, of which the widget hides the picture for as long as it is alive."""
        still = self._repr_mimebundle_()
        widget = still.pop(WIDGET_MIME)
        if journal.mode() != "render":
            display({WIDGET_MIME: widget}, raw=True)
            still["text/html"] = (
                f"<style>{_HIDE_A_DEAD_WIDGET}</style>"
                f'<div id="{self._still_id}" class="tutorlib-still">{still["text/html"]}</div>'
            )
        display(still, raw=True)
