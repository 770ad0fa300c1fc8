"""One run of a lesson on a GPU gives its saved outputs, its claims and its recording."""

import hashlib
import json
from pathlib import Path
from typing import Any

import nbformat

from tutorlib.course import runner
from tutorlib.measure import recording
from tutorlib.measure.fingerprint import bare
from tutorlib.widgets.panel import WIDGET_MIME


class NotLive(runner.CourseError):
    """The lesson chose to replay a recording, as one for Hopper does on another GPU."""


def digest(notebook: Any) -> str:
    """A hash of the code cells and their outputs. Prose and comments are no part of it."""
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    content = [(bare(cell.source), cell.execution_count, cell.outputs) for cell in cells]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def record(path: Path, folder: Path, *, save_notebook: bool) -> tuple[recording.Recording, float]:
    """Run a lesson live and write its recording into `folder`. A failed run writes nothing."""
    run = runner.run(path, mode="record")
    if not run.events["live"]:
        raise NotLive(f"{path.name} did not run live on this GPU, so nothing was recorded.")
    live = run.events["live"][0]
    made = recording.Recording.of_today(
        lesson=path.stem,
        software=live["software"],
        gpu=recording.gpu_from(live["gpu"]),
        entries=[recording.Entry(**entry) for entry in run.events["entry"]],
        claims=[{k: c[k] for k in ("sentence", "status", "found")} for c in run.events["claim"]],
    )
    recording.save(made, folder / f"{path.stem}.json")
    if save_notebook:
        for output in (output for cell in run.notebook.cells for output in cell.get("outputs", [])):
            output.get("data", {}).pop(
                WIDGET_MIME, None
            )  # dead without a kernel; its picture stays
        stamp = {"gpu": made.gpu.name, "run": made.run, "digest": digest(run.notebook)}
        run.notebook.metadata["tutorlib"] = stamp
        recording.write_whole(path, nbformat.writes(run.notebook) + "\n")
    return made, run.seconds
