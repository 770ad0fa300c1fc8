"""The process that grades one notebook: `python -m tutorlib.classroom.marking JOB MARKS`.

It appends one line to MARKS for each exercise, so that a crash loses only those still to come.
"""

import json
import resource
import sys
from pathlib import Path
from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import tutorlib
from tutorlib.exercises.grader import check
from tutorlib.exercises.verdict import FAILED, NOT_GRADED, Verdict
from tutorlib.runtime.guard import FAILURES, described, time_limit

_CELL_SECONDS = 5.0
_MEMORY = 4 * 2**30
_ONLY_TAGGED = "Only the cells tagged as set-up or as answers are run."


def _run(shell: InteractiveShell, source: str) -> str:
    """Run a cell, magics and all, and return its error in words."""
    try:
        with time_limit(_CELL_SECONDS):
            outcome = shell.run_cell(source, silent=True)
        error = outcome.error_before_exec or outcome.error_in_exec
    except FAILURES as escaped:
        error = escaped
    return described(error) if error else ""


def _mark(name: str, scope: dict[str, Any], error: str, seed: int) -> Verdict:
    answer = scope.get(f"my_{name}")
    if answer is None and error:
        return Verdict(name, FAILED, f"Its cell stopped. {error}")
    if f"my_{name}" not in scope:
        return Verdict(name, FAILED, f"Its cell does not define my_{name}.")
    return check(name, answer, seed=seed)


def _why_not(verdict: Verdict, setup_error: str) -> str:
    lines = [verdict.detail]
    if "NameError" in verdict.detail:
        lines.append(_ONLY_TAGGED)
    if setup_error:
        lines.append(f"The set-up stopped: {setup_error}")
    return "\n".join(lines)


def main(job_file: Path, marks_file: Path) -> None:
    job = json.loads(job_file.read_text(encoding="utf-8"))
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.showtraceback = lambda *args, **kwargs: None  # type: ignore[method-assign]
    for name in ("check", "hint", "report", "solution"):  # in a cell, they only display
        setattr(tutorlib, name, lambda *args, **kwargs: None)
    if resource.getrlimit(resource.RLIMIT_DATA)[1] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))

    setup_error = ""
    errors: dict[str, str] = {}
    for cell in job["cells"]:
        error = _run(shell, cell["source"])
        if not cell["answers"]:
            setup_error = setup_error or error
        errors |= {name: errors.get(name) or error for name in cell["answers"]}
        # At once, as in the notebook: a later cell may use a kernel's name again.
        for name in cell["completes"]:
            verdict = _mark(name, shell.user_ns, errors[name], job["seed"])
            detail = (
                _why_not(verdict, setup_error) if verdict.status in (FAILED, NOT_GRADED) else ""
            )
            with marks_file.open("a", encoding="utf-8") as file:
                file.write(json.dumps([name, verdict.status, detail]) + "\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
