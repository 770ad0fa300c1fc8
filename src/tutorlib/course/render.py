"""Draws a lesson's saved outputs and figures from its recording, on any machine."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import nbformat

from tutorlib.classroom.notebooks import read
from tutorlib.course import figures, runner
from tutorlib.course.likeness import same_outputs, same_picture
from tutorlib.measure.files import write_whole
from tutorlib.widgets.panel import WIDGET_MIME


def replay(paths: Sequence[Path], recordings: Path) -> Iterator[runner.Run]:
    """Run each lesson as it is to be saved."""
    for run in runner.replay(paths, recordings, mode="render"):
        drop_widgets(run.notebook)
        yield run


def drop_widgets(notebook: Any) -> None:
    """They are dead without a kernel. Each leaves its picture behind."""
    for cell in notebook.cells:
        for output in list(cell.get("outputs", [])):
            if output.get("data", {}).pop(WIDGET_MIME, None) and not output.data:
                cell.outputs.remove(output)


def outdated_cells(run: runner.Run) -> list[int]:
    """The places of the cells whose saved outputs are not those of this run."""
    pairs = enumerate(zip(read(run.path).cells, run.notebook.cells, strict=True))
    return [place for place, (saved, drawn) in pairs if not same_outputs(saved, drawn)]


def outdated_figures(run: runner.Run) -> dict[Path, bytes]:
    """The files that are missing or differ, with what they should hold."""
    folder = figures.folder_for(run.path)
    files = {folder / name: content for name, content in figures.pictures(run).items()}
    return {
        file: content
        for file, content in files.items()
        if not (file.exists() and same_picture(file.read_bytes(), content))
    }


def save_outputs(run: runner.Run) -> bool:
    """Put this run's outputs in place of those that differ. Returns whether any did."""
    notebook = read(run.path)
    if [cell.source for cell in notebook.cells] != [cell.source for cell in run.notebook.cells]:
        raise runner.CourseError(f"{run.path.name} was edited while it ran, so it is left alone.")
    places = outdated_cells(run)
    for place in places:
        drawn = run.notebook.cells[place]
        notebook.cells[place].update(outputs=drawn.outputs, execution_count=drawn.execution_count)
    if places:
        notebook.metadata.pop("tutorlib", None)  # version 0.1.0's hash of the outputs
        write_whole(run.path, nbformat.writes(notebook) + "\n")
    return bool(places)


def render(paths: Sequence[Path], recordings: Path) -> Iterator[runner.Outcome]:
    """A lesson whose recording is stale is left as it is: it would say "not recorded"."""
    for run in replay(paths, recordings):
        if run.staleness:
            remedy = "Run `tutorlib record --stale` on the GPU."
            yield runner.Outcome(f"{run.path.name}: {run.staleness}. {remedy}", failed=True)
            continue
        files = outdated_figures(run)
        saved = [run.path] if save_outputs(run) else []
        for file, content in files.items():
            write_whole(file, content)
        names = ", ".join(file.name for file in [*saved, *files])
        yield runner.Outcome(f"{run.path.stem}: " + (f"saved {names}" if names else "up to date"))
