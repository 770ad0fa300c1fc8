"""Exercises and predictions on a page, as Markdown. `static/forms.js` answers their forms."""

import json
from html import escape

from tutorlib.exercises import catalog
from tutorlib.exercises.estimates import Estimate
from tutorlib.exercises.handouts import handout, solution


def _form(kind: str, label: str, unit: str, buttons: str, data: object = None) -> str:
    return (
        f'<form class="ask {kind}" data-known="{escape(json.dumps(data))}">'
        f'<label>{label} <input type="text" inputmode="decimal" autocomplete="off"> '
        f'<span class="unit">{escape(unit)}</span></label> {buttons}<output></output></form>'
    )


def guess(unit: str) -> str:
    buttons = '<button>Reveal</button> <button type="button" class="skip">Skip</button>'
    return _form("guess", "Your guess:", unit, buttons)


def _estimate(task: Estimate) -> str:
    answers = [
        {"target": target, "margin": margin, "passed": verdict.passed, "detail": verdict.detail}
        for target, margin, verdict in task.known_answers()
    ]
    known = {"answers": answers, "terms": task.terms}
    form = _form("estimate", "Your answer:", task.unit, "<button>Check</button>", known)
    return f'{form}<p class="aside">{escape(task.terms)}</p>'


def _to_run(terms: str, notebook: str) -> str:
    return (
        f'<p class="aside">{escape(terms)}</p>\n\n'
        f"This answer is code, so it is checked in a notebook, with or without a GPU. <a download "
        f'href="{notebook}">Download this lesson</a>, and open it where the course is '
        "[installed](../docs/platforms.md)."
    )


def _help(name: str) -> str:
    """Each part is folded inside the one before it, so they open one at a time."""
    hints = handout(name).hints
    parts = {f"Hint {number} of {len(hints)}": hint for number, hint in enumerate(hints, 1)}
    parts["Solution"] = solution(name).data
    opened = (
        f'<details class="help"><summary>{title}</summary>\n\n{text}\n\n'
        for title, text in parts.items()
    )
    return "".join(opened) + "</details>" * len(parts)


def exercise(name: str, cell: str, notebook: str) -> str:
    """In place of the code `cell` in which a learner would answer it."""
    _, task = catalog.find(name)
    if isinstance(task, Estimate):
        return f"{_estimate(task)}\n\n{_help(name)}"
    return f"```python\n{cell}\n```\n\n{_to_run(task.terms, notebook)}\n\n{_help(name)}"
