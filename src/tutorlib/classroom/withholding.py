"""Keeps the solutions and the installers from a hand-in's code. It is not a sandbox."""

import importlib
import os
import pkgutil
import re
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import tutorlib
from tutorlib import exercises
from tutorlib.exercises import catalog
from tutorlib.exercises.handouts import handout
from tutorlib.runtime.guard import Refused

_PRIVATE = "tutorlib.exercises", "tutorlib.classroom"
_SETS = Path(exercises.__file__).resolve().with_name("sets")
_NO_ANSWER = "The exercises' own solutions, values and references are no answer. Write your own."
_NO_INSTALLING = "Nothing is installed while a notebook is graded."
_STARTS = "subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn"
_INSTALLER = re.compile(r"\b(pip[\d.x]*|uv|conda|\w*mamba|apt|apt-get) (.* )?(install|uninstall)\b")


class _Withheld:
    """What `hint` and `solution` return. A cell may show it, and can take nothing from it."""

    def __getattr__(self, name: str) -> Any:
        raise Refused(_NO_ANSWER)


def _is_private(module: str) -> bool:
    return ".".join(module.split(".")[:2]) in _PRIVATE


class _Gate:
    def find_spec(self, name: str, *_: Any) -> None:
        if _is_private(name):
            raise Refused(_NO_ANSWER)
        if name == "pip":
            raise ImportError(_NO_INSTALLING)


def _audit(private: Sequence[Path], event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and not isinstance(arguments[0], int):
        file = Path(os.path.realpath(os.fsdecode(arguments[0])))
        if any(map(file.is_relative_to, private)):
            raise PermissionError(_NO_ANSWER)
    elif event in _STARTS:
        command = " ".join(re.findall(r"[\w./-]+", str(arguments[:2])))  # from a list or a line
        if _INSTALLER.search(command):
            raise Refused(_NO_INSTALLING)


def _attribute(name: str, usual: Any = tutorlib.__getattr__) -> Any:
    if _is_private(f"tutorlib.{name}"):
        raise Refused(_NO_ANSWER)
    return usual(name)


def withhold(names: Sequence[str], teachers_files: Sequence[Path]) -> None:
    """For the rest of this process, in which `check` can still grade these exercises."""
    for module in pkgutil.walk_packages(exercises.__path__, f"{exercises.__name__}."):
        importlib.import_module(module.name)
    for name in names:
        if not catalog.is_own(name):
            handout(name)  # which is kept, for its stub

    public = vars(tutorlib)
    public |= dict.fromkeys(("check", "exercise", "report"), lambda *args, **kwargs: None)
    public |= dict.fromkeys(("hint", "solution"), lambda *args, **kwargs: _Withheld())
    public["__getattr__"] = _attribute
    for private in filter(_is_private, list(sys.modules)):
        del sys.modules[private]
        public.pop(private.removeprefix("tutorlib."), None)
    sys.meta_path.insert(0, _Gate())
    sys.addaudithook(partial(_audit, [_SETS, *teachers_files]))
