"""Makes Triton compile a kernel again when one of its helpers has been defined anew.

Triton looks at a kernel's helpers once. In a notebook, running only a helper's cell would leave
the GPU with the old code, while the interpreter ran the new.
"""

from typing import Any

import triton.language as tl
from triton.runtime import jit


def _add_what_it_uses(function: Any, found: list[Any]) -> None:
    for name in function.fn.__code__.co_names:
        value = function.fn.__globals__.get(name)
        if isinstance(value, tl.constexpr):
            found.append(value)
        elif isinstance(value, jit.JITCallable) and not any(value is x for x in found):
            found.append(value)
            _add_what_it_uses(value, found)


def forget_if_outdated(kernel: Any) -> None:
    used = [kernel]
    _add_what_it_uses(kernel, used)
    if [*map(id, used)] == [*map(id, getattr(kernel, "_tutorlib_used", []))]:
        return
    kernel._tutorlib_used = used
    kernel.device_caches.clear()
    for each in used:
        if isinstance(each, jit.JITCallable):
            each.hash = None
