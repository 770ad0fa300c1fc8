"""Ctrl-C at any moment, and a machine that stands still for a while."""

import gc
import os
import random
import signal
import subprocess
import sys
import time
import warnings

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from support.repeats import with_repeats
from torch.overrides import _get_current_function_mode_stack
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack
from triton.runtime import autotuner, interpreter

import tutorlib
from tutorlib import kernels
from tutorlib.exercises.handouts import answer_in, handout
from tutorlib.runtime import routing
from tutorlib.runtime.interrupts import tidy_interrupts
from tutorlib.tracing import watching

pytestmark = [pytest.mark.any_triton, pytest.mark.slow, pytest.mark.usefixtures("untimed")]

PATCHED = (
    *(tl, tl.core, tl.math, tl.extra, tl.tensor, tl.block_type, tl.dtype),
    *(triton.JITFunction, autotuner.Autotuner, interpreter, interpreter.ReduceScanOpInterface),
)


def state():
    """All that a trace changes while it runs."""
    builder = vars(interpreter.interpreter_builder)
    return {
        "patches": [{name: id(item) for name, item in vars(owner).items()} for owner in PATCHED],
        "builder": {name: id(item) for name, item in builder.items() if "grid" not in name},
        "plans": list(routing._planned),
        "modes": [*_get_current_dispatch_mode_stack(), *_get_current_function_mode_stack()],
        "grad": (torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGALRM)],
        "timer": signal.getitimer(signal.ITIMER_REAL),
        "warnings": list(warnings.filters),
    }


@pytest.fixture
def ctrl_c():
    """Has another process send SIGINT in so many seconds, as a terminal or Jupyter would."""
    program = (
        "import os, sys, time\n"
        "for line in sys.stdin:\n"
        f"    time.sleep(float(line)); os.kill({os.getpid()}, {signal.SIGINT.value})"
    )
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen([sys.executable, "-Sc", program], stdin=subprocess.PIPE) as sender:
        yield lambda seconds: os.write(sender.stdin.fileno(), f"{seconds}\n".encode())
    signal.signal(signal.SIGINT, before)


def solution(name):
    return answer_in(handout(name).code, name)


X, CUBIC = torch.randn(3, 40), solution("cubic")
CALLS = {
    "trace": lambda: tutorlib.trace(kernels.softmax, X),
    "a kernel": lambda: kernels.softmax(X),
    "check": lambda: tutorlib.check("cubic", CUBIC),
    "analyze": lambda: tutorlib.analyze(torch.relu, X),
}


@pytest.fixture
def no_collector_callbacks():
    """Hypothesis leaves one. Python drops an interrupt that lands in it between two calls."""
    callbacks, gc.callbacks[:] = gc.callbacks[:], []
    yield
    gc.callbacks[:] = callbacks


@pytest.mark.usefixtures("no_collector_callbacks")
@pytest.mark.parametrize("tries", with_repeats([40, 500], always=[40]))
@pytest.mark.parametrize("name", CALLS)
def test_random_interrupts_arrive_and_leave_nothing_behind(ctrl_c, name, tries):
    call, chance = CALLS[name], random.Random(0)
    call()
    start = time.perf_counter()
    call()
    seconds, before = time.perf_counter() - start, state()
    kept = []  # as IPython keeps the last traceback, and with it whatever was not closed
    for _ in range(tries):
        with pytest.raises(KeyboardInterrupt) as caught:
            ctrl_c(chance.uniform(0, seconds))
            for _ in range(2000):
                call()
        kept = [caught, *kept[:3]]
        assert state() == before
    assert CALLS["check"]().passed


def interrupted_in_a_collection():
    gc.callbacks.append(lambda phase, info: signal.raise_signal(signal.SIGINT))
    gc.collect(0)
    gc.callbacks.pop()


def interrupted_in_numpy():
    class Shape(list):
        def __iter__(self):
            signal.raise_signal(signal.SIGINT)

    np.empty(Shape())


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("mishap", [interrupted_in_a_collection, interrupted_in_numpy])
@pytest.mark.parametrize(
    "run", [lambda fn: tutorlib.check("cubic", fn), lambda fn: tutorlib.trace(fn, X)]
)
def test_an_interrupt_that_is_dropped_or_replaced_still_arrives(ctrl_c, run, mishap):
    def answer(x):
        mishap()
        return torch.empty_like(x)

    with pytest.raises(KeyboardInterrupt):
        run(answer)


class Interrupted:
    def __init__(self, log):
        self.log = log

    def __enter__(self):
        self.log.append("entered")

    def __exit__(self, *_):
        signal.raise_signal(signal.SIGINT)
        self.log.append("left")


def test_an_interrupt_waits_for_a_library_to_leave_a_with_statement(ctrl_c, monkeypatch):
    monkeypatch.setattr("tutorlib.runtime.guard.is_theirs", lambda frame: False)
    log = []
    with pytest.raises(KeyboardInterrupt), tidy_interrupts(), Interrupted(log):
        pass
    assert log == ["entered", "left"]


@triton.jit
def endless(x):
    while tl.load(x) == 0:
        pass


def test_an_endless_kernel_can_be_interrupted(ctrl_c):
    with pytest.raises(KeyboardInterrupt):
        ctrl_c(0.3)
        tutorlib.trace(lambda x: endless[(1,)](x), torch.zeros(1))


@triton.jit
def waits(turn: tl.constexpr):
    while tl.program_id(0) == 0:
        turn()


@triton.jit
def counts(turn: tl.constexpr):
    for _ in range(2**30):
        turn()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("kernel", [waits, counts])
def test_an_interrupt_that_is_dropped_in_a_loop_arrives_at_its_next_turn(ctrl_c, kernel):
    turns = iter([interrupted_in_a_collection, lambda: pytest.fail("The loop went on.")])
    with pytest.raises(KeyboardInterrupt) as caught:
        tutorlib.trace(lambda: kernel[(1,)](lambda: next(turns)()))
    assert caught.value.__context__ is None  # it did not wait for the trace to fail


@pytest.mark.parametrize("seconds", with_repeats([2, 11], always=[2]))
def test_a_pause_fails_nobody(monkeypatch, seconds):
    monkeypatch.setattr("tutorlib.exercises.kernel_tasks.SECONDS", 0.5)
    pausers = []

    def paused_once(x):
        if not pausers:
            script = f"kill -STOP {os.getpid()}; sleep {seconds}; kill -CONT {os.getpid()}"
            start = time.monotonic()  # first, since the pause may begin before Popen returns
            pausers.append(subprocess.Popen(["sh", "-c", script]))
            while time.monotonic() - start < seconds:
                pass
        return CUBIC(x)

    verdict = tutorlib.check("cubic", paused_once)
    assert pausers[0].wait() == 0 and verdict.passed, verdict.message


def test_an_answer_that_is_too_slow_to_judge_has_not_failed(monkeypatch):
    monkeypatch.setattr("tutorlib.exercises.kernel_tasks.SECONDS", 0.0)
    monkeypatch.setattr(watching, "_LONGEST_OVERRUN", 0.0)
    verdict = tutorlib.check("attention", solution("attention"))
    assert (verdict.status, verdict.passed, verdict.cause) == ("not graded", False, None)
    assert "no fault so far" in verdict.message
