"""Finds a learner's attempts at an exercise, wherever in the notebook they were put."""

import ast
import copy
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby

from tutorlib.classroom.cells import Cell, Statement, statements_in
from tutorlib.classroom.needs import arranged
from tutorlib.exercises import catalog
from tutorlib.exercises.handouts import handout
from tutorlib.runtime.source import without_layout

SETUP, ANSWER = "setup", "answer:"
_WRITTEN = re.compile(r"\bdef\s+my_(\w+)|\bmy_(\w+)\s*=[^\S\n]*(?!None)[^\s=]", re.IGNORECASE)


@dataclass(frozen=True)
class Attempt:
    """The `steps` to run, of which some are `needed`, and the expression that is then graded."""

    cell: int
    steps: Sequence[Statement]
    needed: Collection[Statement]
    answer: str


def tagged_names(cell: Cell) -> list[str]:
    return [tag.removeprefix(ANSWER) for tag in cell.tags if tag.startswith(ANSWER)]


def _declared_in(cell: Cell) -> set[str]:
    return {*tagged_names(cell), *(name for each in cell.statements for name in each.checked)}


def _written_in(cell: Cell) -> set[str]:
    """The answers that its text seems to have, whether or not they would run."""
    return {(function or number).lower() for function, number in _WRITTEN.findall(cell.text)}


def _answered_in(cell: Cell) -> set[str]:
    defined = {name.removeprefix("my_") for name in cell.sets if name.startswith("my_")}
    return (defined | _declared_in(cell)) & catalog.names().keys()


def exercises_in(cells: Sequence[Cell], assigned: Collection[str] = ()) -> list[str]:
    """Every exercise of the lessons that these cells answer."""
    known = catalog.names()
    found = [name for cell in cells for name in sorted(_answered_in(cell) | _written_in(cell))]
    found = [name for name in found if name in known]
    declared = {name for cell in cells for name in _declared_in(cell)}
    # Beside a lesson's own answers, a `my_softmax` may be only a helper.
    if not declared.isdisjoint(known):
        found = [n for n in found if n in declared or n in assigned or catalog.is_own(n)]
    lessons = dict.fromkeys(known[name][0] for name in found)
    return [name for lesson in lessons for name, (its, _) in known.items() if its == lesson]


@cache
def _stub(name: str) -> list[Statement]:
    return [] if catalog.is_own(name) else statements_in(handout(name).stub)


def _in_any_layout(statement: ast.stmt) -> str:
    """What it says, however its lines are broken, and those of the CUDA in its strings."""
    statement = copy.deepcopy(statement)
    for node in ast.walk(statement):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            node.value = without_layout(node.value)
    return ast.dump(statement)


def _is_blank(node: ast.stmt | None) -> bool:
    """Like `my_answer = None`, or a function that does nothing."""
    if isinstance(node, ast.FunctionDef):
        return all(isinstance(line, ast.Pass | ast.Raise) or _is_blank(line) for line in node.body)
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    return isinstance(node, ast.Assign) and ast.unparse(node.value) in ("None", "...")


