"""The two lists of answers, and the decorators that add a launcher to them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial


@dataclass(frozen=True)
class Guest:
    """`about` gives the flaw and where it shows, or says what is unusual."""

    exercise: str
    answer: Callable
    about: str


WRONG: list[Guest] = []
RIGHT: list[Guest] = []


def _listed_in(guests: list[Guest], exercise: str) -> Callable:
    """A decorator for a launcher, whose docstring becomes its `about`."""

    def register(answer: Callable) -> Callable:
        guests.append(Guest(exercise, answer, " ".join(answer.__doc__.split())))
        return answer

    return register


wrong = partial(_listed_in, WRONG)
right = partial(_listed_in, RIGHT)
