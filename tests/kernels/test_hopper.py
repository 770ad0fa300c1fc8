"""The fast paths: when they are taken, that they compile, and on Hopper that every plan is right.

The `either_path` fixture also puts them through the portable kernels' own tests.
"""

import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest
import torch
import triton
from support.numerics import (
    assert_close,
    attention_reference,
    causal_or_not,
    gradients,
    inputs,
    laid_out,
    linear_reference,
)

from tutorlib import kernels, models, start, trace
from tutorlib.kernels import hopper
from tutorlib.kernels.attention_gradients import launch_backward
from tutorlib.kernels.hopper import GradientPlan, Plan
from tutorlib.measure import journal
from tutorlib.runtime import routing
from tutorlib.runtime.resources import planned_launches, resources_of

pytestmark = [pytest.mark.any_triton, pytest.mark.memcheck]

H100 = models.gpu("H100")
PLANS = [
    (128, Plan()),
    (128, Plan(overlap=False, q_in_registers=False, persistent=False)),
    (128, Plan(q_in_registers=False)),
    (256, Plan(q_in_registers=False)),
    (160, Plan(q_in_registers=False)),
    (64, Plan()),
    (64, Plan(consumers=3, overlap=False)),
    (64, Plan(consumers=3, overlap=False, q_in_registers=False)),
]
known_triton = pytest.mark.skipif(
    not triton.__version__.startswith(hopper.TRITON_RELEASES), reason="a Triton without fast paths"
)


def large(queries=1024, keys=None, d=128, **more):
    return inputs("meta", queries, keys, d=d, **{"batch": 4, "heads": 16, **more})


def is_fast(kernel, *tensors, gpu="H100", **options):
    call = partial(kernel, *tensors, **options)
    return planned_launches(call, models.gpu(gpu), fast=True)[-1].kernel.is_gluon()


@known_triton
@causal_or_not
@pytest.mark.parametrize(
    "shape",
    [{}, {"d": 64}, {"d": 80}, {"d": 256}, {"queries": 1000}, {"keys": 2048}, {"kv_heads": 2}],
)
def test_ordinary_large_inputs_take_the_fast_path(causal, shape):
    assert is_fast(kernels.attention, *large(**shape), causal=causal)


@pytest.mark.parametrize(
    "shape, options",
    [
        ({"dtype": torch.float32}, {}),
        ({"d": 32}, {}),
        ({"d": 100}, {}),
        ({"queries": 1, "keys": 1024, "batch": 64}, {}),
        ({"batch": 1, "heads": 2}, {}),
        ({"keys": 1025}, {"causal": True}),
        ({"keys": 512}, {"causal": True}),
        ({}, {"key_lengths": [5, 6, 7, 8]}),
        ({}, {"block_m": 64}),
        ({}, {"gpu": "A100 80GB"}),
        ({}, {"gpu": "RTX 4090"}),
    ],
)
def test_all_else_keeps_the_portable_kernel(shape, options):
    assert not is_fast(kernels.attention, *large(**shape), **options)


def backward_launches(q, k, v, deterministic=False, lengths=None, causal=True, gpu="H100"):
    lse = q.new_empty(q.shape[:3], dtype=torch.float32)
    call = partial(launch_backward, q, k, v, q, lse, lengths, q, causal, None, deterministic)
    return planned_launches(call, models.gpu(gpu), fast=True)


@known_triton
@pytest.mark.parametrize(
    "shape",
    [{}, {"d": 64}, {"d": 96}, {"queries": 1001}, {"keys": 777}, {"batch": 2, "kv_heads": 1}],
)
def test_a_backward_pass_in_any_order_is_one_kernel_between_two_small_ones(shape):
    launches = backward_launches(*large(**shape))
    assert [launch.kernel.is_gluon() for launch in launches[:3]] == [False, True, False]
    of_parts = ["add_parts_kernel"] * 2 if "kv_heads" in shape else []
    assert [launch.kernel.__name__ for launch in launches[3:]] == of_parts


