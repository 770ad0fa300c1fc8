"""Exercises whose answer is a number."""

import hashlib
import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import combinations, product
from typing import Any, NamedTuple

from tutorlib.diagnosis.findings import Finding
from tutorlib.exercises.verdict import PASSED, Verdict
from tutorlib.models.units import pretty

_COPIED = "lesson's numbers used", "That is the answer in the lesson. Your numbers are different."


def _is_finite(number: Any) -> bool:
    return bool(abs(number) < 1e300)  # math.isfinite fails on a huge integer


@dataclass(frozen=True)
class Estimate:
    """`slips` maps the result of a known mistake to its cause and to what to say about it.

    `question` is Markdown, and `variants` gives the same problem with other numbers.
    """

    name: str
    value: float
    unit: str
    slips: dict[float, tuple[str, str]]
    within: float = 0.03
    question: str = ""
    variants: Callable[[], Sequence["Estimate"]] = field(default=tuple, compare=False, repr=False)

    def varied(self, seed: int) -> "Estimate":
        """One of the variants: for one name and seed, the same one on every machine."""
        variants = self.variants()
        if not variants:
            raise ValueError(f"{self.name} has no other numbers to choose from.")
        digest = hashlib.sha256(f"{self.name} {seed:d}".encode()).digest()
        return variants[int.from_bytes(digest) % len(variants)]

    @property
    def terms(self) -> str:
        close = f"to within {self.within:.0%}" if self.within else "exactly"
        number = f"a number of {self.unit}" if self.unit else "a number"
        return f"Give {'a percentage' if self.unit == 'per cent' else number}, {close}."

    def grade(self, answer: Any, seed: int) -> Verdict:
        if getattr(answer, "shape", None) == ():
            answer = answer.item()
        if isinstance(answer, bool) or not isinstance(answer, numbers.Real):
            seen = f"Expected a plain number, without quotes or a unit; got {answer!r:.60}."
        elif not _is_finite(answer):
            seen = "Expected a finite number."
        else:
            return self._verdict_on(float(answer))
        return Verdict.failing(self.name, Finding(None, seen))

    def _is_near(self, number: float, target: float) -> bool:
        return abs(number - target) <= max(self.within, 1e-9) * abs(target)

    def known_answers(self) -> Iterator[tuple[float, float, Verdict]]:
        """A number, how far from it an answer may be, and the verdict. The first to fit counts."""

        def known(target: float, verdict: Verdict, within: float = self.within) -> Any:
            return target, max(within, 1e-9) * abs(target), verdict

        def failing(cause: str, advice: str) -> Verdict:
            return Verdict.failing(self.name, Finding(cause, advice))

        right = f"The answer is {pretty(self.value, self.unit)}."
        yield known(self.value, Verdict(self.name, PASSED, right))
        for result, slip in self.slips.items():
            yield known(result, failing(*slip))
        for power, base in product((-3, -2, -1, 1, 2, 3), (1000, 1024)):
            advice = f"The digits are right. {self.terms}"
            yield known(self.value * base**power, failing("wrong unit", advice))
        for power in (1, 2, 3) if self.unit.endswith("iB") else ():
            advice = f"{self.unit} counts in powers of 1,024, not of 1,000."
            yield known(self.value * 1.024**power, failing("wrong unit", advice), 2e-3)

    def _verdict_on(self, number: float) -> Verdict:
        for target, margin, verdict in self.known_answers():
            if abs(number - target) <= margin:
                return verdict
        if not self.within and not math.isclose(number, round(number)):
            seen = "The answer is a whole number. Must something be rounded?"
        else:
            side = "high" if number > self.value else "low"
            seen = f"{pretty(number)} is too {side}. {self.terms}"
        return Verdict.failing(self.name, Finding(None, seen))


class Worked(NamedTuple):
    """A question and its answer. Each slip is a result, its cause, and what to say about it."""

    question: str
    value: float
    slips: list[tuple[float, str, str]]


def estimate(
    unit: str, *, within: float = 0.03, **choices: Sequence[Any]
) -> Callable[[Callable[..., Worked]], Estimate]:
    """Make an exercise of a function that works a problem out from its numbers.

    `choices` lists the values that each argument may take, with the lesson's own first. The
    variants are those combinations in which a right answer can be told from the lesson's answer
    and from every slip, and the slips from each other.
    """

    def are_apart(a: float, b: float) -> bool:
        return abs(a - b) > max(within, 1e-9) * (abs(a) + abs(b))

    def is_fair(worked: Worked) -> bool:
        results = [worked.value, *(result for result, _, _ in worked.slips)]
        can_be_given = within > 0 or worked.value == round(worked.value)
        return can_be_given and all(are_apart(a, b) for a, b in combinations(results, 2))

    def make(work: Callable[..., Worked]) -> Estimate:
        def posed(worked: Worked) -> Estimate:
            slips = {result: (cause, advice) for result, cause, advice in worked.slips}
            name = work.__name__
            return Estimate(name, worked.value, unit, slips, within, worked.question, variants)

        def knowing_a_copy(variant: Estimate) -> Estimate:
            if not any(variant._is_near(lesson.value, result) for result in variant.slips):
                return replace(variant, slips=variant.slips | {lesson.value: _COPIED})
            return variant

        @cache
        def variants() -> list[Estimate]:
            rows = product(*choices.values())
            problems = (work(**dict(zip(choices, row, strict=True))) for row in rows)
            return [
                knowing_a_copy(posed(worked))
                for worked in problems
                if is_fair(worked) and are_apart(worked.value, lesson.value)
            ]

        lesson = work(**{name: values[0] for name, values in choices.items()})
        return posed(lesson)

    return make
