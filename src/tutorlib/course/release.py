"""What must hold before a release: fresh recordings, and notebooks saved from the same runs."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tutorlib.course import runner
from tutorlib.course.record import digest
from tutorlib.measure import recording


def stale(paths: Sequence[Path], folder: Path) -> dict[Path, str]:
    """The lessons that ask for something that `folder` does not hold, found by replaying them."""
    reasons = {
        p: "there is no recording" for p in paths if not (folder / f"{p.stem}.json").exists()
    }
    for run in runner.replay([p for p in paths if p not in reasons], str(folder.resolve())):
        if missing := run.events["missing"]:
            more = f" and {len(missing) - 1} more" * (len(missing) > 1)
            reasons[run.path] = f"the recording is stale for {missing[0]['call']}{more}"
    return dict(sorted(reasons.items()))


def unsaved(path: Path, folder: Path) -> str | None:
    """Why this notebook's outputs are not those of the run that made its recording, if so."""
    notebook = runner.read(path)
    stamp = notebook.metadata.get("tutorlib")
    if not stamp:
        return "it was not saved from a GPU run"
    try:
        if stamp.get("digest") != digest(notebook):
            return "its code or outputs have changed since its GPU run"
    except SyntaxError as error:
        return f"a cell is not plain Python: {error}"
    file = folder / f"{path.stem}.json"
    if file.exists():
        recorded = recording.load(file)
        if stamp.get("run") != recorded.run:
            return "its outputs and its recording come from different runs"
        for claim in recorded.claims:
            if claim["status"] != "holds":
                return f"a claim did not hold in that run: {claim['sentence']} {claim['found']}"
    return None


def problems(paths: Sequence[Path], folder: Path) -> Iterator[str]:
    for path in paths:
        if reason := unsaved(path, folder):
            yield f"{path.name}: {reason}"
    for path, reason in stale(paths, folder).items():
        yield f"{path.name}: {reason}"
    if folder.parent != recording.SHIPPED:
        return
    for other in sorted(set(recording.SHIPPED.iterdir()) - {folder}):
        recorded = [path for path in paths if (other / f"{path.stem}.json").exists()]
        for path, reason in stale(recorded, other).items():
            yield f"{path.name}: on the {other.name.upper()}, {reason}"
