from functools import partial

import pytest
import torch
import triton
import triton.language as tl
from support import other_answers
from support.solutions import solved, stub

import tutorlib
from tutorlib import kernels, models
from tutorlib.diagnosis import kernel_report
from tutorlib.diagnosis.placement import Placement
from tutorlib.diagnosis.report_card import Report
from tutorlib.measure import journal
from tutorlib.measure.device import current_gpu
from tutorlib.measure.reading import Reading
from tutorlib.tracing.sampling import Demand, demand_of

pytestmark = pytest.mark.usefixtures("untimed")


@triton.jit
def double_kernel(x_ptr, out_ptr, n, step, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * step + tl.arange(0, BLOCK)
    tl.store(out_ptr + offs, 2 * tl.load(x_ptr + offs, offs < n), offs < n)


def double(x, block=256, step=None, n=None, out=None):
    out = torch.empty_like(x) if out is None else out
    grid = (triton.cdiv(len(x), step or block),)
    double_kernel[grid](x, out, n or len(x), step or block, block)
    return out


def test_a_good_kernel_gets_its_figures_and_no_complaint(device, monkeypatch):
    monkeypatch.setenv(journal.RECORDING, "H100")
    x = torch.randn(37, 200, device=device).half()
    found = tutorlib.report(kernels.softmax, x, reference=partial(torch.softmax, dim=-1))
    assert found.agrees and 0 < found.error < 2e-3
    assert found.bytes_asked == found.bytes_needed == 2 * x.nbytes
    assert 0.9 < found.sector_use <= 1 and found.seconds is None
    assert found.resources["softmax_kernel"].registers > 0
    assert found.advice.startswith("Nothing")
    assert "compiled for H100" in found.message and "Not timed" in found.message


@pytest.mark.parametrize(
    "fn, shapes, words",
    [
        (stub("rms_norm"), [(8, 300)], "Row read twice. x_ptr is read twice"),
        (stub("gram"), [(200, 40)], "Unfinished result kept in memory"),
        (lambda x: double(double(x)), [(999,)], "Intermediate written to memory"),
        (lambda x: stub("row_sums")(x.T), [(70, 50)], "Strided loads"),
        (partial(solved("matmul"), block=16), [(40, 50), (50, 200)], "a_ptr is read 13 times"),
        (partial(double, step=128), [(999,)], "Two programs write one element"),
        (partial(double, n=1000), [(999,)], "outside that tensor"),
        (partial(double, block=200), [(999,)], "power of two"),
        (partial(double, block=2**16), [(999,)], "Registers spill"),
        (lambda x: double(x.exp()), [(999,)], "Work left to PyTorch"),
        (torch.relu, [(999,)], "no Triton kernel"),
    ],
)
def test_the_next_thing_to_fix(fn, shapes, words):
    found = tutorlib.report(fn, *(torch.randn(shape) for shape in shapes))
    assert words in found.advice and words in found.message
    assert found._repr_mimebundle_()["text/html"]


def test_a_well_tiled_matmul_is_not_blamed_for_the_reads_that_it_must_repeat():
    a = torch.randn(256, 256).half()
    assert tutorlib.report(kernels.matmul, a, a.clone()).advice.startswith("Nothing")


@pytest.mark.parametrize(
    "seconds, programs, words",
    [
        (5e-6, 999, "launch floor"),
        (1.1e-3, 999, "Little is left"),
        (4e-3, 8, "8 programs leave"),
        (4e-3, 999, "well under its roofline"),
    ],
)
def test_a_time_is_judged_against_the_roofline(seconds, programs, words):
    gpu = models.gpu("H100")
    demand = Demand(gpu, flops=1e9, precision="fp32", bytes_asked=4e9, programs=programs)
    placed = Placement(Reading(seconds, "made up"), 3_350_000_000, demand)
    found = Report(gpu, placement=placed)
    assert placed.share == pytest.approx(1e-3 / seconds) and words in found.advice
    assert "memory-bound" in found.message and "<img" in found._repr_mimebundle_()["text/html"]


@pytest.mark.parametrize(
    "fn, dtype, gpu, precision",
    [
        (kernels.matmul, torch.bfloat16, "H100", "fp16"),
        (kernels.matmul, torch.float16, "T4", "fp32"),
        (kernels.matmul, torch.float32, "H100", "fp32"),
        (other_answers.matmul, torch.float32, "H100", "tf32"),
    ],
)
def test_a_trace_names_the_roof_that_a_gpu_would_use(fn, dtype, gpu, precision):
    a = torch.ones(64, 64, dtype=dtype)
    assert demand_of(tutorlib.trace(fn, a, a), models.gpu(gpu)).precision == precision


def test_it_names_a_stray_access_in_the_graders_words():
    @triton.jit
    def unmasked(x_ptr):
        tl.load(x_ptr + tl.arange(0, 4096))

    def launch(x):
        unmasked[(1,)](x)

    found = tutorlib.report(launch, torch.ones(2048)).first
    assert found.cause == "no tail mask" and str(found) in tutorlib.check("cubic", launch).message


def test_bytes_match_the_trace_and_the_formula():
    a, b = torch.randn(70, 50), torch.randn(50, 90)
    found = tutorlib.report(partial(solved("matmul"), block=32), a, b)
    traffic = models.matmul_traffic(70, 90, 50, block_m=32, block_n=32, itemsize=4)
    assert found.bytes_asked == traffic.total
    assert found.bytes_needed == a.nbytes + b.nbytes + 4 * 70 * 90


def test_a_wrong_value_comes_before_any_waste():
    found = tutorlib.report(stub("rms_norm"), torch.randn(8, 300), reference=torch.tanh)
    assert found.agrees is False and found.advice.startswith("Wrong values")
    assert "shapes" in tutorlib.report(double, torch.randn(9), reference=torch.sum).advice


def test_inputs_are_left_alone_and_may_be_views_or_need_grad():
    x = torch.randn(1001, requires_grad=True)
    kept = x.detach().clone()
    found = tutorlib.report(lambda x: double(x, out=x), x[2:], reference=lambda x: x.mul_(2))
    assert found.agrees and found.bytes_asked == found.bytes_needed == 8 * 999
    assert torch.equal(x, kept)


def test_arguments_that_share_a_storage_are_told_apart():
    q, k, v = torch.randn(100, 3, 16).unbind(1)
    found = tutorlib.report(
        partial(kernels.attention, block_m=16), *(x[None, None] for x in (q, k, v))
    )
    assert [use.asked // use.needed for use in found.uses] == [1, 7, 7, 1]


def test_several_results_and_a_reference_with_weights_of_its_own():
    layer = torch.nn.Linear(50, 21)

    def both(x):
        return other_answers.linear_relu(x, layer.weight, layer.bias), other_answers.transpose(x)

    found = tutorlib.report(both, torch.randn(37, 50), reference=lambda x: (layer(x).relu(), x.T))
    assert found.agrees and "would not run in float64" in found.message


def test_work_left_to_pytorch_is_pointed_out():
    assert (
        "PyTorch also computes exp"
        in tutorlib.report(lambda x: double(x.exp()), torch.ones(9)).message
    )


@pytest.mark.parametrize("place", ["cpu", "meta"])
def test_large_inputs_get_a_smaller_case_and_are_not_run(place):
    calls = []
    found = tutorlib.report(calls.append, torch.empty(4, 8, 4096, 64, device=place))
    assert not calls and found.bytes_asked is None
    assert "2 × 2 × 150 × 64 in place of 4 × 8 × 4096 × 64" in found.advice


def test_a_small_input_with_too_many_programs_is_given_up(monkeypatch):
    monkeypatch.setattr(kernel_report, "_SECONDS", 1.0)
    found = tutorlib.report(partial(double, block=1), torch.randn(10**6))
    assert "5,003 elements in place of 1,000,000" in found.advice


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="not the kernel itself"):
        tutorlib.report(double_kernel, torch.ones(3))
    with pytest.raises(TypeError, match="reference must be a function"):
        tutorlib.report(double, torch.ones(3), reference=torch.ones(3))


@pytest.mark.gpu
def test_the_reference_runs_once_for_the_trace_and_the_gpu():
    calls = []
    found = tutorlib.report(double, torch.randn(999), reference=lambda x: calls.append(x) or 2 * x)
    assert found.message.count("It agrees with") == 2 and len(calls) == 1, found.message


@pytest.mark.gpu
@pytest.mark.parametrize("place", ["cpu", "cuda"])
def test_on_a_gpu_a_small_case_is_traced_and_timed(place):
    found = tutorlib.report(double, torch.randn(999, device=place), reference=lambda x: 2 * x)
    assert found.agrees and found.bytes_asked == 8 * 999 and found.seconds > 0, found.message
    assert "<img" in found._repr_mimebundle_()["text/html"]


@pytest.mark.gpu
@pytest.mark.parametrize(
    "fn, dtype, precision",
    [
        (kernels.matmul, torch.float16, "fp16"),
        (solved("matmul"), torch.float32, "fp32"),
        (other_answers.matmul, torch.float32, "tf32"),
    ],
)
def test_on_a_gpu_a_large_case_is_placed_under_its_own_roof(fn, dtype, precision):
    if precision != "fp32" and current_gpu().capability < (8, 0):
        pytest.skip("Triton uses no tensor cores here")
    a, b = (torch.randn(2048, 2048, device="cuda", dtype=dtype) for _ in range(2))
    found = tutorlib.report(fn, a, b, reference=torch.matmul)
    assert found.agrees and "too large to trace" in found.message, found.message
    placed = found.placement
    assert (placed.demand.precision, placed.nbytes) == (precision, 3 * a.nbytes)
    assert placed.demand.flops == pytest.approx(2 * 2048**3)
