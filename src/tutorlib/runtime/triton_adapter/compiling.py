"""Compiles a launch for any GPU, which need not be at hand."""

import importlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import triton
from triton._C.libtriton import ir, nvidia, passes
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime import jit

from tutorlib.runtime.interrupts import tidy_interrupts
from tutorlib.runtime.launches import Launch
from tutorlib.runtime.triton_adapter.internals import explain, patched

_PTX_VERSION = 87  # that of CUDA 12.8


def _prepared(launch: Launch, capability: tuple[int, int]) -> tuple[Any, Any, Any, Any]:
    """The source with a real launch's hints, and the target, back end and options for it."""
    kernel = launch.kernel
    target = GPUTarget("cuda", 10 * capability[0] + capability[1], 32)
    backend = make_backend(target)
    options = {
        **launch.options,
        "arch": f"sm{target.arch}",  # whatever TRITON_OVERRIDE_ARCH says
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
        explain(error)
        raise


@contextmanager
def compiling_in_threads() -> Iterator[None]:
    """Parse one kernel at a time: Python 3.11's `ast.parse` can fail when two threads are in it."""
    parse, lock = jit.JITCallable.parse, threading.RLock()

    def locked(kernel: Any) -> Any:
        with lock:
            return parse(kernel)

    with tidy_interrupts(), patched(jit.JITCallable, parse=locked):
        yield


def _first_stage(launch: Launch, capability: tuple[int, int]) -> tuple[Any, Any, Any]:
    """Triton's own form of the kernel, and the back end and options that go on from there."""
    source, target, backend, options = _prepared(launch, capability)
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    codegen = backend.get_codegen_implementation(options)
    module = source.make_ir(target, options, codegen, backend.get_module_map(), context)
    module.context = context
    return module, backend, options


def type_check(launch: Launch, capability: tuple[int, int]) -> None:
    """Run only the compiler's first stage, which raises its errors of syntax and type quickly."""
    _first_stage(launch, capability)


def shared_memory(launch: Launch, capability: tuple[int, int]) -> int:
    """The bytes that a program needs. It stops before the stages that a huge tile makes slow."""
    module, backend, options = _first_stage(launch, capability)
    arch = 10 * capability[0] + capability[1]
    module = backend.make_ttgir(backend.make_ttir(module, {}, options, arch), {}, options, arch)
    stage = ir.pass_manager(module.context)
    passes.convert.add_scf_to_cf(stage)
    nvidia.passes.ttgpuir.add_allocate_shared_memory_nv(stage, arch, _PTX_VERSION)
    stage.run(module, "shared_memory")
    return int(module.get_int_attr("ttg.shared"))


def cuobjdump() -> str:
    """The path of the cuobjdump that ships with Triton."""
    return str(triton.knobs.nvidia.cuobjdump.path)
