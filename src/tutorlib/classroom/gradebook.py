"""A class's points: a row for each student, and a column for each exercise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from tutorlib.classroom import marksheet
from tutorlib.classroom.assignment import ONE_POINT
from tutorlib.classroom.grading import Graded
from tutorlib.classroom.jobs import BEST_FIRST, Mark
from tutorlib.classroom.owners import Portfolio
from tutorlib.exercises import catalog
from tutorlib.exercises.verdict import NOT_ATTEMPTED, NOT_GRADED, PASSED

NOTHING = "Nothing was handed in."


def found_in(results: Sequence[Graded]) -> dict[str, Decimal]:
    """A point for each exercise that anyone handed in, and for each of the teacher's own."""
    marked = {mark.exercise for each in results for mark in each.marks} | catalog.own.keys()
    return {name: ONE_POINT for name in catalog.names() if name in marked}


def number(points: Decimal | None) -> str:
    return "" if points is None else f"{points.normalize():f}"


@dataclass(frozen=True)
class Row:
    """One student's standing. `worth` has the points of each exercise."""

    portfolio: Portfolio
    worth: dict[str, Decimal]

    def _marks_for(self, name: str) -> list[Mark]:
        return [m for file in self.portfolio.files for m in file.marks if m.exercise == name]

    def file_with(self, mark: Mark) -> str:
        return next(file.hand_in.path.name for file in self.portfolio.files if mark in file.marks)

    @cached_property
    def marks(self) -> dict[str, Mark]:
        """The best in any of their notebooks, for the exercises that those have."""
        return {
            name: min(marks, key=lambda mark: BEST_FIRST.index(mark.status))
            for name in self.worth
            if (marks := self._marks_for(name))
        }

    def points(self, name: str) -> Decimal | None:
        """None where there is nothing to go by."""
        if name not in self.marks or self.marks[name].status == NOT_GRADED:
            return None
        return self.worth[name] * (self.marks[name].status == PASSED)

    @property
    def total(self) -> Decimal:
        return sum(filter(None, map(self.points, self.worth)), Decimal())

    @property
    def possible(self) -> Decimal:
        return sum(self.worth.values(), Decimal())

    def notes_on_files(self) -> Iterator[str]:
        """A file is given by its name alone, which a student may be shown."""
        if self.portfolio.doubt:
            yield self.portfolio.doubt
        if not self.portfolio.files:
            yield NOTHING
        for file in self.portfolio.files:
            name, hand_in = file.hand_in.path.name, file.hand_in
            if hand_in.left_out and (hand_in.may_hold_work or not self.marks):
                yield f"{name} was left out. {hand_in.problem}"
            for mark in file.marks:
                if mark.exercise not in self.worth:
                    yield f"{name}: {mark.detail.replace(str(hand_in.path), name)}"

    def notes(self) -> Iterator[str]:
        """All that needs a teacher's look."""
        yield from self.notes_on_files()
        for what, names in {
            "Not handed in": [name for name in self.worth if name not in self.marks],
            "Not graded": [name for name in self.marks if self.points(name) is None],
            "The best of several notebooks counts": list(filter(self._is_repeated, self.marks)),
        }.items():
            if names and self.marks:
                yield f"{what}: {', '.join(names)}."

    def _is_repeated(self, name: str) -> bool:
        return sum(mark.status != NOT_ATTEMPTED for mark in self._marks_for(name)) > 1


def as_csv(rows: Sequence[Row], worth: dict[str, Decimal]) -> str:
    table = [["student", "name", *worth, "total", "possible", "notes"]]
    for row in rows:
        student, points = row.portfolio.student, [*map(row.points, worth), row.total, row.possible]
        table.append([student.id, student.name, *map(number, points), " ".join(row.notes())])
    return marksheet.table(table)


def troubles(rows: Sequence[Row]) -> Iterator[str]:
    """Where the roster and the hand-ins do not agree."""
    for portfolio in (row.portfolio for row in rows):
        if portfolio.doubt or not portfolio.files:
            yield marksheet.plain(f"{portfolio.student.id}: {portfolio.doubt or NOTHING}")
