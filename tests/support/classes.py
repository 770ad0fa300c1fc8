"""Hand-ins made from the lessons, and `tutorlib grade` run on them."""

import contextlib
import csv
import io
from dataclasses import dataclass
from pathlib import Path

import nbformat

from support.lessons import LESSONS
from tutorlib.classroom import notebooks
from tutorlib.cli import main

KERNEL = """\
@triton.jit
def mix(x, y, w, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    share = tl.load(w + i, i < n)
    blend = share * tl.load(x + i, i < n) + (1 - share) * tl.load(y + i, i < n)
    tl.store(out + i, blend, i < n)
"""
LAUNCHER = """\
def my_blend(x, y, w):
    out = torch.empty_like(x)
    mix[(triton.cdiv(len(x), 1024),)](x, y, w, out, len(x), 1024)
    return out
"""
BLEND = KERNEL + LAUNCHER
RIGHT = {"add_time": "my_add_time = 200", "waves": "my_waves = 12", "blend": BLEND}


def code(source, *tags):
    return nbformat.v4.new_code_cell(source, metadata={"tags": list(tags)})


def notebook_of(*cells):
    return nbformat.v4.new_notebook(cells=[code(c) if isinstance(c, str) else c for c in cells])


def tagged(notebook, tag):
    return next(cell for cell in notebook.cells if tag in cell.metadata.get("tags", []))


def answered(lesson=LESSONS[0], **answers):
    notebook = notebooks.read(lesson)
    for name, source in answers.items():
        tagged(notebook, f"answer:{name}").source = f'{source}\ntutorlib.check("{name}", my_{name})'
    return notebook


def save(path, notebook):
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, path)
    return path


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def marks(self):
        """From the CSV on standard output, by the notebook's stem and the exercise."""
        return {
            (Path(row["notebook"]).stem, row["exercise"]): (row["result"], row["reason"])
            for row in csv.DictReader(io.StringIO(self.out))
        }


def run(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(list(map(str, arguments)))
    return Ran(status, out.getvalue(), err.getvalue())


def graded(*arguments):
    return run("grade", "--csv", "-", *arguments)
