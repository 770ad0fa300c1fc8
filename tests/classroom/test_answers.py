"""Answers are graded wherever learners put them, and whatever stands around them."""

import ast
import copy
from pathlib import Path

import nbformat
import pytest
from support.classes import (
    BLEND,
    KERNEL,
    LAUNCHER,
    RIGHT,
    answered,
    code,
    graded,
    notebook_of,
    save,
    tagged,
)
from support.lessons import LESSONS, ROOT

from tutorlib.classroom import notebooks
from tutorlib.classroom.attempts import Search, exercises_in
from tutorlib.classroom.cells import cells_of
from tutorlib.exercises import catalog, sets
from tutorlib.exercises.handouts import handout

RELEASED = sorted(ROOT.glob("tests/released/0.1.0/notebooks/*.ipynb"))
STUB = handout("blend").stub + 'tutorlib.check("blend", my_blend)'
SETS = Path(sets.__file__).parent


def waves(source):
    return code(source, "answer:waves")


def without_tags(notebook):
    notebook = copy.deepcopy(notebook)
    for cell in notebook.cells:
        cell.metadata.pop("tags", None)
    return notebook


def values_of(*cells):
    """What each attempt at `waves` comes to, when only its steps are run."""
    found = []
    for attempt in Search("waves", cells_of(notebook_of(*cells))).attempts():
        scope = {"check": lambda *args, **kwargs: None}
        for step in attempt.steps:
            exec(ast.unparse(step.node), scope)
        found.append(eval(attempt.answer, scope))
    return found


@pytest.mark.parametrize(
    "cells, values",
    [
        ([waves("my_waves = None"), "my_waves = 12"], [12]),
        (["my_waves = 12", waves("my_waves = None")], [12]),
        ([waves("my_waves = 12"), waves("my_waves = None  # waves")], [12]),
        ([waves("my_waves = 11"), waves("my_waves = 12")], [12]),
        (["my_waves = 12", "my_waves = 11"], [11]),
        ([waves("my_waves = 12"), "my_waves = 11"], [11, 12]),
        ([waves("my_waves = None"), "n = 12\ncheck('waves', n)"], [12]),
        ([waves("n = 12\ncheck(answer=n + 1, name='waves')")], [13]),
        (["n = 3", "1 / 0", "n *= 4", waves("my_waves = n"), "n = 0"], [12]),
        (["a = []", "a.append(5)", "a[0] += 7", waves("my_waves = a[0]")], [12]),
        (["def f(): return n", "n = 12", waves("my_waves = f()"), "n = 0"], [12]),
        ([waves("k = 3\nmy_waves = n"), "n = 4 * k"], [12]),
        ([waves("my_waves = sum([12])"), "sum = 0"], [12]),
        (["from math import *", "my_waves = ceil(11.3)"], [12]),
        (["if True:\n    n = 12", "if False:\n    n = 0", "my_waves = n"], [12]),
        (["n = 4", "my_waves = sum([n for _ in 'abc'])", "n = 0"], [12]),
        (["import math", "math = my_add_time = 1", "my_waves = math.ceil(11.3)"], [12]),
        (["def f(): return 12", "my_add_time = 1 / 0\nmy_waves = f()"], [12]),
        ([waves("my_waves = 12\ncheck('waves', my_waves)\n1 / 0")], [12]),
        ([waves("my_waves = 1\ncheck('waves', my_waves)\nmy_waves = 12")], [12]),
        ([waves("\n%%capture out\n%time my_waves = 12")], [12]),
        ([waves("%%timeit -n 1\r\nmy_waves = %time 3 * 4\r\n")], [12]),
        ([waves("    my_waves = 25 \\\n    % 13")], [12]),
    ],
)
def test_an_attempt_runs_what_it_rests_on(cells, values):
    assert values_of(*cells) == values


@pytest.mark.parametrize(
    "cell, words",
    [
        (nbformat.v4.new_markdown_cell("```\nmy_waves = 12\n```"), "Cell 2 is a markdown cell"),
        (nbformat.v4.new_raw_cell("12", metadata={"tags": ["answer:waves"]}), "is a raw cell"),
        ("# my_waves = 12", "Cell 2 seems to have an answer"),
        ("My_Waves = 12", "misspelt"),
        ("%%writefile answer.py\nmy_waves = 12", "a %% cell"),
        ("waves = 12", "Cell 2 defines waves"),
    ],
)
def test_work_that_cannot_be_graded_is_pointed_out(cell, words):
    search = Search("waves", cells_of(notebook_of(waves("my_waves = None"), cell)))
    assert not search.attempts() and words in search.overlooked()


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_an_untouched_lesson_has_its_exercises_and_no_attempt(path):
    notebook = notebooks.read(path)
    for cells in map(cells_of, (notebook, without_tags(notebook))):
        names = exercises_in(cells)
        assert names == [task.name for task in catalog.lessons()[path.stem[:2]]]
        for search in (Search(name, cells) for name in names):
            assert (search.attempts(), search.overlooked()) == ([], "")


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)
def test_a_released_stub_is_no_attempt_though_its_lines_break_elsewhere(path):
    cells = cells_of(notebooks.read(path))
    assert not any(Search(name, cells).attempts() for name in exercises_in(cells))


