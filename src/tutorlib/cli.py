"""The `tutorlib` command: its flags, and which function each command calls.

Commands import their modules when they run, so that `doctor` works where PyTorch does not.
"""

import argparse
import importlib.util
import io
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from tutorlib import doctor
from tutorlib.classroom.errors import ClassError
from tutorlib.classroom.notebooks import NotebookError
from tutorlib.course import runner, workspace
from tutorlib.measure import recording_file, shelf
from tutorlib.measure.recording import RecordingError
from tutorlib.models.units import counted


def _lessons(args: argparse.Namespace) -> list[Path]:
    return runner.lessons(args.notebooks or workspace.default_notebooks(), args.lessons)


def _said(outcomes: Iterable[runner.Outcome]) -> int:
    """Print each as it comes, and return the exit status."""
    status = 0
    for outcome in outcomes:
        print(outcome.text, file=sys.stderr if outcome.failed else sys.stdout, flush=True)
        if outcome.failed:
            status = 1
    return status


def _doctor(_: argparse.Namespace) -> int:
    problems = 0
    for name, finding in doctor.examine():
        print(f"{finding.level:8}{name:16}{finding.found}")
        if finding.remedy:
            print(f"{'':24}{finding.remedy}")
        problems += finding.level == "problem"
    print(f"\nProblems to mend: {problems}." if problems else "\nThe course will run.")
    return int(problems > 0)


def _lab(args: argparse.Namespace) -> int:
    folder = args.folder.expanduser()
    outcome = workspace.prepare(folder, workspace.material())
    print("\n".join(workspace.summary(outcome, folder)), flush=True)
    if importlib.util.find_spec("triton") is None:
        print(doctor.WITHOUT_TRITON, flush=True)
    return 0 if args.copy_only else workspace.open_in_jupyterlab(folder, args.for_jupyter)


def _calibrate(_: argparse.Namespace) -> int:
    from tutorlib.measure.device import require_gpu
    from tutorlib.model_cost import calibration, fitting

    gpu = require_gpu("Calibrating")
    recording_file.save(calibration.calibrate(gpu), calibration.path_for(gpu.name))
    print(fitting.hardware(gpu))
    return 0


def _record(args: argparse.Namespace) -> int:
    from tutorlib.course.record import record_lessons

    by_name = bool(args.lessons)
    return _said(record_lessons(_lessons(args), args.to, only_stale=args.stale, by_name=by_name))


def _render(args: argparse.Namespace) -> int:
    from tutorlib.course.render import render

    return _said(render(_lessons(args), shelf.folder_of(args.recording)))


def _release_check(args: argparse.Namespace) -> int:
    from tutorlib.course import release

    paths = _lessons(args)
    found = list(release.problems(paths, shelf.folder_of(args.recording)))
    fine = f"{counted(len(paths), 'lesson')}: fresh recordings, true claims, and outputs as drawn."
    print("\n".join(found) or fine)
    return int(bool(found))


def _figures(args: argparse.Namespace) -> int:
    from tutorlib.course import figures

    for file in figures.draw(_lessons(args), shelf.folder_of(args.recording), args.to):
        print(file)
    return 0


def _colab(args: argparse.Namespace) -> int:
    from tutorlib.course import colab

    for file in colab.write_copies(_lessons(args), args.repository, args.to):
        print(file)
    return 0


def _grade(args: argparse.Namespace) -> int:
    from tutorlib.classroom.outputs import Outputs
    from tutorlib.classroom.whole_class import grade

    all_graded = grade(
        args.notebooks,
        Outputs(args.csv, args.gradebook, args.feedback),
        exercise_files=args.exercises,
        roster_file=args.roster,
        assign=args.assign,
        seed=args.seed,
        vary=args.vary,
        seconds=args.timeout,
        jobs=args.jobs or runner.cores(),
    )
    return int(not all_graded)


def _questions(args: argparse.Namespace) -> int:
    from tutorlib.classroom import assignment

    print(assignment.questions(args.seed, assignment.points_for(args.assign)))
    return 0


