"""Every exercise, by name."""

import difflib
import importlib
import pkgutil
from functools import cache

from tutorlib.exercises import sets
from tutorlib.exercises.estimates import Estimate
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.layouts import Layout

Task = Estimate | Layout | KernelTask


@cache
def lessons() -> dict[str, list[Task]]:
    """The exercises of each lesson, by its number, in the order that it sets them."""
    names = sorted(module.name for module in pkgutil.iter_modules(sets.__path__))
    return {
        name.removeprefix("lesson_"): importlib.import_module(f"{sets.__name__}.{name}").TASKS
        for name in names
        if name.startswith("lesson_")
    }


def find(name: str) -> tuple[str, Task]:
    """An exercise, and the number of its lesson."""
    known = {task.name: (lesson, task) for lesson, tasks in lessons().items() for task in tasks}
    if not isinstance(name, str):
        raise TypeError(f"The exercise's name comes first, in quotes; got {name!r:.60}.")
    if name not in known:
        near = difflib.get_close_matches(name.removeprefix("my_"), known, n=1)
        tip = f"Did you mean {near[0]!r}?" if near else f"There are: {', '.join(known)}."
        raise ValueError(f"No exercise is named {name!r}. {tip}")
    return known[name]
