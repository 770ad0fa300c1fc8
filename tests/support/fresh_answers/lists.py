"""This package's two lists, and the decorators that add a launcher to them."""

from functools import partial

from ..guest_answers.guest import Guest

WRONG: list[Guest] = []
RIGHT: list[Guest] = []


def _listed_in(guests, exercise):
    """A decorator for a launcher, whose docstring becomes its `about`."""

    def register(answer):
        guests.append(Guest(exercise, answer, " ".join(answer.__doc__.split())))
        return answer

    return register


wrong = partial(_listed_in, WRONG)
right = partial(_listed_in, RIGHT)
