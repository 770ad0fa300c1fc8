"""A trace of code that may fail, run for ever, or leave its work to PyTorch."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from tutorlib.runtime.conditions import Conditions, under
from tutorlib.runtime.guard import FAILURES, Spent, TimeUp, time_limit
from tutorlib.runtime.launches import Launch, Work, tensors_in
from tutorlib.runtime.routing import INTERPRETER, interpret, taking_launches
from tutorlib.runtime.whereabouts import Line
from tutorlib.tracing.operators import NoReading, Operators
from tutorlib.tracing.sampling import affordable
from tutorlib.tracing.tracer import Trace

STALL = 1.5  # seconds with nothing finished, after which late code is taken never to end
_LONGEST_OVERRUN = 10.0
_CUDA_LAUNCHES = 8  # that may overrun


@dataclass(frozen=True, eq=False)
class Watched:
    """The `trace` of a call on these `inputs` as far as it got, and the `error` that stopped it.

    `on_host` has the storages that were made with no device, and the line that made each.

    It was charged `seconds`, of which `stalled` since the start of its last program. `cut_short`
    means that time ran out although it was within its steps, and still taking them. `in_backward`
    has the numbers of the launches that autograd made.
    """

    inputs: Sequence[Any]
    conditions: Conditions
    trace: Trace
    error: BaseException | None
    operators: Operators
    on_host: dict[torch.UntypedStorage, Line]
    seconds: float
    stalled: float
    cut_short: bool
    in_backward: set[int]

    @property
    def is_stuck(self) -> bool:
        """Whether it was stopped in one endless stretch, and not amid many short programs."""
        return isinstance(self.error, TimeUp) and self.stalled >= STALL


def watch(
    fn: Callable[..., Any],
    inputs: Sequence[Any],
    conditions: Conditions = Conditions(),  # noqa: B008, since it is frozen
    *,
    seconds: float,
    strict: bool,
    steps: int = 0,
    sample: int = 0,
) -> Watched:
    """Trace `fn(*inputs)` for at most `seconds`. With `strict`, PyTorch may compute nothing.

    So that a slow machine fails nobody, it may overrun while it keeps finishing programs or
    making accesses, until those add up to `steps`. With `sample`, a launch stops after about that
    many, and then no later one runs.
    """
    launches: list[tuple[Launch, Work]] = []
    operators = Operators(strict)
    spent = Spent()
    started = seen_at = 0.0  # of the last program, and of the last step
    seen = 0
    in_backward: set[int] = set()

    def clocked(numbers: Iterable[int]) -> Iterator[int]:
        nonlocal started
        for number in numbers:
            started = spent.seconds
            yield number

    def run(launch: Launch) -> None:
        can_run = not sample or Trace(None, launches).is_whole
        if torch._C._current_autograd_node():
            in_backward.add(len(launches))
        launches.append((launch, work := Work()))
        operators.launched += 1
        if not can_run:
            return
        every = range(math.prod(launch.grid))[:: -1 if conditions.backwards else 1]
        chosen = affordable(launch, work, sample) if sample else every
        operators.paused = True  # the interpreter uses PyTorch itself
        try:
            interpret(launch, programs=chosen if launch.is_cuda else clocked(chosen), work=work)
        finally:
            operators.paused = False

    def progressing() -> bool:
        nonlocal seen, seen_at
        if operators.paused and launches[-1][0].is_cuda:
            # Its interpreter counts steps, and stops itself.
            return len(launches) <= _CUDA_LAUNCHES and not sample
        if (done := sum(work.steps for _, work in launches)) > seen:
            seen, seen_at = done, spent.seconds
        return done < steps and spent.seconds - seen_at < STALL

    home = next((x.device for x in tensors_in(list(inputs))), None)
    reading = NoReading() if strict else nullcontext()
    limit = time_limit(seconds, unless=lambda: progressing() and spent.seconds < _LONGEST_OVERRUN)
    result, error, on_host = None, None, {}
    try:
        with reading, taking_launches(run, INTERPRETER, home) as placed, under(conditions):
            on_host = placed.on_host
            with operators, limit as spent:
                result = fn(*inputs)
    except FAILURES as failure:
        error = failure
    return Watched(
        inputs,
        conditions,
        Trace(result, launches),
        error,
        operators,
        on_host,
        seconds=spent.seconds,
        stalled=spent.seconds - started,
        cut_short=isinstance(error, TimeUp) and progressing(),
        in_backward=in_backward,
    )
