"""The copies for Colab."""

import re
from importlib.metadata import requires

import nbformat
import pytest
from packaging.requirements import Requirement
from support.lessons import LESSONS, ROOT

from tutorlib.classroom import notebooks
from tutorlib.cli import main
from tutorlib.course import colab, runner


@pytest.mark.parametrize(
    "address",
    [
        "https://github.com/a-school/gpu.course",
        "https://github.com/a-school/gpu.course/",
        " https://github.com/a-school/gpu.course.git\n",
        "git@github.com:a-school/gpu.course.git",
        "github.com/a-school/gpu.course",
    ],
)
def test_an_address_as_people_write_it(address):
    assert colab.owner_and_name(address) == "a-school/gpu.course"


@pytest.mark.parametrize(
    "address", ["", "https://example.invalid/a/b", "github.com/a", 'github.com/a/b" && ls "']
)
def test_any_other_is_refused(address):
    with pytest.raises(runner.CourseError, match="github.com/OWNER/NAME"):
        colab.owner_and_name(address)


def test_each_copy_asks_for_a_gpu_installs_first_and_has_no_relative_link(tmp_path):
    words = ["colab", "--repository", "github.com/a/b", "--notebooks", str(ROOT / "notebooks")]
    assert main([*words, "--to", str(ROOT / "notebooks")]) == 2
    assert main([*words, "--to", str(tmp_path)]) == 0
    for lesson in LESSONS:
        copy, original = notebooks.read(tmp_path / lesson.name), notebooks.read(lesson)
        nbformat.validate(copy)
        assert copy.metadata.accelerator == original.metadata.accelerator == "GPU"
        assert copy.cells[0].source.endswith(f"/github/a/b/blob/main/colab/{lesson.name})")
        install, *code = (cell for cell in copy.cells if cell.cell_type == "code")
        assert '--no-deps "git+https://github.com/a/b"' in install.source
        assert ("transformers" in install.source) == (lesson.stem[:2] == "14")
        assert not re.search("torch|triton|ipy|jupyter", install.source)
        assert [c.source for c in code] == [c.source for c in original.cells if "outputs" in c]
        assert not any(cell.outputs for cell in code)
        prose = "".join(cell.source for cell in copy.cells if cell.cell_type == "markdown")
        assert not re.findall(r"\]\((?!https://)[\w./]+\.(?:md|ipynb)", prose)
    contents = notebooks.read(tmp_path / "contents.ipynb")
    assert {cell.cell_type for cell in contents.cells} == {"markdown"}
    assert all(f"/colab/{lesson.name})" in str(contents.cells) for lesson in LESSONS)


def test_the_package_admits_what_colab_has():
    lines = (ROOT / "tests/end_to_end/colab_pins.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    wanted = [each for each in map(Requirement, requires("tutorlib")) if each.name in pins]
    assert len(wanted) >= 7 and all(pins[each.name] in each.specifier for each in wanted)
