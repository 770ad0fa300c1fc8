"""A handle on a Gluon kernel, whose source can be read and fingerprinted without importing it."""

import ast
import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class FastPath:
    """The launcher in `hopper/<name>.py`."""

    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        importlib.import_module(f"{__package__}.hopper.{self.name}").launch(*args, **kwargs)

    def sources(self) -> list[str]:
        files = (Path(__file__).with_name("hopper") / f"{name}.py" for name in ("rings", self.name))
        return [file.read_text(encoding="utf-8") for file in files]

    def excerpt(self, *names: str) -> str:
        """The source of the functions with these names."""
        found = {}
        for text in self.sources():
            for node in (n for n in ast.parse(text).body if isinstance(n, ast.FunctionDef)):
                first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
                found[node.name] = "".join(text.splitlines(True)[first - 1 : node.end_lineno])
        return "\n\n".join(found[name] for name in names)
