"""What `analyze` makes of its counts: time, energy, EDP, fusion, and the fit behind them."""

import re
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from support.blocks import BLOCKS

from tutorlib import analyze, models, views
from tutorlib.measure import recording, recording_file
from tutorlib.model_cost import calibration, fitting
from tutorlib.model_cost.microbenchmark import Microbenchmark
from tutorlib.model_cost.microbenchmarks import microbenchmarks
from tutorlib.model_cost.pricing import price, total
from tutorlib.models.accelerators import Efficiency
from tutorlib.runtime.precision import patch_precision

TOY = models.Hardware(
    name="toy",
    peak=1e12,
    bandwidth=1e11,
    idle_watts=10,
    joules_per_byte=1e-10,
    joules_per_flop=1e-12,
    launch_s=1e-6,
)
X = torch.empty(1000, 1000, device="meta")
each_block = pytest.mark.parametrize("block", BLOCKS)


def test_time_and_energy_by_hand():
    found = analyze(lambda x, w: (x @ w).relu()[0, 0] + 1, X, torch.empty_like(X), gpu=TOY)
    matmul, relu, tiny = found.ops
    assert [op.bound for op in (matmul, relu, tiny)] == ["compute", "memory", "launch"]
    assert (matmul.latency_s, relu.latency_s) == pytest.approx((2.001e-3, 81e-6))
    parts = matmul.compute_j, matmul.memory_j, matmul.static_j
    assert parts == pytest.approx((2e-3, 1.2e-3, 2.001e-2))
    assert matmul.edp == pytest.approx(sum(parts) * 2.001e-3) and relu.intensity == 1 / 8


def test_a_wasteful_kernel_takes_more_time_and_energy_up_to_the_power_limit():
    wasteful = replace(TOY, launch_s=0, efficiency={"elementwise": Efficiency(0, of_bandwidth=0.5)})
    found = analyze(torch.neg, X, gpu=wasteful)
    assert (found.latency_s, found.memory_j) == pytest.approx((160e-6, 1.6e-3))
    assert found.on(replace(wasteful, most_watts=15)).energy_j == pytest.approx(15 * 160e-6)


@each_block
@pytest.mark.parametrize("gpu", ["H100", "T4", "KPU T256"])
def test_shares_add_up_though_edps_do_not(block, gpu):
    found = analyze(*BLOCKS[block](), gpu=gpu)
    for parts in (found.ops, found.fused().ops, *(found.by_module(n).values() for n in (0, 1, 2))):
        whole = found.fused() if parts == found.fused().ops else found
        assert sum(part.share_of(whole) for part in parts) == pytest.approx(1)
        assert sum(part.energy_j for part in parts) == pytest.approx(whole.energy_j)
    assert sum(op.edp for op in found.ops) < found.edp
    assert not re.search(r"\b0\.00\b|nan|inf\b", f"{found!r} {views.fusion(found)!r}")


def test_three_equal_operators_have_nine_times_the_edp_of_one():
    found = analyze(lambda x: x.neg().neg().neg(), X)
    assert found.edp == pytest.approx(9 * found.ops[0].edp)
    assert found.ops[0].share_of(found) == pytest.approx(1 / 3)


