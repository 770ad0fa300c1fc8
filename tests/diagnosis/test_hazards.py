"""`report` on kernels that are right here and unsafe on a GPU, and on their sound twins."""

from functools import partial

import pytest
import torch
import triton
import triton.language as tl

import tutorlib

pytestmark = [pytest.mark.usefixtures("untimed"), pytest.mark.any_triton]

WIDTH = tl.constexpr(128)


def cause(launcher, *inputs, reference=None):
    found = tutorlib.report(launcher, *inputs, reference=reference)
    return "nothing" if found.advice.startswith("Nothing") else found.first.cause


@triton.jit
def add_rows(x_ptr, total_ptr):
    cols = tl.arange(0, WIDTH)
    tl.atomic_add(total_ptr + cols, tl.load(x_ptr + tl.program_id(0) * WIDTH + cols))


def totals(x, make=torch.zeros, kernel=add_rows):
    total = make(x.shape[1], device=x.device)
    kernel[(len(x),)](x, total)
    return total


def tuned(**options):
    configs = [triton.Config({}, num_warps=2), triton.Config({}, num_warps=4)]
    return triton.autotune(configs, key=[], **options)(add_rows)


@pytest.mark.parametrize("reference", [None, partial(torch.sum, dim=0)], ids=["alone", "checked"])
@pytest.mark.parametrize(
    "how, expected",
    [
        ({}, "nothing"),
        ({"make": torch.empty}, "memory never set"),
        ({"kernel": tuned()}, "tuning runs it many times"),
        ({"kernel": tuned(reset_to_zero=["total_ptr"])}, "nothing"),
        ({"kernel": tuned(restore_value=["total_ptr"])}, "nothing"),
    ],
)
def test_atomics_need_a_known_start(how, expected, reference):
    assert cause(partial(totals, **how), torch.randn(5, 128), reference=reference) == expected


@triton.jit
def add_under_a_lock(x_ptr, total_ptr, lock_ptr, BARRIER: tl.constexpr, SEM: tl.constexpr):
    cols = tl.arange(0, WIDTH)
    share = tl.load(x_ptr + tl.program_id(0) * WIDTH + cols)
    while tl.atomic_cas(lock_ptr, 0, 1, sem=SEM) != 0:
        pass
    tl.store(total_ptr + cols, share + tl.load(total_ptr + cols))
    if BARRIER:
        tl.debug_barrier()
    tl.atomic_xchg(lock_ptr, 0, sem=SEM)


@pytest.mark.parametrize(
    "barrier, sem, expected",
    [
        (True, "acq_rel", "nothing"),
        (False, "acq_rel", "no barrier"),
        (True, "relaxed", "one program reads what another writes"),
    ],
)
def test_a_lock_needs_a_barrier_and_an_order(barrier, sem, expected):
    def launch(x):
        total, lock = x.new_zeros(128), x.new_zeros(1, dtype=torch.int32)
        add_under_a_lock[(len(x),)](x, total, lock, barrier, sem)
        return total

    assert cause(launch, torch.randn(5, 128), reference=partial(torch.sum, dim=0)) == expected


@triton.jit
def rotate(x_ptr, y_ptr, z_ptr, THEN: tl.constexpr, BARRIER: tl.constexpr):
    here = tl.arange(0, WIDTH)
    there, x = (here + 37) % WIDTH, tl.load(x_ptr + here)
    if THEN == "overwrite a load":
        tl.store(z_ptr + here, tl.load(y_ptr + here))
    else:
        tl.store(y_ptr + here, x)
    if BARRIER:
        tl.debug_barrier()
    if THEN == "load a store":
        tl.store(z_ptr + here, tl.load(y_ptr + there))
    else:
        tl.store(y_ptr + there, x + 1)


@pytest.mark.parametrize("barrier", [False, True])
@pytest.mark.parametrize("then", ["load a store", "overwrite a store", "overwrite a load"])
def test_lanes_that_meet_in_memory_need_a_barrier(then, barrier):
    def launch(x, y, z):
        rotate[(1,)](x, y, z, then, barrier)
        return y, z

    faults = tutorlib.report(launch, *torch.randn(3, 128)).faults
    assert [fault.cause for fault in faults] == ([] if barrier else ["no barrier"])


@triton.jit
def scatter(x_ptr, index_ptr, out_ptr):
    lanes = tl.arange(0, WIDTH)
    tl.store(out_ptr + tl.load(index_ptr + lanes), tl.load(x_ptr + lanes))


@pytest.mark.parametrize(
    "x, index, expected",
    [
        (torch.arange(128.0), torch.arange(128).flip(0), "nothing"),
        (torch.arange(128.0), torch.arange(128) // 2, "lanes of one store share an address"),
        (torch.ones(128), torch.arange(128) // 2, "nothing"),
    ],
    ids=["a permutation", "pairs", "pairs of one value"],
)
def test_lanes_of_one_store_may_not_disagree(x, index, expected):
    def launch(x, index):
        scatter[(1,)](x, index, out := torch.zeros_like(x))
        return out

    assert cause(launch, x, index) == expected


@triton.jit
def total_of(x_ptr, out_ptr, n, WAY: tl.constexpr):
    lanes = tl.arange(0, WIDTH)
    x = tl.load(x_ptr + lanes, mask=lanes < n)
    if WAY == "chosen":
        x = tl.where(lanes < n, x, 0.0)
    if WAY == "multiplied":
        x *= lanes < n
    tl.store(out_ptr, tl.sum(x))


@pytest.mark.parametrize(
    "way, n, is_safe",
    [("chosen", 90, True), ("multiplied", 90, False), ("bare", 90, False), ("bare", 128, True)],
)
def test_undefined_lanes_are_a_fault_only_if_they_reach_the_result(way, n, is_safe):
    def launch(x):
        total_of[(1,)](x, out := x.new_empty(()), n, way)
        return out

    expected = "nothing" if is_safe else "masked lanes with no `other`"
    assert cause(launch, torch.rand(n)) == cause(launch, torch.rand(n), reference=sum) == expected


@triton.jit
def square_slope(x_ptr, dy_ptr, dx_ptr):
    lanes = tl.arange(0, WIDTH)
    tl.store(dx_ptr + lanes, 2 * tl.load(x_ptr + lanes) * tl.load(dy_ptr + lanes))


def slope(x, dy):
    square_slope[(1,)](x, dy, dx := torch.empty_like(x))
    return dx


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.square()

    @staticmethod
    def backward(ctx, dy):
        return slope(*ctx.saved_tensors, dy)


def by_grad(square, x, dy):
    return torch.autograd.grad(square(x), x, dy)[0]


def by_backward(square, x, dy):
    square(x).backward(dy)
    return x.grad


@pytest.mark.parametrize("gradient", [by_grad, by_backward])
@pytest.mark.parametrize("in_the_launcher", [False, True])
def test_a_launcher_and_a_reference_may_use_autograd(gradient, in_the_launcher):
    x, dy = torch.randn(128, requires_grad=True), torch.randn(128)
    launcher = partial(gradient, Square.apply) if in_the_launcher else slope
    found = tutorlib.report(launcher, x, dy, reference=partial(gradient, torch.square))
    assert found.agrees and not found.faults and x.grad is None, found.message
