"""Runs in a lesson's kernel, and draws every state of one widget that the site offers.

The states form a tree with a level for each control, since a control's options may depend on the
controls before it. A leaf lists that state's views, by their places in one list.
"""

import json
from pathlib import Path
from typing import Any

import ipywidgets
from offered import OFFERED, Rule
from pictures import for_a_page

from tutorlib.widgets.panel import Panel

_INPUTS = {
    ipywidgets.Checkbox: "checkbox",
    ipywidgets.Dropdown: "select",
    ipywidgets.SelectionSlider: "range",
}


class _Explorer:
    def __init__(self, panel: Panel, rules: dict[str, Rule], folder: Path) -> None:
        self._panel, self._rules, self._folder = panel, rules, folder
        self.views: dict[str, int] = {}
        self.is_partial = False

    def _place_of(self, html: str) -> int:
        return self.views.setdefault(for_a_page(html, self._folder), len(self.views))

    def tree(self, names: list[str]) -> Any:
        if not names:
            return [self._place_of(view.html) for view in self._panel.views]
        name, control = names[0], self._panel.controls[names[0]]
        every = list(getattr(control, "options", [False, True]))
        options = self._rules.get(name, list)(every)
        self.is_partial |= options != every
        branches = {}
        # The value that it has goes first, since that state is drawn already.
        for option in sorted(options, key=lambda option: option != control.value):
            control.value = option
            branches[option] = self.tree(names[1:])
        fallback = self._panel.fallbacks.get(name)
        return {
            "options": [str(option) for option in options],
            "fallback": options.index(fallback) if fallback in options else 0,
            "branches": [branches[option] for option in options],
        }


def save(panel: Panel, widget: str, file: str) -> None:
    """Write the states of a panel that `widgets.<widget>` made. Its pictures go beside the file."""
    controls = [
        {"label": control.description, "input": _INPUTS[type(control)], "start": str(control.value)}
        for control in panel.controls.values()
    ]
    explorer = _Explorer(panel, OFFERED.get(widget, {}), Path(file).parent)
    tree = explorer.tree(list(panel.controls))
    states = {"controls": controls, "tree": tree, "views": list(explorer.views)}
    Path(file).write_text(json.dumps(states | {"is_partial": explorer.is_partial}))
