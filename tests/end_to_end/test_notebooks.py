"""The notebooks as they are run and read: what fails a run, and what a reader sees."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support.lessons import LESSONS, ROOT, START, scratch

from tutorlib.classroom import notebooks
from tutorlib.course import runner
from tutorlib.measure import journal
from tutorlib.widgets.panel import WIDGET_MIME

pytestmark = pytest.mark.slow


def test_nbval_fails_on_a_false_claim_and_on_a_slider_that_raises(tmp_path):
    shutil.copy(ROOT / "conftest.py", tmp_path)
    scratch(
        tmp_path / "00_start_here.ipynb",
        START,
        "lab.claim('One is small.', 1, at_most=2)",
        "lab.claim('Three is small.', 3, at_most=2)",
        "lab.claim('Unknown.', lab.measure(max, 1, 2), at_most=2)",
        "import torch\ndef fn(x, by): return tutorlib.kernels.softmax(x, scale=1 / by)",
        "tutorlib.widgets.programs(fn, torch.ones(1, 2), by=[1, 2])",
        "tutorlib.widgets.programs(fn, torch.ones(1, 2), by=[1, 0])",
    )
    command = [sys.executable, "-m", "pytest", "--nbval-lax", "--nbval-current-env", "-v"]
    clean = {name: value for name, value in os.environ.items() if name != journal.MODE}
    done = subprocess.run(command, cwd=tmp_path, env=clean, capture_output=True, text=True)
    assert done.returncode == 1
    assert re.findall(r"Cell (\d) FAILED", done.stdout) == ["2", "6"]
    assert "SKIPPED: Unknown." in done.stdout


def test_an_edited_kernel_runs_its_new_code_and_gets_no_recorded_time(tmp_path):
    source = next(
        c.source for c in notebooks.read(LESSONS[0]).cells if "def add_kernel" in c.source
    )
    timing = "x = torch.empty(2**26, device=lab.big)\nprint(lab.time(add, x, x), add(one, one))"
    imports = "import triton, triton.language as tl, torch\none = torch.ones(1)"
    cells = imports, START, source, timing, source.replace("x + y", "x - y"), timing
    run = runner.run(scratch(tmp_path / "00_edit.ipynb", *cells), mode="test")
    before, (notice, after) = run.notebook.cells[3].outputs[0], run.notebook.cells[5].outputs[:2]
    assert re.match(r"\d+ µs \(recorded on H100\) tensor\(\[2.\]\)", before.text)
    assert after.text.startswith("not recorded tensor([0.])")
    assert re.search("code differs.*Modelled.*768 MiB", notice.data["text/plain"])


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_a_saved_lesson_reads_well_without_a_kernel(path):
    cells = notebooks.read(path).cells
    prose = re.sub("`.*?`", "", "\n".join(c.source for c in cells if c.cell_type == "markdown"))
    for link in re.findall(r"\]\((?!https:)([^)#]+)", prose):
        assert (path.parent / link).exists(), link
    for output in (output for cell in cells for output in cell.get("outputs", [])):
        assert output.get("name") != "stderr", output.text  # a warning, with some machine's paths
    panels = [cell for cell in cells if cell.cell_type == "code" and "widgets." in cell.source]
    assert panels or path == LESSONS[0]
    for cell in panels:
        still = cell.outputs[-1].data
        assert "<img" in still["text/html"] and WIDGET_MIME not in still


def lines_shown(output):
    """Of a listing, a table or printed text. A widget has several, and a folded listing none."""
    data = output.get("data", {})
    if "text/markdown" in data:
        unfolded = re.sub("<details>.*</details>", "", data["text/markdown"], flags=re.S)
        return max(
            (c.count("\n") for c in re.findall("```python\n(.*?)```", unfolded, re.S)), default=0
        )
    if "text/html" in data:
        return max(table.count("<tr") for table in data["text/html"].split("<table"))
    return len(output.get("text", "").splitlines())


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_nothing_is_over_24_lines_without_a_reason(path):
    for cell in (cell for cell in notebooks.read(path).cells if cell.cell_type == "code"):
        lines = max([len(cell.source.splitlines()), *map(lines_shown, cell.outputs)])
        reason = cell.metadata.get("tutorlib", {}).get("long", "")
        assert (lines > 24) == (len(reason.split()) > 3), cell.source


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_every_line_of_code_fits_a_window_of_1100_pixels(path):
    code = "\n".join(c.source for c in notebooks.read(path).cells if c.cell_type == "code")
    assert [line for line in code.splitlines() if len(line) > 82] == []


def test_the_figures_are_those_that_lessons_tag_and_pages_show():
    pages = "".join(
        path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    )
    files = {path.name for path in (ROOT / "figures").iterdir()}
    assert files == set(re.findall(r"\]\((?:\.\./)?figures/(.+?)\)", pages))
    tagged = {
        f"{path.stem[:2]}_{tag.removeprefix('figure:')}"
        for path in LESSONS
        for cell in notebooks.read(path).cells
        for tag in cell.metadata.get("tags", [])
        if tag.startswith("figure:")
    }
    assert tagged == {Path(name).stem for name in files if name[0].isdigit()}


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_requiring_a_gpu_fails_without_one():
    command = [sys.executable, "-m", "pytest", "--require-gpu", "--collect-only", "tests/models"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode and "No GPU is in use" in done.stderr


def test_the_glossary_is_in_order_and_each_term_is_in_the_lesson_that_it_names():
    text = (ROOT / "docs/glossary.md").read_text("utf-8")
    rows = re.findall(r"^\| (.+?) \| .+ \| \[\d\d\]\((.+)\) \|$", text, flags=re.MULTILINE)
    assert len(rows) == text.count("\n| ") - 1 > 100
    initials = [term.strip("`_")[0].lower() for term, _ in rows]
    assert initials == sorted(initials)
    for term, link in rows:
        lesson = (ROOT / "docs" / link).read_text("utf-8").lower()
        assert any(name.strip("` ").lower() in lesson for name in term.split(",")), term
