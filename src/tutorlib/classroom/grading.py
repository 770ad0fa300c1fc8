"""Grades a class's notebooks, each in a process of its own."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tutorlib.classroom.notebooks import NotebookError, read
from tutorlib.exercises import catalog
from tutorlib.exercises.verdict import FAILED, NOT_ATTEMPTED, NOT_GRADED, PASSED
from tutorlib.measure import journal

SETUP, ANSWER = "setup", "answer:"
_GLANCE = 0.1  # seconds


@dataclass(frozen=True)
class Mark:
    """`exercise` is empty where the notebook as a whole could not be graded."""

    exercise: str
    status: str
    detail: str


def _plan(path: Path) -> tuple[list[dict[str, Any]], list[str]]:
    """The cells to run, and every exercise of the lessons that they belong to."""
    known = {task.name: tasks for tasks in catalog.lessons().values() for task in tasks}
    cells: list[dict[str, Any]] = []
    for cell in read(path).cells:
        tags = cell.metadata.get("tags", [])
        answers = [name for name in known if f"{ANSWER}{name}" in tags]
        if cell.cell_type == "code" and (answers or SETUP in tags):
            cells.append({"source": cell.source, "answers": answers, "completes": []})
    last = {name: cell for cell in cells for name in cell["answers"]}
    if not last:
        raise NotebookError(f"No cell has a tag such as {ANSWER}softmax. Is it a lesson?")
    for name, cell in last.items():
        cell["completes"].append(name)
    return cells, list(dict.fromkeys(task.name for name in last for task in known[name]))


def _read_marks(file: Path) -> dict[str, Mark]:
    marks = {}
    for line in file.read_bytes().splitlines() if file.exists() else []:
        with contextlib.suppress(ValueError, TypeError):  # the last line may be cut short
            mark = Mark(*map(str, json.loads(line)))
            if mark.status in (PASSED, FAILED, NOT_ATTEMPTED, NOT_GRADED):
                marks[mark.exercise] = mark
    return marks


def _stop(process: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)  # with whatever the notebook started
    process.wait()


def _wait(process: "subprocess.Popen[bytes]", seconds: float) -> int:
    """In many short waits, so that a machine that was paused loses only one of them."""
    for _ in range(round(seconds / _GLANCE) - 1):
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(_GLANCE)
    return process.wait(_GLANCE)


class Grader:
    def __init__(self, *, seed: int, seconds: float) -> None:
        self._seed, self._seconds = seed, seconds
        self._running: set[subprocess.Popen[bytes]] = set()

    def grade_all(
        self, paths: Sequence[Path], jobs: int
    ) -> Generator[tuple[Path, list[Mark]], None, None]:
        catalog.lessons()  # imported once, before the threads need it
        pool = ThreadPoolExecutor(jobs)
        try:
            yield from zip(paths, pool.map(self.grade, paths), strict=True)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for process in list(self._running):
                _stop(process)

    def grade(self, path: Path) -> list[Mark]:
        try:
            cells, exercises = _plan(path)
        except (NotebookError, OSError) as error:
            return [Mark("", NOT_GRADED, str(error).replace(f"{path} is", "It is"))]
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
            job, results = Path(name) / "job.json", Path(name) / "marks.jsonl"
            job.write_text(json.dumps({"cells": cells, "seed": self._seed}), encoding="utf-8")
            ending = self._run(job, results)
            marks = _read_marks(results)
        tagged = {name for cell in cells for name in cell["answers"]}
        return [
            marks.get(name) or Mark(name, NOT_GRADED, ending)
            if name in tagged
            else Mark(name, NOT_ATTEMPTED, f"No cell has the tag {ANSWER}{name}.")
            for name in exercises
        ]

    def _run(self, job: Path, results: Path) -> str:
        """Run the notebook's process, and say how it ended."""
        scratch = job.parent / "work"
        scratch.mkdir()
        search = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")]
        settings = {
            "CUDA_VISIBLE_DEVICES": "",  # a mark never depends on the teacher's GPU
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
            "MPLBACKEND": "agg",
            "IPYTHONDIR": str(scratch),
            "PYTHONPATH": os.pathsep.join(filter(None, search)),
        } | dict.fromkeys((journal.MODE, journal.JOURNAL, journal.RECORDING), "")
        process = subprocess.Popen(
            [sys.executable, "-m", "tutorlib.classroom.marking", job, results],
            cwd=scratch,
            env=os.environ | settings,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._running.add(process)
        try:
            code = _wait(process, self._seconds)
            how = f"signal {-code}" if code < 0 else f"exit status {code}"
            return f"The notebook's process ended early, with {how}."
        except subprocess.TimeoutExpired:
            return f"The notebook ran past its time limit of {self._seconds:g} s."
        finally:
            _stop(process)
            self._running.discard(process)
