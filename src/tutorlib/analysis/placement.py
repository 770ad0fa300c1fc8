"""Where a kernel that was timed stands on its GPU's roofline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tutorlib.analysis.findings import Finding
from tutorlib.models import GPU, Roofline, roofline
from tutorlib.models.units import pretty
from tutorlib.tracing.launches import Launch, Work

_LAUNCH_FLOOR = 10e-6  # seconds; under this, a time says more of the launch than of the kernel
_NEAR = 0.7  # of a data sheet's roof; cuBLAS and a copy reach little more


@dataclass(frozen=True)
class Placement:
    """`nbytes` is the least that DRAM could deliver: each tensor once."""

    seconds: float
    flops: float
    nbytes: int
    programs: int
    precision: str
    gpu: GPU

    @property
    def roof(self) -> Roofline:
        return roofline(self.gpu, self.precision)

    @property
    def share(self) -> float:
        return self.roof.time(self.flops, self.nbytes) / self.seconds

    @property
    def point(self) -> tuple[float, float]:
        flops = max(self.flops, self.nbytes / 8)  # a copy has none, and must be drawn somewhere
        return flops / max(self.nbytes, 1), flops / self.seconds

    def __str__(self) -> str:
        bound = "memory" if self.flops < self.roof.ridge * self.nbytes else "compute"
        return (
            f"It takes {pretty(self.seconds, 's')} (measured here on {self.gpu.name}, cold L2). By "
            f"its FLOPs and the bytes that it needs, it is {bound}-bound, and reaches "
            f"{pretty(self.share, '%')} of the {self.precision} roofline."
        )

    @property
    def finding(self) -> Finding:
        if self.seconds < _LAUNCH_FLOOR:
            return Finding(
                None,
                "This input is on the launch floor, so its time says little. Call report again "
                "with the real size, which is timed and not traced.",
            )
        if self.share >= _NEAR:
            return Finding(None, "Little is left to gain, unless a neighbour can be fused into it.")
        if self.programs < self.gpu.sms:
            return Finding(
                "too few programs",
                f"{self.programs} programs leave some of the {self.gpu.sms} SMs idle. If the real "
                "input is no larger than this one, use smaller tiles.",
            )
        return Finding(
            None,
            "It is well under its roofline. If the trace of a small case shows no waste, try "
            "more bytes in flight: a larger tile, or more warps or stages.",
        )


def place(
    seconds: float, nbytes: int, work: Sequence[tuple[Launch, Work, float]], ptx: str, gpu: GPU
) -> Placement:
    """`work` holds what each launch did, with the factor that scales it to its whole grid."""
    dots = sum(scale * done.dot_flops for _, done, scale in work)
    flops = dots or sum(scale * done.other_flops for _, done, scale in work)
    precision = "fp32"
    if dots and "mma" in ptx:
        precision = "tf32" if ".tf32" in ptx and gpu.tf32 else "fp16"
    programs = max((math.prod(launch.grid) for launch, _, _ in work), default=0)
    return Placement(seconds, flops, nbytes, programs, precision, gpu)
