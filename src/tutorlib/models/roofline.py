"""The roofline: a kernel takes as long as its bytes or its arithmetic, whichever is longer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from tutorlib.models import gpus
from tutorlib.models.arguments import Number, checked

_Measured = Annotated[float, Number(or_missing=True)]
_Unbounded = Annotated[float, Number(or_infinite=True, or_missing=True)]


@checked
@dataclass(frozen=True)
class Roofline:
    """Two ceilings: `peak` in FLOP/s and `bandwidth` in bytes a second."""

    peak: _Unbounded
    bandwidth: _Unbounded

    def __post_init__(self) -> None:
        if self.peak <= 0 or self.bandwidth <= 0:
            raise ValueError(f"peak and bandwidth must be positive, got {self}")

    @property
    def ridge(self) -> float:
        """The intensity, in FLOPs a byte, at which both ceilings take equally long."""
        return self.peak / self.bandwidth

    @checked
    def rate(self, intensity: _Unbounded) -> float:
        """The most FLOP/s that a kernel of this intensity can reach."""
        return _binding(min, self.peak, self.bandwidth * intensity)

    @checked
    def time(self, flops: _Measured, nbytes: _Measured) -> float:
        """The least time, in seconds, for this much arithmetic and traffic."""
        return _binding(max, flops / self.peak, nbytes / self.bandwidth)


def _binding(choose: Callable[..., float], *limits: float) -> float:
    """With one limit missing, the other may not be the one that binds, so the result is missing."""
    return next((x for x in limits if getattr(x, "missing", False)), choose(limits))


def roofline(gpu: "str | gpus.GPU", precision: str = "fp16") -> Roofline:
    """A card's roofline for "fp32", "tf32" or "fp16", from its stated peaks."""
    spec = gpus.gpu(gpu)
    peaks = {"fp32": spec.fp32, "tf32": spec.tf32, "fp16": spec.fp16}
    if precision not in peaks:
        raise ValueError(f"precision must be one of {', '.join(peaks)}, got {precision!r}")
    peak = peaks[precision]
    if peak is None:
        raise ValueError(f"The {spec.name} has no TF32 mode: its fp32 roof applies.")
    return Roofline(peak, spec.bandwidth)
