"""The roster, whose each file is, the points, and the pages of feedback."""

import os
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest
from support.classes import BLEND, RIGHT, answered, code, notebook_of, rows_of, run, save

from tutorlib.classroom import assignment, owners, roster
from tutorlib.classroom.errors import ClassError
from tutorlib.classroom.grading import Graded
from tutorlib.classroom.handins import HandIn
from tutorlib.classroom.jobs import Mark
from tutorlib.classroom.roster import Student

ROSTER = "id,name\ns01,Élève Un\ns02,Student Two\n"


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "roster.csv").write_bytes(text.encode(encoding))
    return [(each.id, each.name) for each in roster.read(tmp_path / "roster.csv")]


@pytest.mark.parametrize(
    "text, encoding",
    [
        *((ROSTER, encoding) for encoding in ("utf-8", "utf-8-sig")),
        *((ROSTER.replace(",", delimiter), "utf-8") for delimiter in (";", "\t", " , ")),
        *((ROSTER.replace("\n", ending), "utf-8") for ending in ("\r\n", "\r", ",,\n,,\n\n")),
        (f"sep=,\nGPU memory, autumn\n\n{ROSTER}{ROSTER}", "utf-8"),
        ("Last name,First name,Student ID\nUn,Élève,s01\nTwo,Student,s02", "utf-8"),
        (ROSTER.replace("id,", "Student,"), "utf-8"),
        (f"```csv\n{ROSTER}Total,2\n```", "utf-8"),
        ("Student,ID\n  Points Possible,\nÉlève Un,s01\nStudent Two,s02", "utf-8"),
    ],
)
def test_a_roster_reads_the_same_however_it_is_saved(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == [("s01", "Élève Un"), ("s02", "Student Two")]


@pytest.mark.parametrize("saved", ["20260001.0", "20260001,00", "20,260,001", "20 260 001"])
def test_an_id_that_was_formatted_as_a_number_is_the_same_id(tmp_path, saved):
    assert read(tmp_path, f"id;name\n{saved};A\n1.5;B") == [("20260001", "A"), ("1.5", "B")]


def test_a_short_roster_in_several_scripts_is_read_as_utf_8(tmp_path):
    found = read(tmp_path, "id,name\ns0,Schüler Иван\ns1,Muñoz Plain\n")
    assert found == [("s0", "Schüler Иван"), ("s1", "Muñoz Plain")]


@pytest.mark.parametrize("encoding, line", [("cp1252", 2), ("mac_roman", 2), ("utf-16", 1)])
def test_a_roster_in_another_encoding_is_refused_with_the_remedy(tmp_path, encoding, line):
    with pytest.raises(ClassError, match=f'line {line}: .* Save it as "CSV UTF-8"'):
        read(tmp_path, ROSTER, encoding)


def test_a_bare_list_needs_no_heading(tmp_path):
    assert read(tmp_path, "007\n\n s02 \n") == [("007", ""), ("s02", "")]


@pytest.mark.parametrize(
    "text, words",
    [
        ("", "lists no students"),
        ("id,name\n", "lists no students"),
        ("s01,A\ns02,B", "Add a first row"),
        ("id,name\ns01,A\nS01,B", "line 3: 'S01' cannot be told from 's01' on line 2"),
        ("Autumn class\n\ns01\ns02", "line 1: is 'Autumn class' a title or a student"),
        ("id,name\n,A", "line 2: this row has no id"),
        ("name,id\nOne, Student,s01", "put the name in quotes"),
        ('id,name\ns01,"A\ns02,B\n', "line 2: a quote is not closed"),
        ("id\n1.23457E+11", "rounded the id"),
        ("PK\x03\x04\0\0", "not UTF-8 text"),
    ],
)
def test_a_roster_that_could_be_misread_is_refused(tmp_path, text, words):
    with pytest.raises(ClassError, match=words):
        read(tmp_path, text)


def grouped(paths, students=None):
    """A file's one exercise stands for its lesson."""
    results = [
        Graded(HandIn(Path(path)), [Mark("waves" if "00_" in path else "softmax", "passed", "")])
        for path in paths
    ]
    return {
        each.student.id: each.doubt or len(each.files)
        for each in owners.portfolios(results, students)
    }


@pytest.mark.parametrize(
    "paths, expected",
    [
        (["in/s01.ipynb", "in/s02.IPYNB"], {"s01": 1, "s02": 1}),
        (["in/s01_00_start_here.ipynb", "in/06_fused_softmax-s01 (1).ipynb"], {"s01": 2}),
        (
            ["a.zip/s01/00_start_here.ipynb", "a.zip/s01/x.ipynb", "a.zip/s02.zip/x.ipynb"],
            {"s01": 2, "s02": 1},
        ),
        (["s01/00_start_here.ipynb", "s01/06_fused_softmax.ipynb"], {"s01": 2}),
        (
            ["s01.ipynb", "late/s02.ipynb", "late/s03.ipynb"],
            {"s01": 1, "late/s02": 1, "late/s03": 1},
        ),
    ],
)
def test_with_no_roster_the_names_of_files_and_folders_are_the_students(paths, expected):
    assert grouped(paths) == expected


def test_a_roster_finds_each_files_owner_or_says_that_it_cannot():
    students = [
        *map(Student, ["s1", "s10", "s1-b", "6", "42", "absent"]),
        Student("u7", aliases=("Élève, Sept",)),
        Student("u8", aliases=("Same Name",)),
        Student("u9", aliases=("Same Name",)),
    ]
    paths = [
        "week/S1_06_fused_softmax.ipynb",
        "week/s10.zip/x (6).ipynb",
        "s1_b.ipynb",
        "000042.ipynb",
        "Sept Eleve_311_assignsubmission_file/x.ipynb",
        "elevesept_312_x.ipynb",
        "same name u9.ipynb",
        "same name.ipynb",
        "s1_and_s10.ipynb",
        "s100.ipynb",
    ]
    assert grouped(paths, students) == {
        **{"s1": 1, "s10": 1, "s1-b": 1, "6": 0, "42": 1, "absent": 0, "u7": 2, "u8": 0, "u9": 1},
        "same name.ipynb": "Matches u8 and u9.",
        "s1_and_s10.ipynb": "Matches s1 and s10.",
        "s100.ipynb": "Matches nobody on the roster.",
    }


def test_exercises_are_assigned_by_lesson_or_by_name_with_their_points():
    points = assignment.points_for(["blend = 2.5, 00=2", "softmax"])
    assert points == {"add_time": 2, "waves": 2, "blend": Decimal("2.5"), "softmax": 1}


@pytest.mark.parametrize(
    "text, words",
    [
        ("sofmax", "Did you mean 'softmax'"),
        ("77", "the lessons are 00 to"),
        ("blend=-1", "must be a number"),
        ("blend=nan", "must be a number"),
        ("blend=1,5", "write =1.5"),
        (" ", "needs an exercise"),
    ],
)
def test_a_bad_assignment_is_refused(text, words):
    with pytest.raises(ClassError, match=words):
        assignment.points_for([text])


@pytest.mark.slow
def test_a_class_gets_its_gradebook_and_each_student_a_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wrong = {"waves": "raise ValueError('<script>')", "blend": BLEND.replace(", i < n", "")}
    save(tmp_path / "s01/00_start_here.ipynb", answered(**RIGHT | {"waves": "my_waves = 1"}))
    save(tmp_path / "s01/again.ipynb", notebook_of(code(RIGHT["waves"], "answer:waves")))
    save(tmp_path / "s02_00_start_here.ipynb", answered(**wrong, add_time="import os; os.abort()"))
    save(tmp_path / "=stranger.ipynb", answered())
    (tmp_path / "s04.pdf").write_text("")
    (tmp_path / "roster.csv").write_text("id,name\ns01,<b>\ns02,=1+1\n../s03,\ns04,")
    options = (
        "--roster roster.csv --assign 00,blend=2.5,softmax --gradebook book.csv --feedback out"
    )
    ran = run("grade", ".", *options.split())

    assert ran.status == 1 and "../s03: Nothing was handed in." in ran.out
    rows = rows_of(tmp_path / "book.csv")
    headings = "student name add_time waves blend softmax total possible notes"
    assert " ".join(rows[0]) == headings
    assert [list(row.values())[:-1] for row in rows] == [
        ["s01", "<b>", "1", "1", "2.5", "", "4.5", "5.5"],
        ["s02", "'=1+1", "", "0", "0", "", "0", "5.5"],
        ["../s03", "", "", "", "", "", "0", "5.5"],
        ["s04", "", "", "", "", "", "0", "5.5"],
        ["'=stranger.ipynb", "", "0", "0", "0", "", "0", "5.5"],
    ]
    notes = [
        "Not handed in: softmax. The best of several notebooks counts: waves.",
        "Not graded: add_time.",
        "Nothing was handed in.",
        "s04.pdf was left out. It is a .pdf file",
        "Matches nobody on the roster.",
    ]
    assert all(words in row["notes"] for words, row in zip(notes, rows, strict=True)), rows

    pages = {path.stem: path.read_text("utf-8") for path in (tmp_path / "out").iterdir()}
    assert sorted(pages) == ["s01", "s02", "s03", "s04"]
    assert "Points: 4.5 of 5.5." in pages["s01"] and "&lt;b&gt;" in pages["s01"]
    assert "&lt;script&gt;" in pages["s02"]
    for words in [
        "<strong>Likely cause: no tail mask.</strong>",
        "<pre>share = tl.load(w + i)</pre>",
        'From s02_00_start_here.ipynb. For a hint, run <code>tutorlib.hint("blend")',
        "Ask your teacher",
    ]:
        assert words in pages["s02"]
    assert "Nothing was handed in." in pages["s03"] and "From again.ipynb." in pages["s01"]
    for name, page in pages.items():
        assert not any(other in page for other in ["<script", "<b>", *pages.keys() - {name}])


def test_a_second_run_among_the_hand_ins_gives_the_same(tmp_path):
    save(tmp_path / "s01.ipynb", answered())
    outputs = "--gradebook", tmp_path / "book.csv", "--feedback", tmp_path / "pages"
    assert run("grade", tmp_path, *outputs) == run("grade", tmp_path, *outputs)
    assert [row["student"] for row in rows_of(tmp_path / "book.csv")] == ["s01"]


@pytest.mark.slow
def test_a_name_that_the_locale_cannot_spell_stops_nothing(tmp_path):
    (tmp_path / "roster.csv").write_text("s01\nélève", "utf-8")
    save(tmp_path / "s01.ipynb", answered())
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    options = "--roster", tmp_path / "roster.csv", "--feedback", tmp_path / "out"
    command = [sys.executable, "-m", "tutorlib", "grade", tmp_path, *options]
    assert b"ve: Nothing was handed in." in subprocess.check_output(command, env=ascii_only)
    assert "Feedback for élève" in (tmp_path / "out/élève.html").read_text("utf-8")


@pytest.mark.parametrize(
    "options, words",
    [
        ("--roster roster.csv --gradebook in/../roster.csv", "one of the inputs"),
        ("--roster roster.csv --csv roster.csv", "one of the inputs"),
        ("--csv a.csv --gradebook a.csv", "where --csv goes too"),
        ("--csv - --gradebook -", "where --csv goes too"),
        ("--gradebook in/s01.ipynb", "ends in .csv"),
        ("--gradebook nowhere/a.csv", "cannot be written"),
        ("--gradebook roster.csv/a.csv", "cannot be written"),
        ("--feedback roster.csv", "takes a folder"),
        ("--feedback in/exports", "s01.html might be overwritten"),
        ("--roster absent.csv", "No such file"),
    ],
)
def test_a_bad_option_is_refused_before_any_grading(tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "in/s01.ipynb", answered())
    save(tmp_path / "in/exports/s01.html", answered())
    (tmp_path / "roster.csv").write_text("s01")
    ran = run("grade", "in", *options.split())
    assert (ran.status, ran.out) == (2, "") and words in ran.err and "passed" not in ran.err
    assert (tmp_path / "roster.csv").read_text() == "s01"
