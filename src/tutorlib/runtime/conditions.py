"""What a GPU may do in several ways, and the interpreter does in one."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import CodeType
from typing import Any

from tutorlib.runtime.whereabouts import Line


@dataclass(frozen=True)
class Conditions:
    """By default, undefined lanes hold zeros, the first configuration wins, and program 0 leads.

    On the `unkind` lines, what Triton leaves undefined turns out badly. `config` makes another
    of an autotuned kernel's configurations win, and with `tuning` the tuner has a trial run first.
    """

    unkind: Collection[Line] = ()
    config: tuple[CodeType, Any] | None = None
    tuning: bool = False
    backwards: bool = False


_in_force = [Conditions()]


def in_force() -> Conditions:
    return _in_force[-1]


@contextmanager
def under(conditions: Conditions) -> Iterator[None]:
    _in_force.append(conditions)
    try:
        yield
    finally:
        _in_force.pop()
