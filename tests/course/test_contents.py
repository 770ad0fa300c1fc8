"""The contents notebook, and the progress that it shows."""

import re

import nbformat
import pytest
from support.lessons import LESSONS, ROOT

import tutorlib
from tutorlib.classroom import notebooks
from tutorlib.course import workspace
from tutorlib.exercises import catalog, progress
from tutorlib.measure import journal

NAMES = [task.name for tasks in catalog.lessons().values() for task in tasks]
ESTIMATE = catalog.lessons()["01"][0]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A learner's kernel, in their folder of lessons."""
    (tmp_path / progress.LEDGER).write_text("{}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(journal.MODE, "")
    monkeypatch.setattr(progress, "get_ipython", lambda: True)
    return tmp_path


def said():
    return tutorlib.progress().data


def next_in(text):
    return re.search(r"Next:\*\* \[`(\w+)`", text)[1]


def test_the_table_has_each_lesson_with_its_own_title_and_minutes():
    text = "\n".join(
        cell.source for cell in notebooks.read(ROOT / "notebooks/contents.ipynb").cells
    )
    for path in LESSONS:
        first = notebooks.read(path).cells[0].source
        minutes = re.search(r"about (\d+) minutes,(?: and)? its exercises (\d+) more", first)
        title = first.splitlines()[0].removeprefix("# ")
        (row,) = re.findall(rf"^\| \[{re.escape(title)}\]\({path.name}\) \|(.*)", text, re.M)
        assert row.startswith(f" {minutes[1]} + {minutes[2]} |")
        assert all(earlier < path.stem[:2] for earlier in re.findall(r"\d+", row.split("|")[1]))


def test_each_lesson_links_to_the_one_before_the_contents_and_the_glossary():
    for before, path in zip([None, *LESSONS], LESSONS, strict=False):
        links = re.findall(r"\]\((.+?)\)", notebooks.read(path).cells[0].source.splitlines()[2])
        assert (
            links == [before and before.name, "contents.ipynb", "../docs/glossary.md"][not before :]
        )


def test_a_pass_is_kept_and_a_failure_is_not(folder, monkeypatch):
    assert not tutorlib.check(ESTIMATE.name, -1) and f"none of the {len(NAMES)}" in said()
    (folder / "scratch").mkdir()
    monkeypatch.chdir(folder / "scratch")
    assert tutorlib.check(ESTIMATE.name, ESTIMATE.value)
    assert f"passed 1 of the {len(NAMES)}" in said() and f"✓ [`{ESTIMATE.name}`]" in said()
    assert next_in(said()) == NAMES[NAMES.index(ESTIMATE.name) + 1]


def test_grading_a_class_or_testing_the_lessons_is_no_progress(folder, monkeypatch):
    monkeypatch.setenv(journal.MODE, "test")
    assert tutorlib.check(ESTIMATE.name, ESTIMATE.value)
    monkeypatch.setenv(journal.MODE, "")
    monkeypatch.setattr(progress, "get_ipython", lambda: None)
    assert tutorlib.check(ESTIMATE.name, ESTIMATE.value)
    assert progress.passes(folder) == []


def test_the_next_follows_the_latest_pass_and_then_starts_over(folder):
    for name in (NAMES[0], NAMES[-2], NAMES[40]):
        progress.note_pass(name)
    assert next_in(said()) == NAMES[41]
    progress.note_pass(NAMES[-1])
    assert next_in(said()) == NAMES[1]
    for name in NAMES:
        progress.note_pass(name)
    assert f"{len(NAMES)} of the {len(NAMES)}" in said() and "Next" not in said()


@pytest.mark.parametrize(
    "damage", [b"\xff\xfe\x00junk", b"\nsoftm", b"\n<b>gone</b> 2026-01-01\nunknown 2026-01-01"]
)
def test_damage_costs_no_other_pass(folder, damage):
    (folder / progress.PASSES).write_bytes(f"\ufeff{NAMES[0]} 2026-03-04\r\n".encode() + damage)
    progress.note_pass(NAMES[1])
    assert "passed 2 of" in said() and "gone" not in said()


def test_a_progress_file_that_cannot_be_used_costs_no_verdict(folder):
    (folder / progress.PASSES).mkdir()
    (folder / "03_coalescing.ipynb").write_text("not a notebook")
    assert tutorlib.check(ESTIMATE.name, ESTIMATE.value) and "passed none" in said()


def test_a_pass_that_a_saved_lesson_shows_counts_too(folder):
    shown = tutorlib.check(ESTIMATE.name, ESTIMATE.value)._repr_mimebundle_()
    (folder / progress.PASSES).unlink()
    cell = nbformat.v4.new_code_cell(outputs=[nbformat.v4.new_output("display_data", shown)])
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), folder / LESSONS[1].name)
    assert f"✓ [`{ESTIMATE.name}`]" in said()


def test_the_contents_are_filled_in_at_each_start_unless_the_learner_wrote_in_them(folder):
    path = folder / "contents.ipynb"
    workspace.prepare(folder, ROOT)
    progress.note_pass(NAMES[0])
    path.write_text(path.read_text("utf-8").replace("passed none", "ran it again"), "utf-8")
    assert workspace.prepare(folder, ROOT) == workspace.Outcome()
    assert "passed 1 of" in path.read_text("utf-8")
    lesson, cell_id = re.search(r"Next:.*?\((.+?)#cell-id=(.+?)\)", said()).groups()
    (statement,) = (cell for cell in notebooks.read(folder / lesson).cells if cell.id == cell_id)
    assert NAMES[1] in statement.source

    path.write_text(path.read_text("utf-8").replace("# Contents", "# My notes"), "utf-8")
    assert workspace.prepare(folder, ROOT).kept == {"contents.ipynb": None}
    assert "My notes" in path.read_text("utf-8")
