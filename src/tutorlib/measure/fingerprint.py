"""Names a call and fingerprints its code, so that a recording answers only for what it timed.

The fingerprint is of source text, less comments, docstrings and blank lines. Bytecode, `ast.dump`
and Triton's cache key all change between versions; the text does not.
"""

import ast
import dataclasses
import dis
import enum
import hashlib
import inspect
import io
import linecache
import re
import sys
import textwrap
import tokenize
import types
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import torch

from tutorlib.kernels.fast_path import FastPath
from tutorlib.kernels.native import CFunction, CudaKernel
from tutorlib.tracing.guard import is_installed
from tutorlib.tracing.launches import python_function

_UNTIMED = ("tutorlib.kernels.checks", "tutorlib.kernels.native")
_Function = ast.FunctionDef | ast.Lambda


@dataclasses.dataclass(frozen=True)
class Signature:
    """`call` reads like `softmax(float16[8, 1024], causal=True)`."""

    call: str
    fingerprint: str
    uses_triton: bool
    uses_cuda: bool

    @property
    def brief(self) -> str:
        """`call` without offsets and strides."""
        return re.sub(r" at \d+ with strides \[.*?\]", "", self.call)


def signature(call: Any) -> Signature:
    """The signature of a function, or of a `functools.partial` with its arguments."""
    walk = _Walk()
    name = walk.describe(call if isinstance(call, partial) else partial(call))
    digest = hashlib.sha256("\n\n".join(sorted(walk.texts)).encode()).hexdigest()
    return Signature(name, digest[:16], walk.uses_triton, walk.uses_cuda)


def _without_blanks(text: str) -> str:
    return "\n".join(line.rstrip() for line in text.splitlines() if line.strip())


@lru_cache(maxsize=256)
def bare(source: str) -> str:
    """Python source without comments, docstrings, blank lines and trailing spaces."""
    lines = source.splitlines()
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            lines[token.start[0] - 1] = lines[token.start[0] - 1][: token.start[1]]
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node) is not None:
            first, last = node.body[0].lineno, node.body[0].end_lineno or 0
            if first > node.lineno and all(other.lineno > last for other in node.body[1:]):
                lines[first - 1 : last] = [""] * (last - first + 1)
    return _without_blanks("\n".join(lines))


@lru_cache(maxsize=256)
def _functions_at(file: str, line: int) -> list[tuple[_Function, str]]:
    """The functions that start on a line of this text, each with its bare source."""
    found: list[tuple[_Function, str]] = []
    for node in ast.walk(ast.parse(file)):
        if isinstance(node, ast.Lambda) and node.lineno == line:
            found.append((node, bare(f"({ast.get_source_segment(file, node)})")))
        elif isinstance(node, ast.FunctionDef) and line == min(
            [node.lineno, *(decorator.lineno for decorator in node.decorator_list)]
        ):
            text = textwrap.dedent("\n".join(file.splitlines()[line - 1 : node.end_lineno]))
            found.append((node, bare(text if text[0] != " " else f"if 1:\n{text}")))
    return found


