"""The files that a class hands in, from folders and zips. A zip is read, and never unpacked."""

import io
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO

from tutorlib.classroom import notebooks
from tutorlib.classroom.cells import Cell, cells_of
from tutorlib.classroom.notebooks import NotebookError
from tutorlib.models.units import GIB, KIB, MIB, pretty

NOTEBOOK_ENDING = re.compile(r"\.ipynb[ ()\d]*(\.json|\.txt)?$", re.IGNORECASE)
_PERHAPS_NOTEBOOKS = "", ".json", ".txt"  # as a browser may name a download
_EXPORTS = ".py", ".html", ".htm", ".pdf", ".doc", ".docx"
_OTHER_ARCHIVES = ".7z", ".rar", ".tar", ".gz", ".tgz", ".bz2", ".xz"
_LARGEST_NOTEBOOK, _LARGEST_INNER_ZIP, _LARGEST_ZIP = 64 * MIB, 256 * MIB, 2 * GIB
_LEAST_CHARGE = 64 * KIB  # for a file in a zip, so that their number has a limit too
_DEEPEST = 3  # zips inside each other
_DAMAGE = OSError, EOFError, ValueError, NotImplementedError, zipfile.BadZipFile, zlib.error

Opener = Callable[[], IO[bytes]]


@dataclass(frozen=True, eq=False)
class HandIn:
    """A notebook's `cells`, or the `problem` with a file. The `path` may lead through zips.

    A file that is `left_out` is only named, and gets no mark.
    """

    path: Path
    cells: Sequence[Cell] = ()
    problem: str = ""
    left_out: bool = False

    @property
    def may_hold_work(self) -> bool:
        return not self.left_out or self.path.suffix.lower() in (*_EXPORTS, *_OTHER_ARCHIVES)


def collect(paths: Sequence[Path], ignored: Collection[Path] = ()) -> list[HandIn]:
    """These files, and all that is under these folders except the `ignored`, each once."""
    skipped = set(map(os.path.realpath, ignored))
    found: dict[str, list[HandIn]] = {}
    for path in paths:
        here = []
        for file in _files_under(path) if path.is_dir() else [path]:
            if (real := os.path.realpath(file)) not in skipped:
                if real not in found:
                    found[real] = _from_disk(file, was_named=file == path)
                here += found[real]
        if all(each.left_out for each in here):
            others = "".join(f"\n{str(each.path)!r}: {each.problem}" for each in here)
            raise NotebookError(f"There are no notebooks under {path}.{others}")
    return [each for hand_ins in found.values() for each in hand_ins]


def _is_litter(parts: Sequence[str]) -> bool:
    """What Jupyter, git and macOS leave behind."""
    *folders, name = parts
    if any(folder.startswith(".") or folder in ("__MACOSX", "__pycache__") for folder in folders):
        return True
    return name.startswith("._") or (name.startswith(".") and not NOTEBOOK_ENDING.search(name, 1))


def _files_under(folder: Path) -> Iterator[Path]:
    """With the folders that cannot be searched, so that they are named."""
    for path in sorted(folder.iterdir()):
        if not path.is_dir():
            yield from () if _is_litter([path.name]) else [path]
        elif not _is_litter([path.name, ""]):
            try:
                yield from [path] if path.is_symlink() else list(_files_under(path))
            except OSError:
                yield path


def _from_disk(path: Path, *, was_named: bool) -> list[HandIn]:
    if path.is_dir():
        return [HandIn(path, problem="This folder is a link, or cannot be read.", left_out=True)]
    if path.exists() and not path.is_file() and not was_named:
        return [HandIn(path, problem="It is not an ordinary file.", left_out=True)]
    return _Reader().read(path, lambda: path.open("rb"), was_named=was_named)


def _not_a_notebook(suffix: str) -> str:
    if suffix in _EXPORTS:
        return f"It is a {suffix} file, and only notebooks are graded. Hand in the .ipynb itself."
    if suffix in _OTHER_ARCHIVES:
        return "Of archives, only a .zip is opened. Unpack this one first."
    return "It is not a notebook."


def _at_most(most: int, opener: Opener) -> bytes:
    with opener() as file:
        data = file.read(most + 1)
    if len(data) > most:
        raise NotebookError(f"It is larger than {pretty(most, 'B')}.")
    return data


def _member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    if info.flag_bits & 1:
        raise NotebookError("Its zip is encrypted. Hand it in without a password.")
    # Python unpacks the other methods with no limit on the size.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise NotebookError("Its zip is compressed in an unusual way. Unpack it first.")
    return archive.open(info)


class _Reader:
    """Reads one file on the disk, and counts what all the zips inside it unpack to."""

    def __init__(self) -> None:
        self._room = _LARGEST_ZIP

    def read(
        self, path: Path, opener: Opener, *, was_named: bool = False, depth: int = 0
    ) -> list[HandIn]:
        suffix = path.suffix.lower()
        is_expected = suffix == ".zip" or bool(NOTEBOOK_ENDING.search(path.name))
        stray = HandIn(path, problem=_not_a_notebook(suffix), left_out=not was_named)
        if stray.left_out and not is_expected and suffix not in _PERHAPS_NOTEBOOKS:
            return [stray]
        if suffix in (*_EXPORTS, *_OTHER_ARCHIVES):
            return [stray]
        try:
            if suffix == ".zip":
                return self._read_zip(path, opener, depth)
            return [HandIn(path, cells_of(notebooks.parse(_at_most(_LARGEST_NOTEBOOK, opener))))]
        except _DAMAGE as error:
            is_plain = isinstance(error, NotebookError | OSError)
            problem = str(error) if is_plain else f"The zip is damaged: {error}"
            return [HandIn(path, problem=problem) if is_expected or was_named else stray]

    def _read_zip(self, path: Path, opener: Opener, depth: int) -> list[HandIn]:
        if depth == _DEEPEST:
            raise NotebookError(f"It is a zip inside {_DEEPEST} others. Unpack it first.")
        file = io.BytesIO(_at_most(_LARGEST_INNER_ZIP, opener)) if depth else opener()
        found = []
        with file, zipfile.ZipFile(file) as archive:
            members = sorted(_members(archive), key=lambda member: member[0])
            size = sum(max(info.file_size, _LEAST_CHARGE) for _, info in members)
            if size > (most := min(self._room, _LARGEST_INNER_ZIP) if depth else self._room):
                raise NotebookError(
                    f"The zip has too many files, or unpacks to more than {pretty(most, 'B')}."
                )
            self._room -= size
            for parts, info in members:
                inside = partial(_member, archive, info)
                found += self.read(path.joinpath(*parts), inside, depth=depth + 1)
        if all(each.left_out for each in found):
            found.append(HandIn(path, problem="There is no notebook in this zip."))
        return found


def _members(archive: zipfile.ZipFile) -> Iterator[tuple[list[str], zipfile.ZipInfo]]:
    """Its files, each with the parts of a path that stays inside it."""
    for info in archive.infolist():
        name = PureWindowsPath(info.filename)  # which takes either kind of slash
        parts = [part for part in name.parts if part not in (name.anchor, "..")]
        if parts and not info.filename.endswith(("/", "\\")) and not _is_litter(parts):
            yield parts, info
