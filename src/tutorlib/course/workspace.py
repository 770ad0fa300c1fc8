"""`tutorlib lab`: a learner's own copy of the lessons, which no upgrade overwrites."""

import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nbformat
from IPython.display import Markdown

from tutorlib.classroom.notebooks import NotebookError, parse, read
from tutorlib.course import contents, runner
from tutorlib.exercises.progress import LEDGER, lessons_folder
from tutorlib.measure.files import write_whole

_FORMAT = 1  # of the ledger, which holds the hash of each file as it was handed out


def material() -> Path:
    """The folder that holds `notebooks` and `docs`: inside a wheel, or a checkout's root."""
    package = Path(__file__).resolve().parents[1]
    return package / "material" if (package / "material").is_dir() else package.parents[1]


def default_notebooks() -> Path:
    """Those under the working folder, if it has any, and otherwise the course's own."""
    here = Path("notebooks")
    return here if any(here.glob(runner.LESSON_FILES)) else material() / "notebooks"


def progress() -> Markdown:
    """The exercises that you have passed in this folder of lessons, and the next one to try."""
    return Markdown(contents.progress_in(lessons_folder() or Path.cwd(), material() / "notebooks"))


@dataclass
class Outcome:
    """File names. `kept` gives, for each that was changed, where its new version is, if any."""

    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    kept: dict[str, str | None] = field(default_factory=dict)


def without_outputs(path: Path) -> Any:
    notebook = read(path)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
        else:
            cell.source = cell.source.replace("](../docs/", "](docs/")
    return notebook


def _handouts(source: Path, folder: Path) -> Iterator[tuple[str, str]]:
    notebooks = source / "notebooks"
    for path in [*runner.lessons(notebooks), *notebooks.glob(contents.NOTEBOOK)]:
        notebook = without_outputs(path)
        contents.fill_in(notebook, folder, notebooks)
        yield path.name, nbformat.writes(notebook) + "\n"
    for path in sorted(source.glob("docs/*.md")):
        yield f"docs/{path.name}", path.read_text("utf-8").replace("](../notebooks/", "](../")


def _as_written(data: bytes) -> bytes:
    """A notebook's cells, without all that running it changes. Any other file is as it is."""
    try:
        cells = [cell.source for cell in parse(data).cells if cell.source.strip()]
    except NotebookError:
        return data
    return json.dumps(cells).encode()


def _hash(name: str, data: bytes) -> str:
    """A lesson's outputs are the learner's to keep. Those of the contents are made afresh."""
    if name == contents.NOTEBOOK:
        data = _as_written(data)
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()


def _read_ledger(folder: Path) -> dict[str, str]:
    """Empty if it is missing or unreadable. Then any file that differs is the learner's."""
    try:
        fields = json.loads((folder / LEDGER).read_bytes())
        return dict(fields["files"]) if fields["format"] == _FORMAT else {}
    except (OSError, ValueError, TypeError, KeyError):
        return {}


def prepare(folder: Path, source: Path) -> Outcome:
    """Copy the lessons and the manual from `source`. Only an untouched copy is ever replaced."""
    if folder.resolve() in (source.resolve(), (source / "notebooks").resolve()):
        raise runner.CourseError(f"{folder} holds the course's own files. Name another folder.")
    if folder.exists() and not folder.is_dir():
        raise runner.CourseError(f"{folder} is a file. Name a folder for the lessons.")
    ledger, outcome = _read_ledger(folder), Outcome()

    def place(name: str, text: str) -> str:
        path, fresh = folder / name, _hash(name, text.encode())
        data = path.read_bytes() if path.is_file() else None
        there = None if data is None else _hash(name, data)
        if there == fresh:
            state = "same"
        elif path.is_symlink() or (path.exists() and (there is None or there != ledger.get(name))):
            merely_run = data is not None and _as_written(data) == _as_written(text.encode())
            return "same" if merely_run else "kept"
        else:
            state = "updated" if there else "added"
        if state != "same" or name == contents.NOTEBOOK:
            write_whole(path, text)
        ledger[name] = fresh
        return state

    try:
        for name, text in _handouts(source, folder):
            state = place(name, text)
            if state == "kept":
                beside = Path(name).with_suffix(f".new{Path(name).suffix}").as_posix()
                newer = ledger.get(name) not in (None, _hash(name, text.encode()))
                outcome.kept[name] = beside if newer and place(beside, text) != "kept" else None
            elif state != "same":
                getattr(outcome, state).append(name)
    finally:
        write_whole(folder / LEDGER, json.dumps({"format": _FORMAT, "files": ledger}, indent=1))
    return outcome


def summary(outcome: Outcome, folder: Path) -> Iterator[str]:
    def lessons(names: list[str]) -> list[str]:
        return [name for name in names if Path(name).match(runner.LESSON_FILES)]

    def named(names: list[str]) -> str:
        return names[0] if len(names) == 1 else f"{len(names)} lessons"

    added, updated = lessons(outcome.added), lessons(outcome.updated)
    kept = [name for name, beside in outcome.kept.items() if not beside]
    newer = {name: beside for name, beside in outcome.kept.items() if beside}
    if added:
        yield f"Copied {named(added)} into {folder}, without outputs."
    if updated:
        yield f"Updated {named(updated)}, which you had not changed."
    if kept:
        yield f"Kept your {kept[0]}." if len(kept) == 1 else f"Kept your work in {len(kept)} files."
    for name, beside in newer.items():
        yield f"Kept your {name}. The course's newer one is {beside}."
    if not (added or updated or outcome.kept):
        yield f"The lessons in {folder} are up to date."


def open_in_jupyterlab(folder: Path, options: Sequence[str]) -> int:
    command = [sys.executable, "-m", "jupyterlab", str((folder / contents.NOTEBOOK).absolute())]
    command += [f"--ServerApp.root_dir={folder.absolute()}", *options]
    if os.name == "posix":
        os.execv(sys.executable, command)  # so that Ctrl-C is JupyterLab's alone
    return subprocess.call(command)
