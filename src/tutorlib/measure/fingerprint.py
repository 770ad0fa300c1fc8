"""Names a call and fingerprints its code, so that a recording answers only for what it timed.

The fingerprint is of source text, less comments, docstrings and type annotations. Bytecode,
`ast.dump` and Triton's cache key all change between versions; the text does not.
"""

import hashlib
import re
from dataclasses import dataclass
from functools import partial
from typing import Any

from tutorlib.runtime.reach import Reach


@dataclass(frozen=True)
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


class TimedCode(Reach):
    """The user's own code, and the library's kernels apart from their argument checks."""

    def follows(self, module: str, file: str) -> bool:
        if module.startswith("tutorlib.kernels"):
            return module != "tutorlib.kernels.checks"
        return super().follows(module, file)

    def text_of(self, source: str) -> str:
        """A launcher gives the GPU the same work, whether or not it is remembered."""
        return super().text_of(source.replace("@remembered\n", ""))


def signature(call: Any, kind: type[TimedCode] = TimedCode) -> Signature:
    """The signature of a function, or of a `functools.partial` with its arguments."""
    reach = kind()
    name = reach.describe(call if isinstance(call, partial) else partial(call))
    digest = hashlib.sha256("\n\n".join(sorted(reach.texts)).encode()).hexdigest()
    return Signature(name, digest[:16], reach.uses_triton, reach.uses_cuda)
