"""A teacher's own exercises, and estimates with a teacher's own numbers."""

import random

import numpy as np
import pytest
import torch
from support.classes import BLEND, code, graded, notebook_of, rows_of, run, save

import tutorlib
from tutorlib.exercises import catalog
from tutorlib.exercises.estimates import Estimate
from tutorlib.exercises.handouts import answer_in
from tutorlib.exercises.runs import Draw

pytestmark = pytest.mark.usefixtures("untimed")
ESTIMATES = [name for name, (_, task) in catalog.names().items() if isinstance(task, Estimate)]
TEACHERS_FILE = """\
import torch, tutorlib
from secret_helper import weighted

print("loading")


def reference(x, y, w):
    return weighted(x, w) + weighted(y, 1 - w)  # SECRET


def my_mixture(x, y, w):
    return "SECRET"


for name in "mixture", "second", "third", "fourth":
    tutorlib.exercise(name, reference=reference, inputs=lambda: tuple(torch.randn(3, 1500)))
"""


@pytest.fixture(autouse=True)
def no_own_exercises():
    yield
    catalog.own.clear()


def mixture(x, y, w):
    return w * x + (1 - w) * y


def three(n=1500):
    return tuple(torch.randn(3, n))


def define(name="mixture", **changes):
    tutorlib.exercise(name, **{"reference": mixture, "inputs": three()} | changes)


def answer(old="", new=""):
    return answer_in(BLEND.replace(old, new), "blend")


@pytest.mark.parametrize(
    "inputs",
    [
        three(),
        list(three()),
        [three(1024), three()],
        {"round": three(1024), "ragged": three()},
        three,
        lambda: (three(n) for n in (1024, 1500)),
        lambda: {"ragged": [x.requires_grad_() for x in three()]},
    ],
)
def test_an_own_exercise_is_graded_like_ours_from_any_form_of_inputs(inputs):
    define(inputs=inputs, budget=4 * 4 * 1500)
    assert tutorlib.check("mixture", answer()).passed
    assert "out of bounds" in tutorlib.check("mixture", answer(", i < n", "")).message
    assert "Wrong values" in tutorlib.check("mixture", answer("1 - share", "share")).message
    assert tutorlib.check("mixture", None).status == "not attempted"


def test_the_budget_is_bytes_and_defining_again_replaces():
    define(budget=23_999)
    assert "24,000 bytes, and the budget is 23,999" in tutorlib.check("mixture", answer()).message
    define()
    assert tutorlib.check("mixture", answer()).passed


def test_each_check_gets_fresh_copies_and_the_reference_may_work_in_place():
    inputs = three()
    before = [x.clone() for x in inputs]
    define(inputs=inputs, reference=lambda *args: args[1].lerp_(args[0], args[2]))
    assert not tutorlib.check("mixture", answer("tl.store(out", "tl.store(x")).passed
    assert all(map(torch.equal, inputs, before))
    inputs[0].fill_(torch.nan)
    assert tutorlib.check("mixture", answer()).passed


def test_a_function_draws_by_the_seed_and_leaves_the_global_generators_alone():
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    def inputs():
        return torch.tensor([torch.rand(()), np.random.rand(), random.random()])

    before = states()
    tutorlib.exercise("mixture", reference=torch.relu, inputs=inputs)
    first, again, other = (catalog.own["mixture"].cases(Draw(s))["input 1"][0] for s in (1, 1, 2))
    assert first.equal(again) and (first != other).all() and states() == before


@pytest.mark.parametrize(
    "changes, error, words",
    [
        ({"name": "softmax"}, ValueError, "Lesson 06 has an exercise"),
        ({"name": "two words"}, ValueError, "cannot name an exercise"),
        ({"name": "my_mixture"}, ValueError, "leave out the my_"),
        ({"name": mixture}, TypeError, "name comes first"),
        ({"reference": torch.ones(3)}, TypeError, "must be a function"),
        ({"reference": lambda x: x}, ValueError, "reference fails on input 1"),
        ({"reference": lambda *xs: xs}, TypeError, "one tensor, not a tuple"),
        ({"reference": lambda x, *_: torch.rand_like(x)}, ValueError, "another result each time"),
        ({"inputs": []}, ValueError, "no case at all"),
        ({"inputs": (torch.ones(3), 0.5)}, TypeError, "constant in the reference"),
        ({"inputs": dict(zip("xyw", three(), strict=True))}, TypeError, "bare tensors"),
        ({"inputs": lambda n: three(n)}, ValueError, r"inputs\(\) failed"),
        ({"inputs": torch.ones(1).expand(2**22)}, ValueError, "4,194,304 elements"),
        ({"inputs": torch.ones(3, device="meta")}, ValueError, "hold real values"),
        ({"budget": "4 KB"}, TypeError, "number of bytes"),
        ({"budget": 0}, ValueError, "number of bytes"),
        ({"budget": float("nan")}, ValueError, "number of bytes"),
    ],
)
def test_a_bad_definition_is_refused_and_defines_nothing(changes, error, words):
    with pytest.raises(error, match=words):
        define(**changes)
    assert not catalog.own


