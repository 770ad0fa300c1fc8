"""Grades a class's notebooks, each in a process of its own."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Collection, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import cloudpickle

from tutorlib.classroom.attempts import ANSWER, SETUP, Attempt, Search, exercises_in, tagged_names
from tutorlib.classroom.cells import Statement
from tutorlib.classroom.handins import HandIn
from tutorlib.classroom.jobs import BEST_FIRST, Job, Mark, Terms, ended_with, read_marks
from tutorlib.exercises import catalog
from tutorlib.exercises.progress import CONTENTS_TAG
from tutorlib.exercises.verdict import NOT_ATTEMPTED, NOT_GRADED, PASSED
from tutorlib.measure import journal

_GLANCE = 0.1  # seconds


@dataclass(frozen=True, eq=False)
class Graded:
    """A file that was left out has no marks."""

    hand_in: HandIn
    marks: Sequence[Mark]


@dataclass(frozen=True)
class _Plan:
    """What is `overlooked` has an entry for every exercise. The `settled` marks need no run."""

    hand_in: HandIn
    settled: Sequence[Mark] = ()
    setup: Sequence[Statement] = ()
    attempts: Sequence[tuple[str, Attempt]] = ()
    overlooked: dict[str, str] = field(default_factory=dict)


def _unknown_tag(name: str) -> Mark:
    tip = catalog.nearest(name) or "A teacher's own exercise needs --exercises."
    return Mark(name or ANSWER, NOT_GRADED, f"The tag {ANSWER}{name} names no exercise. {tip}")


def _plan(hand_in: HandIn, assigned: Collection[str]) -> _Plan:
    if hand_in.problem:
        return _Plan(hand_in, [] if hand_in.left_out else [Mark("", NOT_GRADED, hand_in.problem)])
    cells = hand_in.cells
    tags = dict.fromkeys(name for cell in cells for name in tagged_names(cell))
    unknown = [_unknown_tag(name) for name in tags if name not in catalog.names()]
    found = exercises_in(cells, assigned)
    if not found and any(CONTENTS_TAG in cell.tags for cell in cells):
        return _Plan(replace(hand_in, problem="It is the course's contents.", left_out=True))
    if not found and not unknown:
        problem = f"No cell has a tag such as {ANSWER}softmax. Is it a lesson?"
        return _Plan(hand_in, [Mark("", NOT_GRADED, problem)])
    searches = {name: Search(name, cells) for name in found if name in assigned or not assigned}
    if not searches and not unknown:
        return _Plan(replace(hand_in, problem="It has no assigned exercise.", left_out=True))
    first = [cell for cell in cells if SETUP in cell.tags or cell.writes_a_file]
    return _Plan(
        hand_in,
        unknown,
        [each for cell in first for each in cell.statements],
        [(name, each) for name, search in searches.items() for each in search.attempts()],
        {name: search.overlooked() for name, search in searches.items()},
    )


def _final(name: str, marks: Sequence[Mark], overlooked: str) -> Mark:
    """Of the marks for an exercise's attempts: a pass, or else the first that is an attempt."""
    tried = [mark for mark in marks if mark.status != NOT_ATTEMPTED]
    if not tried:
        unchanged = f"my_{name} is as it was handed out." if marks else ""
        return Mark(name, NOT_ATTEMPTED, overlooked or unchanged)
    if (best := min(tried, key=lambda mark: BEST_FIRST.index(mark.status))).status == PASSED:
        return best
    return replace(tried[0], detail=f"{tried[0].detail}\n{overlooked}".strip())


def _stop(process: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)  # with whatever the notebook started
    process.wait()


def _wait(process: "subprocess.Popen[bytes]", marks: Path, seconds: float) -> int | None:
    """Its exit status, or None once it has spent so long on one attempt.

    In many short waits, so that a machine that was paused loses only one of them.
    """
    begun = glances = 0
    while glances < seconds / _GLANCE:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(_GLANCE)
        before, begun = begun, len(read_marks(marks))
        glances = 0 if begun > before else glances + 1
    return None


class Grader:
    """With nothing `assigned`, it grades every exercise that it finds."""

    def __init__(self, terms: Terms, seconds: float, assigned: Collection[str]) -> None:
        self._terms, self._seconds, self._assigned = terms, seconds, assigned
        self._running: set[subprocess.Popen[bytes]] = set()
        self._is_stopping = False

    def grade_all(self, hand_ins: Sequence[HandIn], jobs: int) -> Generator[Graded, None, None]:
        # In one thread: Python 3.11's `ast.parse` can fail when two are in it.
        plans = (_plan(hand_in, self._assigned) for hand_in in hand_ins)
        pool = ThreadPoolExecutor(jobs)
        try:
            yield from pool.map(self._grade, plans)
        finally:
            self._is_stopping = True
            pool.shutdown(wait=False, cancel_futures=True)
            for process in list(self._running):
                _stop(process)

    def _grade(self, plan: _Plan) -> Graded:
        marks = list(zip(plan.attempts, self._mark_attempts(plan), strict=True))
        finals = [
            _final(name, [mark for (its, _), mark in marks if its == name], overlooked)
            for name, overlooked in plan.overlooked.items()
        ]
        return Graded(plan.hand_in, [*finals, *plan.settled])

    def _mark_attempts(self, plan: _Plan) -> list[Mark]:
        """In one process, unless that has to be stopped or dies. Then another takes the rest."""
        marks: dict[int, Mark] = {}
        waiting, setup = dict(enumerate(plan.attempts)), plan.setup
        while waiting:
            own = {name: catalog.own[name] for name, _ in waiting.values() if name in catalog.own}
            begun, ending = self._run(Job(setup, waiting, own, self._terms))
            if self._is_stopping or not (begun.keys() & waiting or setup):
                begun = dict.fromkeys(waiting)
            elif not begun.keys() & waiting:
                setup = []  # each attempt runs what it needs of it anyway
            for number in begun.keys() & waiting:
                name, _ = waiting.pop(number)
                marks[number] = begun[number] or Mark(name, NOT_GRADED, ending)
        return [marks[number] for number in sorted(marks)]

    def _run(self, job: Job) -> tuple[dict[int, Mark | None], str]:
        """Run a notebook's process. Returns what it reported, and how it ended."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            marks, scratch = Path(folder) / "marks.jsonl", Path(folder) / "work"
            scratch.mkdir()
            process = _start(job, marks, scratch)
            self._running.add(process)
            try:
                code = None if self._is_stopping else _wait(process, marks, self._seconds)
            finally:
                _stop(process)
                self._running.discard(process)
            late = f"The notebook ran past its time limit of {self._seconds:g} s."
            return read_marks(marks), late if code is None else ended_with(code)


def _start(job: Job, marks: Path, scratch: Path) -> "subprocess.Popen[bytes]":
    search = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")]
    settings = {
        "CUDA_VISIBLE_DEVICES": "",  # a mark never depends on the teacher's GPU
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "TRITON_INTERPRET": "0",
        "MPLBACKEND": "agg",
        "PYTHONPATH": os.pathsep.join(filter(None, search)),
        "PWD": str(scratch),
    } | dict.fromkeys((journal.MODE, journal.JOURNAL, journal.RECORDING), "")
    with tempfile.TemporaryFile() as nameless:  # so that the notebook finds no job to read
        cloudpickle.dump(job, nameless)
        nameless.seek(0)
        return subprocess.Popen(
            [sys.executable, "-m", "tutorlib.classroom.marking", marks],
            cwd=scratch,
            env=os.environ | settings,
            stdin=nameless,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
