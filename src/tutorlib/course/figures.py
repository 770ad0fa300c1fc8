"""Draws `figures/` by replaying the lessons, and keeping the pictures of their tagged cells."""

import base64
from collections.abc import Iterator, Sequence
from pathlib import Path

from tutorlib.course import runner

TAG = "figure:"


def draw(paths: Sequence[Path], recording: str, folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    for run in runner.replay(paths, recording):
        if run.events["missing"]:
            raise runner.CourseError(f"{run.path.name} is stale. Run `tutorlib record --stale`.")
        for cell in run.notebook.cells:
            for tag in (tag for tag in cell.metadata.get("tags", []) if tag.startswith(TAG)):
                shown = {k: v for output in cell.outputs for k, v in output.get("data", {}).items()}
                stem = folder / f"{run.path.stem[:2]}_{Path(tag.removeprefix(TAG)).name}"
                if "image/png" in shown:
                    file, content = stem.with_suffix(".png"), base64.b64decode(shown["image/png"])
                elif "image/svg+xml" in shown:
                    file, content = stem.with_suffix(".svg"), shown["image/svg+xml"].encode()
                else:
                    raise runner.CourseError(
                        f"The cell tagged {tag} in {run.path.name} drew nothing."
                    )
                file.write_bytes(content)
                yield file
