"""Which of a notebook's statements an answer rests on, so that the lesson itself is not run."""

import builtins
from collections.abc import Collection, Iterator, Sequence

from tutorlib.classroom.cells import STAR, Statement

_BUILT_IN = frozenset(dir(builtins))


def arranged(
    last: Statement, statements: Sequence[Statement], others: Collection[int]
) -> tuple[list[Statement], set[Statement]]:
    """The `statements` in the order to run them, and those that give one, `last`, its names.

    `others` are the cells of other answers. They may lend a helper, but not change an import.
    """
    order = list(statements)
    imported = {
        name for each in order if each.is_import and each.cell not in others for name in each.sets
    }
    moved: set[Statement] = set()

    def concerns(statement: Statement, name: str) -> bool:
        if name in imported:  # a call of `torch.manual_seed` defines nothing
            return statement.cell not in others and name in statement.sets | statement.changes
        return name in statement.sets | statement.changes | statement.calls_methods_of

    def above(name: str, place: int) -> Iterator[int]:
        for index in reversed(range(place)):
            if concerns(order[index], name):
                yield index
                if order[index].always_sets and name in order[index].sets:
                    return
            elif STAR in order[index].sets and name not in imported:
                yield index

    def fetch_from_below(name: str, place: int) -> bool:
        """A learner can run cells in any order, so a helper may stand below its use."""
        if name in _BUILT_IN or any(name in order[index].sets for index in above(name, place)):
            return False
        for index in range(place + 1, len(order)):
            each = order[index]
            if name in each.sets and concerns(each, name) and each not in moved:
                moved.add(each)
                order.insert(place, order.pop(index))
                return True
        return False

    def search() -> set[int] | None:
        """Their places, or None if the order had to change first."""
        end = order.index(last)
        found, waiting, seen = set(), [(name, end) for name in sorted(last.reads)], set()
        while waiting:
            name, place = wanted = waiting.pop()
            if wanted in seen:
                continue
            seen.add(wanted)
            if fetch_from_below(name, place):
                return None
            for index in above(name, place):
                found.add(index)
                waiting += [(read, index) for read in sorted(order[index].reads)]
                later = sorted(order[index].reads_later)
                waiting += [(read, called_at) for read in later for called_at in (place, end)]
        return found

    while (places := search()) is None:
        pass
    return order, {order[index] for index in places}
