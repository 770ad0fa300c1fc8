"""`analyze_step`: a step's memory by hand counts, what changes it, and what it leaves alone."""

import copy
import random
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.architectures import built
from torch import nn
from torch.utils.checkpoint import checkpoint

from tutorlib import CannotAnalyze, analyze, analyze_step, models, views
from tutorlib.model_cost.fitting import hardware
from tutorlib.model_cost.step_analysis import MARGIN

BF16, WIDTH, DEPTH = torch.bfloat16, 512, 6
WEIGHTS = DEPTH * 4 * WIDTH**2  # bytes
SGD = partial(torch.optim.SGD, lr=0.1)


def layers():
    def layer():
        return nn.Sequential(nn.Linear(WIDTH, WIDTH, bias=False, device="meta"), nn.GELU())

    return nn.Sequential(*(layer() for _ in range(DEPTH)))


def rows(n):
    return torch.empty(n, WIDTH, device="meta")


def step_of(model, x, **options):
    return analyze_step(model, x, **{"loss": torch.sum} | options)


def saved(step):
    """As the backward pass begins, less the loss itself."""
    first = next(n for n, op in enumerate(step.ops) if op.phase == "backward")
    return step.held.timeline["saved activations"][first] - 512


def test_the_phases_and_the_modules_of_a_step():
    step = step_of(layers(), rows(64))
    phases, a_matmul = step.by_phase(), 2 * 64 * WIDTH**2
    assert list(phases) == ["forward", "loss", "backward", "optimizer"]
    assert phases["forward"].matmul_flops == DEPTH * a_matmul
    assert phases["backward"].matmul_flops == (2 * DEPTH - 1) * a_matmul  # none for the input
    assert [step.by_module()[name].matmul_flops // a_matmul for name in "015"] == [2, 3, 3]
    assert {op.module for op in step.ops if op.phase == "optimizer"} == {f"{n}.0" for n in range(6)}
    assert sum(cost.energy_j for cost in phases.values()) == pytest.approx(step.energy_j)


def test_a_step_that_is_bound_by_its_activations():
    x = rows(65_536)
    step = step_of(layers(), x)
    assert saved(step) == 2 * DEPTH * x.nbytes  # each matmul's input, and each gelu's
    assert (step.peak_op.phase, step.peak_op.module) == ("backward", "5.0")
    assert step.memory == {
        "weights": WEIGHTS,
        "gradients": WEIGHTS // DEPTH,
        "optimizer state": 2 * WEIGHTS,
        "saved activations": (2 * DEPTH - 1) * x.nbytes + 512,
        "temporaries": 2 * x.nbytes + 512,  # the gradients that come and go
    }
    by_module = step.memory_by_module()
    assert by_module["2"]["saved activations"] == 2 * x.nbytes
    assert sum(sum(held.values()) for held in by_module.values()) == step.peak_bytes


@pytest.mark.parametrize(
    "optimizer, copies, trips",
    [
        (SGD, 2, 3),
        (partial(SGD, momentum=0.9), 3, 8),
        (partial(SGD, momentum=0.9, fused=True), 3, 5),
        (torch.optim.Adam, 5, 18),
        (torch.optim.AdamW, 5, 20),
        (partial(torch.optim.AdamW, foreach=False), 4 + 3 / DEPTH, 20),
        (partial(torch.optim.AdamW, fused=True), 4, 7),
    ],
)
def test_a_step_that_is_bound_by_its_optimizer(optimizer, copies, trips):
    step = step_of(layers(), rows(1), optimizer=optimizer)
    assert step.peak_bytes / WEIGHTS == pytest.approx(copies, abs=0.01)
    assert step.by_phase()["optimizer"].bytes / WEIGHTS == pytest.approx(trips, abs=0.01)
    assert not step.unknown_ops


def test_autocast_halves_activations_and_keeps_each_weights_cast():
    x = rows(4096)
    casts = WEIGHTS // DEPTH // 2 * (DEPTH - 1)  # the first layer needs no gradient for its input
    assert saved(step_of(layers(), x, autocast=BF16)) == x.nbytes + DEPTH * x.nbytes + casts


def test_a_weight_that_is_used_twice_is_cast_once_and_held_once():
    model = layers()
    for layer in model:
        layer[0].weight = model[0][0].weight
    step = step_of(model, rows(1), autocast=BF16, optimizer=SGD)
    assert sum(op.name == "cast" and op.phase == "forward" for op in step.ops) == 2  # and the input
    plain = step_of(model, rows(1), optimizer=SGD)
    assert plain.peak_bytes / (WEIGHTS / DEPTH) == pytest.approx(3, abs=0.05)  # summed in place


def test_frozen_weights_have_no_gradients_and_what_precedes_them_saves_nothing():
    model, x = layers(), rows(4096)
    model[:4].requires_grad_(False)
    step = step_of(model, x)
    assert saved(step) == (1 + 2 * 2) * x.nbytes
    assert step.memory["optimizer state"] == 2 * WEIGHTS * 2 // DEPTH


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("autocast", [None, BF16])
def test_a_checkpoint_saves_only_its_input_and_runs_forward_again(reentrant, autocast):
    model, x = layers(), rows(4096)
    for layer in model[1:]:
        layer.forward = partial(checkpoint, layer.forward, use_reentrant=reentrant)
    step, plain = (step_of(each, x, autocast=autocast) for each in (model, layers()))
    an_activation = x.nbytes // (2 if autocast else 1)
    assert saved(step) == x.nbytes + (DEPTH + bool(autocast)) * an_activation
    assert step.matmul_flops - plain.matmul_flops == (DEPTH - 1) * 2 * 4096 * WIDTH**2
    assert len({s.precision for s in step.program.steps if s.kind == "matmul"}) == 1


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Parameter(torch.empty(3, 2, 8, 2048, 64, device="meta", dtype=BF16))

    def forward(self, _):
        return F.scaled_dot_product_attention(*self.qkv)


def test_fused_attention_saves_its_output_and_a_number_for_each_query():
    model = Attending()
    step = step_of(model, None)
    assert saved(step) == model.qkv[0].nbytes + 2 * 8 * 2048 * 4
    assert step.by_phase()["backward"].matmul_flops == 2.5 * step.by_phase()["forward"].matmul_flops


def test_channels_last_is_kept_through_both_passes():
    model = nn.Sequential(nn.Conv2d(8, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 8, 3))
    x = torch.randn(4, 8, 16, 16).to(memory_format=torch.channels_last)
    step = step_of(model.to(memory_format=torch.channels_last), x, loss=lambda y: y.square().sum())
    kinds = "convolution", "batch norm"
    assert all("channels last" in s.variant for s in step.program.steps if s.kind in kinds)


def test_a_batch_that_is_cut_from_a_data_set_counts_as_itself():
    whole = rows(10**6)
    assert step_of(layers(), whole[:64]).peak_bytes == step_of(layers(), rows(64)).peak_bytes


def with_room(nbytes):
    return models.Hardware(**vars(hardware("H100")) | {"memory": nbytes + MARGIN})


def test_it_fits_up_to_the_margin():
    step = step_of(layers(), rows(4096))
    assert step.on(with_room(step.peak_bytes)).fits and step.remedies == []
    assert not step.on(with_room(step.peak_bytes - 1)).fits
    assert "1.5 GiB is left for the CUDA context" in repr(step)
    assert step.fused().peak_op == step.peak_op and "<img" in step._repr_html_()


def test_each_remedy_is_what_the_changed_model_gives():
    options = {"loss": lambda y: y.square().mean(), "optimizer": SGD}
    step = step_of(layers(), rows(4096), **options, gpu=with_room(80 * 2**20))
    mixed, halved, recomputed, smaller = step.remedies
    assert (
        mixed.step.peak_bytes == step_of(layers(), rows(4096), **options, autocast=BF16).peak_bytes
    )
    in_bf16 = step_of(layers().bfloat16(), rows(4096).bfloat16(), **options)
    assert halved.step.peak_bytes == in_bf16.peak_bytes and halved.fits and halved.slowdown < 0.5
    assert recomputed.step.peak_bytes < step.peak_bytes and 1.2 < recomputed.slowdown < 1.4
    batch = smaller.changes["batch"]
    at_the_edge = [step_of(layers(), rows(n), **options).peak_bytes for n in (batch, batch + 1)]
    assert at_the_edge[0] <= step.room < at_the_edge[1] and smaller.fits
    assert f"a batch of {batch}" in repr(step)


def test_labels_that_the_loss_holds_are_cut_with_the_batch():
    labels = torch.zeros(64, dtype=torch.long)
    step = step_of(layers(), rows(64), loss=lambda y: F.cross_entropy(y, labels))
    assert step.changed(batch=16).matmul_flops * 4 == step.matmul_flops


def test_remedies_are_put_together_if_none_is_enough_and_may_all_fail():
    model, given = built("Llama")
    step = analyze_step(model.float(), **given)
    least = step.changed(dtype=BF16, checkpointing=True, batch=1).peak_bytes
    assert [r.name for r in step.on(with_room(least)).remedies if r.fits][0].startswith("bf16 w")
    assert "No change of precision" in views.remedies(step.on(with_room(1000))).text
    assert step.on(with_room(1000)).on("T4").fits and not model.is_gradient_checkpointing


def test_layers_that_work_in_place_can_be_checkpointed():
    pairs = ((nn.Linear(WIDTH, WIDTH, device="meta"), nn.ReLU(inplace=True)) for _ in range(16))
    step = step_of(nn.Sequential(*(layer for pair in pairs for layer in pair)), rows(65_536))
    assert step.changed(checkpointing=True).peak_bytes < 0.7 * step.peak_bytes


def test_an_empty_batch_costs_no_matmul():
    assert step_of(nn.Sequential(layers(), nn.RMSNorm(WIDTH)), rows(0)).matmul_flops == 0


def test_a_sparse_gradient_and_a_loss_that_reads_its_lengths_get_our_own_error():
    def ctc(y):
        return F.ctc_loss(y[:, None], torch.ones(1, 2, dtype=torch.long), [4], [2])

    for sparse, loss in ((True, torch.sum), (False, ctc)):
        with pytest.raises(CannotAnalyze, match="Analyse the other parts"):
            step_of(nn.Embedding(9, 4, sparse=sparse), torch.arange(4), loss=loss)


def test_a_remedy_that_cannot_be_tried_says_why():
    step = step_of(nn.Linear(WIDTH, WIDTH), rows(64), gpu=with_room(1000))
    assert "Could not be tried: checkpointing. The model has no ModuleList" in repr(step)


class Restless(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 8))

    def forward(self, x, fail=False):
        self.last = self.net(x) * random.random() * np.random.rand() * torch.rand(())
        return self.last @ x if fail else self.last.sum()


