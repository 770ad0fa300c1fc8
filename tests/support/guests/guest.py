"""An answer with its label, and a draw of such answers."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Guest:
    """`about` gives the flaw and where it shows, or says what is unusual."""

    exercise: str
    answer: Callable
    about: str


def _listed_in(guests: list[Guest], exercise: str) -> Callable:
    def register(answer: Callable) -> Callable:
        guests.append(Guest(exercise, answer, " ".join(answer.__doc__.split())))
        return answer

    return register


@dataclass(frozen=True)
class Draw:
    """`wrong` and `right` decorate a launcher, whose docstring becomes its `about`."""

    flawed: list[Guest] = field(default_factory=list)
    sound: list[Guest] = field(default_factory=list)

    def wrong(self, exercise: str) -> Callable:
        return _listed_in(self.flawed, exercise)

    def right(self, exercise: str) -> Callable:
        return _listed_in(self.sound, exercise)
