"""Which code is the user's own, and which of its lines is running or has failed."""

import linecache
import re
import sys
import traceback
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import NamedTuple


class Line(NamedTuple):
    """`number` is 0 where only the text is known."""

    function: str
    number: int
    text: str

    def __str__(self) -> str:
        number = f", line {self.number}" if self.number else ""
        return f"In {self.function}{number}: {self.text}".removesuffix(": ")


@lru_cache(maxsize=1024)
def is_installed(module: str, file: str) -> bool:
    package = module.split(".")[0]
    if package in sys.stdlib_module_names or "-packages" in file:
        return True
    homes = (folder.parent for folder in Path(file).parents if folder.name == package)
    return any(any(home.glob("*.dist-info")) for home in homes)  # as after pip install --target


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def is_theirs(frame: FrameType) -> bool:
    package, file = package_of(frame), frame.f_code.co_filename
    if package == "tutorlib":
        return False
    generated = file == "<string>"  # such as a dataclass's __init__
    return package == "__main__" or not (generated or is_installed(package, file))


def _line_of(frame: FrameType, number: int) -> Line:
    text = linecache.getline(frame.f_code.co_filename, number or 0, frame.f_globals)
    return Line(frame.f_code.co_name, number, text.strip())


def running_line() -> Line:
    frame = sys._getframe()
    while frame.f_back and not is_theirs(frame):
        frame = frame.f_back
    return _line_of(frame, frame.f_lineno)


def failing_line(error: BaseException | None) -> Line | None:
    """The last line of the user's own code that `error` passed through, or the compiler refused."""
    found = None
    while error is not None:
        for frame, number in traceback.walk_tb(error.__traceback__):
            if is_theirs(frame):
                found = _line_of(frame, number)
        source, node = getattr(error, "src", None), getattr(error, "node", None)
        if isinstance(source, str) and (number := getattr(node, "lineno", 0)):
            name = re.findall(r"def (\w+)", source)[0]
            if not name.startswith("_") and name not in vars(sys.modules["triton.language"]):
                found = Line(name, 0, source.splitlines()[number - 1].strip())
        error = error.__cause__
    return found
