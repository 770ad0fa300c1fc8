"""What `analyze` counts. test_pricing.py has what it then costs, and fusion."""

import copy
import functools
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
import transformers as hub
from support.blocks import BLOCKS, WrittenOutAttention
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from tutorlib import NeedsValues, analyze

X = torch.randn(8, 64)


def names(analysis):
    return [op.name for op in analysis.ops]


@pytest.mark.parametrize(
    "block, multiply_adds",
    [
        ("mlp", 128 * 256 + 256 * 64),
        ("conv", 32 * 32 * 16 * 3 * 9),
        ("residual", 2 * 32 * 32 * 64 * 64 * 9),
        ("attention", 4 * 16 * 128 * 128 + 2 * 4 * 16 * 16 * 32),
    ],
)
def test_the_four_blocks_have_the_flops_of_a_hand_count(block, multiply_adds):
    found = analyze(*BLOCKS[block]())
    assert found.matmul_flops == 2 * multiply_adds and not found.unknown_ops


def test_bytes_are_those_of_a_hand_count():
    image, weight = 4 * 64 * 32 * 32, 4 * 64 * 64 * 9
    by_name = {op.name: op.bytes for op in analyze(*BLOCKS["residual"]()).ops}
    assert by_name == {
        "convolution": 2 * image + weight,
        "batch_norm": 2 * image + 4 * 4 * 64,
        "relu": 2 * image,
        "add": 3 * image,
    }


@pytest.mark.parametrize(
    "fn, tensors",
    [
        (lambda x: x.T[2:].unsqueeze(0).expand(3, -1, -1).detach().float().to("cuda"), 0),
        (lambda x: x.reshape(4, -1).contiguous().chunk(2), 0),
        (lambda x: F.dropout(x, training=False), 0),
        (lambda x: x.T.reshape(-1), 2),
        (lambda x: x * x, 2),
        (lambda x: x[:4] * x[4:], 1.5),
        (lambda x: x + x[0].expand(8, 64), 2 + 1 / 8),
        (lambda x: x.half(), 1.5),
        (lambda x: x.zero_(), 1),
        (lambda x: x.add_(1), 2),
        (lambda x: x[:4].copy_(x[4:]), 1),
        (lambda x: F.dropout(x), 2.25),
        (lambda x: F.embedding(torch.tensor([1, 5]), x), 0.5 + 1 / 128),
        (lambda x: x.index_copy_(0, torch.tensor([1]), x[:1]), 0.25 + 1 / 256),
        (lambda x: F.rms_norm(x, (64,)), 2),
    ],
)
def test_views_are_free_and_each_byte_counts_once(fn, tensors):
    found = analyze(fn, X)
    assert found.bytes == tensors * X.nbytes and found.launches == bool(tensors)
    assert not found.unknown_ops and repr(found)


@pytest.mark.parametrize(
    "kv_heads, dtype", [(12, torch.float32), (12, torch.half), (2, torch.half)]
)
def test_fused_attention_shows_its_parts_and_moves_no_scores(kv_heads, dtype):
    q, k = torch.randn(1, 12, 64, 64, dtype=dtype), torch.randn(1, kv_heads, 64, 64, dtype=dtype)
    found = analyze(F.scaled_dot_product_attention, q, k, k.clone(), enable_gqa=True)
    assert names(found) == ["attention scores", "attention softmax", "attention values"]
    assert (found.matmul_flops, found.launches) == (12_582_912, 1)
    assert found.bytes == 2 * q.nbytes + 2 * k.nbytes
    causal = analyze(F.scaled_dot_product_attention, q, q, q, is_causal=True)
    assert causal.matmul_flops == 12_582_912 // 2


def test_attention_that_no_fused_kernel_takes_is_written_out():
    q, k = torch.randn(1, 12, 64, 64), torch.randn(1, 2, 64, 64)
    for inputs in ((q, k, k), (q[0].half(),) * 3):
        found = analyze(F.scaled_dot_product_attention, *inputs, enable_gqa=True)
        assert found.matmul_flops == 12_582_912 and names(found).count("bmm") == 2
        assert "softmax" in names(found) and not found.unknown_ops


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_multihead_attention_counts_the_same_in_every_grad_mode(mode, need_weights):
    model, x = nn.MultiheadAttention(128, 4, batch_first=True).eval(), torch.randn(1, 16, 128)
    usual = analyze(model, x, x, x, need_weights=need_weights)
    with mode():
        x = torch.randn(1, 16, 128)
        found = analyze(model, x, x, x, need_weights=need_weights)
    assert found.ops == usual.ops and any("softmax" in name for name in names(found))
    assert found.matmul_flops == analyze(WrittenOutAttention(), x).matmul_flops


def small(config, **more):
    return config(num_hidden_layers=2, **more)


