"""Runs a hand-in's statements as a notebook would, and grades what they leave."""

import ast
import linecache
import os
import re
import sys
import types
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module, invalidate_caches
from typing import Any

import torch

import tutorlib
from tutorlib.classroom.attempts import Attempt
from tutorlib.classroom.cells import Statement
from tutorlib.exercises.verdict import FAILED, NOT_ATTEMPTED, Verdict
from tutorlib.runtime.guard import FAILURES, described, time_limit
from tutorlib.runtime.triton_gate import has_triton

_SECONDS = 5.0  # for one statement
_MODULE_FILE = re.compile(r"(?P<append>(-a|--append) +)?(\./|/content/)?(?P<file>\w+\.py)")


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


def _restore_defaults() -> None:
    """Undo the settings that suit the learner's machine, and under which no check could pass."""
    os.environ.pop("TRITON_INTERPRET", None)
    torch.set_default_device(None)
    torch.set_default_dtype(torch.float32)


class _IdleShell:
    """Magics and shell lines are meant for the learner's machine, and do nothing here."""

    def __getattr__(self, name: str) -> Callable[..., None]:
        return _nothing

    def run_cell_magic(self, magic: str, line: str, body: str) -> None:
        """Except `%%writefile kernels.py`, for a module that an answer may import."""
        if magic in ("writefile", "file") and (named := _MODULE_FILE.fullmatch(line.strip())):
            with open(named["file"], "a" if named["append"] else "w", encoding="utf-8") as file:
                file.write(body)
            invalidate_caches()


class Session:
    def __init__(self) -> None:
        sys.modules["__main__"] = types.ModuleType("__main__")
        self._scope = vars(sys.modules["__main__"])
        self._scope.update(get_ipython=_IdleShell, display=_nothing, torch=torch, tutorlib=tutorlib)
        if has_triton():
            self._scope.update(triton=import_module("triton"), tl=import_module("triton.language"))

    def run(self, statement: Statement) -> str:
        """Returns its error in words, if it has one."""
        file, source = f"<cell {statement.cell}>", statement.source
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
        code = ast.Module([statement.node], []) if statement.node else source
        _, error = _tried(lambda: exec(compile(code, file, "exec"), self._scope))
        _restore_defaults()
        return error

    def grade(self, name: str, attempt: Attempt, check: Callable[[str, Any], Verdict]) -> Verdict:
        stops = {each: error for each in attempt.steps if (error := self.run(each))}
        needed = [each for each in stops if each in attempt.needed]
        answer, error = _tried(partial(eval, attempt.answer, self._scope))

        def stopped(statement: Statement) -> str:
            which = "Its cell" if statement.cell == attempt.cell else f"Cell {statement.cell}"
            return f"{which} stopped. {stops[statement]}"

        if error and not stops:
            undefined = f"Its cell does not define {attempt.answer}."
            return Verdict(name, FAILED, undefined if attempt.answer.isidentifier() else error)
        verdict = check(name, answer)
        if stops and verdict.status == NOT_ATTEMPTED:
            return Verdict(name, FAILED, stopped([*needed, *stops][0]))
        if needed and not verdict.passed:
            return replace(verdict, detail=f"{verdict.detail}\n{stopped(needed[0])}")
        return verdict


def _tried(work: Callable[[], Any]) -> tuple[Any, str]:
    try:
        with time_limit(_SECONDS):
            return work(), ""
    except (*FAILURES, KeyboardInterrupt) as error:
        return None, described(error)
