"""Fingerprints as version 0.1.0 made them, by which its recordings' entries are still found.

They cover annotations, a fast path's whole files, and a module's printed form.

The library's kernels have changed since, so `first_release.json` has the texts that each one added
to a fingerprint then. A time that is found by those is not today's kernel's, and is labelled so.
"""

import dataclasses
import json
import types
from functools import cache
from pathlib import Path
from typing import Any

import torch

from tutorlib.measure.fingerprint import TimedCode
from tutorlib.runtime.fast_path import FastPath


@cache
def _kernels_then() -> dict[str, Any]:
    return dict(json.loads(Path(__file__).with_suffix(".json").read_bytes()))


class FirstRelease(TimedCode):
    def text_of(self, source: str) -> str:
        return source

    def add_function(self, fn: types.FunctionType) -> None:
        if not self._add_as_it_was(f"{fn.__module__}.{fn.__name__}"):
            super().add_function(fn)

    def add_fast_path(self, path: FastPath) -> None:
        if not self._add_as_it_was(path.module):
            super().add_fast_path(path)

    def _add_as_it_was(self, name: str) -> bool:
        numbers = _kernels_then()["kernels"].get(name, [])
        self.texts.update(_kernels_then()["texts"][number] for number in numbers)
        return bool(numbers)

    def describe_object(self, value: Any) -> str:
        kind = value if isinstance(value, type) else type(value)
        self.add_methods(kind)
        if isinstance(value, torch.nn.Module):
            self.texts.add(repr(value))
            self.describe([type(module) for module in value.modules()])
        if dataclasses.is_dataclass(value):
            return repr(value)
        return str(getattr(value, "__name__", kind.__name__))


def label_of(call: Any) -> str:
    """What to add to the source of a time that this release recorded for `call`."""
    code = FirstRelease()
    code.describe(call)
    is_all_their_own = code.texts.isdisjoint(_kernels_then()["texts"])
    return "" if is_all_their_own else ", with tutorlib 0.1.0's kernel"
