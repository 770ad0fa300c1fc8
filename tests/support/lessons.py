"""The course's notebooks, copies of them with edits, and small ones made for a test."""

import itertools
import linecache
import re
from pathlib import Path

import nbformat

import tutorlib
from tutorlib.classroom import notebooks
from tutorlib.course import runner

ROOT = Path(__file__).parents[2]
LESSONS = runner.lessons(ROOT / "notebooks")
START = "import tutorlib\nlab = tutorlib.start('00_start_here', recording='H100')"
NUMBERS = itertools.count()


class Lesson:
    """The functions and constants of a lesson, defined as its cells define them."""

    def __init__(self, number, *names):
        (path,) = runner.lessons(ROOT / "notebooks", [number])
        self.code = "\n".join(c.source for c in notebooks.read(path).cells if c.cell_type == "code")
        self.scope = {"__name__": "__main__", "lab": tutorlib.start(path.stem, recording="H100")}
        self.run("import torch, triton, triton.language as tl")
        for name in names:
            self.define(name)

    def run(self, source):
        file = f"<cell {next(NUMBERS)}>"
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
        exec(compile(source, file, "exec"), self.scope)

    def __getitem__(self, name):
        return self.scope[name]

    def define(self, name, old="", new=""):
        function, constant = rf"^(?:@.*\n)?def {name}\(.*\n(?:[ )].*\n|\n)*", rf"^{name} = .*\n"
        (source,) = re.findall(f"{function}|{constant}", self.code, re.M)
        assert old in source
        self.run(source.replace(old, new))


def edited(folder, *changes, lesson=LESSONS[0]):
    """A copy of a lesson with these (old, new) replacements in its cells."""
    notebook = notebooks.read(lesson)
    for old, new in changes:
        assert any(old in cell.source for cell in notebook.cells), old
        for cell in notebook.cells:
            cell.source = cell.source.replace(old, new)
    nbformat.write(notebook, folder / lesson.name)
    return folder / lesson.name


def scratch(path, *cells):
    """A cell is its code, or a pair of that and a tag."""
    notebook = nbformat.v4.new_notebook()
    for cell in cells:
        code, *tags = [cell] if isinstance(cell, str) else cell
        notebook.cells.append(nbformat.v4.new_code_cell(code, metadata={"tags": tags}))
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, path)
    return path


def text_of(notebook):
    """All that its cells printed or showed, in words."""
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return "\n".join(output.get("text") or output.data.get("text/plain", "") for output in outputs)
