import itertools
import math
import re
from functools import partial
from xml.etree import ElementTree

import pytest
import torch
from matplotlib.axes import Axes
from support.blocks import BLOCKS
from support.lessons import Lesson
from support.numerics import assert_close, attention_reference, skip_unless_it_fits
from support.panels import move
from support.repeats import each_card

import tutorlib
from tutorlib import kernels, models, views, widgets
from tutorlib.measure import journal
from tutorlib.models.units import pretty
from tutorlib.runtime.resources import resources


@pytest.fixture(autouse=True)
def as_a_learner(monkeypatch):
    monkeypatch.delenv(journal.MODE)


@pytest.fixture
def lesson_attention():
    return Lesson("09", "fold", "attention_kernel", "SIDE", "attention")["attention"]


def test_the_sector_widget():
    panel = widgets.sectors()
    assert "5 sectors in 2 lines" in move(panel, stride=1, offset=1)
    assert "(6.2%)" in move(panel, stride=16, width=2)


def test_the_bank_widget():
    panel = widgets.banks()
    assert move(panel, stride=32).startswith("32 wavefronts")
    assert move(panel, padding=2).startswith("2 wavefronts")
    assert move(panel, padding=0, swizzle=True).startswith("1 wavefront ")
    assert move(panel, width=16, stride=8).startswith("4 wavefronts")


def test_the_online_sum_is_right_only_with_the_rescale():
    def sums(panel):
        texts = ElementTree.fromstring(panel.views[0].images["image/svg+xml"]).itertext()
        return [text.split()[-1] for text in texts if "sum:" in text or "scratch" in text]

    panel = widgets.online_softmax([0, 0, 0, 0, 1])
    assert sums(panel) == ["2.472", "2.472"]
    move(panel, rescale=False)
    assert sums(panel) == ["5.000", "2.472"]


def test_an_error_is_shown_and_the_widget_stays_alive():
    def attention(x, block):
        return kernels.attention(x, x, x, block_m=block)

    panel = widgets.programs(attention, torch.randn(1, 1, 40, 16), block=[16, 32, 200])
    assert "Program 2, of programs 0 to 2" in move(panel, program=2)
    assert "power of two" in move(panel, block=200)
    assert "All 2 programs" in move(panel, block=32)


@pytest.mark.parametrize("block_m, block_n", list(itertools.product([32, 64, 128], repeat=2)))
def test_the_lessons_kernel_is_right_for_every_pair_of_tiles(
    device, lesson_attention, block_m, block_n
):
    skip_unless_it_fits(device, block_m, block_n)
    q, k, v = torch.randn(3, 1, 2, 150, 32, device=device).half()
    tutorlib.start("any")
    out = lesson_attention(q, k, v, block_m=block_m, block_n=block_n)
    assert_close(out, attention_reference(q, k, v, causal=True))


@pytest.mark.parametrize("gpu, limit", [("RTX 4090", "99 KiB"), ("T4", "64 KiB")])
def test_a_tile_that_cannot_fit_says_why_and_what_does(lesson_attention, gpu, limit):
    panel = widgets.attention_explorer(tutorlib.start("any", recording="H100"), lesson_attention)
    assert "needs" not in move(panel, gpu=gpu)
    said = move(panel, block_m=128, block_n=128)
    assert f"may have {limit}" in said and re.search(r"(1 stage|[2-9] stages) fits", said)
    assert "roofline" in move(panel, gpu="H100")


def test_the_button_replaces_modelled_figures_with_the_compilers(lesson_attention):
    panel = widgets.attention_explorer(tutorlib.start("any", recording="H100"), lesson_attention)
    assert "compiled for" not in move(panel, gpu="L4")
    panel.button.click()
    footnote = "“requested”, “blocks an SM”, “occupancy”: modelled · other figures: compiled for L4"
    assert footnote in move(panel) and not panel.button.disabled


def test_the_explorer_refuses_a_wrong_kernel(lesson_attention):
    lab = tutorlib.start("any", recording="H100")
    panel = widgets.attention_explorer(lab, partial(lesson_attention, causal=False))
    assert "wrong values" in move(panel)