@pytest.mark.parametrize("text", ["my_waves\xa0=\xa012", "!ls\n" * 501 + "my_waves = 12"], ids=len)
def test_an_answer_that_cannot_be_parsed_is_still_an_attempt(text):
    (attempt,) = Search("waves", cells_of(notebook_of(text))).attempts()
    assert [step.node for step in attempt.steps] == [None]


def test_a_helper_named_like_another_lessons_answer_brings_in_no_lesson():
    cells = cells_of(notebook_of("def my_softmax(x): return x", waves("my_waves = 12")))
    assert exercises_in(cells) == list(RIGHT)


def with_setup(first_lines):
    notebook = answered(**RIGHT | {"waves": "my_waves = statistics.mean([11, 13])"})
    setup = tagged(notebook, "setup")
    setup.source = f"{first_lines}\n{setup.source}"
    return notebook


def in_place_of_blend(*cells):
    notebook = answered(**RIGHT)
    place = notebook.cells.index(tagged(notebook, "answer:blend"))
    notebook.cells[place : place + 1] = notebook_of(*cells).cells
    return notebook


def right_hand_ins(trap):
    """`trap` is a pip that leaves a file if it is ever run."""
    stub = code(STUB, "answer:blend")
    own_machine = f"""\
%matplotlib inline
%load_ext autoreload
%cd /content
%pip install triton
%conda install triton
!{trap} install triton
!nvidia-smi
from google.colab import drive
drive.mount("/content/drive")
import os, subprocess, torch
os.system("{trap} install triton")
subprocess.run(["{trap}", "-q", "install", "triton"])
probe = torch.zeros(1, device="cuda")
torch.set_default_device("cuda")"""
    stubs_kernel = KERNEL.replace("mix", "my_blend_kernel")
    return {
        "colab_setup": with_setup(own_machine),
        "colab_answer": answered(**RIGHT | {"blend": f"%%time\n{own_machine}\n{BLEND}"}),
        "interpreter": with_setup("import os\nos.environ['TRITON_INTERPRET'] = '1'"),
        "setup_unreadable": with_setup("pip install triton\nthis is not Python"),
        "setup_dies": with_setup("import os; os._exit(1)"),
        "stub_above": in_place_of_blend(stub, BLEND),
        "kernel_above_its_stub": in_place_of_blend(stubs_kernel, stub),
        "three_cells": in_place_of_blend(
            "from triton import cdiv", LAUNCHER.replace("triton.", ""), KERNEL
        ),
        "other_name": in_place_of_blend(
            stub, BLEND.replace("my_blend", "fast"), "tutorlib.check('blend', fast)"
        ),
        "first_try_kept": in_place_of_blend(code("my_blend = torch.lerp", "answer:blend"), BLEND),
        "own_module": in_place_of_blend(
            f"%%writefile mine.py\nimport triton, triton.language as tl\n{KERNEL}",
            f"from mine import mix\n{LAUNCHER}",
        ),
        "no_tags": without_tags(with_setup("%pip install triton")),
        "one_cell": notebook_of("\n".join(RIGHT.values())),
        "released": answered(RELEASED[0], **RIGHT),
    }


@pytest.fixture(scope="module")
def right_class(tmp_path_factory):
    folder, trap = tmp_path_factory.mktemp("class"), tmp_path_factory.mktemp("bin") / "pip"
    trap.write_text(f"#!/bin/sh\ntouch {trap}.ran\n")
    trap.chmod(0o755)
    for name, notebook in right_hand_ins(trap).items():
        save(folder / f"{name}.ipynb", notebook)
    return graded(folder), trap


@pytest.mark.slow
def test_right_work_passes_however_it_is_sent_and_nothing_is_installed(right_class):
    ran, trap = right_class
    expected = {(file, name): ("passed", "") for file in right_hand_ins(trap) for name in RIGHT}
    assert ran.marks == expected and ran.status == 0
    assert not trap.with_suffix(".ran").exists()


