"""The one file that touches Triton's private names. Reach it as `launches.adapter`.

It offers three things: `divert` takes launches away from the GPU, `interpret` runs one on the CPU,
and `compile_for` compiles one for any GPU. Triton's interpreter works by patching
`triton.language` for the whole process, so nothing here may run beside another thread's launch.
"""

import ast
import dataclasses
import importlib
import inspect
import math
import threading
import types
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import triton
import triton.compiler.code_generator  # first, or it would keep patched builtins such as max
import triton.language as tl
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.language.extra import libdevice
from triton.runtime import interpreter, jit
from triton.runtime.autotuner import Autotuner
from triton.tools.tensor_descriptor import TensorDescriptor

from tutorlib.tracing import dialect
from tutorlib.tracing.errors import KernelRuleError, rule_behind, too_large
from tutorlib.tracing.launches import Launch, Work, tensors_in
from tutorlib.tracing.memory import Memory

_builder = interpreter.interpreter_builder
# Most of these are first used in mid-kernel. Asked for now, one that has moved fails the import.
_RELIED_ON = (
    *(interpreter._implicit_cvt, interpreter._patch_lang, interpreter.interpreter_semantic),
    *(interpreter.FunctionRewriter, interpreter.ASTTransformer, interpreter.ReduceScanOpInterface),
    *(_builder.create_masked_load, _builder.create_masked_store, _builder.create_atomic_rmw),
    *(_builder.create_atomic_cas, _builder.cast_impl, _builder.create_dot, _builder.binary_op),
    *(jit.JITFunction._pack_args, jit.JITCallable.parse, jit.create_function_from_signature),
    *(interpreter._get_np_dtype, triton.knobs.compilation.instrumentation_mode),
)
_Handle = interpreter.TensorHandle
_LIBDEVICE_HOMES = libdevice.__name__, tl.extra.cuda.libdevice.__name__
# The interpreter patches tl.exp(x) and its like, but not x.exp().
_MATH_METHODS = [
    name
    for name, member in vars(tl.math).items()
    if tl.core.is_builtin(member) and hasattr(tl.tensor, name)
]


# Diverting launches