@pytest.mark.gpu
def test_the_button_times_on_the_gpu_at_hand(lesson_attention):
    panel = widgets.attention_explorer(tutorlib.start("any"), lesson_attention)
    assert "Press Measure" in move(panel, warps=8)
    panel.button.click()
    assert "“time”: measured here" in move(panel)


@each_card
@pytest.mark.slow
def test_default_tiles_fit(gpu):
    def meta(*shape):
        return torch.empty(shape, device="meta", dtype=torch.float16)

    calls = [
        partial(kernels.attention, *[meta(1, 8, 4096, d)] * 3, causal=True) for d in (64, 128, 256)
    ]
    calls += [
        partial(kernels.matmul, *[meta(4096, 4096)] * 2),
        partial(kernels.transpose, meta(512, 512)),
    ]
    card = models.gpu(gpu)
    assert max(used.shared for used in resources(calls, card)) <= card.shared_per_block


def test_the_backward_widget():
    panel = widgets.backward_schemes(heads=1, head_dim=64)
    shown = move(panel, n=8192, block=128, scheme="atomics")
    assert "4 atomic adds" in shown and re.search(r"atomics \| 5 .* 128\sMiB \| 32\sKiB", shown)


def test_the_decoding_widget_says_what_limits_a_step():
    panel = widgets.decoding(models.gpu("H100"))
    assert "reading the weights" in move(panel, batch=2)
    assert "reading the cache" in move(panel, batch=64)
    assert "multiplying" in move(panel, batch=1024, context=128)
    assert "the largest batch is 130" in move(panel, context=4096)
    assert "not even one sequence fits" in move(panel, model="Llama 3.1 70B")


def test_the_bits_widget_sets_the_error_of_the_function_given_against_the_roofline():
    def rounded(weight, bits, group):
        return weight + 2.0**-bits * weight.abs().max()

    panel = widgets.weight_bits(models.gpu("H100"), rounded)
    shown = move(panel, bits=8, group=16, outliers="50 times as large")
    assert "8 bits | 9 | 19.5% | 1.78×" in shown and "Reading the weights" in shown
    shown = move(panel, bits=4, rows=128, outliers="10 times as large")
    assert "62.5% | 2.31×" in shown and "Multiplying" in shown
    assert "| 1×" in move(panel, rows=512)


def test_the_chunk_widget():
    panel = widgets.chunks(models.gpu("H100"), (1, 8, 1024, 128), {32: 2e-3, 64: 1e-3})
    assert re.search(r"chunk 32 \| 32 .* 80 .* 2\sms \| 62.5\sµs", move(panel, chunk=32))


def test_the_resource_map_finds_the_wall_and_its_remedies():
    panel = widgets.resource_map(models.gpu("H100"))
    shown = move(panel, length=4096)
    assert "most of all for attention weights" in shown and "out of memory" in shown
    assert "out of memory" not in move(panel, tiled=True)
    assert "out of memory" in move(panel, length=32_768)
    assert "out of memory" not in move(panel, checkpoint=True)
    assert re.search("gradients and Adam.*out of memory", move(panel, length=512, width=8192))


def test_the_energy_widget_leaves_the_launches_behind_with_a_batch():
    model, x = BLOCKS["mlp"]()
    panel = widgets.energy(models.gpu("H100"), {"MLP": (model, x.shape[1:])})
    assert "MLP | launch" in move(panel, fuse=True)
    assert "MLP | compute" in move(panel, batch=16_384)
    assert "MLP | memory" in move(panel, machine="KPU T256")


def test_a_step_is_analysed_again_for_each_setting():
    with torch.device("meta"):
        layers = [torch.nn.Linear(4096, 4096) if n % 2 else torch.nn.GELU() for n in range(64)]
    panel = widgets.training_step(
        torch.nn.Sequential(*layers),
        lambda batch, length: torch.empty(batch, length, 4096, device="meta"),
        loss=torch.sum,
    )
    assert "does not fit" in move(panel, batch=32)
    for remedy in ({"precision": "bf16 weights"}, {"checkpointing": True}, {"card": "H100"}):
        as_given = {"precision": "fp32", "checkpointing": False, "card": "RTX 4090"}
        assert "The step fits" in move(panel, **as_given | remedy)