class Search:
    """For one exercise in one notebook."""

    def __init__(self, name: str, cells: Sequence[Cell]) -> None:
        self._name, self._variable, self._cells = name, f"my_{name}", cells
        self._given = {self._variable}.union(*(each.sets for each in _stub(name)))
        self._parts = {each for each in self._given if each.startswith("my_")}
        self._others = {cell.number for cell in cells if _answered_in(cell) - {name}}
        self._untouched = [cell for cell in cells if self._is_untouched(cell)]

    def _is_untouched(self, cell: Cell) -> bool:
        if self._variable not in cell.sets:
            return False
        handed_out = {_in_any_layout(each.node) for each in _stub(self._name) if each.node}
        return all(
            each.node and (_is_blank(each.node) or _in_any_layout(each.node) in handed_out)
            for each in cell.statements
            if self._given & (each.sets | each.changes)
        )

    def _kinds(self) -> Iterator[list[tuple[Cell, str]]]:
        """The attempts in its tagged cells, in other cells, and only passed to `check`."""
        touched = [c for c in self._cells if c.statements and c not in self._untouched]
        tagged = [cell for cell in touched if self._name in tagged_names(cell)]
        yield [(cell, self._variable) for cell in tagged]
        yield [
            (cell, self._variable)
            for cell in touched
            if cell not in tagged and self._parts & cell.sets
        ]
        passed = [
            (cell, ast.unparse(each.checked[self._name]))
            for cell in self._cells
            for each in cell.statements
            if self._name in each.checked
        ]
        yield [(cell, answer) for cell, answer in passed if answer not in (self._variable, "None")]

    def attempts(self) -> list[Attempt]:
        """The lowest of each kind. The one to report, if none passes, comes first."""
        lowest = [kind[-1] for kind in self._kinds() if kind]
        if not any(self._variable in cell.sets for cell in self._cells):
            lowest = [each for each in lowest if each[1] != self._variable] or lowest
        return [self._attempt(*each) for each in sorted(lowest, key=self._weight, reverse=True)]

    def _weight(self, found: tuple[Cell, str]) -> tuple[int, bool]:
        cell, answer = found
        return cell.number, answer != self._variable

    def _attempt(self, cell: Cell, answer: str) -> Attempt:
        own = self._up_to_its_check(cell, answer)
        (last,) = statements_in(f"({answer})", cell.number)
        order = [each for other in self._stubs_first() for each in other.statements]
        order.insert(order.index(own[-1]) + 1, last)
        order, needed = arranged(last, order, self._others - {cell.number})
        # A cell that has this answer alone runs whole, as it did for the learner.
        wanted = needed if cell.number in self._others else needed.union(own)
        steps = [each for each in order if each in wanted]
        return Attempt(cell.number, steps, needed, answer)

    def _up_to_its_check(self, cell: Cell, answer: str) -> list[Statement]:
        """What follows the check is the learner's own testing, unless it changes the answer."""
        end = len(cell.statements)
        for count, each in enumerate(cell.statements, 1):
            if self._name in each.checked and ast.unparse(each.checked[self._name]) == answer:
                end = count
            elif self._parts & each.sets:
                end = len(cell.statements)
        return cell.statements[:end]

    def _stubs_first(self) -> list[Cell]:
        """The cells, with no untouched stub below work that it would undo."""
        rest = [cell for cell in self._cells if cell not in self._untouched]
        first = next((n for n, cell in enumerate(rest) if self._parts & cell.sets), None)
        if first is None:
            return list(self._cells)
        return [*rest[:first], *self._untouched, *rest[first:]]

    def overlooked(self) -> str:
        """What looks like an answer and is not graded, for when the exercise does not pass."""
        for cell in self._cells:
            is_written = self._name.lower() in _written_in(cell)
            if cell.kind != "code" and (is_written or self._name in tagged_names(cell)):
                return f"Cell {cell.number} is a {cell.kind} cell, so the answer in it is not run."
            if self._variable not in cell.sets and is_written:
                return (
                    f"Cell {cell.number} seems to have an answer, but running it does not define "
                    f"{self._variable}. Is it in a comment, a function or a %% cell, or misspelt?"
                )
        tried = [cell for kind in self._kinds() for cell, _ in kind]
        if len(numbers := sorted({cell.number for cell in tried})) > 1:
            *upper, lowest = map(str, numbers)
            return f"This is about cell {lowest}. It has code in cell {' and '.join(upper)} too."
        return "" if tried else self._unnamed()

    def _unnamed(self) -> str:
        """Work beside the stub, under a name of its own."""
        if not self._untouched:
            return f"No cell has the tag {ANSWER}{self._name}."
        runs = (list(run) for _, run in groupby(self._cells, key=lambda cell: cell.kind))
        beside = next(run for run in runs if self._untouched[0] in run)
        for each in (each for cell in beside for each in cell.statements):
            for name in sorted(each.sets - self._given):
                is_alike = each.is_definition or self._name in name.lower()
                if is_alike and each.cell not in self._others:
                    return (
                        f"Cell {each.cell} defines {name}, but {self._variable} is as it was "
                        "handed out, and nothing else is passed to tutorlib.check."
                    )
        return ""