@contextmanager
def divert(handler: Callable[[Launch], None], *, keep_cuda: bool = False) -> Iterator[None]:
    """Send every Triton launch to `handler`. With `keep_cuda`, those on CUDA tensors still run."""
    run, tune = jit.JITFunction.run, Autotuner.run

    def stays(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        return keep_cuda and any(t.is_cuda for t in tensors_in([*args, *kwargs.values()]))

    def diverted_run(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if stays(args, kwargs):
            try:
                return run(kernel, *args, grid=grid, warmup=warmup, **kwargs)
            except Exception as error:
                _explain(error)
                raise
        options = {name: kwargs.pop(name) for name in list(kwargs) if name not in kernel.arg_names}
        bound = kernel.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = dict(bound.arguments)
        if not warmup:
            handler(Launch(kernel, _grid(grid, arguments), arguments, options))
        return None

    def first_config(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        if stays(args, kwargs):
            return tune(tuner, *args, **kwargs)
        with patch.object(tuner, "configs", tuner.configs[:1]):  # tuning would need a GPU
            return tune(tuner, *args, **kwargs)

    with _set(jit.JITFunction, run=diverted_run), _set(Autotuner, run=first_config):
        yield


def _grid(grid: Any, arguments: dict[str, Any]) -> tuple[int, ...]:
    grid = grid(arguments) if callable(grid) else grid
    sequence = isinstance(grid, tuple | list) and 1 <= len(grid) <= 3
    if not sequence or not all(isinstance(n, int | np.integer) and n >= 0 for n in grid):
        raise KernelRuleError(
            f"A grid is a tuple of one to three whole numbers, as in kernel[(8,)]; got {grid!r}."
        )
    return tuple(int(n) for n in grid)


def _explain(error: Exception) -> None:
    """Raise a `KernelRuleError` if `error` is one of the common ones."""
    if isinstance(error, triton.OutOfResources) and error.name == "shared memory":
        raise KernelRuleError(too_large(error.required, error.limit)) from error
    if not isinstance(error, KernelRuleError) and (rule := rule_behind(error)):
        raise KernelRuleError(rule) from error


@contextmanager
def _set(owner: Any, **attributes: Any) -> Iterator[None]:
    with patch.multiple(owner, create=True, **attributes):
        yield


# Interpreting


def interpret(
    launch: Launch,
    *,
    log: bool = True,
    programs: Iterable[int] | None = None,
    work: Work | None = None,
) -> Work:
    """Run the launch's programs, or just those numbered in `programs`, in turn on the CPU.

    A caller that passes its own `work` keeps what was done before an error.
    """
    memory, work = Memory(), work or Work()
    padding = 3 - len(launch.grid)
    try:
        with _language(work), _checked(memory, work, len(launch.grid), log), _arithmetic(work):
            values = dict(launch.arguments)
            for param in launch.kernel.params:
                if not param.is_constexpr:
                    values[param.name] = _to_triton(param.name, values[param.name], memory)
            body = _rewritten(launch.kernel.fn)
            _builder.set_grid_dim(*launch.grid, *[1] * padding)
            for number in range(math.prod(launch.grid)) if programs is None else programs:
                _builder.set_grid_idx(*_position(number, launch.grid), *[0] * padding)
                body(**values)
                work.finished += 1
    except Exception as error:
        _explain(error)
        raise
    memory.write_back()
    return work


def _position(number: int, grid: tuple[int, ...]) -> Iterator[int]:
    for size in grid:  # axis 0 changes fastest, as on a GPU
        number, index = divmod(number, size)
        yield index


def _to_triton(name: str, value: Any, memory: Memory) -> Any:
    if isinstance(value, torch.Tensor):
        pointer = interpreter._implicit_cvt(value)
        pointer.handle.data[0] = memory.place(name, value)
        return pointer
    if isinstance(value, TensorDescriptor):
        descriptor = interpreter._implicit_cvt(value)
        descriptor.handle.base.data[0] = memory.place(name, value.base)
        return descriptor
    if isinstance(value, tuple):
        items = [_to_triton(name, item, memory) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, bool):
        return interpreter.interpreter_semantic.to_tensor(value)
    if isinstance(value, float):  # a GPU receives an fp32, which promotes an fp16 tile
        return tl.tensor(_builder.get_fp32(value), tl.float32)
    return interpreter._implicit_cvt(value)


_rewrites: weakref.WeakKeyDictionary[Any, types.FunctionType] = weakref.WeakKeyDictionary()


def _rewritten(fn: types.FunctionType) -> types.FunctionType:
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
    return types.FunctionType(code, scope, None, fn.__defaults__)


class _Transformer(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        return interpreter.ASTTransformer().visit(dialect.Dialect().visit(node))


class _Libdevice:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(_libdevice_call, name)


def _with_libdevice(value: Any) -> Any:
    if isinstance(value, types.ModuleType) and value.__name__ in _LIBDEVICE_HOMES:
        return _Libdevice()
    if isinstance(value, types.FunctionType) and value.__module__ in _LIBDEVICE_HOMES:
        return partial(_libdevice_call, value.__name__)
    return value


def _libdevice_call(name: str, *args: Any) -> Any:
    if name not in dialect.LIBDEVICE:
        raise KernelRuleError(f"The tracer cannot run libdevice.{name}, though a GPU can.")
    tiles = [interpreter.interpreter_semantic.to_tensor(arg) for arg in args]
    result = dialect.LIBDEVICE[name](*(torch.tensor(tile.handle.data) for tile in tiles)).numpy()
    shaped = max(tiles, key=lambda tile: tile.handle.data.size)
    dtype = tl.int1 if result.dtype == bool else tiles[0].dtype
    data = result.astype(bool if dtype == tl.int1 else tiles[0].handle.data.dtype)
    kind = tl.block_type(dtype, list(data.shape)) if shaped.shape else dtype
    return tl.tensor(_Handle(data, dtype), kind)


@contextmanager
def _language(work: Work) -> Iterator[None]:
    """Make `triton.language` compute with NumPy, as quietly as a GPU treats inf and NaN."""
    bodies: dict[Any, types.FunctionType] = {}

    def call(helper: Any, *args: Any, **kwargs: Any) -> Any:
        if helper.fn not in bodies:
            bodies[helper.fn] = _rewritten(helper.fn)
            work.helpers.add(helper.fn)
        return bodies[helper.fn](*args, **kwargs)

    def as_method(helper: Any, tile: Any, owner: Any = None) -> Any:
        return types.MethodType(helper, tile) if isinstance(tile, tl.tensor) else helper

    with ExitStack() as stack:
        both = types.SimpleNamespace(__globals__={"tl": tl, "core": tl.core})
        stack.callback(interpreter._patch_lang(both).restore)
        # Triton's own __index__ fails on NumPy 2.4, which breaks loops with a run-time bound.
        stack.enter_context(_set(tl.tensor, __index__=lambda t: int(t.handle.data.item())))
        methods = {name: getattr(tl.math, name) for name in _MATH_METHODS}
        stack.enter_context(_set(tl.tensor, **methods))
        stack.enter_context(_set(tl.extra, libdevice=_Libdevice()))
        stack.enter_context(_set(jit.JITFunction, __call__=call, __get__=as_method))
        options = dataclasses.replace(_builder.options, sanitize_overflow=False)
        gpu_rules = {**_builder.codegen_fns, "min_dot_size": lambda a, b: (1, 1, 16)}
        stack.enter_context(_set(_builder, options=options, codegen_fns=gpu_rules))
        stack.enter_context(warnings.catch_warnings(action="ignore", category=RuntimeWarning))
        stack.enter_context(_remembering_types())
        yield


@contextmanager
def _remembering_types() -> Iterator[None]:
    """Work out each type once. Triton does so at every operation, in a third of its time."""
    new_block, new_tile = tl.block_type.__init__, tl.tensor.__init__
    to_numpy = interpreter._get_np_dtype
    blocks: dict[tuple[Any, ...], dict[str, Any]] = {}
    tiles: dict[str, dict[str, Any]] = {}
    dtypes: dict[str, np.dtype[Any]] = {}

    def block(self: Any, element_ty: Any, shape: Any) -> None:
        if set(map(type, shape)) != {int}:  # for Triton to refuse, although 16.0 == 16
            return new_block(self, element_ty, shape)
        if (key := (element_ty.name, *shape)) not in blocks:
            new_block(self, element_ty, shape)
            blocks[key] = dict(vars(self))
        vars(self).update(blocks[key], element_ty=element_ty)

    def tile(self: Any, handle: Any, type: Any) -> None:
        if type.name not in tiles:
            new_tile(self, handle, type)
            tiles[type.name] = dict(vars(self))
        vars(self).update(tiles[type.name], handle=handle, type=type, dtype=type.scalar)

    def dtype(kind: Any) -> np.dtype[Any]:
        if kind.name not in dtypes:
            dtypes[kind.name] = to_numpy(kind)
        return dtypes[kind.name]

    with (
        _set(tl.block_type, __init__=block),
        _set(tl.tensor, __init__=tile),
        _set(interpreter, _get_np_dtype=dtype),
    ):
        yield


@contextmanager
def _checked(memory: Memory, work: Work, axes: int, log: bool) -> Iterator[None]:
    """Pass every access through `memory`, which checks it and finds the real address."""

    def guard(method: str, kind: str, pointer_at: int, mask_at: int | None) -> Callable[..., Any]:
        original = getattr(_builder, method)

        def guarded(*given: Any, **named: Any) -> Any:
            args = list(given)
            pointers = args[pointer_at]
            mask = np.ones(1, bool) if mask_at is None else args[mask_at].data
            width = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
            program = _builder.grid_idx[:axes]
            real, accesses = memory.resolve(kind, program, pointers.data, mask, width)
            if log:
                work.accesses += accesses
            args[pointer_at] = _Handle(real, pointers.dtype)
            if not memory.holds_values:
                if mask_at is None:
                    raise KernelRuleError("A compare-and-swap needs tensors that hold values.")
                args[mask_at] = _Handle(np.zeros(real.shape, bool), tl.int1)
            return original(*args, **named)

        return guarded

    methods = [
        ("create_masked_load", "load", 0, 1),
        ("create_masked_store", "store", 0, 2),
        ("create_atomic_rmw", "atomic", 1, 3),
        ("create_atomic_cas", "atomic", 0, None),
    ]
    with _set(_builder, **{method[0]: guard(*method) for method in methods}):
        yield


def _is_bf16(value: Any) -> bool:
    return (
        isinstance(value, _Handle) and value.data.dtype == np.uint16 and value.dtype == tl.bfloat16
    )


def _widened(value: Any) -> Any:
    if not _is_bf16(value):
        return value
    return _Handle((value.data.astype(np.uint32) << 16).view(np.float32), tl.float32)


def _to_bf16(data: np.ndarray) -> Any:
    rounded = torch.from_numpy(np.array(data, np.float32)).bfloat16()
    return _Handle(rounded.view(torch.uint16).numpy(), tl.bfloat16)


@contextmanager
def _arithmetic(work: Work) -> Iterator[None]:
    """Count FLOPs, and compute bf16 as fp32 and round: Triton would add its bits as integers."""
    cast, dot = _builder.cast_impl, _builder.create_dot
    reduce = interpreter.ReduceScanOpInterface.apply

    def elementwise(method: str, flops: int) -> Callable[..., Any]:
        original = getattr(_builder, method)

        def computed(*args: Any) -> Any:
            result = original(*map(_widened, args))
            if result.data.dtype.kind != "f":
                return result
            work.other_flops += flops * result.data.size
            return _to_bf16(result.data) if any(map(_is_bf16, args)) else result

        return computed

    def cast_with_bf16(source: Any, to: Any) -> Any:
        source = _widened(source)
        return _to_bf16(source.data) if to.scalar == tl.bfloat16 else cast(source, to)

    def counted_dot(a: Any, b: Any, total: Any, *rest: Any) -> Any:
        work.uses_tf32 |= a.data.dtype == np.float32 and rest[0] == ir.INPUT_PRECISION.TF32
        work.dot_flops += 2 * total.data.size * a.data.shape[-1]
        return dot(_widened(a), _widened(b), total, *rest)

    def reduce_with_bf16(operation: Any, tiles: Any) -> Any:
        if not isinstance(tiles, tuple) or not any(_is_bf16(t.handle) for t in tiles):
            return reduce(operation, tiles)
        wide = tuple(t.to(tl.float32) if _is_bf16(t.handle) else t for t in tiles)
        return tuple(r.to(t.dtype) for r, t in zip(reduce(operation, wide), tiles, strict=True))

    costs = {"binary_op": 1, "unary_op": 1, "ternary_op": 0, "create_fma": 2}
    with (
        _set(_builder, **{method: elementwise(method, flops) for method, flops in costs.items()}),
        _set(_builder, cast_impl=cast_with_bf16, create_dot=counted_dot),
        _set(_builder, get_bf16=lambda value: _to_bf16(np.array([value]))),
        _set(interpreter.ReduceScanOpInterface, apply=reduce_with_bf16),
    ):
        yield


# Compiling


def _prepared(launch: Launch, capability: tuple[int, int]) -> tuple[Any, Any, Any, Any]:
    """The source with a real launch's hints, and the target, back end and options for it."""
    kernel = launch.kernel
    target = GPUTarget("cuda", 10 * capability[0] + capability[1], 32)
    backend = make_backend(target)
    options = {
        **launch.options,
        "debug": launch.options.get("debug", kernel.debug) or triton.knobs.runtime.debug,
        "instrumentation_mode": triton.knobs.compilation.instrumentation_mode,
    }
    binder = jit.create_function_from_signature(kernel.signature, kernel.params, backend)
    parsed, signature, constants, hints = kernel._pack_args(
        backend, options, *binder(**launch.arguments, **options)
    )
    source = ASTSource
    if kernel.is_gluon():
        source = importlib.import_module("triton.experimental.gluon._runtime").GluonASTSource
    return source(kernel, signature, constants, hints), target, backend, parsed


def compile_for(launch: Launch, capability: tuple[int, int]) -> Any:
    """Compile as a real launch on such a GPU would, and into the same cache."""
    try:
        source, target, _, options = _prepared(launch, capability)
        return triton.compile(source, target=target, options=vars(options))
    except Exception as error:
        _explain(error)
        raise


@contextmanager
def compiling_in_threads() -> Iterator[None]:
    """Parse one kernel at a time: Python 3.11's `ast.parse` can fail when two threads are in it."""
    parse, lock = jit.JITCallable.parse, threading.RLock()

    def locked(kernel: Any) -> Any:
        with lock:
            return parse(kernel)

    with _set(jit.JITCallable, parse=locked):
        yield


def type_check(launch: Launch, capability: tuple[int, int]) -> None:
    """Run only the compiler's first stage, which raises its errors of syntax and type quickly."""
    source, target, backend, options = _prepared(launch, capability)
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    codegen = backend.get_codegen_implementation(options)
    source.make_ir(target, options, codegen, backend.get_module_map(), context)


def cuobjdump() -> str:
    """The path of the cuobjdump that ships with Triton."""
    return str(triton.knobs.nvidia.cuobjdump.path)
