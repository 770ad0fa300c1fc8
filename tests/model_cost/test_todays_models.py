"""Autocast, optimizers, experts, custom kernels and current architectures are all counted."""

import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import triton
from support.architectures import ARCHITECTURES, built
from torch import nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from tutorlib import CannotAnalyze, NeedsValues, analyze, analyze_step, kernels, set_cost
from tutorlib.model_cost import autocast, custom

BF16 = torch.bfloat16


def empty(*shape, dtype=BF16):
    return torch.empty(shape, device="meta", dtype=dtype)


@pytest.fixture(autouse=True)
def no_costs_left_over(monkeypatch):
    monkeypatch.setattr(custom, "_costs", {})


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_no_architecture_has_an_unknown_operator(name):
    model, given = built(name)
    forward = analyze(model.eval(), **given)
    step = analyze_step(model.train().float(), **given, autocast=BF16)
    assert not forward.unknown_ops and not step.unknown_ops
    assert 2.8 < step.matmul_flops / forward.matmul_flops < 3.3
    assert {op.module for op in step.ops} <= dict(model.named_modules()).keys()


@pytest.mark.parametrize("name", ["Llama", "Mistral", "Mixtral"])
def test_generating_reads_a_cache_that_grows(name):
    model, given = built(name)
    prompt = given["input_ids"][:1, :8]
    found = analyze(model.eval().generate, prompt, max_new_tokens=3, eos_token_id=None)
    scores = [op.flops for op in found.ops if op.name == "attention scores"][2::2]
    assert scores == [2 * 128 * keys for keys in (9, 10)] and not found.unknown_ops
    with pytest.raises(NeedsValues, match="eos_token_id=None"):
        analyze(model.generate, prompt, max_new_tokens=3)


@pytest.mark.parametrize("tokens, experts", [(1, 2), (2, 4), (96, 8)])
@pytest.mark.parametrize("dtype", [BF16, torch.float32])
def test_tokens_read_only_the_experts_that_they_can_be_routed_to(tokens, experts, dtype):
    model, given = built("Mixtral", num_hidden_layers=1)
    found = analyze(model.eval().to(dtype), given["input_ids"][:1, :tokens]).by_name()["grouped_mm"]
    weights, rows = 3 * 128 * 256, 2 * tokens
    assert found.flops == 2 * rows * weights
    assert found.bytes == (experts * weights + rows * (2 * 128 + 3 * 256)) * dtype.itemsize + 2 * 32


@pytest.mark.parametrize("device", ["cuda", "cpu", "the input's"])
@pytest.mark.parametrize("where", ["inside", "round the call"])
def test_autocast_is_the_gpus_whichever_device_it_names(device, where):
    layer, x = nn.Linear(64, 32), torch.randn(8, 64)

    def inside(x):
        with torch.autocast(x.device.type if device == "the input's" else device, BF16):
            assert layer(x).dtype == BF16 and layer(x).softmax(-1).dtype == torch.float32

    if where == "inside":
        found = analyze(inside, x)
        assert [op.name for op in found.ops].count("cast") == 2 + 2 + 1  # the weights only once
    else:
        with torch.autocast("cpu", BF16):
            found = analyze(layer, x)
            assert torch.is_autocast_enabled("cpu")
    assert {step.precision for step in found.program.steps if step.kind == "matmul"} == {"bf16"}
    assert not torch.is_autocast_enabled("cuda") and layer(x).dtype == torch.float32


def test_autocasts_lists_are_those_of_pytorch():
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()
    for macro, ours in {
        "LOWER_PRECISION_FP": autocast.IN_16_BITS,
        "FP32": autocast.IN_FP32,
        "FP32_SET_OPT_DTYPE": autocast.WITH_AN_FP32_RESULT,
        "PROMOTE": autocast.IN_THE_WIDEST,
    }.items():
        listed = header.split(f"#define AT_FORALL_{macro}(_)")[1].split("\n\n")[0]
        assert set(ours) == set(re.findall(r" _\((\w+)", listed))


