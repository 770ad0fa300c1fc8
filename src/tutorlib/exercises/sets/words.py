"""Small numbers in words, for the estimates' questions and advice."""

import math

_NUMBERS = "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"
ORDINALS = {3: "third", 4: "fourth", 5: "fifth", 6: "sixth"}
_SHARES = {2: "half", 3: "a third", 4: "a quarter", 5: "a fifth", 6: "a sixth", 10: "a tenth"}


def spelled(number: int) -> str:
    return _NUMBERS[number] if number < len(_NUMBERS) else f"{number:,}"


def share(fraction: float) -> str:
    """As in "a quarter" and "35%"."""
    named = (name for parts, name in _SHARES.items() if math.isclose(fraction * parts, 1))
    return next(named, f"{fraction:.0%}")