@pytest.mark.parametrize(
    "shape, options",
    [
        ({}, {"deterministic": True}),
        ({}, {"lengths": torch.empty(4, dtype=torch.int32, device="meta")}),
        ({}, {"gpu": "A100 80GB"}),
        ({"dtype": torch.float32}, {}),
        ({"d": 256}, {}),
        ({"d": 100}, {}),
        ({"batch": 1, "heads": 2}, {}),
    ],
)
def test_any_other_backward_pass_is_portable(shape, options):
    launches = backward_launches(*large(**shape), **options)
    assert launches and not any(launch.kernel.is_gluon() for launch in launches)


@known_triton
@pytest.mark.parametrize("d", [64, 128])
@pytest.mark.slow
def test_the_backward_kernel_fits_and_its_matmuls_run_beside_other_work(d):
    used = resources_of(backward_launches(*large(4096, d=d))[1], H100)
    assert used.shared <= H100.shared_per_block and "cp.reduce.async.bulk.tensor" in used.ptx
    # Short of registers, the assembler would wait after every single instruction.
    waits = [line for line in used.instructions if line.startswith("WARPGROUP.DEPBAR")]
    assert [line[-1] for line in waits] == 2 * list("1010")


@known_triton
def test_linear_attention_is_fast_only_for_wide_causal_heads():
    assert is_fast(kernels.linear_attention, *large(), causal=True)
    assert not is_fast(kernels.linear_attention, *large())
    assert not is_fast(kernels.linear_attention, *large(d=64), causal=True)


@pytest.mark.parametrize("kernel", [kernels.attention, kernels.linear_attention])
@pytest.mark.parametrize("version", ["3.7.0", "3.60.1", "4.0.0+git"])
def test_another_triton_keeps_the_portable_kernel(monkeypatch, kernel, version):
    monkeypatch.setattr(triton, "__version__", version)
    assert not is_fast(kernel, *large(), causal=True)


