"""What `check` does with answers that misbehave, and with bad arguments."""

import itertools
import signal
import sys
import time

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from support import other_answers

import tutorlib
from tutorlib import kernels, models
from tutorlib.exercises import catalog, speed
from tutorlib.kernels.tiled_transpose import transpose_kernel
from tutorlib.runtime.guard import TimeUp, their_line
from tutorlib.tracing.watching import STALL, watch

pytestmark = pytest.mark.any_triton


@pytest.fixture(autouse=True)
def next_check_is_unaffected(untimed):
    before = tl.load, triton.JITFunction.run, signal.getsignal(signal.SIGALRM)
    yield
    assert before == (tl.load, triton.JITFunction.run, signal.getsignal(signal.SIGALRM))
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)
    assert tutorlib.check("cubic", other_answers.cubic).passed


def cubic_with(kernel, grid=None, make=torch.empty_like):
    def launch(x):
        out = make(x)
        kernel[grid or (triton.cdiv(len(x), 512),)](x, out, len(x))
        return out

    return launch


@triton.jit
def good(x, out, n):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    value = tl.load(x + at, at < n)
    tl.store(out + at, value * value * value + value, at < n)


@triton.jit
def misspelt(x, out, n):
    at = tl.arange(0, 512)
    tl.store(out + at, tl.lod(x + at))


@triton.jit
def odd_tile(x, out, n):
    tl.store(out + tl.arange(0, 200), 0.0)


@triton.jit
def spinning(x, out, n):
    while n > 0:
        tl.store(out, tl.load(x))


@triton.jit
def sine(x, out, n):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    tl.store(out + at, tl.sin(tl.load(x + at, at < n)), at < n)


@triton.jit
def backwards(x, out, n):
    at = tl.program_id(0) * 512 - tl.arange(0, 512)
    tl.store(out + at, tl.load(x + at, at < n), at < n)


@triton.jit
def by_halves(x, out, n):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    value = tl.load(x + at, at < n)
    tl.atomic_add(out + at, (value * value * value + value) / 2, at < n)


@triton.jit
def peeking(x, out, n):
    good(x, out, n)
    tl.load(out)


def spins(x):
    for _ in itertools.count():
        pass


def shrugs(x):
    while True:
        try:
            time.sleep(0.5)
        except Exception:
            continue


def zeroes_its_input(x):
    out = cubic_with(good)(x)
    x.zero_()
    return out


@pytest.mark.parametrize(
    "answer, words",
    [
        (cubic_with(misspelt), ["AttributeError", "In misspelt", "tl.lod(x + at)"]),
        (cubic_with(odd_tile), ["power of two", "tl.arange(0, 200)"]),
        (lambda x: 1 / 0, ["ZeroDivisionError", "lambda x: 1 / 0"]),
        (lambda x: sys.exit(3), ["SystemExit"]),
        (lambda x, y: x, ["TypeError", "'y'"]),
        (lambda x: good[(1,)](x, torch.empty_like(x), 1), ["returned None", "`return`"]),
        (lambda x: (cubic_with(good)(x),), ["one tensor"]),
        (lambda x: cubic_with(good)(x)[None], ["wrong shape", "(1, 2048)"]),
        (lambda x: torch.zeros(10**6, 10**6), ["far more than is needed"]),
        (good, ["not the kernel itself"]),
        (torch.ones(3), ["without calling it"]),
        (cubic_with(spinning), ["endless loop", "In spinning, line"]),
        (spins, ["endless loop", "In spins, line"]),
        (shrugs, ["endless loop", "time.sleep"]),
        (cubic_with(good, grid=(2**31 - 1,)), ["of 2,147,483,647 programs"]),
    ],
)
@pytest.mark.slow
def test_an_answer_that_breaks_down_gets_a_short_message(answer, words):
    verdict = tutorlib.check("cubic", answer)
    assert not verdict.passed and len(verdict.message) < 600
    assert all(word in verdict.message for word in words), verdict.message


@pytest.mark.parametrize(
    "answer, cause",
    [
        (lambda x: x**3 + x, "work left to PyTorch"),
        (lambda x: cubic_with(good)(x.clone()), "work left to PyTorch"),
        (lambda x: torch.from_numpy(x.numpy() ** 3 + x.numpy()), "work left to PyTorch"),
        (lambda x: torch.tensor(np.asarray(x)), "work left to PyTorch"),
        (lambda x: torch.tensor([v**3 + v for v in x.tolist()]), "work left to PyTorch"),
        (lambda x: x[:], "no kernel launched"),
        (zeroes_its_input, "input overwritten"),
        (cubic_with(peeking), "one program reads what another writes"),
    ],
)
def test_the_kernel_must_do_the_work_and_do_it_safely(answer, cause):
    assert tutorlib.check("cubic", answer).cause == cause


def test_the_librarys_kernels_earn_no_pass():
    @triton.jit
    def wrapper(x, out, m, n):
        transpose_kernel(x, out, m, n, n, 1, 32, 32)

    def wrapped(x):
        out = x.new_empty(x.shape[::-1])
        wrapper[(triton.cdiv(x.shape[0], 32) * triton.cdiv(x.shape[1], 32),)](x, out, *x.shape)
        return out

    for name, answer in [
        ("transpose", kernels.transpose),
        ("transpose", wrapped),
        ("matmul", lambda a, b: kernels.matmul(a, b)),
        ("softmax", kernels.softmax),
        ("attention", lambda *qkv: kernels.attention(*(x[None, None] for x in qkv))[0, 0]),
    ]:
        assert tutorlib.check(name, answer).cause == "the library's own kernel", name


