"""Where the results go. All is checked before the grading, which can take minutes."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from tutorlib.classroom import feedback
from tutorlib.classroom.errors import ClassError
from tutorlib.measure.files import write_whole

SCREEN = Path("-")


@dataclass(frozen=True)
class Outputs:
    """Two CSV files and a folder of pages, each if it is wanted."""

    csv: Path | None = None
    gradebook: Path | None = None
    feedback: Path | None = None

    @property
    def text(self) -> TextIO:
        return sys.stderr if SCREEN in (self.csv, self.gradebook) else sys.stdout

    def require_writable(self, inputs: Sequence[Path]) -> None:
        taken = {path.resolve(): "one of the inputs" for path in inputs}
        for flag, path in {f"--{flag}": path for flag, path in vars(self).items() if path}.items():
            if flag == "--feedback":
                _require_folder(path)
            elif path != SCREEN:
                _require_file(flag, path)
            if path.resolve() in taken:
                raise ClassError(f"{flag} {path} is {taken[path.resolve()]}. Give another name.")
            taken[path.resolve()] = f"where {flag} goes too"

    def earlier(self) -> list[Path]:
        """What an earlier run may have left among the hand-ins."""
        pages = self.feedback.glob("*.html") if self.feedback else ()
        return [*filter(None, [self.csv, self.gradebook]), *pages]


def _require_file(flag: str, path: Path) -> None:
    if path.suffix.lower() != ".csv":
        raise ClassError(f"{flag} takes a name that ends in .csv, or -; got {path}.")
    if path.is_dir() or not _is_open(path.parent):
        raise ClassError(f"{path} cannot be written. Does its folder exist?")


def _require_folder(path: Path) -> None:
    if path == SCREEN or not _is_open(path if os.path.lexists(path) else path.parent):
        raise ClassError(f"--feedback takes a folder that can be written or made; got {path}.")
    for page in path.glob("*.html"):
        if not feedback.is_page(page):
            raise ClassError(f"{page} might be overwritten. Give --feedback a folder of its own.")


def _is_open(folder: Path) -> bool:
    return folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)


def write_csv(path: Path, text: str) -> None:
    if path == SCREEN:
        sys.stdout.write(text)
    else:
        write_whole(path, "\N{BYTE ORDER MARK}" + text)
