"""A trace of code that may fail, run for ever, or leave its work to PyTorch."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from tutorlib.runtime.guard import FAILURES, Refused, Spent, TimeUp, time_limit
from tutorlib.runtime.launches import Launch, Work
from tutorlib.runtime.routing import INTERPRETER, interpret, taking_launches
from tutorlib.tracing.operators import Operator
from tutorlib.tracing.tracer import Trace

STALL = 1.5  # seconds with nothing finished, after which late code is taken never to end
_LONGEST_OVERRUN = 10.0
_CUDA_LAUNCHES = 8  # that may overrun
_ALLOCATORS = ("empty", "zeros", "ones", "full", "scalar_tensor")
_HARMLESS = ("zero_", "fill_.Scalar", "_unsafe_view")
_LEFTOVER = 113  # in a tensor of integers
_READERS = ("numpy", "tolist", "item", "__array__", "__dlpack__")
_LARGEST_ALLOCATION = 2**26  # elements
_RULE = "In an answer PyTorch may only allocate and make views, and a kernel does the work."


@dataclass(frozen=True, eq=False)
class Watched:
    """The `trace` as far as it got, what stopped it, and the `operators` that PyTorch computed.

    It was charged `seconds`, of which `stalled` since the start of its last program. `cut_short`
    means that time ran out although it was within its steps, and still taking them. `calls` has
    what each operator moved, and `in_backward` the numbers of the launches that autograd made.
    """

    trace: Trace
    error: BaseException | None
    operators: list[str]
    seconds: float
    stalled: float
    cut_short: bool
    calls: list[Operator]
    in_backward: set[int]

    @property
    def is_stuck(self) -> bool:
        """Whether it was stopped in one endless stretch, and not amid many short programs."""
        return isinstance(self.error, TimeUp) and self.stalled >= STALL


class _Operators(TorchDispatchMode):
    def __init__(self, strict: bool) -> None:
        super().__init__()
        self.strict, self.paused = strict, False
        self.computed: list[str] = []
        self.calls: list[Operator] = []
        self.launched = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator would spend seconds importing it

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = op.__name__.split(".")[0], kwargs or {}
        is_view = op.is_view or torch.Tag.inplace_view in op.tags
        if self.paused or is_view or name in _HARMLESS or op.__name__ in _HARMLESS:
            return op(*args, **kwargs)
        if name.removeprefix("new_").startswith(_ALLOCATORS):
            return _allocate(op, args, kwargs) if self.strict else op(*args, **kwargs)
        if self.strict:
            message = f"This asks PyTorch to compute `{name.strip('_')}`. {_RULE}"
            if name in ("clone", "_to_copy", "copy_"):
                message += " A copy, as by .contiguous() or .to(), is a trip to memory too."
            raise Refused(message)
        before = self.launched
        result = op(*args, **kwargs)
        if self.launched == before:  # or it is a custom operator, whose kernels are traced
            self.computed.append(name.strip("_"))
            self.calls.append(Operator.of(name.strip("_"), args, result))
        return result


def _allocate(op: Any, args: Any, kwargs: Any) -> torch.Tensor:
    shape = next((arg for arg in args if isinstance(arg, list | tuple)), ())
    if math.prod(shape) > _LARGEST_ALLOCATION:
        raise Refused(f"This allocates a tensor of shape {tuple(shape)}, far more than is needed.")
    tensor: torch.Tensor = op(*args, **kwargs)
    if "empty" in op.__name__:  # so that relying on leftovers fails every time
        tensor.fill_(math.nan if tensor.is_floating_point() else _LEFTOVER)
    return tensor


class _NoReading(TorchFunctionMode):
    def __init__(self, operators: _Operators) -> None:
        self.operators = operators

    def __torch_function__(self, fn: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self.operators.paused and getattr(fn, "__name__", "") in _READERS:
            raise Refused(f"This reads a tensor's values with `{fn.__name__}`. {_RULE}")
        return fn(*args, **(kwargs or {}))


def watch(
    fn: Callable[..., Any], inputs: Sequence[Any], *, seconds: float, strict: bool, steps: int = 0
) -> Watched:
    """Trace `fn(*inputs)` for at most `seconds`. With `strict`, PyTorch may compute nothing.

    So that a slow machine fails nobody, it may overrun while it keeps finishing programs or
    making accesses, until those add up to `steps`.
    """
    launches: list[tuple[Launch, Work]] = []
    operators = _Operators(strict)
    spent = Spent()
    started = seen_at = 0.0  # of the last program, and of the last step
    seen = 0
    in_backward: set[int] = set()

    def programs(launch: Launch) -> Iterator[int]:
        nonlocal started
        for number in range(math.prod(launch.grid)):
            started = spent.seconds
            yield number

    def run(launch: Launch) -> None:
        if torch._C._current_autograd_node():
            in_backward.add(len(launches))
        launches.append((launch, Work()))
        operators.launched += 1
        operators.paused = True  # the interpreter uses PyTorch itself
        try:
            chosen = None if launch.is_cuda else programs(launch)
            interpret(launch, programs=chosen, work=launches[-1][1])
        finally:
            operators.paused = False

    def progressing() -> bool:
        nonlocal seen, seen_at
        if operators.paused and launches[-1][0].is_cuda:
            return len(launches) <= _CUDA_LAUNCHES  # its interpreter counts steps, and stops itself
        done = sum(work.finished + len(work.accesses) for _, work in launches)
        if done > seen:
            seen, seen_at = done, spent.seconds
        return done < steps and spent.seconds - seen_at < STALL

    reading = _NoReading(operators) if strict else nullcontext()
    limit = time_limit(seconds, unless=lambda: progressing() and spent.seconds < _LONGEST_OVERRUN)
    result, error = None, None
    try:
        with taking_launches(run, INTERPRETER), operators, reading, limit as spent:
            result = fn(*inputs)
    except FAILURES as failure:
        error = failure
    return Watched(
        Trace(result, launches),
        error,
        operators.computed,
        seconds=spent.seconds,
        stalled=spent.seconds - started,
        cut_short=isinstance(error, TimeUp) and progressing(),
        calls=operators.calls,
        in_backward=in_backward,
    )
