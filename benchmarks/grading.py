"""How long one check takes, and grading a class of sixty. Needs no GPU."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbformat

import tutorlib
from tutorlib.classroom import notebooks
from tutorlib.classroom.attempts import ANSWER
from tutorlib.course import runner
from tutorlib.exercises import catalog
from tutorlib.exercises.handouts import answer_in, handout
from tutorlib.measure import journal
from tutorlib.measure.device import cpu_name

CLASS = 60
LONGEST_CHECK, LONGEST_ENDLESS, LONGEST_CLASS = 2, 5, 600  # seconds
ENDLESS = "def my_attention(q, k, v):\n    while True:\n        pass\n"


def seconds_to_check(name: str, code: str) -> float:
    start = time.perf_counter()
    tutorlib.check(name, answer_in(code, name))
    return time.perf_counter() - start


def seconds_to_grade(lesson: Path) -> float:
    """Every notebook answers every exercise, with the smallest tiles that the budgets admit."""
    notebook = notebooks.read(lesson)
    for cell in notebook.cells:
        for tag in cell.metadata.get("tags", []):
            if tag.startswith(ANSWER):
                code = handout(tag.removeprefix(ANSWER)).code
                cell.source = code.replace("=32", "=16")
    with tempfile.TemporaryDirectory() as folder:
        for learner in range(CLASS):
            nbformat.write(notebook, Path(folder) / f"{learner}.ipynb")
        start = time.perf_counter()
        said = subprocess.check_output(
            [sys.executable, "-m", "tutorlib", "grade", folder], text=True
        )
        seconds = time.perf_counter() - start
    if said.count("  passed") != CLASS * len(catalog.lessons()[lesson.stem[:2]]):
        raise AssertionError(f"Not every answer passed:\n{said}")
    return seconds


def main() -> int:
    os.environ[journal.RECORDING] = "H100"  # so that a GPU, if there is one, times nothing
    names = [task.name for tasks in catalog.lessons().values() for task in tasks]
    checks = {name: seconds_to_check(name, handout(name).code) for name in names}
    slowest = max(checks, key=checks.__getitem__)
    in_cuda = max((name for name in names if name.startswith("cuda_")), key=checks.__getitem__)
    endless = seconds_to_check("attention", ENDLESS)
    (lesson,) = runner.lessons(Path(__file__).parents[1] / "notebooks", ["09"])
    whole_class = seconds_to_grade(lesson)
    print(f"{cpu_name()}, {runner.cores()} cores")
    print(f"slowest check of a solution ({slowest}): {checks[slowest]:.2f} s")
    print(f"slowest in CUDA C++ ({in_cuda}): {checks[in_cuda]:.2f} s")
    print(f"check of an endless loop: {endless:.2f} s")
    print(f"{CLASS} notebooks of lesson 09: {whole_class:.0f} s")
    too_slow = checks[slowest] > LONGEST_CHECK or endless > LONGEST_ENDLESS
    return int(too_slow or whole_class > LONGEST_CLASS)


if __name__ == "__main__":
    sys.exit(main())
