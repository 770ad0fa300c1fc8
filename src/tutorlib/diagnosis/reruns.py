"""Runs a call again in the other ways that a GPU may run it."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from tutorlib.diagnosis.compiled import Objections
from tutorlib.diagnosis.findings import Finding
from tutorlib.runtime.conditions import Conditions
from tutorlib.runtime.errors import NotInterpreted
from tutorlib.runtime.guard import TimeUp
from tutorlib.runtime.launches import Suspect
from tutorlib.tracing.watching import Watched

Rerun = Callable[[Conditions], Watched]
MOST_CONFIGS = 100

_UNDEFINED = {
    Suspect.NO_OTHER: (
        "masked lanes with no `other`",
        "A masked load with no `other` gives zeros on the interpreter, but anything at all on a "
        "GPU, and here those lanes reach the result. Give the load an `other` that does no harm: "
        '0.0 for a sum or a tl.dot, and -float("inf") for a maximum. A block pointer takes '
        'padding_option="zero".',
    ),
    Suspect.ANY_ORDER: (
        "order left to the compiler",
        "With can_reorder=True, or in tl.cat, the compiler may put the elements in any order, and "
        "here the result depends on it. Use tl.reshape without it, or tl.join.",
    ),
}
_TUNING = (
    "tuning runs it many times",
    "To choose a configuration, triton.autotune runs the kernel many times on the same tensors, "
    "and each run adds to what the last one left. Name those tensors in reset_to_zero=[...], or "
    "in restore_value=[...] if they start with values.",
)
_BACKWARDS = (
    "programs must run in order",
    "It is right if the programs run in the order of their numbers, and wrong if they run "
    "backwards. A GPU promises no order, and atomics do not give one. Do what must come first, or "
    "last, in a launch of its own.",
)


def each_config(rerun: Rerun, objections: Objections) -> Iterator[Watched]:
    """A run for each configuration that an autotuner might choose; or the one run, with no tuner.

    If none can be launched, that of the first.
    """
    first = rerun(Conditions())
    rivals = {
        (launch.kernel.fn.__code__, str(config)): config
        for launch, _ in first.trace.launches
        for config in launch.configs[1:]
    }
    if len(rivals) >= MOST_CONFIGS:
        beyond = NotInterpreted(f"At most {MOST_CONFIGS} autotune configurations can be tried.")
        yield replace(first, error=beyond)
        return
    can_launch = False
    for choice in [None, *((code, config) for (code, _), config in rivals.items())]:
        watched = rerun(Conditions(config=choice)) if choice else first
        if not objections.rule_out(watched.trace):
            can_launch = True
            yield watched
    if not can_launch:
        yield first


def config_text(watched: Watched) -> str:
    """For the end of a sentence about a run."""
    if watched.conditions.config is None:
        return ""
    config = watched.conditions.config[1]
    settings = config.kwargs | {"num_warps": config.num_warps}
    return f"if autotune chooses {', '.join(f'{k}={v}' for k, v in settings.items())}"


def unsteady(
    right: Watched, rerun: Rerun, is_wrong: Callable[[Watched], bool], *, in_any_order: bool = True
) -> Finding | None:
    """Why a call that was `right` would not always be."""

    def goes_wrong(conditions: Conditions) -> bool:
        watched = rerun(conditions)
        if isinstance(watched.error, TimeUp | NotInterpreted):  # as when it waits for program 0
            return False
        return watched.error is not None or is_wrong(watched)

    for conditions, finding in _trials(right, goes_wrong, in_any_order):
        if goes_wrong(conditions):
            # A call that draws random numbers of its own goes "wrong" with nothing changed.
            return None if goes_wrong(right.conditions) else finding
    return None


def _trials(
    right: Watched, goes_wrong: Callable[[Conditions], bool], in_any_order: bool
) -> Iterator[tuple[Conditions, Finding]]:
    usual, trace = right.conditions, right.trace
    for kind, (cause, advice) in _UNDEFINED.items():
        lines = trace.suspects(kind)
        if lines and goes_wrong(together := replace(usual, unkind=lines)):
            for line in lines:
                yield replace(usual, unkind=[line]), Finding(cause, f"{advice}\n{line}")
            yield together, Finding(cause, "\n".join([advice, *map(str, lines)]))
    if tuned := [launch for launch, _ in trace.launches if len(launch.configs) > 1]:
        yield replace(usual, tuning=True), Finding(_TUNING[0], f"{_TUNING[1]}\n{tuned[0].line}")
    if in_any_order and trace.atomics and not trace.is_cuda:
        yield replace(usual, backwards=True), Finding(*_BACKWARDS)