def _whole_number(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) < 2**63:
            raise argparse.ArgumentTypeError(f"expected a whole number from {least}, got {text!r}")
        return int(text)

    return parse


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tutorlib", description="Tools of the GPU memory course.")
    commands = parser.add_subparsers(dest="command", required=True)
    lab = commands.add_parser(
        "lab",
        help="copy the lessons into a folder of your own, and open them",
        epilog="Options after -- go to JupyterLab. A notebook that you changed is never replaced.",
    )
    lab.add_argument("folder", nargs="?", type=Path, default=Path("my-lessons"), metavar="DIR")
    lab.add_argument("--copy-only", action="store_true", help="do not start JupyterLab")
    lab.set_defaults(run=_lab)
    commands.add_parser("doctor", help="check this machine").set_defaults(run=_doctor)
    commands.add_parser(
        "calibrate", help="run the microbenchmarks from which analyze learns this GPU"
    ).set_defaults(run=_calibrate)

    lessons = argparse.ArgumentParser(add_help=False)
    lessons.add_argument("lessons", nargs="*", metavar="LESSON", help="such as 03; default: all")
    lessons.add_argument("--notebooks", type=Path, metavar="DIR", help="default: the course's own")
    replaying = argparse.ArgumentParser(add_help=False, parents=[lessons])
    replaying.add_argument("--recording", default=shelf.DEFAULT, help="a GPU's name or a folder")

    record = commands.add_parser(
        "record",
        parents=[lessons],
        help="run lessons on this GPU, write their recordings, and render them",
    )
    record.add_argument(
        "--stale", action="store_true", help="only lessons whose recording is stale"
    )
    record.add_argument(
        "--to",
        type=Path,
        metavar="DIR",
        help="write recordings here, and leave the notebooks alone",
    )
    record.set_defaults(run=_record)
    commands.add_parser(
        "render", parents=[replaying], help="save the notebooks and figures from their recordings"
    ).set_defaults(run=_render)
    commands.add_parser(
        "release-check",
        parents=[replaying],
        help="fail on a stale recording, a false claim, or outputs that render would change",
    ).set_defaults(run=_release_check)
    figures = commands.add_parser("figures", parents=[replaying], help="write the figures alone")
    figures.add_argument("--to", type=Path, default=Path("figures"), metavar="DIR")
    figures.set_defaults(run=_figures)

    colab = commands.add_parser(
        "colab", parents=[lessons], help="write copies of the lessons that run on Colab"
    )
    colab.add_argument("--repository", required=True, metavar="URL", help="the course on GitHub")
    colab.add_argument("--to", type=Path, default=Path("colab"), metavar="DIR")
    colab.set_defaults(run=_colab)
    _add_teachers_commands(commands)
    return parser


def _add_teachers_commands(commands: Any) -> None:
    homework = argparse.ArgumentParser(add_help=False)
    homework.add_argument(
        "--assign",
        action="append",
        default=[],
        metavar="LIST",
        help="lessons and exercises, with any points, such as 06,softmax=3; default: all",
    )
    grade = commands.add_parser(
        "grade",
        parents=[homework],
        help="grade the answers in learners' notebooks",
        description="Grade the answers in these notebooks. The set-up, the answers and what they "
        "need are run, with your rights.",
    )
    grade.add_argument(
        "notebooks", nargs="+", type=Path, metavar="NOTEBOOK", help="or a folder, or a zip"
    )
    grade.add_argument("--csv", type=Path, metavar="FILE", help="also write CSV; - prints it")
    grade.add_argument("--gradebook", type=Path, metavar="FILE", help="points by student, as CSV")
    grade.add_argument("--feedback", type=Path, metavar="DIR", help="a page for each student")
    grade.add_argument("--roster", type=Path, metavar="FILE", help="the students, as CSV")
    grade.add_argument(
        "--exercises",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="a Python file that calls tutorlib.exercise",
    )
    grade.add_argument("--seed", type=_whole_number(0), default=0, help="of the kernels' inputs")
    grade.add_argument(
        "--vary", action="store_true", help="let the seed choose the estimates' numbers too"
    )
    grade.add_argument(
        "--timeout", type=_whole_number(1), default=90, metavar="SECONDS", help="for one answer"
    )
    grade.add_argument(
        "--jobs", type=_whole_number(1), help="notebooks at once; default: all cores"
    )
    grade.set_defaults(run=_grade)

    questions = commands.add_parser(
        "questions", parents=[homework], help="print the estimates as grade --vary will ask them"
    )
    questions.add_argument("--seed", type=_whole_number(0), required=True, help="as for grade")
    questions.set_defaults(run=_questions)


def main(argv: Sequence[str] | None = None) -> int:
    words, for_jupyter = list(sys.argv[1:] if argv is None else argv), []
    if words[:1] == ["lab"] and "--" in words:
        words, for_jupyter = words[: words.index("--")], words[words.index("--") + 1 :]
    args = _parser().parse_args(words, argparse.Namespace(for_jupyter=for_jupyter))
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may have letters that the terminal lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(args.run(args))
    except (runner.CourseError, ClassError, NotebookError, RecordingError, OSError) as error:
        print(f"tutorlib: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
