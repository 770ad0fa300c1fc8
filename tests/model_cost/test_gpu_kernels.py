"""What a GPU's own kernels add to a step: scratch memory, layouts, and SMs that are left idle."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tutorlib import analyze, analyze_step
from tutorlib.model_cost.capture import capture
from tutorlib.model_cost.fitting import hardware
from tutorlib.model_cost.microbenchmarks import microbenchmarks
from tutorlib.model_cost.pricing import leader
from tutorlib.model_cost.steps import Program
from tutorlib.models.units import MIB

BF16 = torch.bfloat16
SDPA = F.scaled_dot_product_attention


def meta(*shape, dtype=BF16):
    return torch.empty(shape, dtype=dtype, device="meta")


def scratch(fn, *inputs):
    return max(step.scratch for step in capture(fn, inputs, {}).steps)


# Each with the MiB that it allocated and freed again on an H100.
SCRATCH = {
    "sum of columns": (partial(torch.sum, dim=0), [(8192, 512)], 32),
    "sum of many columns": (partial(torch.sum, dim=0), [(12_608, 1536)], 132),
    "sum of rows": (partial(torch.sum, dim=-1), [(8192, 512)], 0),
    "window": (partial(F.conv2d, padding=1), [(256, 64, 48, 48), (64, 64, 3, 3)], 144),
    "1 × 1 with a stride": (partial(F.conv2d, stride=2), [(64, 192, 48, 48), (384, 192, 1, 1)], 81),
    "1 × 1": (F.conv2d, [(64, 192, 48, 48), (48, 192, 1, 1)], 0),
}


@pytest.mark.parametrize("name", SCRATCH)
def test_scratch_memory(name):
    fn, shapes, mib = SCRATCH[name]
    assert scratch(fn, *(meta(*shape) for shape in shapes)) // MIB == mib


@pytest.mark.gpu
@pytest.mark.parametrize("name", SCRATCH)
def test_scratch_memory_on_a_gpu(on_hopper, name):
    fn, shapes, mib = SCRATCH[name]
    inputs = [torch.randn(shape, dtype=BF16, device="cuda") for shape in shapes]
    fn(*inputs)
    torch.cuda.reset_peak_memory_stats()
    out = fn(*inputs)
    freed = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    assert out.is_cuda and freed / MIB == pytest.approx(mib, rel=0.15, abs=4)


def test_channels_last_needs_no_copies():
    x = meta(256, 64, 48, 48).contiguous(memory_format=torch.channels_last)
    assert not scratch(F.conv2d, x, meta(64, 64, 3, 3))


class Attending(nn.Module):
    def forward(self, x):
        return SDPA(x, x, x)


@pytest.mark.parametrize(
    "layer",
    [partial(nn.RMSNorm, 64), Attending, partial(nn.GRU, 64, 64)],
    ids=["rms", "sdpa", "gru"],
)
def test_an_operator_that_runs_whole_holds_nothing_before_its_turn(layer):
    with torch.device("meta"):
        model = nn.Sequential(nn.Linear(64, 64), layer())
    x = meta(*(8, 4, 1024, 64)[isinstance(model[1], nn.GRU) :], dtype=torch.float32)
    step = analyze_step(model, x, loss=lambda out: out[0].sum())
    assert sum(held[0] for held in step.held.timeline.values()) < 2.5 * x.nbytes


@pytest.mark.parametrize("dtype, by_token", [(torch.float32, True), (BF16, False)])
def test_the_layout_of_attentions_output(dtype, by_token):
    def merged(q):
        return SDPA(q, q, q).transpose(1, 2).contiguous()

    names = [op.name for op in analyze(merged, meta(2, 4, 128, 64, dtype=dtype)).ops]
    assert ("copy" not in names) == by_token


def test_batch_norm_of_few_channels_leaves_sms_idle_unless_they_are_last():
    def norm(channels, layout=torch.contiguous_format):
        x = meta(64, channels, 128, 128).contiguous(memory_format=layout)
        return analyze(partial(F.batch_norm, training=True), x, None, None)

    few, more, last = norm(16), norm(128), torch.channels_last
    assert few.latency_s == pytest.approx(more.latency_s) and few.energy_j < more.energy_j / 2
    assert norm(16, last).latency_s < norm(128, last).latency_s / 4


def test_each_microbenchmark_is_one_kernel_whose_variant_has_constants():
    fitted = hardware("H100").efficiency
    for bench in microbenchmarks():
        (kernel,) = Program(bench.steps(), frozenset()).kernels()
        assert f"{leader(kernel).kind}, {leader(kernel).variant}".rstrip(", ") in fitted, bench


@pytest.mark.parametrize("rows, warned", [(8, True), (2**20, False)])
def test_a_step_of_short_kernels_says_that_python_may_be_the_limit(rows, warned):
    step = analyze_step(nn.Linear(512, 512), meta(rows, 512, dtype=torch.float32), loss=torch.sum)
    assert ("An eager run may be slower" in repr(step)) == warned
