"""Finds the lines of a traced Triton kernel that a piece of advice is about."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator

from tutorlib.runtime.whereabouts import Line, is_installed
from tutorlib.tracing.tracer import Trace

_ONLY_RETURN = {"advance", "dot", "maximum", "minimum", "to", "trans", "where"}


def _lines(trace: Trace, is_wanted: Callable[[ast.AST], bool]) -> Iterator[Line]:
    in_triton = [(launch, work) for launch, work in trace.launches if not launch.is_cuda]
    for fn in dict.fromkeys(fn for one, work in in_triton for fn in (one.kernel.fn, *work.helpers)):
        if (
            is_installed(fn.__module__ or "", fn.__code__.co_filename)
            and fn.__module__ != "__main__"
        ):
            continue
        texts, first = inspect.getsourcelines(fn)
        nodes = filter(is_wanted, ast.walk(ast.parse(textwrap.dedent("".join(texts)))))
        for number in sorted({getattr(node, "lineno", 1) for node in nodes}):
            yield Line(fn.__name__, first + number - 1, texts[number - 1].strip())


def with_or_equal(trace: Trace) -> list[Line]:
    """Those that compare with <=."""

    def has_it(node: ast.AST) -> bool:
        return isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.LtE)

    return list(_lines(trace, has_it))


def with_a_dropped_result(trace: Trace) -> list[Line]:
    """Those that call a function which changes nothing, and keep nothing of it."""

    def drops(node: ast.AST) -> bool:
        match node:
            case ast.Expr(ast.Call(ast.Attribute(attr=name))):
                return name in _ONLY_RETURN
        return False

    return list(_lines(trace, drops))