def test_the_ranking_and_how_few_operators_matter():
    found = analyze(lambda x: [x[:n].neg() for n in (50, 600, 100, 250)], X, gpu="kpu")
    assert [op.flops // 1000 for op in found.ranking] == [600, 250, 100, 50]
    assert [found.operators_for(share) for share in (0, 0.5, 0.6, 0.8, 0.9, 1)] == [
        0,
        1,
        1,
        2,
        3,
        4,
    ]
    assert "it takes 1 to make 50% of the EDP, 2 for 80% and 3 for 90%" in repr(found)
    with pytest.raises(ValueError, match="from 0 to 1"):
        found.operators_for(80)


def test_modules_roll_up():
    found = analyze(*BLOCKS["residual"]())
    assert {name: cost.launches for name, cost in found.by_module().items()} == {"body": 5, "": 2}
    assert [*found.by_module(2)] == [*(f"body.{n}" for n in range(5)), ""]
    assert "3 others" in views.costs(found, "module", depth=2, top=4).text


def test_on_the_kpu_a_bandwidth_bound_operator_is_three_quarters_static():
    found = analyze(*BLOCKS["residual"](), gpu=models.KPU_T256)
    conv, add = found.ops[0], found.by_name()["add"]
    assert add.static_j / add.energy_j == pytest.approx(9 / 11.816, rel=0.01)
    assert add.latency_s / conv.latency_s == pytest.approx(786 / 672, rel=0.01)
    assert "modelled" in repr(found) and "assumed" in repr(found)


def kernels_of(analysis):
    return [" ".join(op.name for op in group) for group in analysis.fused().groups]


@pytest.mark.parametrize(
    "block, kernels",
    [
        ("mlp", ["addmm relu"] * 2),
        ("conv", ["convolution batch_norm relu"]),
        ("residual", ["convolution batch_norm relu", "convolution batch_norm add relu"]),
        ("attention", ["addmm", "bmm div softmax bmm copy", "addmm"]),
    ],
)
def test_what_is_fused(block, kernels):
    found = analyze(*BLOCKS[block]())
    fused = found.fused()
    assert kernels_of(found) == kernels and fused.launches == len(kernels)
    assert fused.flops == found.flops and fused.edp < found.edp


def test_the_gain_is_the_bytes_and_the_launches_that_are_saved():
    found = analyze(lambda x: x.exp().neg(), X, gpu=replace(TOY, launch_s=0, joules_per_flop=0))
    assert found.fused().edp == pytest.approx(found.edp / 4)
    found = found.on(TOY)
    assert found.latency_s - found.fused().latency_s == pytest.approx(1e-6 + 2 * X.nbytes / 1e11)


@pytest.mark.parametrize("keep_the_sum, trips", [(False, 3), (True, 4)])
def test_an_add_goes_with_its_norm_and_writes_only_what_is_used(keep_the_sum, trips):
    def fn(x, w):
        total = x + x @ w
        return F.layer_norm(total, (1000,)), total if keep_the_sum else None

    found = analyze(fn, X, torch.empty_like(X))
    assert kernels_of(found) == ["mm", "add layer_norm"]
    assert sum(op.bytes for op in found.fused().groups[1]) == trips * X.nbytes
    assert found.on(replace(TOY, on_chip=3000)).fused().launches == 3  # a row does not fit


@pytest.mark.parametrize(
    "fn, kernels",
    [
        (lambda x: (x @ x).softmax(-1), ["mm", "softmax"]),
        (lambda x: (x @ x) @ x, ["mm", "mm"]),
        (lambda x: x.softmax(-1).T.softmax(-1), ["softmax", "softmax"]),
        (lambda x: (y := x @ x) + y.T, ["mm", "add"]),
        (lambda x: (y := x @ x + 1) / y.pow(2).mean(-1, True), ["mm", "add pow mean div"]),
        (lambda x: x.exp().sum(0), ["exp", "sum"]),
        (lambda x: x.exp()[:10].neg(), ["exp", "neg"]),
        (lambda x: (y := x.exp()) + y @ x, ["exp", "mm add"]),
        (lambda x: (y := x.exp()) + y.sort().values, ["exp", "sort", "add"]),
        (lambda x: x * x.pow(2).mean(-1, True).rsqrt(), ["pow mean rsqrt mul"]),
        (
            lambda x: F.batch_norm(x @ x, None, None, training=True),
            ["mm", "statistics batch_norm"],
        ),
    ],
)
def test_what_must_stay_apart(fn, kernels):
    assert kernels_of(analyze(fn, X)) == kernels


def test_a_fused_kernel_comes_after_all_that_it_reads():
    found = analyze(lambda x: (x @ x).softmax(-1) @ x.sort().values, X)
    assert kernels_of(found) == ["sort", "mm softmax mm"]


def test_a_tensor_that_is_partly_replaced_later_is_still_written():
    def fn(x):
        y = x + 1
        z = y.relu()
        y[:1].zero_()
        return y, z

    assert analyze(fn, X).fused().bytes == 3 * X.nbytes + X[0].nbytes


def test_fp32_matmuls_follow_pytorchs_tf32_setting():
    full = analyze(torch.mm, X, X).latency_s
    with patch_precision(matmul="tf32"):
        assert analyze(torch.mm, X, X).latency_s < full / 2


def test_only_a_calibrated_gpu_has_fitted_constants():
    assert "fitted on H100" in repr(analyze(torch.neg, X)) and "assumed" not in repr(
        analyze(torch.neg, X)
    )
    unlisted = replace(models.gpu("L4"), name="Prototype")
    for gpu in ("RTX 4090", unlisted):
        assert "energy constants are assumed" in repr(analyze(torch.neg, X, gpu=gpu))


@pytest.mark.parametrize(
    "rows, outputs, variant",
    [(200, 768, "fp16, small output"), (8, 4096, "fp16"), (1024, 1024, "fp16")],
)
def test_a_matmul_with_few_tiles_has_constants_of_its_own(rows, outputs, variant):
    bench = Microbenchmark("linear", F.linear, [(rows, 2048), (outputs, 2048)])
    assert [step.variant for step in bench.steps()] == [variant]
    assert f"matmul, {variant}" in fitting.hardware("H100").efficiency


def test_the_shipped_calibration_covers_every_microbenchmark():
    entries = recording_file.load(calibration.path_for("H100")).entries
    assert [entry.call for entry in entries] == [str(bench) for bench in microbenchmarks()]


@pytest.mark.parametrize("metered", [True, False])
def test_the_fit_recovers_the_constants_of_a_made_up_gpu(tmp_path, metered):
    gpu = models.gpu("L4")
    kinds = {"norm": Efficiency(5e-6, 0.5), "matmul": Efficiency(9e-6, 0.8, 0.6)}
    truth = replace(
        fitting.hardware(gpu), idle_watts=21, most_watts=1e3, launch_s=2e-6, efficiency=kinds
    )
    entries = []
    for bench in microbenchmarks():
        cost = total(price(bench.steps(), 0, truth))
        power = {"watts": cost.energy_j / cost.latency_s} if bench.metered and metered else {}
        entries.append(recording.Entry("steady", str(bench), "", {"time": cost.latency_s} | power))
    recording_file.save(
        recording.Recording("calibration", "", "", {}, gpu, entries, []), tmp_path / "c"
    )
    found = fitting.fitted(tmp_path / "c", gpu)
    for kind, efficiency in kinds.items():
        assert vars(found.efficiency[kind]) == pytest.approx(vars(efficiency), rel=0.01)
    assert ("assumed" in found.source) != metered
    assert (found.idle_watts == pytest.approx(21, rel=0.05)) == metered


@pytest.mark.parametrize(
    "change, words",
    [
        ({"peak": 0}, "peak must be at least"),
        ({"peak": {"fp16": 1e12}}, "peak needs fp32"),
        ({"bandwidth": float("nan")}, "bandwidth must be"),
        ({"idle_watts": -1}, "idle_watts must be"),
    ],
)
def test_a_bad_spec_is_refused(change, words):
    with pytest.raises(ValueError, match=words):
        replace(TOY, **change)