def test_the_resource_map_counts_the_embedding_in_a_step():
    least = {"width": 256, "heads": 1, "depth": 2, "length": 128, "batch": 1}
    shown = move(widgets.resource_map(models.gpu("H100")), **least)
    weights = 12 * 256**2 * 2 + 32_000 * 256
    needs = float(re.search(r"needs ([\d.]+)\sMiB", shown)[1])
    assert f"| {weights / 1e6:.2f} |" in shown and 16 * weights <= needs * 2**20 < 17 * weights


TOKENS = torch.nn.Sequential(torch.nn.Embedding(99, 8), torch.nn.Linear(8, 8))


@pytest.mark.parametrize(
    "model, x",
    [
        (torch.nn.Linear(8, 8).half(), torch.ones(3, 8).half()),
        (torch.nn.Linear(8, 8).bfloat16(), torch.ones(3, 8).bfloat16()),
        (TOKENS, torch.ones(3, 5, dtype=torch.int64)),
    ],
    ids=["fp16", "bf16", "tokens"],
)
def test_the_energy_widget_takes_an_input_or_its_shape(model, x):
    energy = pretty(tutorlib.analyze(model, x[:1]).energy_j, "J").replace(" ", "\xa0")
    for example in (x, x.shape[1:]):
        assert f"| {energy} |" in move(widgets.energy(models.gpu("H100"), {"it": (model, example)}))


def test_widgets_warn_of_an_unknown_operator_as_analyze_does():
    found = tutorlib.analyze(torch.median, torch.ones(1, 8))
    for panel in (
        widgets.energy(found.hardware, {"it": (torch.median, (8,))}),
        widgets.amdahl(found),
    ):
        assert "No cost rule for: median" in move(panel)


def test_the_energy_widget_idles_as_it_is_told_and_gives_all_three_parts():
    model, x = BLOCKS["mlp"]()
    found = tutorlib.analyze(model, x)
    assert found.hardware.idling_at(math.nan) is found.hardware
    panel = widgets.energy(machine := found.hardware.idling_at(137), {"MLP": (model, x)})
    assert "static | memory | compute" in move(panel) and "idle at 137 W" in move(panel)
    assert found.on(machine).static_j == pytest.approx(137 * found.latency_s)


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("gpu", ["H100", "KPU T256"])
def test_the_energy_widget_has_a_bar_for_each_fused_kernel(block, gpu):
    found = tutorlib.analyze(*BLOCKS[block](), gpu=gpu)
    fused = found.fused()
    assert views.costs(fused, by="kernel", top=99).text.count("\n") == len(fused.groups) + 2
    assert fused.energy_j <= found.energy_j
    assert "Energy by kernel, fused" in move(
        widgets.energy(found.hardware, {block: BLOCKS[block]()}), fuse=True
    )


def test_an_empty_series_is_not_called_unrecorded(monkeypatch):
    labels = []
    monkeypatch.setattr(Axes, "plot", lambda *args, label, **kwargs: labels.append(label))
    monkeypatch.setattr(Axes, "legend", lambda *args, **kwargs: None)
    views.lines({"fits": {}, "does not": {1: 2.0}, "timed": {1: math.nan}}, "A title", "x", "y")
    assert labels == ["does not", "timed (not recorded)"]


def test_the_amdahl_widget():
    x = torch.empty(1000, device="meta")
    panel = widgets.amdahl(tutorlib.analyze(lambda x: x.neg().exp().exp().exp(), x, gpu="kpu"))
    assert "exp | 75% | 1.6× | 4×" in move(panel, faster=2)
    assert "100% | 8× | no limit" in move(panel, part="all memory-bound", faster=8)


def test_a_buttons_error_shows_once_however_often_it_is_pressed(monkeypatch):
    monkeypatch.setenv(journal.MODE, "")
    panel = widgets.sectors()
    panel.add_button("Compile", lambda **_: 1 / 0)
    for _ in range(3):
        panel.button.click()
    assert move(panel).count("ZeroDivisionError") == 1
