"""What passes between the grader and the process that runs a notebook."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

from tutorlib.classroom.attempts import Attempt
from tutorlib.classroom.cells import Statement
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.verdict import FAILED, NOT_ATTEMPTED, NOT_GRADED, PASSED

BEST_FIRST = PASSED, NOT_GRADED, FAILED, NOT_ATTEMPTED


@dataclass(frozen=True)
class Terms:
    """`seed` and `vary` are those of `check`. A hand-in may not read the `private` files."""

    seed: int
    vary: bool
    private: Sequence[Path]


@dataclass(frozen=True)
class Job:
    """`attempts` are numbered, each with its exercise. `own` has those that the teacher defined."""

    setup: Sequence[Statement]
    attempts: dict[int, tuple[str, Attempt]]
    own: dict[str, KernelTask]
    terms: Terms


@dataclass(frozen=True)
class Mark:
    """`exercise` is empty where the notebook as a whole could not be graded."""

    exercise: str
    status: str
    detail: str


def ended_with(code: int) -> str:
    how = f"signal {-code}" if code < 0 else f"exit status {code}"
    return f"The notebook's process ended early, with {how}."


def write_mark(file: Path, attempt: int, mark: Mark | None) -> None:
    """None says that the attempt has begun."""
    with file.open("a", encoding="utf-8") as lines:
        lines.write(json.dumps([attempt, *(astuple(mark) if mark else ())]) + "\n")


def read_marks(file: Path) -> dict[int, Mark | None]:
    """The first mark of each attempt that has begun, if it has one."""
    marks: dict[int, Mark | None] = {}
    for line in file.read_bytes().splitlines() if file.exists() else []:
        with contextlib.suppress(ValueError, TypeError):  # the last line may be cut short
            attempt, *fields = json.loads(line)
            mark = Mark(*map(str, fields)) if fields else None
            if not mark or mark.status in BEST_FIRST:
                marks[attempt] = marks.get(attempt) or mark
    return marks
