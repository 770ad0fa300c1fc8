"""`tutorlib grade`: a class's hand-ins, from their files to marks, points and feedback."""

import sys
from collections.abc import Sequence
from contextlib import closing
from decimal import Decimal
from pathlib import Path

from tutorlib.classroom import (
    assignment,
    feedback,
    gradebook,
    handins,
    marksheet,
    owners,
    roster,
    teachers_file,
)
from tutorlib.classroom.grading import Graded, Grader
from tutorlib.classroom.jobs import Terms
from tutorlib.classroom.outputs import Outputs, write_csv
from tutorlib.exercises.verdict import NOT_GRADED
from tutorlib.measure.files import write_whole


def grade(
    handed_in: Sequence[Path],
    outputs: Outputs,
    *,
    exercise_files: Sequence[Path],
    roster_file: Path | None,
    assign: Sequence[str],
    seed: int,
    vary: bool,
    seconds: int,
    jobs: int,
) -> bool:
    """Print each notebook's marks, and write the `outputs`. Returns whether all were graded."""
    if sys.platform != "linux":
        raise OSError("Grading needs Linux, for Triton and for its limits on memory.")
    teachers = [*exercise_files, *filter(None, [roster_file])]
    outputs.require_writable([*handed_in, *teachers])
    students = roster.read(roster_file) if roster_file else None
    with teachers_file.loaded(exercise_files, seed) as private:
        assigned = assignment.points_for(assign)
        hand_ins = handins.collect(handed_in, [*teachers, *private, *outputs.earlier()])
        grader, results = Grader(Terms(seed, vary, private), seconds, assigned), []
        with closing(grader.grade_all(hand_ins, jobs)) as graded:
            for result in graded:
                results.append(result)
                print("\n".join(marksheet.lines(result)), file=outputs.text, flush=True)
        _write(results, assigned or gradebook.found_in(results), students, outputs)
    return all(mark.status != NOT_GRADED for result in results for mark in result.marks)


def _write(
    results: Sequence[Graded],
    worth: dict[str, Decimal],
    students: Sequence[roster.Student] | None,
    outputs: Outputs,
) -> None:
    if outputs.csv:
        write_csv(outputs.csv, marksheet.as_csv(results))
    rows = [gradebook.Row(each, worth) for each in owners.portfolios(results, students)]
    if outputs.gradebook:
        write_csv(outputs.gradebook, gradebook.as_csv(rows, worth))
    if outputs.feedback:
        for name, page in feedback.pages(rows):
            write_whole(outputs.feedback / name, page)
    for line in gradebook.troubles(rows):
        print(line, file=outputs.text)