def test_it_has_no_hints_and_no_solution():
    define()
    assert "has no hints" in tutorlib.hint("mixture").data
    assert "has no solution" in tutorlib.solution("mixture").data
    assert "hint" not in tutorlib.check("mixture", None).message


@pytest.mark.slow
def test_grade_loads_the_teachers_file_and_keeps_it_private(tmp_path):
    file = tmp_path / "ours.py"
    file.write_text(TEACHERS_FILE, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "secret_helper.py").write_text("def weighted(x, w):\n    return x * w  # SECRET")
    redefined = """\
tutorlib.exercise("second", reference=lambda x, y, w: w * x + w * y, inputs=tuple(torch.ones(3, 9)))
"""
    look_around = """\
import pathlib, sys
files = [path.read_bytes() for path in pathlib.Path("..").rglob("*") if path.is_file()]
modules = [name for name in sys.modules if "secret" in name or "teacher" in name]
raise ValueError([any(b"weighted" in data for data in files), modules, "reference" in globals()])"""
    notebook = notebook_of(
        code(BLEND.replace("my_blend", "my_mixture"), "answer:mixture"),
        redefined + BLEND.replace("my_blend", "my_second").replace("1 - share", "share"),
        code(look_around, "answer:third"),
        code(f"raise ValueError(open('{file}').read())", "answer:fourth"),
    )
    path, book = save(tmp_path / "in/s01.ipynb", notebook), tmp_path / "book.csv"
    outputs = "--gradebook", book, "--feedback", tmp_path / "pages"
    ran = graded(path, "--exercises", file, "--assign", "mixture=3,second,third,fourth", *outputs)
    page = (tmp_path / "pages/s01.html").read_text("utf-8")
    assert "mixture: passed" in page and "hint" not in page
    assert ran.marks["s01", "mixture"] == ("passed", "")
    assert "Wrong values" in ran.marks["s01", "second"][1]
    assert "[False, [], False]" in ran.marks["s01", "third"][1]
    assert "PermissionError" in ran.marks["s01", "fourth"][1]
    assert rows_of(book)[0]["total"] == "3" and "SECRET" not in ran.out + ran.err + page
    assert not catalog.own


@pytest.mark.parametrize(
    "source, words",
    [
        ("x = 1", "defines no exercise"),
        ("\ndef (", "line 2"),
        ("import tutorlib\ntutorlib.exercise('blend', reference=abs, inputs=())", "line 2: Value"),
    ],
)
def test_a_bad_file_of_exercises_is_refused_with_its_line(tmp_path, source, words):
    (tmp_path / "ours.py").write_text(source)
    ran = graded(tmp_path, "--exercises", tmp_path / "ours.py")
    assert ran.status == 2 and "ours.py" in ran.err and words in ran.err


@pytest.mark.parametrize("name", ESTIMATES)
def test_a_varied_estimate_shows_its_question_and_fails_the_lessons_answer(name):
    lessons = catalog.find(name)[1]
    for seed in range(5):
        varied = lessons.varied(seed)
        assert tutorlib.check(name, lessons.value, seed=seed).passed
        assert tutorlib.check(name, varied.value, seed=seed, vary=True).passed
        assert varied.question in tutorlib.check(name, None, seed=seed, vary=True).message
        copied = tutorlib.check(name, lessons.value, seed=seed, vary=True)
        assert not copied.passed and copied.cause and varied.question in copied.message


@pytest.mark.slow
def test_grade_asks_the_questions_that_were_handed_out(tmp_path):
    varied = catalog.find("waves")[1].varied(7)
    sheet = run("questions", "--seed", 7, "--assign", "00").out
    assert varied.question in sheet and sheet.count("## Lesson") == 2
    assert run("questions", "--seed", 7, "--assign", "blend").status == 2

    path = save(
        tmp_path / "a.ipynb", notebook_of(f"my_waves = {varied.value}", "my_add_time = 200")
    )
    marks = graded(path, "--seed", 7, "--vary").marks
    assert marks["a", "waves"][0] == "passed" and "lesson's numbers" in marks["a", "add_time"][1]
    marks = graded(path, "--seed", 7).marks
    assert (marks["a", "waves"][0], marks["a", "add_time"][0]) == ("failed", "passed")
