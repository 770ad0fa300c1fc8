"""`exercise`, which makes a kernel exercise from a teacher's reference and inputs."""

import inspect
import numbers
import random
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from tutorlib.diagnosis.agreement import compare, in_float64
from tutorlib.diagnosis.copies import copies
from tutorlib.exercises import catalog
from tutorlib.exercises.budgets import at_most_bytes
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.runs import Draw, Inputs

_NAME = re.compile(r"[A-Za-z]\w*", re.ASCII)
_MOST_ELEMENTS = 2**21  # in one case
_FORMS = (
    "inputs must be a tuple of tensors, a list or a dict of such tuples, or a function of no "
    "arguments that returns one of those"
)


def exercise(
    name: str, *, reference: Callable[..., torch.Tensor], inputs: Any, budget: int | None = None
) -> None:
    """Define a kernel exercise, which `check(name, answer)` then grades like the course's own.

    `reference` computes the right result in PyTorch. `inputs` is a tuple of tensors, a list or a
    labelled dict of such tuples, or a function that draws any of those. `budget` is the most bytes
    that an answer may load and store on the last of them.
    """
    _require_free(name)
    if not callable(reference):
        raise TypeError(f"reference must be a function of the inputs; got {reference!r:.60}.")
    rules = [] if budget is None else [at_most_bytes(_bytes_in(budget))]
    cases = partial(_drawn, inputs) if callable(inputs) else partial(_fresh, _labelled(inputs))
    samples = cases(Draw(0))
    wrapped = _Reference(reference, max(map(len, samples.values())))
    for label, sample in samples.items():
        _try_out(wrapped, label, sample)
    catalog.own[name] = KernelTask(name, wrapped, cases, None, rules)


def _require_free(name: str) -> None:
    if not isinstance(name, str):
        raise TypeError(f"The exercise's name comes first, in quotes; got {name!r:.60}.")
    if not _NAME.fullmatch(name) or name.startswith("my_"):
        raise ValueError(
            f"{name!r} cannot name an exercise. Start with a letter, go on with letters, digits "
            "and _, and leave out the my_ that its answer will have."
        )
    if name in catalog.names() and not catalog.is_own(name):
        lesson, _ = catalog.find(name)
        raise ValueError(f"Lesson {lesson} has an exercise named {name!r}. Choose another name.")


def _bytes_in(budget: Any) -> int:
    said = f"budget must be a positive number of bytes, or None; got {budget!r:.60}."
    if isinstance(budget, bool) or not isinstance(budget, numbers.Real):
        raise TypeError(said)
    if not 1 <= float(budget) < 2**63:
        raise ValueError(said)
    return int(float(budget))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Inside this, the global generators follow from `seed`. Afterwards they are as they were."""
    cards = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    pythons, numpys = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(cards):
            torch.default_generator.manual_seed(seed)
            if cards:
                torch.cuda.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed % 2**32)
            yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)


def _drawn(make: Callable[[], Any], draw: Draw) -> dict[str, Inputs]:
    with seeded(abs(int(draw(2).view(torch.int64)))):  # the bits of two random numbers
        try:
            made = make()
            made = list(made) if isinstance(made, Iterator) else made
        except Exception as error:
            raise ValueError(f"Calling inputs() failed. {_in_words(error)}") from error
    return _labelled(made)


def _fresh(cases: dict[str, Inputs], _: Draw) -> dict[str, Inputs]:
    return _labelled(cases)


def _labelled(given: Any) -> dict[str, Inputs]:
    """Copies of the cases on the CPU, by label."""
    if isinstance(given, Mapping):
        if len(given) > 1 and all(isinstance(case, torch.Tensor) for case in given.values()):
            raise TypeError(
                "A dict of inputs has a tuple for each case, and this has bare tensors. Write "
                "(x, y) for one case of two arguments, or {'a': (x,), 'b': (y,)} for two cases."
            )
        cases = {str(label): case for label, case in given.items()}
    elif isinstance(given, tuple | list) and all(isinstance(x, tuple | list) for x in given):
        cases = {f"input {number}": case for number, case in enumerate(given, 1)}
    else:
        cases = {"input 1": given}
    if not cases:
        raise ValueError(f"{_FORMS}; got no case at all.")
    return {label: _case(label, case) for label, case in cases.items()}


def _case(label: str, given: Any) -> Inputs:
    tensors = tuple(given) if isinstance(given, tuple | list) else (given,)
    for x in tensors:
        if not isinstance(x, torch.Tensor):
            tip = " Put a constant in the reference itself." if isinstance(x, int | float) else ""
            raise TypeError(f"{_FORMS}; in {label} there is {x!r:.60}.{tip}")
        if x.is_meta or x.layout != torch.strided or x.is_complex():
            raise ValueError(f"The tensors of {label} must be dense, and hold real values.")
    if not 0 < (size := sum(x.numel() for x in tensors)) <= _MOST_ELEMENTS:
        raise ValueError(
            f"There are {size:,} elements in {label}. Answers are interpreted, so a case may have "
            f"from 1 to {_MOST_ELEMENTS:,}, and some thousands are best."
        )
    return tuple(copies([x.resolve_neg() for x in tensors], "cpu"))


class _Reference:
    """A teacher's function, with a name for each input. It may change its arguments in place."""

    def __init__(self, function: Callable[..., torch.Tensor], count: int) -> None:
        self._function = function
        by_position = inspect.Parameter.POSITIONAL_ONLY
        try:
            parameters = inspect.signature(function).parameters.values()
            names = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
        except ValueError:  # PyTorch's built-in functions have no signature
            names = []
        if len(names) < count:
            names = [f"x{number}" for number in range(1, count + 1)]
        self.__signature__ = inspect.Signature([inspect.Parameter(n, by_position) for n in names])

    def __call__(self, *inputs: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            return self._function(*copies(inputs))


def _try_out(reference: _Reference, label: str, inputs: Inputs) -> None:
    try:
        with seeded(0):
            first, second = in_float64(reference, inputs), in_float64(reference, inputs)
    except Exception as error:
        raise ValueError(
            f"The reference fails on {label}, which it is given on the CPU, with floats in "
            f"float64. {_in_words(error)}"
        ) from error
    if not isinstance(first, torch.Tensor):
        raise TypeError(f"The reference must return one tensor, not a {type(first).__name__}.")
    if compare(first, second, 1e-9).fault:
        raise ValueError(f"The reference gives another result each time on {label}.")


def _in_words(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