@pytest.mark.parametrize("how", ["plainly", "changed", "failing"])
def test_the_model_its_gradients_and_the_random_states_are_left_alone(how):
    model, x = Restless(), torch.randn(4, 8, requires_grad=True)
    model.net(x.detach()).sum().backward()

    def everything():
        gradients = [weight.grad for weight in model.parameters()]
        draws = torch.get_rng_state(), np.random.get_state()[1:3], random.getstate()[1]
        return copy.deepcopy((model.state_dict(), gradients, draws))

    before, weights = everything(), list(model.parameters())
    if how == "failing":
        with pytest.raises(RuntimeError, match="reduction dim|cannot be multiplied"):
            analyze_step(model, x, fail=True, autocast=BF16)
    else:
        step = analyze_step(model, x, autocast=BF16)
        assert how == "plainly" or step.changed(checkpointing=True, dtype=BF16, batch=2).fits
    torch.testing.assert_close(everything(), before, rtol=0, atol=0)
    assert list(map(id, model.parameters())) == list(map(id, weights)) and x.grad is None
    assert not hasattr(model, "last") and "forward" not in vars(model.net)
    assert model(x).dtype == torch.float32


def test_the_forward_phase_is_what_analyze_counts():
    model, given = built("Llama")
    forward = analyze_step(model, **given).by_phase()["forward"]
    assert vars(forward) == {name: getattr(analyze(model, **given), name) for name in vars(forward)}


