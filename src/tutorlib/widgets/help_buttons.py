"""The buttons under a verdict: the next hint, the solution, and the original stub."""

from collections import Counter

import ipywidgets
from IPython.display import display

from tutorlib.exercises import catalog
from tutorlib.exercises.handouts import as_a_cell, handout, solution
from tutorlib.measure import journal
from tutorlib.widgets.panel import WIDGET_MIME

# Saved buttons have no model once their kernel is gone, and JupyterLab would say just that.
_HIDE_DEAD_BUTTONS = (
    ".jp-OutputArea-child:has(.tutorlib-verdict) + .jp-OutputArea-child:not(:has(.tutorlib-help))"
    " {display: none}"
)
_hints_seen: Counter[str] = Counter()  # by exercise, since each run of its cell makes new buttons


class Help:
    """One thing shows at a time. A second press on Solution or Original stub puts it away."""

    def __init__(self, name: str) -> None:
        self._name, self._given = name, handout(name)
        self.shown = ""  # as Markdown
        self._page = ipywidgets.Output()
        self.buttons = {}
        actions = {"Hint": self._hint, "Solution": self._solution, "Original stub": self._stub}
        for label, action in actions.items():
            self.buttons[label] = ipywidgets.Button(description=label)
            self.buttons[label].on_click(lambda _, action=action: self._toggle(action()))
        self.root = ipywidgets.VBox([ipywidgets.HBox(list(self.buttons.values())), self._page])
        self.root.add_class("tutorlib-help")

    def _hint(self) -> str:
        """The hints that were seen before, and one more."""
        hints = self._given.hints
        seen = _hints_seen[self._name] = min(_hints_seen[self._name] + 1, len(hints))
        return "\n\n".join(
            f"**Hint {number} of {len(hints)}.** {hint}"
            for number, hint in enumerate(hints[:seen], 1)
        )

    def _solution(self) -> str:
        return str(solution(self._name).data)

    def _stub(self) -> str:
        code = as_a_cell(self._given.stub, self._name)
        return f"To start again, copy this into the cell.\n\n```python\n{code}```"

    def _toggle(self, markdown: str) -> None:
        self.shown = "" if markdown == self.shown else markdown
        listing = f'<div class="tutorlib-listing">\n\n{self.shown}\n\n</div>'
        output = {"output_type": "display_data", "data": {"text/markdown": listing}, "metadata": {}}
        self._page.outputs = (output,) if self.shown else ()


def display_with_help(name: str, verdict: dict[str, str]) -> None:
    """A saved lesson gets no buttons, and nor does an exercise that the course did not set."""
    if journal.mode() == "render" or name not in catalog.names() or catalog.is_own(name):
        display(verdict, raw=True)
        return
    html = (
        f'<style>{_HIDE_DEAD_BUTTONS}</style><div class="tutorlib-verdict">{verdict["text/html"]}'
    )
    display(verdict | {"text/html": f"{html}</div>"}, raw=True)
    view = {"version_major": 2, "version_minor": 0, "model_id": Help(name).root.model_id}
    display({WIDGET_MIME: view}, raw=True)
