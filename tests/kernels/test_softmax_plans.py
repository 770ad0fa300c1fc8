"""Each way in which softmax shares out its rows, forward and backward."""

import re
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.numerics import (
    LAYOUTS,
    assert_close,
    causal_or_not,
    compiled_for,
    each_dtype,
    gradients,
    interpreting_as,
    laid_out,
    softmax_reference,
)
from support.repeats import each_card, seeds

from tutorlib import kernels, models, trace
from tutorlib.kernels.fused_softmax import WIDEST_RESIDENT_ROW
from tutorlib.kernels.row_plans import choose_plan
from tutorlib.kernels.rows import as_matrices
from tutorlib.kernels.softmax_gradient import softmax_backward
from tutorlib.runtime.resources import planned_launches

pytestmark = [pytest.mark.any_triton, pytest.mark.memcheck]

SHAPES = {
    "short": (3, 50, 8),
    "short and odd": (2, 9, 197),
    "ragged": (9, 1031),
    "split": (2, 40_000),
    "split and ragged": (3, 50_257),
}
each_plan = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)


@pytest.fixture(autouse=True)
def many_sms():
    with interpreting_as(sms=8):
        yield


def plan_for(x):
    return choose_plan(as_matrices(x), WIDEST_RESIDENT_ROW)


def check(x, dout=None, **options):
    dout = torch.randn_like(x) if dout is None else dout
    p, dx = gradients(kernels.softmax, [x], dout, **options)
    exact_p, exact_dx = gradients(softmax_reference, [x.double()], dout, **options)
    assert_close(p, exact_p, of_largest=False)
    assert_close(dx, exact_dx)


@pytest.mark.parametrize("name", SHAPES)
def test_each_shape_takes_the_plan_that_it_is_named_for(device, name):
    plan = plan_for(torch.empty(SHAPES[name], device=device, dtype=torch.float16))
    found = plan.rows > 1, plan.ragged, plan.parts > 1
    assert found == ("short" in name, "ragged" in name, "split" in name)


@each_plan
@each_dtype
@causal_or_not
def test_both_passes(device, shape, dtype, causal):
    check(torch.randn(shape, device=device).to(dtype), causal=causal)


@each_plan
@pytest.mark.parametrize("scale", [0.3, -2.0, 0.0])
def test_values_near_ten_thousand(device, shape, scale):
    centres = 10_000 * torch.randn(*shape[:-1], 1, device=device).sign()
    x = centres + 3 * torch.randn(shape, device=device)
    assert_close(kernels.softmax(x, scale=scale), softmax_reference(x, scale), of_largest=False)


@each_plan
@pytest.mark.parametrize("column", [0, -1], ids=["first", "last"])
@pytest.mark.parametrize("value", [200.0, torch.inf, torch.nan, "alone", "nothing"])
def test_an_extreme_at_a_rows_end_counts_there_and_not_next_door(device, shape, column, value):
    x = torch.randn(shape, device=device).half()
    row = x.view(-1, shape[-1])[1]
    if isinstance(value, str):
        row[:], value = -torch.inf, 1.0 if value == "alone" else -torch.inf
    row[column] = value
    assert_close(kernels.softmax(x), softmax_reference(x), of_largest=False)


@each_plan
def test_what_the_mask_hides_matters_to_neither_pass(device, shape):
    x, dout = torch.randn(2, *shape, device=device).half()
    hidden = torch.full_like(x, torch.nan).triu(shape[-1] - shape[-2] + 1)
    spoiled = gradients(kernels.softmax, [x + hidden], dout + hidden, causal=True)
    clean = gradients(kernels.softmax, [x.clone()], dout.clone(), causal=True)
    torch.testing.assert_close(spoiled, clean, rtol=0, atol=0, equal_nan=True)


@each_plan
@pytest.mark.parametrize("layout", LAYOUTS)
def test_views(device, shape, layout):
    check(*(laid_out(layout, *shape, device=device) for _ in range(2)))


@causal_or_not
@pytest.mark.parametrize("over", [1, 3, 9])
def test_a_last_part_may_end_before_its_first_aligned_address(device, over, causal):
    x = torch.randn(4, 36_864 + over, device=device).half()
    assert x.shape[1] % plan_for(x).layout(x[None]).span == over
    check(x, causal=causal)


@pytest.mark.parametrize("cols", [8, 197, 1031, 50_257])
@pytest.mark.parametrize("start", [0, 3, 8])
def test_rows_and_matrices_with_nan_between_them(device, cols, start):
    storage = torch.full((2, 4, cols + 16), torch.nan, device=device, dtype=torch.float16)
    x = storage[:, :2, start : start + cols].normal_()
    check(x, x, causal=True)


@pytest.mark.parametrize("cols", [8, 1031, 50_257])
def test_offsets_past_32_bits(device, cols):
    storage = torch.empty(2**31 + 3 * cols, dtype=torch.float16, device=device)
    x = storage.as_strided((3, cols), (2**30 + cols, 1)).copy_(torch.randn(3, cols))
    check(x, x)


@pytest.mark.gpu
def test_a_part_that_starts_past_32_bits():
    x = torch.empty(40_000 * 60_000, dtype=torch.float16, device="cuda")[::60_000].normal_()
    assert plan_for(x).parts > 1
    check(x, x)


@settings(max_examples=seeds(25), deadline=None, derandomize=True, database=None)
@given(
    st.integers(1, 11),
    st.one_of(st.integers(1, 300), st.integers(1015, 1040), st.integers(2040, 2060)),
    st.booleans(),
)
def test_any_length(rows, cols, causal):
    check(torch.randn(2, rows, cols).half(), causal=causal)


@pytest.mark.parametrize("name", ["short", "short and odd", "ragged"])
def test_a_row_that_fits_is_read_once_and_nothing_beside_it(name):
    x = torch.randn(SHAPES[name]).half()
    run = trace(kernels.softmax, x)
    assert run.bytes_loaded == run.bytes_stored == x.nbytes


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(300, 50_257), (1, 2**24 + 1), (70_000, 3), (8, 128_256)])
def test_many_programs_and_the_same_answer_every_time(shape):
    x, dout = torch.randn(2, *shape, device="cuda")
    check(x, dout)
    first, second = (gradients(kernels.softmax, [x], dout) for _ in range(2))
    assert all(map(torch.equal, first, second))


def both_passes(*shape):
    x = torch.empty(shape, dtype=torch.float16)

    def call():
        kernels.softmax(x)
        softmax_backward(x, x, 1.0, False, x.dtype)

    return call


@pytest.mark.slow
@each_card
@pytest.mark.parametrize("shape", [(4096, 8), (4096, 1031), (320, 50_257), (8, 50_257)])
def test_accesses_stay_wide_and_nothing_spills(gpu, shape):
    compiled = compiled_for(gpu, both_passes(*shape))
    assert len(compiled) >= 2
    for used in compiled:
        assert re.search(r"ld\.global\S*\.v4", used.ptx) and not used.spilled
        assert len(re.findall(r"(ld|st)\.global\S*\.b16", used.ptx)) <= 5  # a ragged row's ends


def test_a_few_long_rows_fill_the_gpu():
    gpu, x = models.gpu("H100"), torch.empty(8, 128_256, device="meta", dtype=torch.bfloat16)
    launches = planned_launches(partial(kernels.softmax, x), gpu)
    assert [rows * parts >= gpu.sms for rows, parts in (each.grid for each in launches)] == [
        True
    ] * 2
