"""The advice of `report` on cost: silent on sound kernels, and right about wasteful ones."""

from functools import partial

import pytest
import torch
from support.lessons import Lesson
from support.sound_kernels import SOUND, WASTEFUL, wasteful
from support.threads import kernel

import tutorlib
from tutorlib import kernels
from tutorlib.diagnosis import kernel_report

pytestmark = pytest.mark.usefixtures("untimed")


@pytest.fixture
def uncompiled(monkeypatch):
    monkeypatch.setattr(kernel_report, "_compile", lambda *_: None)


def causes(found):
    return [finding.cause for finding in found.faults + found.costs]


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", SOUND)
def test_a_sound_kernel_raises_no_alarm(name, compiled, request):
    if not compiled:
        request.getfixturevalue("uncompiled")
    found = SOUND[name].report()
    assert found.agrees and causes(found) == [], found.message
    assert found.advice.startswith("Nothing") and bool(found.resources) == compiled


@pytest.mark.parametrize("name", WASTEFUL)
def test_a_wasteful_twin_gets_its_cause_and_no_other(name, uncompiled):
    found = WASTEFUL[name].report()
    assert found.agrees and causes(found) == [WASTEFUL[name].cause], found.message


def test_only_the_large_operators_are_blamed_and_all_are_named(uncompiled):
    def launch(x, scale):
        return wasteful.apply("multiply", x.exp(), scale.sqrt())

    found = tutorlib.report(launch, torch.randn(10, 100), torch.rand(100))
    assert "operators (exp) make trips of their own, of about 8,000 bytes" in found.advice
    assert "PyTorch also computes exp, sqrt" in found.message


def test_pytorch_is_charged_only_for_the_rows_that_it_picks(uncompiled):
    def launch(x, table, row):
        return wasteful.apply("add", x, table[row])

    found = tutorlib.report(launch, torch.randn(10, 100), torch.randn(50, 100), torch.tensor([3]))
    assert causes(found) == []


def test_a_custom_operator_that_launches_kernels_is_not_left_to_pytorch(uncompiled):
    def launch(x):
        with torch.enable_grad():
            return kernels.softmax(x.requires_grad_())

    found = tutorlib.report(launch, torch.randn(10, 100))
    assert causes(found) == [] and "PyTorch also" not in found.message


def test_a_column_of_a_matrix_cannot_be_read_in_whole_sectors(uncompiled):
    found = tutorlib.report(lambda x: kernels.transpose(x[:, :1]), torch.randn(500, 64))
    assert found.sector_use < 0.3 and causes(found) == []


def in_cuda(line, size=2048):
    made = kernel(line, parameters="const float* x, const int* index, float* out")

    def launch(x):
        out = x.new_zeros(size)
        made[size // 64, 64](x, index, out)
        return out

    index = torch.randperm(size, dtype=torch.int32)
    return launch


@pytest.mark.parametrize(
    "line, expected",
    [
        ("out[i] = x[index[i]];", []),
        ("out[i] = x[i] * x[t];", []),
        ("out[i] = x[i % 32 * 64 + i / 32];", ["strided loads"]),
        (
            "float s = 0; for (int j = 0; j < 32; j++) s += x[i - t + j] * x[j * 64 + t];"
            "out[i] = s;",
            ["too little reuse"],
        ),
    ],
)
def test_cuda_is_judged_alike_alone_and_beside_triton(line, expected, uncompiled):
    launch, (x, y) = in_cuda(line), torch.randn(2, 2048)
    assert causes(tutorlib.report(launch, x)) == expected
    both = tutorlib.report(lambda x, y: (launch(x), kernels.softmax(y)), x, y)
    assert causes(both) == expected


def test_an_intermediate_between_cuda_and_triton_is_found(uncompiled):
    silu, double = partial(wasteful.apply, "silu"), in_cuda("out[i] = 2 * x[i];")
    found = tutorlib.report(lambda x: silu(double(x)), torch.randn(2048))
    assert causes(found) == [wasteful.INTERMEDIATE]


def test_the_lessons_kernels_get_the_advice_that_their_text_describes(uncompiled):
    norm = Lesson("15", "rms_kernel", "rms_norm")["rms_norm"]
    found = tutorlib.report(partial(norm, ROWS=4), torch.randn(37, 781), torch.randn(781))
    assert causes(found) == [] and found.bytes_asked > found.bytes_needed
    transpose = Lesson("05", "transpose_kernel", "transpose")["transpose"]
    found = tutorlib.report(partial(transpose, block_m=1, block_n=64), torch.randn(40, 70))
    assert found.advice.startswith("Strided stores. The stores of out_ptr use 12%")
