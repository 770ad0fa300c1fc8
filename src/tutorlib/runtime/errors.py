"""What goes wrong in a kernel, in the words of the lessons."""

from collections.abc import Sequence
from typing import Self

from tutorlib.models.units import pretty
from tutorlib.runtime.accesses import Access

TESTED_TRITON = "3.6", "3.9"  # the oldest and the newest


class TritonUnavailable(ImportError):
    """Triton is missing, or is a version whose private names tutorlib does not know."""


class KernelFault(Exception):
    """It may have a `cause` in a few words. For a CUDA kernel it has the `lines` at fault."""

    def __init__(self, *said: object, cause: str | None = None, lines: Sequence[int] = ()) -> None:
        super().__init__(*said)
        self.cause, self.lines = cause, tuple(lines)

    def quoting(self, kernel: str, source: str) -> Self:
        """With those lines of the source below its message."""
        texts = dict(enumerate(source.split("\n"), 1))
        quoted = [
            f"In {kernel}, line {line}: {texts.get(line, '').strip()}"
            for line in dict.fromkeys(self.lines)
        ]
        self.args = ("\n".join([str(self), *quoted]),)
        return self


class OutOfBounds(KernelFault, IndexError):
    """A kernel was about to touch memory outside the tensor that it was given."""

    access: Access | None = None


class KernelRuleError(KernelFault, ValueError):
    """A kernel breaks a rule of Triton's or of CUDA's, or asks for more than the GPU has."""


class DataRace(KernelFault, RuntimeError):
    """Two threads of a CUDA kernel touch one place, one of them writes, and nothing orders them."""


class NotInterpreted(KernelRuleError):
    """A launch that may be sound is beyond the interpreter."""


_RULES = {
    ("power of 2", "power of two"): (
        "tile not a power of two",
        "Every side of a Triton tile must be a power of two (16, 32, 64, ...). Round the size up "
        "with triton.next_power_of_2, and mask the lanes that you do not need.",
    ),
    ("Input shapes should have",): (
        "tile too thin for tl.dot",
        "tl.dot needs an inner dimension of at least 16, the depth of one tensor-core "
        "instruction. Load a tile 16 deep, and pad it with a mask and other=0.0.",
    ),
}


def rule_behind(error: BaseException | None) -> KernelRuleError | None:
    """The rule that one of Triton's own errors refers to, if it is a common one."""
    while error is not None:
        said = str(getattr(error, "error_message", error))  # without the quoted source
        for phrases, (cause, rule) in _RULES.items():
            if any(phrase in said for phrase in phrases):
                return KernelRuleError(rule, cause=cause)
        error = error.__cause__
    return None


def too_large(
    need: int, limit: int, remedy: str = "Halve a side of the tile, or lower num_stages."
) -> str:
    return (
        f"This tile needs {pretty(need, 'B')} of shared memory, and a block on this GPU may have "
        f"{pretty(limit, 'B')}. {remedy}"
    )