@pytest.mark.slow
def test_gluon_is_not_imported_until_it_is_needed():
    code = (
        "import sys, torch; from tutorlib import kernels;"
        "from tutorlib.measure.fingerprint import signature; signature(kernels.attention);"
        "kernels.attention(*torch.ones(3, 1, 1, 4, 16));"
        "sys.exit('tutorlib.kernels.hopper.rings' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@known_triton
@pytest.mark.parametrize(
    "kernel, d, causal",
    [
        (kernels.attention, 64, False),
        (kernels.attention, 64, True),
        (kernels.attention, 128, False),
        (kernels.attention, 128, True),
        (kernels.attention, 256, True),
        (kernels.linear_attention, 96, True),
    ],
)
@pytest.mark.slow
def test_it_compiles_for_hopper_and_spills_nothing(kernel, d, causal):
    call = partial(kernel, *large(4096, d=d), causal=causal)
    used = resources_of(planned_launches(call, H100, fast=True)[-1], H100)
    assert used.shared <= H100.shared_per_block and not used.spilled
    assert all(word in used.ptx for word in ("wgmma", "cp.async.bulk.tensor", "setmaxnreg"))


@pytest.fixture
def three_sms(on_hopper, monkeypatch):
    """So that every block has many jobs, and the rings go round."""
    target = routing.target_for(torch.empty(0, device="cuda"))
    monkeypatch.setattr(routing, "_cuda_target", lambda _: replace(target, sms=3))


@pytest.mark.gpu
@causal_or_not
@pytest.mark.parametrize("d, plan", PLANS, ids=str)
def test_every_plan_over_many_jobs(three_sms, d, plan, causal):
    lengths = [(n, n) for n in (1, 64, 65, 128, 129, 192, 193, 383, 640, 1000)]
    for queries, keys in [*lengths, (130, 194), (200, 584), (64, 1024)]:
        q, k, v = inputs("cuda", queries, keys, d=d, batch=3, heads=3, kv_heads=1)
        out, lse = torch.full_like(q, torch.nan), q.new_empty(q.shape[:3], dtype=torch.float32)
        hopper.ATTENTION(q, k, v, out, lse, causal, 0.125, plan)
        scores = q.double() @ k.double().mT * 0.125
        if causal:
            seen = torch.ones_like(scores, dtype=torch.bool).tril(keys - queries)
            scores = scores.masked_fill(~seen, -torch.inf)
        assert_close(lse, scores.exp2().sum(-1).log2())
        assert_close(out, attention_reference(q, k, v, causal, scale=0.125 * 0.6931471805599453))


@pytest.mark.gpu
@causal_or_not
@pytest.mark.parametrize("d", [64, 128])
@pytest.mark.parametrize("plan", [GradientPlan(), GradientPlan(False, False, False)], ids=str)
def test_every_backward_plan_over_many_jobs(three_sms, monkeypatch, d, plan, causal):
    monkeypatch.setattr(hopper, "gradients_pay", lambda *_: True)
    monkeypatch.setattr(hopper, "GradientPlan", lambda: plan)
    lengths = [(n, n) for n in (64, 65, 128, 129, 383, 1000)]
    for queries, keys in [*lengths, (130, 195), (584, 200), (64, 1024)]:
        tensors = inputs("cuda", queries, keys, d=d, batch=2, heads=6, kv_heads=2)
        dout = torch.randn_like(tensors[0])
        found = gradients(kernels.attention, tensors, dout, causal=causal, deterministic=False)
        wide = [x.double() for x in tensors]
        expected = gradients(attention_reference, wide, dout, causal=causal)
        for result, wanted in zip(found, expected, strict=True):
            assert_close(result, wanted)


@pytest.mark.gpu
@pytest.mark.parametrize("n, d", [(1000, 128), (4096, 64)])
def test_only_the_rounding_of_dq_differs_between_runs(on_hopper, n, d):
    q, k, v = inputs("cuda", n, d=d, heads=32)
    assert hopper.gradients_pay(q, k, True)
    run = partial(gradients, kernels.attention, (q, k, v), q, causal=True, deterministic=False)
    (_, dq, dk, dv), neighbour = run(), torch.cuda.Stream()
    for _ in range(50):
        with torch.cuda.stream(neighbour):  # it disturbs the timing of the loads
            q.clone()
        _, again_dq, again_dk, again_dv = run()
        assert torch.equal(again_dk, dk) and torch.equal(again_dv, dv)
        assert_close(again_dq, dq.double())


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", [kernels.attention, kernels.linear_attention])
def test_nothing_is_written_beside_a_narrow_head_or_read_past_it(three_sms, kernel):
    whole = torch.full((3, 2, 4, 512, 128), torch.nan, device="cuda", dtype=torch.bfloat16)
    q, k, v = whole[..., :300, :72].normal_()
    reference = attention_reference if kernel is kernels.attention else linear_reference
    assert is_fast(kernel, *large(300, d=72, batch=16), causal=True)
    assert_close(kernel(q, k, v, causal=True), reference(q, k, v, True))


@pytest.mark.gpu
def test_a_trace_sees_the_portable_kernel(three_sms):
    q, k, v = (laid_out("contiguous", 1, 4, 128, 64, device="cuda") for _ in range(3))
    assert hopper.attention_pays(q, False, hopper.choose_plan(q, False))
    run = trace(kernels.attention, q, k, v)
    assert run.bytes_stored == q.nbytes
    assert_close(run.result, attention_reference(q, k, v))


@pytest.mark.parametrize(
    "name, version, why",
    [("A100 80GB", "3.6.0", "need a Hopper GPU"), ("H100", "3.99.0", "need Triton 3.6 or 3.8")],
)
def test_lesson_16_replays_where_the_fast_path_cannot_run(monkeypatch, capsys, name, version, why):
    monkeypatch.delenv(journal.RECORDING, raising=False)
    monkeypatch.setattr("tutorlib.measure.device.current_gpu", lambda: models.gpu(name))
    monkeypatch.setattr(triton, "__version__", version)
    lab = start("16_the_last_mile", hopper_only=True)
    assert not lab.live and lab.big == "meta" and lab.gpu.name == "H100"
    assert why in capsys.readouterr().out


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", [kernels.attention, kernels.linear_attention])
@pytest.mark.parametrize("n, d", [(1000, 128), (4096, 64)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_race_would_show_as_a_run_that_differs(either_path, kernel, n, d, dtype):
    tensors = inputs("cuda", n, d=d, heads=32, dtype=dtype)
    first, neighbour = kernel(*tensors, causal=True), torch.cuda.Stream()
    for _ in range(100):
        with torch.cuda.stream(neighbour):  # it disturbs the timing of the loads
            tensors[0].clone()
        assert torch.equal(first, kernel(*tensors, causal=True))