@pytest.mark.parametrize(
    "options, trips", [({"foreach": False}, 20), ({"foreach": True}, 20), ({"fused": True}, 7)]
)
def test_an_optimizers_step_moves_the_weights_and_their_state(options, trips):
    weight = nn.Parameter(torch.ones(256, 256))
    weight.grad = torch.ones_like(weight)
    optimizer = torch.optim.AdamW([weight], **options)
    optimizer.step()
    before = weight.clone()
    assert analyze(optimizer.step).bytes / weight.nbytes == pytest.approx(trips, abs=1e-3)
    assert torch.equal(weight, before) and optimizer.state[weight]["step"] == 1


def test_an_fp8_matmul_is_about_twice_as_fast_where_the_card_has_it():
    def in_fp8(a, b, scale):
        return torch._scaled_mm(a, b.T, scale, scale, out_dtype=BF16)

    a, a8 = empty(8192, 8192), empty(8192, 8192, dtype=torch.float8_e4m3fn)
    wide, narrow = analyze(F.linear, a, a), analyze(in_fp8, a8, a8, empty(dtype=torch.float32))
    assert narrow.matmul_flops == wide.matmul_flops == 2 * 8192**3
    assert wide.latency_s / narrow.latency_s == pytest.approx(2, rel=0.05)
    assert wide.on("A100 80GB").latency_s == pytest.approx(narrow.on("A100 80GB").latency_s)


@pytest.mark.parametrize("made", ["before", "inside"])
def test_flex_attention_skips_the_blocks_that_its_mask_hides(made):
    def causal():
        return create_block_mask(lambda b, h, q, k: q >= k, None, None, 512, 512, device="cpu")

    q = torch.randn(1, 2, 512, 16)
    whole = analyze(flex_attention, q, q, q)
    assert whole.matmul_flops == analyze(F.scaled_dot_product_attention, q, q, q).matmul_flops
    mask = causal() if made == "before" else None
    found = analyze(lambda q: flex_attention(q, q, q, block_mask=mask or causal()), q)
    assert found.matmul_flops == whole.matmul_flops * 10 // 16 and not found.unknown_ops


