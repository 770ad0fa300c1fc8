"""Describes a call, and collects the source of all the code that it can reach."""

import ast
import dataclasses
import dis
import enum
import inspect
import sys
import types
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from tutorlib.runtime.cuda_cells import CudaKernel
from tutorlib.runtime.fast_path import FastPath
from tutorlib.runtime.launches import python_function
from tutorlib.runtime.native import NativeFunction
from tutorlib.runtime.remembering import is_remembered
from tutorlib.runtime.source import bare, texts_of, without_blanks, without_hints, without_layout
from tutorlib.runtime.whereabouts import is_installed


class Reach:
    """`describe` gives a value in words, and adds the code that it leads to to `texts`."""

    def __init__(self) -> None:
        self.texts: set[str] = set()
        self.uses_triton = self.uses_cuda = False
        self._seen: set[Any] = set()
        self._open: set[int] = set()

    def follows(self, module: str, file: str) -> bool:
        """Whether code from there is read. That of any package, tutorlib too, is only named."""
        if module.split(".")[0] == "tutorlib":
            return False
        return module == "__main__" or not is_installed(module, file)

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
        if isinstance(value, NativeFunction):
            self.uses_cuda |= isinstance(value, CudaKernel)
            self.texts.add(self.native_text_of(value.code))
            return value.__name__ + (str(value.defines) if value.defines else "")
        if isinstance(value, FastPath):
            if self.follows(value.module, ""):
                self.add_fast_path(value)
            return value.name
        if kernel := python_function(value):
            self.uses_triton = True
            if configs := getattr(value, "configs", None):
                self.texts.add(str([(c.kwargs, c.num_warps, c.num_stages) for c in configs]))
            value = kernel
        if isinstance(value, torch.library.CustomOpDef):
            self.describe([value._setup_context_fn, value._backward_fn])
            value = value._init_fn
        if is_remembered(value):
            value = value.__wrapped__
        if isinstance(value, types.MethodType):
            return f"{self.describe(value.__self__)}.{self.describe(value.__func__)}"
        if self.follows_function(value):
            self.add_function(value)
        elif hasattr(value, "__wrapped__"):  # torch.compile, functools.cache and the like
            return f"wrapped {self.describe(value.__wrapped__)}"
        if _is_literal(value):
            return repr(value)
        if isinstance(value, types.SimpleNamespace):
            return self.describe(vars(value))
        return self.describe_object(value)

    def follows_function(self, value: Any) -> bool:
        return isinstance(value, types.FunctionType) and self.follows(
            value.__globals__.get("__name__", ""), value.__code__.co_filename
        )

    def text_of(self, source: str) -> str:
        return without_hints(source)

    def native_text_of(self, code: str) -> str:
        return without_blanks(code)

    def add_function(self, fn: types.FunctionType) -> None:
        if fn in self._seen:
            return
        self._seen.add(fn)
        texts = [self.text_of(source) for source in texts_of(fn)]
        tree = ast.parse("\n".join(texts))
        read = fn.__globals__.keys() & _globals_read(fn.__code__) & _names_in(tree)
        scope = {name: fn.__globals__[name] for name in read} | dict(
            inspect.getclosurevars(fn).nonlocals
        )
        uses = {name: self.describe(value) for name, value in scope.items()}
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and callable(member := _member(node, scope)):
                uses[ast.unparse(node)] = self.describe(member)
        defaults = self.describe([fn.__defaults__, fn.__kwdefaults__])
        self.texts.add("\n".join([*texts, str(sorted(uses.items())), defaults]))

    def add_methods(self, kind: type) -> None:
        for member in vars(kind).values():
            member = getattr(member, "__func__", member)  # a static method, say
            if self.follows_function(member) and not member.__code__.co_filename.startswith("<"):
                self.add_function(member)  # one that is written, and not made by a decorator

    def add_fast_path(self, path: FastPath) -> None:
        """What its launcher reaches, found in its text, since only some Tritons can import it."""
        definitions, borrowed = path.definitions(), path.borrowed()
        reached, waiting = set[str](), {"launch"}
        while waiting:
            name = waiting.pop()
            reached.add(name)
            if name in definitions:
                text = self.text_of(bare(definitions[name]))
                self.texts.add(text)
                waiting |= _names_in(ast.parse(text)) - reached
            elif name in borrowed:
                self.texts.add(f"{name} = {self.describe(borrowed[name])}")

    def describe_object(self, value: Any) -> str:
        """A class, or an instance of one. Only modules and dataclasses count by what they hold."""
        kind = value if isinstance(value, type) else type(value)
        self._add_class(kind)
        name = str(getattr(value, "__name__", kind.__name__))
        if value is kind or id(value) in self._open:  # it may hold something that holds it
            return name
        self._open.add(id(value))
        if isinstance(value, torch.nn.Module):
            parts = value.named_modules()
            self.texts.add("\n".join(f"{path}: {self._one_module(part)}" for path, part in parts))
        elif dataclasses.is_dataclass(value):
            name = self._with_settings(value)
        self._open.remove(id(value))
        return name

    def _follows_class(self, kind: type) -> bool:
        file = getattr(sys.modules.get(kind.__module__), "__file__", None)
        return self.follows(kind.__module__, file or "")

    def _add_class(self, kind: type) -> None:
        for owner in filter(self._follows_class, kind.__mro__):
            if owner in self._seen:
                continue
            self._seen.add(owner)
            self.add_methods(owner)
            members = {name: item for name, item in vars(owner).items() if name[0] != "_"}
            self.describe([item.fget for item in members.values() if isinstance(item, property)])
            if constants := {name: item for name, item in members.items() if _is_literal(item)}:
                self.texts.add(f"class {owner.__name__}: {self.describe(constants)}")

    def _one_module(self, module: torch.nn.Module) -> str:
        self._add_class(type(module))
        weights = self.describe(dict(module.named_parameters(recurse=False)))
        return f"{self._with_settings(module)}, {weights}, training={module.training}"

    def _with_settings(self, value: Any) -> str:
        """All the attributes of a user's object, and what was chosen for one of a package's.

        Defaults are left out there, because a package's next version will have more of them.
        """
        kind, settings = type(value), []
        parameters = inspect.signature(kind.__init__).parameters
        for name, item in sorted(getattr(value, "__dict__", {}).items()):
            if name.startswith("_") or item is None or isinstance(item, torch.Tensor):
                continue  # which is how a cache looks, before and after it is filled
            if self._follows_class(kind):
                settings.append(f"{name}={self.describe(item)}")
            elif name in parameters:
                chosen, default = self.describe(item), self.describe(parameters[name].default)
                if chosen != default:
                    settings.append(f"{name}={chosen}")
        return f"{kind.__name__}({', '.join(settings)})"