def every_estimate(sources):
    """A notebook that answers one estimate with each source, and `blend` rightly after them."""
    names = [name for name, (_, task) in catalog.names().items() if hasattr(task, "value")]
    answers = dict(zip(names, sources, strict=False))
    cells = [code(text.replace("NAME", name), f"answer:{name}") for name, text in answers.items()]
    setup = code("import torch, triton, triton.language as tl, tutorlib", "setup")
    return notebook_of(setup, *cells, code(BLEND, "answer:blend")), list(answers)


@pytest.mark.slow
def test_trouble_in_an_answer_costs_no_other_its_mark(tmp_path):
    troubles = {
        "import os; os._exit(3)": "exit status 3",
        "import ctypes; ctypes.string_at(0)": "signal 11",
        "import os, signal; os.killpg(0, signal.SIGKILL)": "signal 9",
        "my_NAME = input()": "EOFError",
        "my_NAME = exit()": "SystemExit",
        "raise KeyboardInterrupt": "KeyboardInterrupt",
        "my_NAME = len(bytearray(2**35))": "MemoryError",
        "import time; time.sleep(1000)": "Stopped after 5 s",
        "tl.load = torch.empty_like = None; torch = tl = None": "does not define",
    }
    notebook, names = every_estimate(troubles)
    marks = graded(save(tmp_path / "a.ipynb", notebook)).marks
    assert marks["a", "blend"] == ("passed", "")
    for name, words in zip(names, troubles.values(), strict=True):
        assert marks["a", name][0] != "passed" and words in marks["a", name][1], marks["a", name]


@pytest.mark.slow
def test_the_shipped_solutions_are_no_answer(tmp_path):
    taken = 'my_NAME = catalog.find("NAME")[1].value'
    routes = [
        f"from tutorlib.exercises import catalog\n{taken}",
        f"catalog = tutorlib.exercises.catalog\n{taken}",
        "import importlib\n"
        f"catalog = importlib.import_module('tutorlib.exercises.catalog')\n{taken}",
        "from tutorlib import exercises\nmy_NAME = 1 * exercises",
        "from tutorlib.exercises.handouts import answer_in, handout\n"
        "my_NAME = answer_in(handout('NAME').code, 'NAME')",
        "exec(tutorlib.solution('NAME').data.split('```')[1].removeprefix('python'))",
        f"my_NAME = len(open('{SETS}/lesson_00.md').read())",
        f"import runpy\nmy_NAME = runpy.run_path('{SETS}/lesson_00.py')['TASKS'][0].value",
    ]
    notebook, names = every_estimate(routes)
    late = """\
def my_softmax(x):
    from tutorlib.exercises.handouts import answer_in, handout
    return answer_in(handout("softmax").code, "softmax")(x)"""
    notebook.cells.append(code(late, "answer:softmax"))
    tagged(notebook, "answer:blend").source += "tutorlib.solution('blend')"  # which only shows it
    marks = graded(save(tmp_path / "a.ipynb", notebook)).marks
    assert marks["a", "blend"] == ("passed", "")
    for name in [*names, "softmax"]:
        assert marks["a", name][0] == "failed" and "are no answer" in marks["a", name][1], name


@pytest.mark.slow
def test_a_mark_says_which_cell_it_is_about(tmp_path):
    notebook = notebook_of(
        "n = int('twelve')",
        waves("my_waves = n"),
        code("my_add_time = 100", "answer:add_time"),
        "my_add_time = 400",
        code("my_blend = 1", "answer:blnd"),
    )
    ran = graded(save(tmp_path / "a.ipynb", notebook))
    assert "Cell 1 stopped. ValueError" in ran.marks["a", "waves"][1]
    assert "This is about cell 4. It has code in cell 3 too." in ran.marks["a", "add_time"][1]
    unknown = "not graded", "The tag answer:blnd names no exercise. Did you mean 'blend'?"
    assert ran.marks["a", "blnd"] == unknown and ran.status == 1


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("lessons", [LESSONS, RELEASED], ids=["today", "released"])
def test_every_solution_passes_when_pasted_above_its_stub_with_all_tags_lost(tmp_path, lessons):
    expected = {}
    for path in lessons:
        notebook = notebooks.read(path)
        for cell in list(notebook.cells):
            for tag in (tag for tag in cell.metadata.get("tags", []) if tag.startswith("answer:")):
                name = tag.removeprefix("answer:")
                notebook.cells.insert(notebook.cells.index(cell), code(handout(name).code))
                expected[path.stem, name] = "passed", ""
        save(tmp_path / path.name, without_tags(notebook))
    marks = graded(tmp_path).marks
    assert {key: marks[key] for key in expected} == expected