class Packing(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(8, 16)

    def forward(self, x, lengths):
        packed = pack_padded_sequence(x, lengths.cpu(), enforce_sorted=False)
        return pad_packed_sequence(self.lstm(packed)[0])[0].sum()


def test_a_packed_sequence_counts_by_its_real_steps():
    model, x, lengths = Packing(), torch.randn(6, 3, 8), torch.tensor([6, 4, 1])
    flops = 11 * 2 * 4 * 16 * (8 + 16)
    assert analyze(model.lstm, pack_padded_sequence(x, lengths)).matmul_flops == flops
    assert analyze(model, x, lengths).matmul_flops == flops
    step = analyze_step(model, x, lengths)
    assert step.matmul_flops == 3 * flops and not step.unknown_ops


@torch.library.custom_op("analysed::shapeless", mutates_args=())
def shapeless(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


class Doing(nn.Module):
    def __init__(self, fn):
        super().__init__()
        self.fn = fn

    def forward(self, x):
        return self.fn(x)


@pytest.mark.parametrize(
    "fn, way_round",
    [
        (shapeless, "register_fake"),
        (torch.vmap(torch.relu), "with a batch axis"),
        (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), "Analyse the"),
        (lambda x: x.to_sparse(), "Analyse the"),
        (lambda x: x[x > 0], "Analyse the parts"),
    ],
)
def test_what_cannot_be_followed_names_its_module_and_a_way_round(fn, way_round):
    model = nn.Sequential(nn.ReLU(), nn.Sequential(Doing(fn)))
    with pytest.raises(CannotAnalyze, match=rf"(?s)1\.0.*{way_round}"):
        analyze(model, torch.randn(4, 4))


Q, KV, X = empty(2, 8, 512, 64), empty(2, 2, 512, 64), empty(512, 1024)
SQUARE = X.new_empty(1536, 1536)  # for widened tiles
SCORES = 2 * Q.numel() * 512


@pytest.mark.parametrize(
    "call, matmul_flops, moved",
    [
        (lambda: kernels.transpose(X), 0, 2 * X.nbytes),
        (lambda: kernels.softmax(X), 0, 2 * X.nbytes),
        (lambda: kernels.add_layer_norm(X, X.clone(), X[0], X[1]), 0, 5 * X.nbytes + 4096),
        (lambda: kernels.matmul(X, X[:128].T), 2 * X.numel() * 128, X.nbytes * 11 // 8),
        (lambda: kernels.matmul(SQUARE, SQUARE.clone()), 2 * 1536**3, 5 * SQUARE.nbytes),
        (lambda: kernels.attention(Q, KV, KV), 2 * SCORES, 2 * Q.nbytes + KV.nbytes),
        (lambda: kernels.attention(Q, KV, KV, causal=True), SCORES, 2 * Q.nbytes + KV.nbytes),
        (lambda: kernels.decode_attention(Q[:, :, :1], KV, KV), SCORES // 256, None),
        (lambda: kernels.linear_attention(Q, KV, KV), 2 * (Q.numel() + KV.numel()) * 64, None),
        (lambda: kernels.quantized_matmul(X[:4], PACKED), 2 * 4 * X.numel(), None),
    ],
)
def test_the_courses_kernels_are_priced(call, matmul_flops, moved):
    found = analyze(call)
    assert not found.unknown_ops and found.matmul_flops == matmul_flops
    assert found.bytes == moved if moved else found.bytes


PACKED = kernels.quantize(X)


def test_training_through_the_courses_kernels():
    def attend(x):
        x = x.unflatten(2, (4, 64)).transpose(1, 2)
        return kernels.softmax(kernels.attention(x, x.float(), x)).sum()

    model = nn.Sequential(nn.Linear(256, 256, device="meta"), Doing(attend))
    step = analyze_step(model, empty(2, 128, 256, dtype=torch.float32), autocast=BF16)
    assert not step.unknown_ops
    assert sum(op.flops for op in step.ops if op.kind == "attention") == 9 * 2 * 2 * 128**2 * 256


@triton.jit
def softmax_kernel(x_ptr, out_ptr, n):
    pass


@torch.library.custom_op("analysed::project", mutates_args=())
def project(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return x @ weight


project.register_fake(lambda x, weight: x @ weight)


def test_a_user_gives_a_cost_for_an_operator_and_a_kernel():
    def model(x, weight):
        softmax_kernel[(1,)](x, torch.empty_like(x), x.numel())  # named like one of the course's
        return project(x, weight)

    given = X, empty(1024, 1024)
    assert analyze(model, *given).unknown_ops == ["softmax_kernel", "analysed::project"]
    set_cost(softmax_kernel, flops=lambda n: 5 * n, bytes=lambda x_ptr: 3 * x_ptr.nbytes)
    set_cost(project, flops=lambda x, weight: 2 * len(x) * weight.numel(), like="matmul")
    (kernel, operator) = analyze(model, *given).ops
    assert (kernel.flops, kernel.bytes) == (5 * X.numel(), 3 * X.nbytes)
    assert operator.latency_s == analyze(torch.mm, *given).latency_s


@pytest.mark.parametrize(
    "target, cost, error, words",
    [
        (len, {"flops": 1}, TypeError, "a custom operator, a Triton kernel"),
        (project, {"flops": -1}, ValueError, "flops of analysed::project must be a number"),
        (project, {"flops": 1, "like": "gemm"}, ValueError, "like must be one of"),
        (project, {"flops": lambda y: 1}, TypeError, "ask for `y`, but it has only x, weight"),
        (project, {"flops": 1, "bytes": lambda x: x}, ValueError, "bytes of analysed::project"),
    ],
)
def test_a_bad_cost_is_refused(target, cost, error, words):
    with pytest.raises(error, match=words):
        set_cost(target, **cost)
        analyze(project, X, empty(1024, 8))