def _globals_read(code: types.CodeType) -> Iterator[str]:
    yield from (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _globals_read(inner)


def _is_timed_code(fn: types.FunctionType) -> bool:
    """The learner's own code and the library's kernels count; other packages do not."""
    module = fn.__globals__.get("__name__", "")
    if module.startswith("tutorlib"):
        return module.startswith("tutorlib.kernels") and module not in _UNTIMED
    return module == "__main__" or not is_installed(module, fn.__code__.co_filename)


class _Walk:
    """Describes values, and collects the source of every function that they lead to."""

    def __init__(self) -> None:
        self.texts: set[str] = set()
        self.uses_triton = self.uses_cuda = False
        self._seen: set[Any] = set()

    def describe(self, value: Any) -> str:
        if isinstance(value, partial):
            named = [f"{key}={self.describe(item)}" for key, item in sorted(value.keywords.items())]
            arguments = ", ".join([*map(self.describe, value.args), *named])
            return f"{self.describe(value.func)}({arguments})"
        if isinstance(value, torch.Tensor):
            text = f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
            if value.is_contiguous() and not value.storage_offset():
                return text
            return f"{text} at {value.storage_offset()} with strides {list(value.stride())}"
        if isinstance(value, tuple | list):
            return f"[{', '.join(map(self.describe, value))}]"
        if isinstance(value, dict):
            return self.describe(list(value.items()))
        if isinstance(value, CudaKernel | CFunction):
            self.uses_cuda |= isinstance(value, CudaKernel)
            self.texts.add(_without_blanks(value.code))
            return value.__name__ + (str(value.defines) if value.defines else "")
        if isinstance(value, FastPath):  # by its text, which is the same on any Triton
            self.texts.update(map(bare, value.sources()))
            return value.name
        if kernel := python_function(value):
            self.uses_triton = True
            if configs := getattr(value, "configs", None):
                self.texts.add(str([(c.kwargs, c.num_warps, c.num_stages) for c in configs]))
            value = kernel
        if isinstance(value, torch.library.CustomOpDef):
            self.describe([value._setup_context_fn, value._backward_fn])
            value = value._init_fn
        if isinstance(value, types.MethodType):
            return f"{self.describe(value.__self__)}.{self.describe(value.__func__)}"
        if isinstance(value, types.FunctionType) and _is_timed_code(value):
            self._collect(value)
        elif hasattr(value, "__wrapped__"):  # torch.compile, functools.cache and the like
            return f"wrapped {self.describe(value.__wrapped__)}"
        return self._plain(value)

    def _plain(self, value: Any) -> str:
        literal: Any = int | float | str | range | enum.Enum | torch.dtype
        if tl := sys.modules.get("triton.language"):
            literal |= tl.dtype | tl.constexpr
        if value is None or isinstance(value, literal):
            return repr(value)
        kind = value if isinstance(value, type) else type(value)
        for member in vars(kind).values():  # a class of the learner's own
            member = getattr(member, "__func__", member)  # a static method, say
            written = inspect.isfunction(member) and member.__code__.co_filename[0] != "<"
            if written and _is_timed_code(member):
                self._collect(member)
        if isinstance(value, torch.nn.Module):
            self.texts.add(repr(value))
            self.describe([type(module) for module in value.modules()])
        if dataclasses.is_dataclass(value):
            return repr(value)
        if isinstance(value, types.SimpleNamespace):
            return self.describe(vars(value))
        return str(getattr(value, "__name__", kind.__name__))

    def _collect(self, fn: types.FunctionType) -> None:
        if fn in self._seen:
            return
        self._seen.add(fn)
        code = fn.__code__
        file = "".join(linecache.getlines(code.co_filename, fn.__globals__))
        found = _functions_at(file, code.co_firstlineno)
        if not found:
            raise ValueError(f"The source of {fn.__name__} cannot be read. Define it in a cell.")
        scope = {name: fn.__globals__[name] for name in fn.__globals__.keys() & _globals_read(code)}
        scope |= inspect.getclosurevars(fn).nonlocals
        uses = {name: self.describe(value) for name, value in scope.items()}
        for node in (inner for outer, _ in found for inner in ast.walk(outer)):
            if isinstance(node, ast.Attribute) and callable(member := _member(node, scope)):
                uses[ast.unparse(node)] = self.describe(member)
        defaults = self.describe([fn.__defaults__, fn.__kwdefaults__])
        self.texts.add(
            "\n".join([*(text for _, text in found), str(sorted(uses.items())), defaults])
        )


def _member(node: ast.expr, scope: dict[str, Any]) -> Any:
    """What `kernels.softmax` refers to. Members of installed packages are left unresolved."""
    if isinstance(node, ast.Name):
        return scope.get(node.id)
    if isinstance(node, ast.Attribute) and inspect.ismodule(owner := _member(node.value, scope)):
        file = getattr(owner, "__file__", None) or ""
        if owner.__name__.startswith("tutorlib") or not is_installed(owner.__name__, file):
            return getattr(owner, node.attr, None)
    return None
