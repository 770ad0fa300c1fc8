"""The `tutorlib` command."""

import argparse
import importlib.util
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from tutorlib import doctor
from tutorlib.course import runner, workspace
from tutorlib.measure import recording
from tutorlib.models import GPU


def _lessons(args: argparse.Namespace) -> list[Path]:
    here = Path("notebooks")
    default = here if any(here.glob(runner.LESSON_FILES)) else workspace.material() / "notebooks"
    return runner.lessons(args.notebooks or default, args.lessons)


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
    if args.copy_only:
        return 0
    first = runner.lessons(workspace.material() / "notebooks")[0].name
    command = [sys.executable, "-m", "jupyterlab", str((folder / first).absolute())]
    command += [f"--ServerApp.root_dir={folder.absolute()}", *args.for_jupyter]
    if os.name == "posix":
        os.execv(sys.executable, command)  # so that Ctrl-C is JupyterLab's alone
    return subprocess.call(command)


def _gpu_for(task: str) -> GPU:
    from tutorlib.measure.device import current_gpu

    if (gpu := current_gpu()) is None:
        raise runner.CourseError(f"{task} needs a GPU, and none is in use. See `tutorlib doctor`.")
    return gpu


def _calibrate(_: argparse.Namespace) -> int:
    from tutorlib.costing import calibration, fitting

    gpu = _gpu_for("Calibrating")
    recording.save(calibration.calibrate(gpu), calibration.path_for(gpu.name))
    print(fitting.hardware(gpu))
    return 0


def _record(args: argparse.Namespace) -> int:
    from tutorlib.course import record, release

    paths, gpu = _lessons(args), _gpu_for("Recording")
    folder = args.to or recording.SHIPPED / recording.folder_name(gpu.name)
    if args.stale:
        behind = release.stale(paths, folder)
        paths = [p for p in paths if p in behind or (not args.to and release.unsaved(p, folder))]
    failures = 0
    for path in paths:
        try:
            made, seconds = record.record(path, folder, save_notebook=not args.to)
        except runner.CourseError as error:
            print(error, file=sys.stderr)
            failures += bool(args.lessons) or not isinstance(error, record.NotLive)
            continue
        print(
            f"{path.stem}: {len(made.entries)} results on {gpu.name} in {seconds:.0f} s", flush=True
        )
        for claim in (claim for claim in made.claims if claim["status"] != "holds"):
            print(f"  {claim['status']}: {claim['sentence']} {claim['found']}")
    if not paths:
        print("Nothing is stale.")
    return int(failures > 0)


def _release_check(args: argparse.Namespace) -> int:
    from tutorlib.course import release

    paths = _lessons(args)
    found = list(release.problems(paths, recording.locate(args.recording, "any").parent))
    print(
        "\n".join(found)
        or f"Saved from whole GPU runs, with fresh recordings: {len(paths)} lessons."
    )
    return int(bool(found))


def _figures(args: argparse.Namespace) -> int:
    from tutorlib.course import figures

    folder = recording.locate(args.recording, "any").parent.resolve()
    for file in figures.draw(_lessons(args), str(folder), args.to):
        print(file)
    return 0


def _grade(args: argparse.Namespace) -> int:
    if sys.platform != "linux":
        raise runner.CourseError("Grading needs Linux, for Triton and for its limits on memory.")
    from tutorlib.course import grading, marksheet

    paths, to_screen = grading.notebooks(args.notebooks), str(args.csv) == "-"
    if args.csv and not to_screen:
        if args.csv.suffix.lower() != ".csv":
            raise runner.CourseError(f"--csv takes a name that ends in .csv, or -; got {args.csv}.")
        if args.csv.is_dir() or not os.access(args.csv.parent, os.W_OK):
            raise runner.CourseError(f"{args.csv} cannot be written. Does its folder exist?")
    results = []
    grader = grading.Grader(seed=args.seed, seconds=args.timeout)
    with closing(grader.grade_all(paths, args.jobs or runner.cores())) as graded:
        for path, marks in graded:
            results.append((path, marks))
            lines = "\n".join(marksheet.lines(path, marks))
            print(lines, file=sys.stderr if to_screen else sys.stdout, flush=True)
    if to_screen:
        sys.stdout.write(marksheet.as_csv(results))
    elif args.csv:
        recording.write_whole(args.csv, "\N{BYTE ORDER MARK}" + marksheet.as_csv(results))
    return int(any(mark.status == grading.NOT_GRADED for _, marks in results for mark in marks))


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
    replaying.add_argument(
        "--recording", default=recording.DEFAULT, help="a GPU's name or a folder"
    )

    record = commands.add_parser(
        "record",
        parents=[lessons],
        help="run lessons on this GPU; save their outputs and recordings",
    )
    record.add_argument("--stale", action="store_true", help="only lessons that are out of date")
    record.add_argument(
        "--to",
        type=Path,
        metavar="DIR",
        help="write recordings here, and leave the notebooks alone",
    )
    record.set_defaults(run=_record)
    commands.add_parser(
        "release-check", parents=[replaying], help="fail on a stale recording or saved notebook"
    ).set_defaults(run=_release_check)
    figures = commands.add_parser("figures", parents=[replaying], help="draw the figures again")
    figures.add_argument("--to", type=Path, default=Path("figures"), metavar="DIR")
    figures.set_defaults(run=_figures)

    grade = commands.add_parser(
        "grade",
        help="grade the answers in learners' notebooks",
        description="Grade the answers in these notebooks. Only the cells tagged `setup` or "
        "`answer:NAME` are run, and their code runs with your rights.",
    )
    grade.add_argument("notebooks", nargs="+", type=Path, metavar="NOTEBOOK", help="or a folder")
    grade.add_argument("--csv", type=Path, metavar="FILE", help="also write CSV; - prints it")
    grade.add_argument("--seed", type=_whole_number(0), default=0, help="of the kernels' inputs")
    grade.add_argument(
        "--timeout", type=_whole_number(1), default=90, metavar="SECONDS", help="for one notebook"
    )
    grade.add_argument(
        "--jobs", type=_whole_number(1), help="notebooks at once; default: all cores"
    )
    grade.set_defaults(run=_grade)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words, for_jupyter = list(sys.argv[1:] if argv is None else argv), []
    if words[:1] == ["lab"] and "--" in words:
        words, for_jupyter = words[: words.index("--")], words[words.index("--") + 1 :]
    args = _parser().parse_args(words, argparse.Namespace(for_jupyter=for_jupyter))
    try:
        return int(args.run(args))
    except (runner.CourseError, recording.RecordingError, OSError) as error:
        print(f"tutorlib: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
