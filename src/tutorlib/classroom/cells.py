"""A notebook's cells as Python statements, with the names that each one sets and reads."""

import ast
import contextlib
import re
import symtable
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from IPython.core.inputtransformer2 import TransformerManager

# These run the code after them as usual, but would hide its source from Triton.
_WRAPPING_MAGIC = re.compile(r"^[ \t]*%%(time|timeit|capture|prun)\b.*", re.MULTILINE)
_TIMED_LINE = re.compile(r"^([ \t]*(?:\w+ *= *)?)%time +(?=[^\s#])", re.MULTILINE)
_BARE_INSTALLER = re.compile(r"^(?=(?:pip3?|conda) +install\b)", re.MULTILINE)
_LOOKS_DEFINED = re.compile(r"^[^\S\n]*def\s+(\w+)|^(\w+)\s*=", re.MULTILINE)
_UNREADABLE = SyntaxError, ValueError, RuntimeError, MemoryError
_DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
_IMPORTS = ast.Import, ast.ImportFrom
STAR = "*"  # among the names that `from module import *` sets


@dataclass(frozen=True, eq=False)
class Statement:
    """One at the top level of a cell, whose whole text is `source`.

    It `sets` some names, and `changes` the objects of others. It `reads` names at once, and
    others when a function that it defines is called. A cell that cannot be parsed has no `node`.
    """

    cell: int
    source: str
    node: ast.stmt | None
    sets: set[str] = field(default_factory=set)
    changes: set[str] = field(default_factory=set)
    calls_methods_of: set[str] = field(default_factory=set)
    reads: set[str] = field(default_factory=set)
    reads_later: set[str] = field(default_factory=set)

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, _IMPORTS)

    @property
    def is_definition(self) -> bool:
        return isinstance(self.node, _DEFINITIONS)

    @property
    def always_sets(self) -> bool:
        return self.is_import or self.is_definition or isinstance(self.node, ast.Assign)

    @cached_property
    def checked(self) -> dict[str, ast.expr]:
        """What it passes to `check`, by the exercise's name."""
        found = {}
        for call in _run_at_once(self.node):
            if isinstance(call, ast.Call) and _last_name(call.func) == "check":
                given = dict(zip(("name", "answer"), call.args, strict=False))
                given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
                if isinstance(name := given.get("name"), ast.Constant) and "answer" in given:
                    found[str(name.value)] = given["answer"]
        return found


@dataclass(frozen=True, eq=False)
class Cell:
    """`number` counts the cells of every kind, from 1."""

    number: int
    kind: str
    text: str
    tags: list[str]

    @property
    def writes_a_file(self) -> bool:
        return self.text.lstrip().startswith(("%%writefile", "%%file"))

    @cached_property
    def statements(self) -> list[Statement]:
        return statements_in(self.text, self.number) if self.kind == "code" else []

    @cached_property
    def sets(self) -> set[str]:
        return {name for each in self.statements for name in each.sets}


def cells_of(notebook: Any) -> list[Cell]:
    return [
        Cell(number, cell.cell_type, cell.source, list(map(str, cell.metadata.get("tags", []))))
        for number, cell in enumerate(notebook.cells, 1)
    ]


def statements_in(text: str, cell: int = 0) -> list[Statement]:
    source = text
    with warnings.catch_warnings(action="ignore"):  # such as for "\d" in a learner's string
        with contextlib.suppress(*_UNREADABLE):
            source = _as_python(text)
            return [_statement(cell, source, node) for node in ast.parse(source).body]
        imports = []
        for line in re.findall(r"^(?:import|from) .*", source, re.MULTILINE):
            with contextlib.suppress(*_UNREADABLE):
                imports.append(_statement(cell, line, ast.parse(line).body[0]))
    names = {function or variable for function, variable in _LOOKS_DEFINED.findall(source)}
    return [*imports, Statement(cell, source, None, sets=names)]


def _as_python(text: str) -> str:
    """With the same line numbers. Magics and shell lines become calls on `get_ipython()`."""
    text = _WRAPPING_MAGIC.sub("", text.replace("\r\n", "\n"))
    text = _BARE_INSTALLER.sub("%", _TIMED_LINE.sub(r"\1", text))
    blank_lines = text[: len(text) - len(text.lstrip())].count("\n")  # which IPython drops
    return "\n" * blank_lines + str(TransformerManager().transform_cell(text))


def _statement(cell: int, source: str, node: ast.stmt) -> Statement:
    table = symtable.symtable(ast.unparse(node), "<cell>", "exec")
    found = Statement(cell, source, node, reads_later=set(_globals_inside(table)))
    for symbol in table.get_symbols():
        if symbol.is_assigned() or symbol.is_imported():
            found.sets.add(symbol.get_name())
        if symbol.is_referenced():
            found.reads.add(symbol.get_name())
    for part in _run_at_once(node):
        if isinstance(part, ast.Attribute | ast.Subscript) and isinstance(part.ctx, ast.Store):
            found.changes.update(_first_name(part))
        elif isinstance(part, ast.Expr) and isinstance(part.value, ast.Call):
            if isinstance(part.value.func, ast.Attribute):
                found.calls_methods_of.update(_first_name(part.value.func))
        elif isinstance(part, ast.alias) and part.name == STAR:
            found.sets.add(STAR)
    if not isinstance(node, ast.FunctionDef):  # a comprehension or a class's body runs at once
        found.reads.update(found.reads_later)
    return found


def _globals_inside(table: symtable.SymbolTable) -> Iterator[str]:
    for inner in table.get_children():
        yield from (symbol.get_name() for symbol in inner.get_symbols() if symbol.is_global())
        yield from _globals_inside(inner)


def _run_at_once(node: ast.AST | None) -> Iterator[ast.AST]:
    if node is not None and not isinstance(node, _DEFINITIONS):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _run_at_once(child)


def _first_name(node: ast.expr) -> list[str]:
    """The `a` of `a.b[0].c`, if it starts with a name."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return [node.id] if isinstance(node, ast.Name) else []


def _last_name(node: ast.expr) -> str:
    return str(getattr(node, "attr", getattr(node, "id", "")))