def _is_literal(value: Any) -> bool:
    literal: Any = int | float | str | range | enum.Enum | torch.dtype
    if tl := sys.modules.get("triton.language"):
        literal |= tl.dtype | tl.constexpr
    return value is None or isinstance(value, literal)


def _names_in(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _globals_read(code: types.CodeType) -> Iterator[str]:
    yield from (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _globals_read(inner)


def _member(node: ast.expr, scope: dict[str, Any]) -> Any:
    """What `kernels.softmax` refers to. Members of installed packages are left unresolved."""
    if isinstance(node, ast.Name):
        return scope.get(node.id)
    if isinstance(node, ast.Attribute) and inspect.ismodule(owner := _member(node.value, scope)):
        file = getattr(owner, "__file__", None) or ""
        if owner.__name__.startswith("tutorlib") or not is_installed(owner.__name__, file):
            return getattr(owner, node.attr, None)
    return None


class _AnyLayout(Reach):
    def text_of(self, source: str) -> str:
        return ast.unparse(ast.parse(without_hints(source)))

    def native_text_of(self, code: str) -> str:
        return without_layout(code)


def same_code(first: Any, second: Any) -> bool:
    """Whether these are one function of the user's, apart from layout, comments and annotations."""
    ours, theirs = _AnyLayout(), _AnyLayout()
    return ours.describe(first) == theirs.describe(second) and ours.texts == theirs.texts
