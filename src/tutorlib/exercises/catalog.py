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

OWN = "own"  # stands for the lesson of the exercises that `tutorlib.exercise` defines
own: dict[str, KernelTask] = {}


@cache
def lessons() -> dict[str, list[Task]]:
    """The exercises of each lesson, by its number, in the order that it sets them."""
    names = sorted(module.name for module in pkgutil.iter_modules(sets.__path__))
    return {
        name.removeprefix("lesson_"): importlib.import_module(f"{sets.__name__}.{name}").TASKS
        for name in names
        if name.startswith("lesson_")
    }


def names() -> dict[str, tuple[str, Task]]:
    """Every exercise with the number of its lesson, the course's first."""
    shipped = {task.name: (lesson, task) for lesson, tasks in lessons().items() for task in tasks}
    return shipped | {name: (OWN, task) for name, task in own.items()}


def nearest(name: str) -> str:
    """A question that offers the name most like this one, or nothing if none is like it."""
    near = difflib.get_close_matches(name.strip().lower().removeprefix("my_"), names(), n=1)
    return f"Did you mean {near[0]!r}?" if near else ""


def find(name: str) -> tuple[str, Task]:
    """An exercise, and the number of its lesson."""
    known = names()
    if not isinstance(name, str):
        raise TypeError(f"The exercise's name comes first, in quotes; got {name!r:.60}.")
    if name not in known:
        tip = nearest(name) or f"There are: {', '.join(known)}."
        raise ValueError(f"No exercise is named {name!r}. {tip}")
    return known[name]


def is_own(name: str) -> bool:
    return find(name)[0] == OWN
