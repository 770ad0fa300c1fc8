"""Runs lessons from their recordings, to draw their widgets' states. What is drawn is kept."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import nbformat

import tutorlib
from tutorlib.classroom.notebooks import read
from tutorlib.course import runner
from tutorlib.measure import shelf

_HERE = Path(__file__).parent


def widget_in(cell: Any) -> str | None:
    """The name of the widget that this cell shows, if it shows one on the site."""
    if cell.cell_type != "code" or "notebook-only" in cell.metadata.get("tags", []):
        return None
    return next(iter(re.findall(r"^widgets\.(\w+)\(", cell.source, flags=re.MULTILINE)), None)


def run_with(lessons: Sequence[Path], code_after: Callable[[Path, Any], str]) -> None:
    """Run each up to its last widget. After each comes more code, in which it is `_panel`."""
    with tempfile.TemporaryDirectory() as folder:
        for lesson in lessons:
            notebook, cells, end = read(lesson), [], 0
            for cell in notebook.cells:
                cells.append(cell)
                if widget_in(cell):
                    code = f"_panel = Out[max(Out)]\n{code_after(lesson, cell)}"
                    cells.append(nbformat.v4.new_code_cell(code))
                    end = len(cells)
            notebook.cells = cells[:end]
            nbformat.write(notebook, Path(folder) / lesson.name)
        copies = [Path(folder) / lesson.name for lesson in lessons]
        list(runner.replay(copies, shelf.folder_of(shelf.DEFAULT), mode="render"))


def _version(lesson: Path) -> str:
    """It changes with all that a state is drawn from."""
    library = Path(tutorlib.__file__).parent
    files = [_HERE / name for name in ("offered.py", "panel_states.py", "pictures.py")]
    files += sorted([*library.rglob("*.py"), *library.rglob("*.json")])
    code = [cell.id + cell.source for cell in read(lesson).cells if cell.cell_type == "code"]
    return hashlib.sha256(repr([code, *map(Path.read_bytes, files)]).encode()).hexdigest()


def draw(lessons: Sequence[Path], kept: Path) -> None:
    """Afterwards `kept/LESSON` holds a `CELL.json` for each widget, and all their pictures."""
    stamps = {lesson: (kept / lesson.stem / "version", _version(lesson)) for lesson in lessons}
    stale = [
        lesson
        for lesson, (stamp, version) in stamps.items()
        if not stamp.exists() or stamp.read_text() != version
    ]
    for lesson in stale:
        shutil.rmtree(kept / lesson.stem, ignore_errors=True)
        (kept / lesson.stem).mkdir(parents=True)

    def saving(lesson: Path, cell: Any) -> str:
        file = str(kept.resolve() / lesson.stem / f"{cell.id}.json")
        return (
            f"import sys; sys.path.append({str(_HERE)!r}); import panel_states\n"
            f"panel_states.save(_panel, {widget_in(cell)!r}, {file!r})"
        )

    run_with(stale, saving)
    for stamp, version in map(stamps.__getitem__, stale):
        stamp.write_text(version)
