"""The one package that touches Triton's private names. Reach it as `triton_gate.adapter`.

It offers four things: `divert` takes launches away from the GPU, `interpret` runs one on the CPU,
`compile_for` compiles one for any GPU, and `relauncher` repeats one on other memory. Triton's
interpreter works by patching `triton.language` for the whole process, so none but the last may run
beside another thread's launch.
"""

from tutorlib.runtime.triton_adapter.compiling import (
    compile_for,
    compiling_in_threads,
    cuobjdump,
    shared_memory,
    type_check,
)
from tutorlib.runtime.triton_adapter.diverting import divert
from tutorlib.runtime.triton_adapter.interpreting import interpret
from tutorlib.runtime.triton_adapter.relaunching import (
    is_observed,
    relauncher,
    stream_getter,
    watching,
)

__all__ = [
    "compile_for",
    "compiling_in_threads",
    "cuobjdump",
    "divert",
    "interpret",
    "is_observed",
    "relauncher",
    "shared_memory",
    "stream_getter",
    "type_check",
    "watching",
]