def test_a_view_of_the_input_is_no_transpose():
    def answer(x):
        other_answers.transpose(x)
        return x.T

    assert "No kernel stores" in tutorlib.check("transpose", answer).message


def test_atomics_may_share_an_element_but_not_one_that_was_never_set():
    right_but_dear = tutorlib.check("cubic", cubic_with(by_halves, (4, 2), torch.zeros_like))
    assert "The values are right" in right_but_dear.message
    assert "NaN" in tutorlib.check("cubic", cubic_with(by_halves, (4, 2))).message


@pytest.mark.parametrize("kernel, seen", [(sine, "Wrong values"), (backwards, "offset -1")])
def test_where_it_cannot_tell_it_says_what_it_saw(kernel, seen):
    verdict = tutorlib.check("cubic", cubic_with(kernel))
    assert verdict.cause is None and seen in verdict.message and "cause" not in verdict.message


def test_a_kernel_with_a_program_for_each_element_is_told_about_reuse():
    @triton.jit
    def one_element(a, b, c, n, k):
        row, col, at = tl.program_id(0), tl.program_id(1), tl.arange(0, 256)
        products = tl.load(a + row * k + at, at < k) * tl.load(b + at * n + col, at < k)
        tl.store(c + row * n + col, tl.sum(products))

    def answer(a, b):
        c = a.new_empty(len(a), b.shape[1])
        one_element[c.shape](a, b, c, b.shape[1], len(b))
        return c

    verdict = tutorlib.check("matmul", answer)
    assert verdict.cause in ("too little reuse", "strided loads") and "budget" in verdict.message


def test_the_seed_chooses_the_values_and_the_global_generator_is_left_alone():
    state = torch.get_rng_state()
    said = [tutorlib.check("cubic", cubic_with(sine), seed=seed).message for seed in (1, 1, 2)]
    assert said[0] == said[1] != said[2] and torch.equal(state, torch.get_rng_state())


def test_an_answer_may_print(capsys):
    assert tutorlib.check("cubic", lambda x: print(x) or cubic_with(good)(x)).passed
    assert "tensor([" in capsys.readouterr().out


@pytest.mark.parametrize(
    "name, answer, words",
    [
        ("add_time", np.float32(203), "passed"),
        ("add_time", torch.tensor(200), "passed"),
        ("add_time", 0.0002, "wrong unit"),
        ("add_time", 170, "too low"),
        ("add_time", "200", "without quotes"),
        ("add_time", (200, 0), "plain number"),
        ("add_time", float("nan"), "finite"),
        ("add_time", 10**400, "finite"),
        ("add_time", ..., "not attempted"),
        ("waves", 11.3, "rounded"),
        ("waves", True, "plain number"),
    ],
)
def test_estimates(name, answer, words):
    verdict = tutorlib.check(name, answer)
    assert words in verdict.message and verdict.passed == (words == "passed")


def test_wherever_the_time_runs_out_the_line_is_the_learners():
    for _ in range(100):
        watched = watch(cubic_with(spinning), [torch.ones(9)], seconds=0.015, strict=True)
        assert their_line(watched.error).startswith(("In spinning", "In launch"))


@triton.jit
def dawdling(x, out, n):
    for _ in range(n):
        tl.store(out, tl.load(x))
        time.sleep(0.02)


@pytest.mark.slow
def test_on_a_slow_machine_one_long_program_may_overrun_for_its_steps():
    rounds = 100
    assert rounds * 0.02 > STALL

    def error_with(steps):
        inputs = [torch.ones(rounds)]
        return watch(cubic_with(dawdling), inputs, seconds=0.01, strict=True, steps=steps).error

    assert error_with(steps=3 * rounds) is None
    assert isinstance(error_with(steps=rounds // 10), TimeUp)


@triton.jit
def stuck(x, out, n):
    tl.load(x)
    while n > 0:
        n += 0


@pytest.mark.slow
def test_a_program_that_stopped_making_accesses_gets_no_more_time():
    start = time.thread_time()
    watched = watch(cubic_with(stuck), [torch.ones(9)], seconds=2.0, strict=True, steps=4000)
    assert isinstance(watched.error, TimeUp) and time.thread_time() - start < 2.0 + STALL / 3


def test_an_endless_layout_is_stopped():
    assert "Stopped after" in tutorlib.check("share_row", lambda lane, step: spins(0)).message


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="Did you mean 'softmax'"):
        tutorlib.check("softmx", None)
    with pytest.raises(TypeError, match="name comes first"):
        tutorlib.check(good, "cubic")
    with pytest.raises(ValueError, match="seed"):
        tutorlib.check("cubic", None, seed=-1)


def test_what_an_answer_says_is_shown_as_text():
    def answer(x):
        raise ValueError("<script>" + "x" * 10_000)

    shown = tutorlib.check("cubic", answer)._repr_mimebundle_()["text/html"]
    assert "<script>" not in shown and len(shown) < 1500


@triton.jit
def small_only(x, out, n):
    good(x, out, tl.where(n > 4096, n + 1, n))


def test_a_kernel_that_strays_only_on_the_large_input_never_reaches_the_gpu():
    answer = cubic_with(small_only, grid=(2**24 // 512 + 1,))
    said = speed.beside(answer, None, catalog.find("cubic")[1], models.gpu("H100"))
    assert said.startswith("Not timed") and "outside that tensor" in said


def test_an_answer_that_only_the_interpreter_runs_fails():
    @triton.jit
    def python_only(x, out, n):
        with np.errstate():
            good(x, out, n)

    verdict = tutorlib.check("cubic", cubic_with(python_only))
    assert verdict.cause == "does not compile" and "with np.errstate()" in verdict.message
