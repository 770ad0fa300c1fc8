"""Where Triton's compiler gives Python another meaning, and its interpreter does not.

Under the interpreter alone, `and`, `or`, `not`, `max` and `min` take any tile for true, a
loop counts in Python's integers, and the functions of `libdevice` return None.
"""

import ast
import builtins
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import torch
import triton.language as tl

from tutorlib.runtime.errors import KernelRuleError


def _is_tile(value: Any) -> bool:
    return isinstance(value, tl.tensor) and bool(value.shape)


def _join(is_and: bool, *operands: Callable[[], Any]) -> Any:
    tiles: list[Any] = []
    for operand in operands:
        value = operand()
        if _is_tile(value) or (tiles and isinstance(value, tl.tensor)):
            tiles.append(value)
        elif bool(value) != is_and:
            return value
    if not tiles:
        return value
    return reduce(tl.tensor.logical_and if is_and else tl.tensor.logical_or, tiles)


def _negate(value: Any) -> Any:
    return value == 0 if _is_tile(value) else not value


def _condition(value: Any) -> Any:
    if _is_tile(value) and value.numel != 1:
        raise KernelRuleError(
            "A condition must be one number, and this is a tile. Choose lane by lane with tl.where."
        )
    return value


def _chained() -> None:
    raise KernelRuleError("Triton has no chained comparisons. Write (a < b) & (b < c).")


def _extreme(name: str, *args: Any) -> Any:
    if len(args) > 1 and any(isinstance(arg, tl.tensor) for arg in args):
        return reduce(getattr(tl, f"{name}imum"), args)
    return getattr(builtins, name)(*args)


def _count(loop: Callable[..., Any], *bounds: Any, **named: Any) -> Iterator[Any]:
    is_wide = any(isinstance(bound, tl.tensor) and bound.dtype == tl.int64 for bound in bounds)
    return (tl.full((), i, tl.int64 if is_wide else tl.int32) for i in loop(*bounds, **named))


NAMES = {
    "max": partial(_extreme, "max"),
    "min": partial(_extreme, "min"),
    **{f"_tutorlib{fn.__name__}": fn for fn in (_join, _negate, _condition, _chained, _count)},
}


def _call(fn: Callable[..., Any], *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(f"_tutorlib{fn.__name__}", ast.Load()), list(args), [])


class Dialect(ast.NodeTransformer):
    """Rewrites a kernel to call the functions in `NAMES`."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        no_arguments = ast.arguments([], [], None, [], [], None, [])
        operands = [ast.Lambda(no_arguments, value) for value in node.values]
        joined = _call(_join, ast.Constant(isinstance(node.op, ast.And)), *operands)
        return ast.copy_location(joined, node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.op, ast.Not):
            return node
        return ast.copy_location(_call(_negate, node.operand), node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        return node if len(node.ops) == 1 else ast.copy_location(_call(_chained), node)

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        loop = node.iter
        if isinstance(loop, ast.Call) and ast.unparse(loop.func).split(".")[-1] == "range":
            counting = _call(_count, loop.func, *loop.args)
            counting.keywords = loop.keywords
            node.iter = ast.copy_location(counting, loop)
        return node

    def _visit_branch(self, node: ast.If | ast.IfExp | ast.While) -> ast.AST:
        self.generic_visit(node)
        node.test = ast.copy_location(_call(_condition, node.test), node.test)
        return node

    visit_If = visit_IfExp = visit_While = _visit_branch


_SAME_IN_PYTORCH = (
    "abs acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp exp2 "
    "expm1 floor fmod hypot isinf isnan lgamma log log10 log1p log2 pow rsqrt sin sinh sqrt tan "
    "tanh trunc"
)
LIBDEVICE: dict[str, Any] = {
    **{name: getattr(torch, name) for name in _SAME_IN_PYTORCH.split()},
    "div_rn": torch.div,
    "fast_dividef": torch.div,
    "fast_expf": torch.exp,
    "fast_log2f": torch.log2,
    "fast_logf": torch.log,
    "fma": lambda a, b, c: a * b + c,
    "nearbyint": torch.round,
    "rcp_rn": torch.reciprocal,
    "rint": torch.round,
}
