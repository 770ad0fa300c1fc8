"""The buttons under a verdict."""

import re

import pytest

import tutorlib
from tutorlib.exercises import catalog
from tutorlib.exercises.handouts import handout
from tutorlib.measure import journal
from tutorlib.widgets import help_buttons
from tutorlib.widgets.panel import WIDGET_MIME


def pressed(buttons, label):
    buttons.buttons[label].click()
    return buttons.shown


def test_hints_come_one_at_a_time_and_go_on_after_the_cell_is_run_again(monkeypatch):
    monkeypatch.setattr(help_buttons, "_hints_seen", help_buttons.Counter())
    first, second, *_ = handout("softmax").hints
    shown = pressed(help_buttons.Help("softmax"), "Hint")
    assert first in shown and second not in shown
    assert second in pressed(help_buttons.Help("softmax"), "Hint")


def test_a_second_press_puts_the_solution_away():
    buttons = help_buttons.Help("softmax")
    assert "tl.exp" in pressed(buttons, "Solution") and pressed(buttons, "Solution") == ""


def test_the_stub_and_the_solution_of_every_exercise_end_with_their_check():
    for name in (task.name for tasks in catalog.lessons().values() for task in tasks):
        buttons = help_buttons.Help(name)
        for label, given in [
            ("Original stub", handout(name).stub),
            ("Solution", handout(name).code),
        ]:
            code = re.search("```python\n(.*?)```", pressed(buttons, label), re.S)[1]
            assert code.removeprefix(given).strip() == f'tutorlib.check("{name}", my_{name})'


@pytest.mark.parametrize("mode, widgets", [("", 1), ("render", 0)])
def test_a_saved_lesson_has_no_buttons(monkeypatch, mode, widgets):
    shown = []
    monkeypatch.setenv(journal.MODE, mode)
    monkeypatch.setattr(help_buttons, "display", lambda bundle, raw: shown.append(bundle))
    tutorlib.check("softmax", None)._ipython_display_()
    assert "not attempted" in shown[0]["text/plain"]
    assert sum(WIDGET_MIME in bundle for bundle in shown) == widgets
