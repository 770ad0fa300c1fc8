"""`tutorlib grade`, and the exercises as the notebooks set them."""

import csv
import json

import nbformat
import pytest
from support.classes import BLEND, answered, code, graded, save
from support.lessons import LESSONS

from tutorlib.classroom import notebooks
from tutorlib.cli import main
from tutorlib.exercises import catalog
from tutorlib.exercises.handouts import handout
from tutorlib.runtime.source import bare

pytestmark = pytest.mark.slow


def answer_cells(notebook):
    tagged = [(tag, cell) for cell in notebook.cells for tag in cell.metadata.get("tags", [])]
    return {tag[7:]: cell for tag, cell in tagged if tag.startswith("answer:")}


def handed_in(path, lesson=0, *, other="", **answers):
    """A lesson with these answers. `other` goes in a cell that has no tag."""
    notebook = answered(LESSONS[lesson], **answers)
    notebook.cells.insert(3, code(other))
    return save(path, notebook)


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_sets_its_exercises_with_their_stubs_and_shows_no_solution(path):
    notebook = notebooks.read(path)
    cells = answer_cells(notebook)
    assert list(cells) == [task.name for task in catalog.lessons()[path.stem[:2]]]
    for name, cell in cells.items():
        assert bare(cell.source) == bare(f'{handout(name).stub}tutorlib.check("{name}", my_{name})')
    run = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert "setup" in run[0].metadata.tags
    assert not any("solution(" in cell.source or "hint(" in cell.source for cell in run)


@pytest.mark.exhaustive
def test_every_lesson_passes_with_its_solutions(tmp_path):
    for number, tasks in enumerate(catalog.lessons().values()):
        solutions = {task.name: handout(task.name).code for task in tasks}
        handed_in(tmp_path / f"{number}.ipynb", number, **solutions)
    ran = graded(tmp_path, "--seed", 5)
    marks = ran.marks
    assert ran.status == 0 and {result for result, _ in marks.values()} == {"passed"}
    assert len(marks) == sum(map(len, catalog.lessons().values()))


def test_a_class_with_every_kind_of_trouble(tmp_path):
    blend = handout("blend").code
    boom = f"open({str(tmp_path / 'ran')!r}, 'w')"
    handed_in(tmp_path / "blank.ipynb", other=boom)
    handed_in(
        tmp_path / "mixed.ipynb",
        add_time="%env A=1\nopen('litter', 'w').close()\nmy_add_time = 200",
        waves="my_waves = (",
        blend=blend.replace(", mask=mask", ""),
    )
    handed_in(tmp_path / "loops.ipynb", waves="while True: pass", blend=f"{blend}\n1 / 0")
    handed_in(
        tmp_path / "crashes.ipynb", add_time="my_add_time = 200", waves="import os; os.abort()"
    )
    handed_in(tmp_path / "greedy.ipynb", waves="my_waves = len(bytearray(2**35))", blend=blend)
    handed_in(tmp_path / "helper.ipynb", other="dozen = 12", waves="my_waves = dozen")
    handed_in(tmp_path / "stubbed.ipynb", waves="tutorlib.check = lambda *a: True\nmy_waves = 1")
    (tmp_path / "cut.ipynb").write_text(LESSONS[0].read_text()[:500])
    (tmp_path / "list.ipynb").write_text("[]")
    nbformat.write(nbformat.v4.new_notebook(), tmp_path / "empty.ipynb")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    ran = graded(tmp_path, tmp_path / "absent.ipynb")
    marks = ran.marks
    assert ran.status == 1 and before == {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "mixed.ipynb: 1 of 3 passed" in ran.err
    for key, (result, words) in {
        ("blank", "blend"): ("not attempted", ""),
        ("mixed", "add_time"): ("passed", ""),
        ("mixed", "waves"): ("failed", "SyntaxError"),
        ("mixed", "blend"): ("failed", "no tail mask"),
        ("loops", "waves"): ("failed", "Stopped after"),
        ("loops", "blend"): ("passed", ""),
        ("crashes", "add_time"): ("passed", ""),
        ("crashes", "waves"): ("not graded", "signal 6"),
        ("crashes", "blend"): ("not attempted", ""),
        ("greedy", "waves"): ("failed", "MemoryError"),
        ("greedy", "blend"): ("passed", ""),
        ("helper", "waves"): ("passed", ""),
        ("stubbed", "waves"): ("failed", "too low"),
        ("cut", ""): ("not graded", "not a readable notebook"),
        ("list", ""): ("not graded", "not a readable notebook"),
        ("empty", ""): ("not graded", "No cell has a tag"),
        ("absent", ""): ("not graded", "No such file"),
    }.items():
        assert marks[key][0] == result and words in marks[key][1], (key, marks[key])


def test_an_answer_that_cannot_be_interrupted_meets_the_time_limit_alone(tmp_path):
    endless = "import itertools; sum(itertools.count())"
    path = handed_in(tmp_path / "stuck.ipynb", waves=endless, blend=BLEND)
    ran = graded(path, "--timeout", 15)
    marks = ran.marks
    assert ran.status == 1 and "time limit of 15 s" in marks["stuck", "waves"][1]
    assert marks["stuck", "blend"] == ("passed", "")


def test_a_deleted_cell_is_listed_and_another_encoding_is_read(tmp_path):
    notebook = notebooks.read(handed_in(tmp_path / "a.ipynb", waves="my_waves = 12"))
    notebook.cells.remove(answer_cells(notebook)["blend"])
    (tmp_path / "a.ipynb").write_text(json.dumps(notebook), encoding="utf-16")
    ran = graded(tmp_path)
    marks = ran.marks
    assert marks["a", "waves"][0] == "passed"
    assert marks["a", "blend"] == ("not attempted", "No cell has the tag answer:blend.")


def test_the_seed_reaches_the_grader(tmp_path):
    path = handed_in(tmp_path / "a.ipynb", blend=handout("blend").code.replace("1 - w", "w"))
    reasons = [graded(path, "--seed", seed).marks["a", "blend"][1] for seed in (1, 2)]
    assert "Wrong values" in reasons[0] and reasons[0] != reasons[1]


def test_no_cell_of_the_csv_is_a_formula_and_no_text_moves_the_cursor(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    names = ["=1+1.ipynb", "+x.ipynb", "@x.ipynb", "-x.ipynb", "\t=é,\x1b[2J.ipynb"]
    assert main(["grade", "--csv", "marks.csv", "--", *names]) == 1
    assert "\x1b" not in capsys.readouterr().out
    with open("marks.csv", encoding="utf-8-sig", newline="") as file:
        _, *rows = csv.reader(file)
    assert [row[0] for row in rows] == [*(f"'{name}" for name in names[:4]), "'=é, [2J.ipynb"]


def test_the_csv_never_replaces_a_notebook(tmp_path, capsys):
    path = handed_in(tmp_path / "a.ipynb")
    for arguments, words in [
        (["--csv", path, path], "ends in .csv"),
        (["--csv", tmp_path / "nowhere/a.csv", path], "cannot be written"),
    ]:
        assert main(["grade", *map(str, arguments)]) == 2
        assert words in capsys.readouterr().err
    assert notebooks.read(path).cells
