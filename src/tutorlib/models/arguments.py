"""The numbers that a model takes. An annotation such as `rows: Count` is what `checked` enforces.

Each is handed on as one of Python's own numbers, since NumPy's integers overflow in silence.
"""

import inspect
import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from itertools import chain, repeat
from typing import Annotated, Any, TypeVar, cast

_Model = TypeVar("_Model", bound=Callable[..., Any])


def plain(value: Any) -> Any:
    """What a NumPy scalar, or an array or tensor of one element, holds. All else is unchanged."""
    return value.item() if getattr(value, "shape", None) in ((), (1,)) else value


@dataclass(frozen=True)
class Number:
    """Takes an argument's name and value, and returns the number or says what is wrong with it."""

    least: int = 0
    whole: bool = False
    or_infinite: bool = False
    or_missing: bool = False  # a lesson's `Reading` that was not recorded, but no other NaN

    def __call__(self, name: str, given: Any) -> Any:
        if self.or_missing and getattr(given, "missing", False):
            return given
        number = plain(given)
        if isinstance(number, bool) or not isinstance(number, numbers.Real):
            raise TypeError(f"{name} must be a number, got {given!r:.60}")
        if number != number or number < self.least:
            raise ValueError(f"{name} must be at least {self.least}, got {number}")
        if number == math.inf and not self.or_infinite:
            raise ValueError(f"{name} must be finite, got {number}")
        if self.whole and number % 1:
            raise ValueError(f"{name} must be a whole number, got {number}")
        return math.floor(number) if self.whole else number


COUNT, AMOUNT = Number(whole=True), Number()

Count = Annotated[int, COUNT]
PositiveCount = Annotated[int, Number(1, whole=True)]
Amount = Annotated[float, AMOUNT]


def checked(model: _Model) -> _Model:
    """Pass each argument of a function or a class through the rule in its annotation, if any."""
    if inspect.isclass(model):
        model.__init__ = checked(model.__init__)  # type: ignore[method-assign]
        return cast(_Model, model)
    parameters = inspect.signature(model).parameters
    rules = {
        name: parameter.annotation.__metadata__[0]
        for name, parameter in parameters.items()
        if hasattr(parameter.annotation, "__metadata__")
    }

    def take(name: str, given: Any) -> Any:
        return rules[name](name, given) if name in rules else given

    @wraps(model)
    def with_checks(*args: Any, **named: Any) -> Any:
        names = chain(parameters, repeat(""))  # too many arguments are for the model to refuse
        return model(*map(take, names, args), **{name: take(name, x) for name, x in named.items()})

    return cast(_Model, with_checks)