TOKENS = torch.randint(1000, (2, 24))
REAL = {
    "ResNet-50": lambda: (hub.ResNetForImageClassification(hub.ResNetConfig(num_labels=1000)),
                          torch.randn(1, 3, 224, 224)),
    "BERT-base": lambda: (hub.BertModel(hub.BertConfig()), TOKENS),
    "GPT-2": lambda: (hub.GPT2LMHeadModel(hub.GPT2Config()), TOKENS),
    "Llama": lambda: (hub.LlamaForCausalLM(small(hub.LlamaConfig, num_key_value_heads=8)), TOKENS),
    "ViT": lambda: (hub.ViTModel(small(hub.ViTConfig)), torch.randn(1, 3, 224, 224)),
    "T5": lambda: (hub.T5EncoderModel(hub.T5Config(num_layers=2)), TOKENS),
}  # fmt: skip


def on_meta(name):
    with torch.device("meta"):
        return REAL[name]()


@pytest.mark.parametrize("name", REAL)
@pytest.mark.parametrize("training", [False, True])
def test_real_models_have_no_unknown_operator(name, training):
    model, x = on_meta(name)
    found = analyze(model.train(training), x)
    assert not found.unknown_ops and found.matmul_flops
    assert {op.module for op in found.ops} <= dict(model.named_modules()).keys()


def test_resnet_50_has_its_published_multiply_adds():
    assert analyze(*on_meta("ResNet-50")).matmul_flops / 2 == pytest.approx(4.1e9, rel=0.01)


@pytest.mark.parametrize("name", ["BERT-base", "GPT-2", "Llama"])
def test_padding_masks_a_loss_and_no_cache(name):
    model, tokens = on_meta(name)
    more = {} if name == "BERT-base" else {"labels": tokens, "use_cache": False}
    mask = torch.arange(24) < torch.tensor([[24], [20]])
    for given in ({}, {"attention_mask": mask.long()}):
        assert not analyze(model.eval(), input_ids=tokens, **given, **more).unknown_ops


def test_matmul_flops_agree_with_pytorchs_counter_on_odd_layers():
    model = nn.Sequential(
        nn.Conv2d(6, 12, (3, 5), stride=2, groups=3),
        nn.ConvTranspose2d(12, 4, 3, stride=2),
        nn.GroupNorm(2, 4),
        nn.Flatten(2),
        nn.Conv1d(4, 5, 4, dilation=2),
        nn.LazyLinear(7),
    )
    x = torch.randn(2, 6, 19, 23)
    with FlopCounterMode(display=False) as counter:
        model(x)
    found = analyze(model, x)
    assert found.matmul_flops == counter.get_total_flops() and not found.unknown_ops


