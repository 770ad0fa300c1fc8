"""The process that grades one notebook: `python -m tutorlib.classroom.marking MARKS`.

It reads its job from standard input, and runs the set-up once. Each attempt then runs in a fork of
its own, where whatever it does or suffers leaves the others alone.
"""

import os
import pickle
import resource
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

from tutorlib.classroom.jobs import Job, Mark, ended_with, write_mark
from tutorlib.classroom.session import Session
from tutorlib.classroom.withholding import withhold
from tutorlib.exercises import catalog
from tutorlib.exercises.grader import check
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.verdict import NOT_GRADED

_MEMORY = 4 * 2**30


def _take_job() -> Job:
    job: Job = pickle.loads(sys.stdin.buffer.read())
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    return job


def _mark(job: Job, number: int, session: Session) -> Mark:
    name, attempt = job.attempts[number]
    checking = partial(check, seed=job.terms.seed, vary=job.terms.vary)
    try:
        verdict = session.grade(name, attempt, checking)
    except BaseException as error:  # its words might be those of a teacher's reference
        return Mark(name, NOT_GRADED, f"Checking it broke down, with {type(error).__name__}.")
    return Mark(name, verdict.status, verdict.detail)


def main(marks: Path) -> None:
    job = _take_job()
    catalog.own.update(job.own)
    withhold([name for name, _ in job.attempts.values()], job.terms.private)
    if resource.getrlimit(resource.RLIMIT_DATA)[1] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    if any(isinstance(catalog.find(name)[1], KernelTask) for name, _ in job.attempts.values()):
        # PyTorch imports this on a check's largest input, which would cost every fork a second.
        import_module("torch.fx.experimental.symbolic_shapes")
    session = Session()
    for statement in job.setup:
        session.run(statement)

    for number, (name, _) in job.attempts.items():
        write_mark(marks, number, None)
        if not (fork := os.fork()):
            try:
                write_mark(marks, number, _mark(job, number, session))
            finally:
                os._exit(0)
        code = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
        write_mark(marks, number, Mark(name, NOT_GRADED, ended_with(code)))  # if it left none
    os._exit(0)  # without waiting for a thread that the set-up started


if __name__ == "__main__":
    main(Path(sys.argv[1]))
