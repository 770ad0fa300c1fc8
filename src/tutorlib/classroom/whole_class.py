"""`tutorlib grade`: a class's hand-ins, from their files to a marksheet."""

import os
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from tutorlib.classroom import grading, marksheet, notebooks
from tutorlib.exercises.verdict import NOT_GRADED
from tutorlib.measure.files import write_whole

SCREEN = Path("-")


def _require_writable(csv: Path) -> None:
    """Before any grading, which can take minutes."""
    if csv.suffix.lower() != ".csv":
        raise OSError(f"--csv takes a name that ends in .csv, or -; got {csv}.")
    if csv.is_dir() or not os.access(csv.parent, os.W_OK):
        raise OSError(f"{csv} cannot be written. Does its folder exist?")


def grade(
    handed_in: Sequence[Path], csv: Path | None, *, seed: int, seconds: int, jobs: int
) -> bool:
    """Print each notebook's marks, and write them to `csv`. Returns whether all were graded."""
    if sys.platform != "linux":
        raise OSError("Grading needs Linux, for Triton and for its limits on memory.")
    paths = notebooks.under(handed_in)
    if csv and csv != SCREEN:
        _require_writable(csv)
    results, text_goes_to = [], sys.stderr if csv == SCREEN else sys.stdout
    with closing(grading.Grader(seed=seed, seconds=seconds).grade_all(paths, jobs)) as graded:
        for path, marks in graded:
            results.append((path, marks))
            print("\n".join(marksheet.lines(path, marks)), file=text_goes_to, flush=True)
    if csv == SCREEN:
        sys.stdout.write(marksheet.as_csv(results))
    elif csv:
        write_whole(csv, "\N{BYTE ORDER MARK}" + marksheet.as_csv(results))
    return all(mark.status != NOT_GRADED for _, marks in results for mark in marks)
