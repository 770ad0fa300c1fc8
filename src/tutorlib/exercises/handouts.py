"""What a learner is given for each exercise: its stub, its hints and its solution.

They are kept in `sets/lesson_NN.md`, with a `# name` heading for each exercise and a `## Stub`,
`## Hint` or `## Solution` heading for each part.
"""

import linecache
import re
from dataclasses import dataclass
from functools import cache
from importlib import import_module, resources
from typing import Any

import torch
from IPython.display import Markdown

import tutorlib
from tutorlib.exercises import catalog, sets
from tutorlib.runtime.triton_gate import require_triton


@dataclass(frozen=True)
class Handout:
    """`stub` and `code` are Python that defines `my_<name>`. The rest is Markdown."""

    stub: str
    hints: list[str]
    solution: str

    @property
    def code(self) -> str:
        return _code_in(self.solution)


def _code_in(markdown: str) -> str:
    return markdown.split("```python\n")[1].split("```")[0]


def as_a_cell(code: str, name: str) -> str:
    """A stub or a solution, with the line that checks it."""
    gap = "\n\n" if re.search(r"^def ", code, flags=re.MULTILINE) else ""
    return f'{code}{gap}tutorlib.check("{name}", my_{name})\n'


@cache
def handout(name: str) -> Handout:
    lesson, _ = catalog.find(name)
    text = resources.files(sets).joinpath(f"lesson_{lesson}.md").read_text(encoding="utf-8")
    _, *pieces = re.split(r"^# (\w+)\n(?=\n## Stub)", text, flags=re.MULTILINE)
    _, stub, *hints, solved = re.split(
        r"^## \w+\n", pieces[pieces.index(name) + 1], flags=re.MULTILINE
    )
    return Handout(_code_in(stub), [hint.strip() for hint in hints], solved.strip())


@cache
def answer_in(code: str, name: str) -> Any:
    """Run `code` as a notebook would run a cell, and return its `my_<name>`."""
    file = f"<{name} {hash(code):x}>"
    linecache.cache[file] = len(code), None, code.splitlines(keepends=True), file  # for Triton
    scope: dict[str, Any] = {"__name__": "handout", "torch": torch, "tutorlib": tutorlib}
    if "triton" in code:
        require_triton()
        scope |= {"triton": import_module("triton"), "tl": import_module("triton.language")}
    exec(compile(code, file, "exec"), scope)
    return scope[f"my_{name}"]


def _has_no(what: str, name: str) -> Markdown:
    return Markdown(f"`{name}` is not one of the course's exercises, and has no {what} here.")


def hint(name: str, number: int = 1) -> Markdown:
    """One of an exercise's hints. Each gives away more than the one before."""
    if catalog.is_own(name):
        return _has_no("hints", name)
    hints = handout(name).hints
    if not isinstance(number, int) or not 1 <= number <= len(hints):
        raise ValueError(
            f"{name} has hints 1 to {len(hints)}, not {number!r}. "
            f'After those comes tutorlib.solution("{name}").'
        )
    more = f'hint("{name}", {number + 1})' if number < len(hints) else f'solution("{name}")'
    return Markdown(
        f"**Hint {number} of {len(hints)}.** {hints[number - 1]}\n\nNext: `tutorlib.{more}`"
    )


def solution(name: str) -> Markdown:
    """An exercise's solution, with the reasons for it. Pasted into a cell, it checks itself."""
    if catalog.is_own(name):
        return _has_no("solution", name)
    given = handout(name)
    return Markdown(given.solution.replace(given.code, as_a_cell(given.code, name), 1))
