"""CUDA kernels under the instruments that take Triton's: trace, report, verify, check, views."""

from functools import partial

import pytest
import torch
from support.lessons import Lesson
from support.panels import move
from support.threads import kernel, traced

import tutorlib
from tutorlib import kernels, views, widgets
from tutorlib.exercises.handouts import answer_in, handout
from tutorlib.measure import journal
from tutorlib.runtime import nvrtc

pytestmark = pytest.mark.usefixtures("untimed")

BOTH = "const float* x, float* out"
SHARED = "__shared__ float s[2048];"


def launcher(*lines, threads=64):
    made = kernel(*lines, parameters=BOTH)

    def launch(x):
        out = x.new_zeros(x.shape)
        made[len(x) // threads, threads](x, out)
        return out

    return launch


def turned(width):
    """Transposes each 32 × 32 square."""
    return launcher(
        f"{SHARED} s[t / 32 * {width} + t % 32] = x[i];",
        "__syncthreads();",
        f"out[i] = s[t % 32 * {width} + t / 32];",
        threads=1024,
    )


@pytest.mark.parametrize("stride, sectors", [(0, 1), (1, 4), (2, 8), (8, 32), (9, 32)])
def test_sectors_are_summed_over_warps(stride, sectors):
    made = kernel(f"out[i] = x[i * {stride}];", parameters=BOTH)
    run = traced(made, (3, 64), torch.zeros(2048), torch.zeros(192))
    assert (run.sectors, run.wavefronts, run.programs) == (6 * (sectors + 4), 0, 3)
    assert (run.bytes_loaded, run.bytes_stored) == (768, 768)


def test_a_view_and_a_block_of_100_cost_what_their_addresses_do():
    run = traced(kernel("x[i] = 1;"), (2, 100), torch.zeros(201)[1:])
    (line,) = run.lines
    assert (line.requests, line.lanes, line.cost, line.least) == (8, 200, 5 * 6 + 1 + 2, 26)


@pytest.mark.parametrize("width, passes", [(32, 32), (33, 1), (34, 2)])
def test_passes_are_counted_by_line(width, passes):
    run = tutorlib.trace(turned(width), torch.randn(1024))
    shared = [(e.line, e.kind, e.array, e.cost, e.least) for e in run.lines if e.space == "shared"]
    assert shared == [(2, "store", "s", 32, 32), (4, "load", "s", 32 * passes, 32)]
    assert run.wavefronts == 32 + 32 * passes


def test_one_trace_holds_both_languages():
    double = launcher("out[i] = 2 * x[i];")
    run = tutorlib.trace(lambda x: kernels.softmax(double(x)), x := torch.randn(128))
    assert torch.allclose(run.result, (2 * x).softmax(0))
    assert (run.bytes_loaded, run.sectors, len(run.launches)) == (1024, 64, 2)
    assert "out, written" in views.accesses(run).images["image/svg+xml"]


@pytest.mark.parametrize(
    "launch, advice",
    [
        (launcher("out[i] = x[i];"), "Nothing in its traffic"),
        (turned(33), "Nothing in its traffic"),
        (turned(32), "Bank conflicts. A warp's load of s takes 32 passes, where 1 would do"),
        (launcher("out[i] = x[i % 32 * 64 + i / 32];"), "Strided loads. A warp's load of x"),
        (launcher("atomicAdd(out, x[i]);"), "Too many atomics. Threads update out 2,048 times"),
        (launcher("for (int j = 0; j < 2048; j += 64) out[i] += x[j + t] * j;"), "Unfinished"),
        (launcher("out[0] += x[i];"), "Missing atomic. A race on out[0]"),
        (launcher("out[i] = x[i + 1];"), "Index outside the tensor. At line 2, thread 63 of"),
    ],
)
def test_a_report_names_what_to_mend(launch, advice):
    assert tutorlib.report(launch, torch.randn(2048)).advice.startswith(advice)


def test_a_report_has_values_lines_and_resources():
    def reference(x):
        return x.view(-1, 32, 32).mT.flatten()

    found = tutorlib.report(turned(32), torch.randn(2048), reference=reference)
    assert found.agrees and found.sector_use == 1 and found.bytes_asked == found.bytes_needed
    assert (found.resources["f"].shared, found.resources["f"].warps) == (8192, 32)
    assert "line 4 | load s | 64 | 32 | 2,048 passes | 64 (32×)" in found.message
    assert tutorlib.report(turned(32), torch.randn(2048), reference=torch.clone).agrees is False


@pytest.mark.gpu
def test_on_a_gpu_a_report_is_timed_and_a_stray_kernel_never_gets_there():
    x = torch.randn(2**22, device="cuda")
    assert tutorlib.report(launcher("out[i] = x[i];"), x, reference=torch.clone).seconds > 0
    stray = launcher("out[i * 4096LL] = x[i];")
    assert "outside that tensor" in tutorlib.report(stray, x).advice
    with pytest.raises(tutorlib.OutOfBounds):
        tutorlib.start("any").verify(stray, torch.clone, x[:4096])
    torch.cuda.synchronize()


def test_verify_interprets_and_says_when_only_a_gpu_could_tell(device, capsys):
    lab, x = tutorlib.start("any"), torch.randn(128, device=device)
    lab.verify(launcher("out[i] = -x[i];"), torch.neg, x)
    assert ("(interpreted)" if device == "cpu" else "(run on") in capsys.readouterr().out
    with pytest.raises(AssertionError, match="differs"):
        lab.verify(launcher("out[i] = x[i];"), torch.neg, x)
    lab.verify(launcher("out[i] = clock64() ? -x[i] : 0;"), torch.neg, x)
    assert ("needs %clock64" if device == "cpu" else "matches") in capsys.readouterr().out


@pytest.mark.gpu
@pytest.mark.parametrize("value", ["-x[i]", "clock64() ? -x[i] : 0"])
def test_verify_runs_a_launcher_on_the_gpu_that_it_moves_its_tensors_to(value, capsys):
    lab, x, negated = tutorlib.start("any"), torch.randn(128), launcher(f"out[i] = {value};")
    lab.verify(lambda x: negated(x.cuda()).cpu(), torch.neg, x)
    assert f"on {lab.gpu.name})" in capsys.readouterr().out
    lab.verify(negated, torch.neg, x)
    assert lab.gpu.name not in capsys.readouterr().out


def test_an_answer_that_cannot_be_interpreted_has_not_failed(monkeypatch):
    code = handout("cuda_add").code
    verdict = tutorlib.check("cuda_add", answer_in(code.replace("+ y[i]", "+ clock()"), "cuda_add"))
    assert verdict.status == "not graded" and "%clock" in verdict.message
    monkeypatch.setattr(nvrtc, "has_nvrtc", lambda: False)
    verdict = tutorlib.check("cuda_add", answer_in(code, "cuda_add"))
    assert verdict.status == "not graded" and "NVRTC" in verdict.message


def test_a_cuda_exercise_takes_neither_triton_nor_a_bare_kernel():
    in_triton = answer_in(handout("transpose").code, "transpose")
    assert tutorlib.check("cuda_transpose", in_triton).cause == "not CUDA C++"
    assert "not the kernel itself" in tutorlib.check("cuda_transpose", kernel("")).message


@pytest.mark.slow
def test_an_endless_answer_is_called_one():
    code = handout("cuda_add").code.replace("if (i < n)", "while (i < n)")
    assert tutorlib.check("cuda_add", answer_in(code, "cuda_add")).cause == "endless loop"


def test_the_source_is_shown_as_text_and_merges_are_marked():
    lines = f"{SHARED} s[t] = x[i];  // <b>&", "__syncthreads(); out[i] = s[0] + s[1];"
    view = views.line_costs(tutorlib.trace(launcher(*lines), torch.zeros(64)))
    assert "&lt;b&gt;&amp;" in view.html and "<b>" not in view.html
    assert "load s †" in view.text and "store s |" in view.text and "may join" in view.text


def test_the_widget_draws_the_chosen_request_and_follows_an_edit(monkeypatch):
    monkeypatch.delenv(journal.MODE)
    notebook = Lesson("03")
    cell = (
        'import tutorlib\nk = tutorlib.CudaKernel("""__global__ void f(float* x, int by) {\n%s}""")'
    )
    notebook.run(cell % "x[threadIdx.x * by] = 1;")
    notebook.run("def launch(x, by): k[1, 40](x, by)")
    panel = widgets.threads(partial(notebook["launch"], torch.zeros(512)), by=[8, 1])
    assert "32 sectors in 8 lines" in move(panel) and panel.values["access"] == "line 2: store x"
    assert "8 sectors in 2 lines" in move(panel, warp=1)
    assert "1 sector in 1 line" in move(panel, by=1) and panel.values["warp"] == 1

    notebook.run(cell % "\nx[threadIdx.x * by * 2] = 1;")
    assert "8 sectors in 2 lines" in move(panel, warp=0)
    assert panel.values["access"] == "line 3: store x"
    notebook.run(cell % "x[by] = threadIdx.x;")
    assert move(panel, by=8).startswith("✗ A race on x[8]")
