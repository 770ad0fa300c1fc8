"""A kernel's Python function, rewritten to mean on the CPU what it means to the compiler."""

import ast
import inspect
import types
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter

from tutorlib.runtime import dialect
from tutorlib.runtime.errors import NotInterpreted
from tutorlib.runtime.interrupts import deliver_interrupt
from tutorlib.runtime.triton_adapter.internals import Handle

_LIBDEVICE_HOMES = libdevice.__name__, tl.extra.cuda.libdevice.__name__
_EACH_TURN = "_tutorlib_each_turn"
_rewrites: weakref.WeakKeyDictionary[Any, types.FunctionType] = weakref.WeakKeyDictionary()


def rewritten(fn: types.FunctionType) -> types.FunctionType:
    """`fn` as the interpreter runs it, on a copy of its globals, into which Triton writes."""
    scope = {**fn.__globals__, **inspect.getclosurevars(fn).nonlocals}
    if fn not in _rewrites:
        twin = types.FunctionType(fn.__code__, dict(scope), None, fn.__defaults__, fn.__closure__)
        rewriter = interpreter.FunctionRewriter(twin)
        rewriter.ast_transformer = _Transformer()
        _rewrites[fn] = rewriter.rewrite_ast()
    code = _rewrites[fn].__code__
    added = set(code.co_names) - set(fn.__code__.co_names)
    scope |= {name: value for name, value in vars(interpreter).items() if name in added}
    scope = dialect.NAMES | {name: _with_libdevice(value) for name, value in scope.items()}
    scope[_EACH_TURN] = deliver_interrupt
    return types.FunctionType(code, scope, None, fn.__defaults__)


class _Transformer(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        tree = interpreter.ASTTransformer().visit(dialect.Dialect().visit(node))
        for loop in ast.walk(tree):
            if isinstance(loop, ast.For | ast.While):  # which may never end
                call = ast.Call(ast.Name(_EACH_TURN, ast.Load()), [], [])
                loop.body.insert(0, ast.copy_location(ast.Expr(call), loop))
        return tree


class Libdevice:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(_libdevice_call, name)


def _with_libdevice(value: Any) -> Any:
    if isinstance(value, types.ModuleType) and value.__name__ in _LIBDEVICE_HOMES:
        return Libdevice()
    if isinstance(value, types.FunctionType) and value.__module__ in _LIBDEVICE_HOMES:
        return partial(_libdevice_call, value.__name__)
    return value


def _libdevice_call(name: str, *args: Any) -> Any:
    if name not in dialect.LIBDEVICE:
        raise NotInterpreted(f"The tracer cannot run libdevice.{name}, though a GPU can.")
    tiles = [interpreter.interpreter_semantic.to_tensor(arg) for arg in args]
    operands = [torch.tensor(tile.handle.data) for tile in tiles]
    result = dialect.LIBDEVICE[name](*operands).numpy()
    shaped = max(tiles, key=lambda tile: tile.handle.data.size)
    dtype = tl.int1 if result.dtype == bool else tiles[0].dtype
    data = result.astype(bool if dtype == tl.int1 else tiles[0].handle.data.dtype)
    kind = tl.block_type(dtype, list(data.shape)) if shaped.shape else dtype
    return tl.tensor(Handle(data, dtype), kind)
