"""A widget shows the code as it is now, after any cell above it is edited and run alone."""

import re
from functools import partial
from xml.etree import ElementTree

import pytest
import torch
from support.lessons import Lesson
from support.panels import move

from tutorlib import models, widgets
from tutorlib.measure import journal
from tutorlib.runtime.resources import resources


@pytest.fixture(autouse=True)
def as_a_learner(monkeypatch):
    monkeypatch.delenv(journal.MODE)


@pytest.fixture
def nine():
    return Lesson("09", "fold", "attention_kernel", "SIDE", "attention")


@pytest.fixture
def eight():
    return Lesson("08", "matmul_kernel", "DEPTH", "matmul")


def picture(panel):
    return " ".join(ElementTree.fromstring(panel.views[0].images["image/svg+xml"]).itertext())


def there_and_back(panel, **values):
    before = panel.values
    return move(panel, **values), move(panel, **before)


def requested(shown):
    return re.search(r"\nH100 \| (\S+)\sGiB", shown)[1]


def test_an_edited_kernel_gets_none_of_the_old_ones_figures(nine):
    panel = widgets.attention_explorer(nine["lab"], nine["attention"])
    unedited = move(panel)
    assert "recorded on H100" in unedited and requested(unedited) == "1.05"
    assert panel.caption.value == "Showing attention_kernel, launched by attention."

    nine.define("attention_kernel", "if CAUSAL and SKIP:", "if CAUSAL and SKIP and False:")
    for shown in there_and_back(panel, block_m=32):
        assert "recorded on" not in shown and "modelled for the unedited kernel" in shown
    assert "covering 100%" in picture(panel) and requested(shown) == "2.03"

    nine.define("attention_kernel")
    assert there_and_back(panel, warps=8)[1] == unedited


@pytest.mark.parametrize(
    "edit",
    [
        ("attention_kernel", "acc / total[:, None]", "acc"),
        ("fold", "tl.exp(", "tl.exp2("),
        ("attention", "d**-0.5", "1.0"),
    ],
    ids=["kernel", "helper", "launcher"],
)
def test_a_wrong_edit_shows_at_every_setting(nine, edit):
    panel = widgets.attention_explorer(nine["lab"], nine["attention"])
    nine.define(*edit)
    for shown in (*there_and_back(panel, warps=8), move(panel, gpu="T4")):
        assert "wrong values" in shown and "recorded" not in shown and len(panel.views) == 1
    assert panel.caption.value == "Showing attention."


def test_a_second_load_of_k_covers_no_more_scores(nine):
    load = "        k = tl.load(k_ptr + offs_kv, mask=offs_n[:, None] < n, other=0.0)\n"
    nine.define("attention_kernel", load, 2 * load)
    shown = picture(widgets.attention_explorer(nine["lab"], nine["attention"]))
    assert "36 tiles" in shown and "covering 56%" in shown and "K is read twice" in shown


def test_a_second_load_of_a_is_requested(eight):
    panel = widgets.matmul_explorer(eight["lab"], eight["matmul"])
    assert requested(move(panel, block_m=64, block_n=64)) == "4.03"
    kernel = eight.code[eight.code.index("def matmul_kernel") :]
    load = re.search(r" +a = tl.load[^=]*mask=[^=]*other=0.0\)\n", kernel)[0]
    eight.define("matmul_kernel", load, 2 * load)
    assert requested(move(panel, block_m=128, block_n=128)) == "3.03"


def test_shared_memory_follows_the_launchers_own_step_and_stages(eight):
    panel = widgets.matmul_explorer(eight["lab"], eight["matmul"])
    assert re.search(r"needs 256\sKiB", move(panel, block_m=256, block_n=256, stages=4))
    for edit in (("block_k=DEPTH", "block_k=32"), ("num_stages=stages", "num_stages=2")):
        eight.define("matmul", *edit)
        _, shown = there_and_back(panel, warps=4)
        assert re.search(r"\| 128\sKiB \|", shown) and "needs" not in shown


DOUBLING = """
@triton.jit
def twice(x_ptr, offs):
    return 2 * tl.load(x_ptr + offs)

@triton.jit
def kernel(x_ptr, out_ptr, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offs, twice(x_ptr, offs))

def double(x, block=4):
    kernel[(len(x) // block,)](x, torch.empty_like(x), block)

"""


@pytest.fixture
def doubling():
    lesson = Lesson("05")
    lesson.code = DOUBLING
    lesson.run(DOUBLING)
    return lesson


@pytest.mark.parametrize(
    "edit",
    [
        ("twice", "2 * ", "tl.load(x_ptr + offs) + "),
        ("kernel", "twice(x_ptr, offs)", "twice(x_ptr, offs) + twice(x_ptr, offs)"),
        ("double", "    kernel[", "    for _ in range(2): kernel["),
    ],
    ids=["helper", "kernel", "launcher"],
)
@pytest.mark.parametrize("wrap", [lambda fn: fn, partial], ids=["plain", "partial"])
def test_the_program_widget_traces_the_new_code(doubling, edit, wrap):
    panel = widgets.programs(wrap(doubling["double"]), torch.ones(16))
    assert "loaded 64 bytes" in move(panel, program=1)
    doubling.define(*edit)
    assert "loaded 128 bytes" in move(panel, program=2)
    assert panel.caption.value == "Showing kernel, launched by double."


def test_the_energy_widget_follows_a_function(doubling):
    doubling.run("def block(x):\n    return x.exp()")
    panel = widgets.energy(models.gpu("H100"), {"it": (doubling["block"], (8,))})
    doubling.run("def block(x):\n    return x.cummax(-1)")
    assert "No cost rule for: cummax" in there_and_back(panel, fuse=True)[1]


def test_a_new_helper_is_compiled(doubling):
    def ptx():
        call = partial(doubling["double"], torch.ones(16))
        return resources([call], models.gpu("H100"))[0].ptx

    assert "ex2" not in ptx()
    doubling.define("twice", "2 * tl.load(x_ptr + offs)", "tl.exp(tl.load(x_ptr + offs))")
    assert "ex2" in ptx()


@pytest.mark.gpu
def test_a_new_helper_runs_on_the_gpu(doubling):
    x, out = torch.ones(2, 4, device="cuda")
    for factor in (2, 5):
        doubling.define("twice", "2 *", f"{factor} *")
        doubling["kernel"][(1,)](x, out, 4)
        assert out.tolist() == [factor] * 4


def test_the_b200_keeps_its_sums_in_tensor_memory(eight):
    panel = widgets.matmul_explorer(eight["lab"], eight["matmul"])
    assert "tensor memory" not in move(panel, block_m=64, block_n=256, stages=1, gpu="RTX 5090")
    modelled = move(panel, gpu="B200")
    panel.button.click()
    for shown in (modelled, move(panel)):
        assert "256 of tensor memory's 512 columns" in shown
    held = models.occupancy("B200", warps=4, registers=64, tensor_columns=256)
    assert (held.blocks, held.limited_by) == (2, "tensor memory")