@pytest.mark.slow
def test_seven_billion_parameters_on_the_meta_device():
    code = """
import resource, torch, transformers, tutorlib
with torch.device("meta"):
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig()).bfloat16().eval()
    tokens = torch.zeros(8, 4096, dtype=torch.long)
found = tutorlib.analyze(model, tokens)
print(found.matmul_flops, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
    flops, kib = map(int, subprocess.check_output([sys.executable, "-c", code]).split())
    weights = 32 * (4 * 4096**2 + 3 * 4096 * 11008) + 4096 * 32000
    assert flops == pytest.approx(8 * 4096 * (2 * weights + 32 * 2 * 4096**2), rel=1e-6)
    assert kib * 1024 < 2e9


class Forgetful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.seen, self.scale = nn.BatchNorm1d(64), [], torch.ones(64)
        self.register_buffer("calls", torch.zeros((), dtype=torch.long))

    def forward(self, x, fail=False):
        self.calls += 1
        self.seen.append(x)
        self.last = self.scale = self.norm(x).relu_() * self.scale + torch.randn(64)
        return x.mul_(2) if not fail else x @ x


@pytest.mark.parametrize("how", ["module", "method", "closure", "failing"])
def test_the_model_its_inputs_and_the_random_state_are_left_alone(how):
    model, x = Forgetful(), X.clone()
    state, attributes, rng = (
        copy.deepcopy(model.state_dict()),
        {**vars(model)},
        torch.get_rng_state(),
    )
    if how == "failing":
        with pytest.raises(RuntimeError, match="same reduction dim|cannot be multiplied"):
            analyze(model, x, fail=True)
    else:
        analyze({"module": model, "method": model.forward, "closure": lambda x: model(x)}[how], x)
    assert vars(model).keys() == attributes.keys() and model.seen == []
    assert all(getattr(model, name) is value for name, value in attributes.items())
    torch.testing.assert_close((model.state_dict(), x, torch.get_rng_state()), (state, X, rng))
    assert not nn.modules.module._global_forward_hooks and model(x).isfinite().all()


def test_no_stand_in_is_left_in_a_helper_or_a_cache():
    @functools.lru_cache(maxsize=4)
    def table(n):
        return torch.arange(n) + 1

    class Caching(nn.Module):
        def __init__(self):
            super().__init__()
            self.helper = SimpleNamespace(rows=[[]])

        def forward(self, x):
            self.helper.rows[0].append(x.exp())
            return self.helper.rows[0][0] * table(64)

    model = Caching()
    analyze(model, X)
    assert torch.equal(model(X), X.exp() * (torch.arange(64) + 1))
    elsewhere = []
    with pytest.warns(UserWarning, match="clear the cache"):
        analyze(lambda x: elsewhere.append(x.exp()), X)


def test_pytorchs_encoder_with_either_mask():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, batch_first=True), 2).eval()
    x, causal = torch.randn(4, 16, 32), nn.Transformer.generate_square_subsequent_mask(16)
    full = analyze(model, x).by_name()["attention scores"].flops
    padded = analyze(model, x, src_key_padding_mask=torch.zeros(4, 16, dtype=torch.bool))
    assert padded.by_name()["attention scores"].flops == full and not padded.unknown_ops
    assert analyze(model, x, mask=causal).by_name()["attention scores"].flops == full // 2
    assert torch.backends.mha.get_fastpath_enabled()


def test_a_recurrent_layer():
    found = analyze(nn.LSTM(64, 32, batch_first=True), torch.randn(3, 10, 64))
    assert found.matmul_flops == 2 * 30 * 4 * 32 * (64 + 32) and found.launches >= 20


def test_a_kv_cache_that_is_passed_in_does_not_grow():
    model = hub.GPT2LMHeadModel(hub.GPT2Config(n_layer=1, n_embd=24, n_head=2)).eval()
    cache = model(TOKENS, use_cache=True).past_key_values  # which holds a graph for autograd
    found = analyze(model, TOKENS[:, :1], past_key_values=cache)
    assert cache.get_seq_length() == 24
    assert found.by_name()["attention scores"].flops == 2 * 2 * 25 * 24


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x[x > 0],
        lambda x: x.nonzero(),
        lambda x: x.unique(),
        lambda x: x[: int(x.argmax())],
        lambda x: x.tolist(),
        lambda x: float(x.max()),
        lambda x: torch.equal(x, x + 1),
        lambda x: bool(torch.rand(()) < 0.5),
        lambda x: bool(torch.ones(8, 64).add_(x).any()),
    ],
)
@pytest.mark.slow
def test_control_flow_on_values_gets_a_clear_error(fn):
    with pytest.raises(NeedsValues, match="depends on what a tensor holds"):
        analyze(fn, X)


def test_a_branch_on_a_mask_or_a_constant_is_followed():
    def fn(x, mask):
        positions = torch.arange(8, device=x.device)
        positions[4:] = 0
        assert positions.tolist() == [0, 1, 2, 3, 0, 0, 0, 0]
        return x if mask.all() else x[: int(mask.sum())].exp()

    assert "exp" not in names(analyze(fn, X, torch.ones(8, dtype=torch.bool)))
    assert analyze(fn, X, torch.arange(8) < 3).by_name()["exp"].flops == 3 * 64


def test_an_operator_with_no_rule_is_listed_and_shown():
    @torch.library.custom_op("analysed::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    twice.register_fake(torch.empty_like)
    found = analyze(lambda x: torch.fft.fft(twice(x)).abs(), X)
    assert found.unknown_ops == ["analysed::twice", "fft_r2c"]
    assert found.in_doubt == pytest.approx(1 - found.ops[-1].latency_s / found.latency_s)
    assert found.ops[0].bytes == 2 * X.nbytes and found.ops[0].latency_s > 0
    for shown in (repr(found), found._repr_html_()):
        assert "No cost rule for: analysed::twice, fft_r2c" in shown
        assert f"{found.in_doubt:.0%} of the latency is in doubt" in shown


def test_a_compiled_model_is_counted_as_eager_pytorch_runs_it():
    model, x = BLOCKS["mlp"]()
    assert analyze(torch.compile(model), x).ops == analyze(model, x).ops


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda: analyze(X), TypeError, "a module or a function"),
        (lambda: analyze(nn.ReLU, X), TypeError, "a module or a function"),
        (lambda: analyze(torch.relu, X, gpu="H1000"), ValueError, "H1000.*KPU T256"),
        (lambda: analyze(torch.relu, X, measure=True), ValueError, "must be on a GPU"),
        (lambda: analyze(nn.Linear(64, 8).half(), X), TypeError, "float32 and torch.float16"),
        (lambda: analyze(nn.LazyLinear(8), X), ValueError, "Run the model once"),
        (lambda: analyze(torch.vmap(torch.relu), X), NotImplementedError, "vmap"),
        (lambda: analyze(torch.relu, X.to_sparse()), TypeError, "dense"),
        (lambda: analyze(lambda x: x.sum().backward(), X), NotImplementedError, "forward pass"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.gpu
def test_on_a_gpu_it_counts_the_same_and_measures_without_changing_the_model():
    model, x = BLOCKS["residual"]()
    on_cpu = analyze(model.train(), x)
    state = copy.deepcopy(model.cuda().state_dict())
    start = time.monotonic()
    found = analyze(model, x.cuda(), measure=True)
    assert found.ops == on_cpu.ops and time.monotonic() - start > 2
    assert found.measured.joules > 0 and "measured here" in repr(found)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)


@pytest.mark.gpu
def test_the_launches_are_those_that_the_profiler_sees():
    model, x = (part.cuda() for part in BLOCKS["attention"]())
    with torch.no_grad(), torch.profiler.profile(acc_events=True) as profile:
        model(x)
        torch.cuda.synchronize()
    launched = [e for e in profile.events() if e.name.startswith("aten::") and e.kernels]
    assert len(launched) == analyze(model, x).launches
