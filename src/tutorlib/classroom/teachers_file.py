"""Loads the exercises that a teacher's Python file defines with `tutorlib.exercise`."""

import importlib.util
import linecache
import sys
import traceback
import types
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import cloudpickle

from tutorlib.classroom.errors import ClassError
from tutorlib.exercises import catalog
from tutorlib.exercises.own import seeded
from tutorlib.runtime.whereabouts import is_installed

_MODULE = "teachers_exercises"
_ALIAS = "<the teacher's file>"  # under which no other process can find its lines, to quote them


@contextmanager
def loaded(paths: Sequence[Path], seed: int) -> Iterator[list[Path]]:
    """Inside this, the catalog has their exercises. Gives the files that must stay private."""
    with patch.dict(catalog.own, clear=True):
        yield [file for path in paths for file in _load(path, seed)]


def _load(path: Path, seed: int) -> list[Path]:
    if path.suffix.lower() != ".py":
        raise ClassError(f"--exercises takes a Python file, whose name ends in .py; got {path}.")
    data, folder = path.read_bytes(), path.resolve().parent
    modules, earlier = set(sys.modules), dict(catalog.own)
    try:
        with patch.object(sys, "path", [*sys.path, str(folder)]), seeded(seed):
            _run(data, path)
    except (Exception, SystemExit) as error:
        raise ClassError(f"{path}{_line_of(error)}: {type(error).__name__}: {error}") from None
    finally:
        helpers = _forget(set(sys.modules) - modules, folder)

    new = [name for name, task in catalog.own.items() if task is not earlier.get(name)]
    if not new:
        raise ClassError(f"{path} defines no exercise. Call tutorlib.exercise at its top level.")
    for name in new:
        if name in earlier:
            raise ClassError(f"{path} defines {name!r}, and so does an earlier file.")
        try:
            cloudpickle.dumps(catalog.own[name])
        except Exception as error:
            raise ClassError(
                f"{path}: the reference and inputs of {name!r} must be plain Python and PyTorch, "
                f"which can be sent to another process. {error}"
            ) from None
    return [path.resolve(), *helpers]


def _run(data: bytes, path: Path) -> None:
    source = importlib.util.decode_source(data)
    linecache.cache[_ALIAS] = len(source), None, source.splitlines(keepends=True), _ALIAS
    module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
    module.__file__ = str(path.resolve())
    with redirect_stdout(sys.stderr):  # standard output may be a CSV
        exec(compile(source, _ALIAS, "exec"), vars(module))


def _line_of(error: BaseException) -> str:
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == _ALIAS]
    return f", line {lines[-1]}" if lines else ""


def _forget(modules: set[str], folder: Path) -> list[Path]:
    """Drop those that are the teacher's, so that their functions are sent whole, not by name."""
    files = []
    for name in modules:
        file = getattr(sys.modules[name], "__file__", None) or ""
        is_ours = name.partition(".")[0] == "tutorlib"
        if Path(file).is_relative_to(folder) and not is_ours and not is_installed(name, file):
            del sys.modules[name]
            files.append(Path(file).resolve())
    sys.modules.pop(_MODULE, None)
    return files
