"""`tutorlib lab` hands out the lessons, and never takes back what a learner did."""

import os
import re
import sys

import nbformat
import pytest

from tutorlib.classroom import notebooks
from tutorlib.cli import main
from tutorlib.course import runner, workspace

NAME, NEWER = "00_one.ipynb", "00_one.new.ipynb"


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Makes the course a single lesson with this code, as an upgrade would."""
    (tmp_path / "course/notebooks").mkdir(parents=True)
    monkeypatch.setattr(workspace, "material", lambda: tmp_path / "course")

    def publish(code):
        cell = nbformat.v4.new_code_cell(code, id="a")
        nbformat.write(nbformat.v4.new_notebook(cells=[cell]), tmp_path / "course/notebooks" / NAME)

    publish("first")
    return publish


@pytest.fixture
def lab(tmp_path, capsys):
    def run():
        assert main(["lab", str(tmp_path / "mine"), "--copy-only"]) == 0
        return capsys.readouterr().out

    return run


def code(path):
    return notebooks.read(path).cells[0].source


def answer(path, old="first"):
    path.write_text(path.read_text().replace(f'"{old}"', '"mine"'))


def test_the_real_lessons_come_whole_with_no_outputs_and_no_broken_link(tmp_path, lab):
    originals = runner.lessons(workspace.material() / "notebooks")
    assert f"Copied {len(originals)} lessons" in lab()
    for original in originals:
        copy, saved = notebooks.read(tmp_path / "mine" / original.name), notebooks.read(original)
        for mine, theirs in zip(copy.cells, saved.cells, strict=True):
            assert not mine.get("outputs") and mine.metadata == theirs.metadata
            assert mine.cell_type == "markdown" or mine.source == theirs.source
    for path in (tmp_path / "mine").rglob("[!.]*.*"):
        for link in re.findall(r"\]\(((?!https:)[\w./]+\.(?:md|ipynb))", path.read_text("utf-8")):
            assert (path.parent / link).exists(), f"{link} in {path.name}"
    assert "up to date" in lab()


def test_an_upgrade_replaces_only_what_was_untouched(tmp_path, release, lab):
    lab()
    release("second")
    assert f"Updated {NAME}" in lab() and code(tmp_path / "mine" / NAME) == "second"
    answer(tmp_path / "mine" / NAME, "second")
    assert lab() == f"Kept your {NAME}.\n"
    for version in ("third", "fourth"):
        release(version)
        assert f"Kept your {NAME}. The course's newer one is {NEWER}." in lab()
        assert [code(tmp_path / "mine" / name) for name in (NAME, NEWER)] == ["mine", version]
    answer(tmp_path / "mine" / NEWER, "fourth")
    release("fifth")
    lab()
    assert [code(tmp_path / "mine" / name) for name in (NAME, NEWER)] == ["mine", "mine"]


def test_a_lesson_that_was_merely_run_is_left_alone_and_not_mentioned(tmp_path, release, lab):
    lab()
    path = tmp_path / "mine" / NAME
    notebook = notebooks.read(path)
    notebook.cells[0].outputs = [nbformat.v4.new_output("stream", text="my own timing")]
    notebook.cells.append(nbformat.v4.new_code_cell(""))  # as Shift+Enter adds at the end
    notebook.metadata.language_info = {"name": "python", "version": "3.14.1"}
    nbformat.write(notebook, path)
    assert "up to date" in lab() and "my own timing" in path.read_text()
    release("second")
    assert NEWER in lab() and "my own timing" in path.read_text()


@pytest.mark.parametrize("ledger", [None, "", "[]", '{"format": 9, "files": {}}', '{"format": 1}'])
def test_without_a_readable_ledger_nothing_is_replaced(tmp_path, release, lab, ledger):
    lab()
    answer(tmp_path / "mine" / NAME)
    (tmp_path / "mine" / workspace.LEDGER).unlink()
    if ledger is not None:
        (tmp_path / "mine" / workspace.LEDGER).write_text(ledger)
    release("second")
    assert "Kept" in lab() and "Kept" in lab() and code(tmp_path / "mine" / NAME) == "mine"


def test_a_deleted_lesson_comes_back_and_a_link_is_left_alone(tmp_path, release, lab):
    lab()
    (tmp_path / "mine" / NAME).rename(tmp_path / "elsewhere")
    assert f"Copied {NAME}" in lab()
    (tmp_path / "mine" / NAME).unlink()
    (tmp_path / "mine" / NAME).symlink_to(tmp_path / "elsewhere")
    release("second")
    assert "Kept" in lab() and (tmp_path / "mine" / NAME).is_symlink()
    assert code(tmp_path / "elsewhere") == "first"


@pytest.mark.parametrize(
    "folder, words",
    [
        ("course/notebooks", "own files"),
        ("course", "own files"),
        (f"course/notebooks/{NAME}", "file"),
    ],
)
def test_a_folder_that_will_not_do_is_named(tmp_path, release, capsys, folder, words):
    assert main(["lab", str(tmp_path / folder)]) == 2
    assert words in capsys.readouterr().err


def test_it_opens_the_contents_and_passes_options_on(tmp_path, release, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "execv", lambda _, command: sys.exit(command))
    with pytest.raises(SystemExit) as started:
        main(["lab", "--", "--port", "8890"])
    home = tmp_path / "my-lessons"
    opened = [str(home / "contents.ipynb"), f"--ServerApp.root_dir={home}"]
    assert started.value.code[2:] == ["jupyterlab", *opened, "--port", "8890"]
