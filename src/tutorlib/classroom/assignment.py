"""The exercises that a teacher sets, their points, and the questions to hand out."""

import re
from collections.abc import Collection, Sequence
from decimal import Decimal

from tutorlib.classroom.errors import ClassError
from tutorlib.exercises import catalog
from tutorlib.exercises.estimates import Estimate

ONE_POINT = Decimal(1)
_POINTS = re.compile(r"\d{1,6}(\.\d{1,4})?|\.\d{1,4}", re.ASCII)


def points_for(lists: Sequence[str]) -> dict[str, Decimal]:
    """From lists such as `06,softmax=3`. An exercise's own points beat those of its lesson."""
    points: dict[str, Decimal] = {}
    by_name = {}
    for item in (item for text in lists for item in _items(text)):
        what, has_points, given = item.partition("=")
        if has_points and not _POINTS.fullmatch(given):
            raise ClassError(f"--assign {item}: the points must be a number such as 2 or 0.5.")
        for name in _exercises(what):
            points[name] = Decimal(given) if has_points else points.get(name, ONE_POINT)
            if has_points and name == what:
                by_name[name] = points[name]
    return points | by_name


def _items(text: str) -> list[str]:
    if found := re.search(r"=\s*\d+,\d(?![\w=])", text):
        raise ClassError(f"--assign {text}: write {found[0].replace(',', '.')}, with a point.")
    if not (items := re.findall(r"[^\s,;]+", re.sub(r"\s*=\s*", "=", text))):
        raise ClassError("--assign needs an exercise or a lesson, such as softmax or 06.")
    return items


def _exercises(what: str) -> list[str]:
    if number := re.fullmatch(r"(\d+)(_\w+(\.ipynb)?)?", what):
        lessons = catalog.lessons()
        if (lesson := number[1].zfill(2)) not in lessons:
            raise ClassError(
                f"--assign: the lessons are {min(lessons)} to {max(lessons)}, not {what}."
            )
        return [task.name for task in lessons[lesson]]
    try:
        return [catalog.find(what)[1].name]
    except ValueError as error:
        raise ClassError(f"--assign: {error}") from None


def questions(seed: int, assigned: Collection[str] = ()) -> str:
    """In Markdown, the estimates with the numbers that this seed gives them."""
    parts = []
    for name in assigned or catalog.names():
        lesson, task = catalog.find(name)
        if isinstance(task, Estimate):
            varied = task.varied(seed)
            parts.append(
                f"## Lesson {lesson}: `{name}`\n\n{varied.question}\n\n"
                f"{varied.terms} Put it in `my_{name}`."
            )
    if not parts:
        raise ClassError("None of those exercises is an estimate, so none has numbers to vary.")
    return "\n\n".join(parts)