@pytest.mark.parametrize(
    "model, options, error, words",
    [
        (torch.relu, {}, TypeError, "takes a module"),
        (nn.ReLU(), {}, ValueError, "nothing to train"),
        (nn.LazyLinear(4), {}, ValueError, "Run the model once"),
        (layers(), {"loss": None}, ValueError, r"a tensor of \(2, 512\). Pass loss="),
        (layers(), {"loss": 3}, TypeError, "loss is a function"),
        (layers(), {"loss": lambda y: y.sum().detach()}, ValueError, "depends on no weight"),
        (layers(), {"optimizer": SGD(layers().parameters())}, TypeError, "a class, or a function"),
        (layers(), {"optimizer": list}, TypeError, "must make an Optimizer"),
        (layers(), {"autocast": True}, ValueError, "autocast is torch.bfloat16"),
        (layers(), {"measure": True}, ValueError, "must be on a GPU"),
    ],
)
def test_refusals(model, options, error, words):
    with pytest.raises(error, match=words):
        step_of(model, rows(2), **options)


@pytest.mark.parametrize("change", [{"batch": 0}, {"batch": 3}, {"dtype": "bf16"}, {"length": 4}])
def test_a_bad_change_is_refused(change):
    with pytest.raises((TypeError, ValueError), match=next(iter(change))):
        step_of(layers(), rows(2)).changed(**change)


@pytest.mark.slow
def test_seven_billion_weights_take_little_memory():
    code = """
import resource, torch, transformers, tutorlib
with torch.device("meta"):
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig())
tokens = torch.zeros(1, 512, dtype=torch.long)
step = tutorlib.analyze_step(model, tokens, labels=tokens)
weights = sum(x.numel() for x in model.parameters())
print(step.peak_bytes / weights, step.fits, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
    a_weight, fits, kib = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert float(a_weight) == pytest.approx(20, rel=1e-3) and fits == "False"
    assert int(kib) * 1024 < 2e9


@pytest.mark.gpu
def test_on_a_gpu_it_counts_the_same_and_measures_the_peak():
    model, x = layers().to_empty(device="cuda"), torch.randn(65_536, WIDTH, device="cuda")
    for weight in model.parameters():
        nn.init.normal_(weight, std=WIDTH**-0.5)
    before = copy.deepcopy(model.state_dict())
    step = step_of(model, x, measure=True)
    assert step.ops == step_of(layers(), rows(65_536)).ops and "Peak: " in repr(step)
    assert step.peak_bytes == pytest.approx(step.measured.peak_bytes, rel=0.05)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
