"""A machine as `analyze` sees it: what a FLOP, a byte and a launch cost in time and energy."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tutorlib.models.units import KIB, require_at_least

PRECISIONS = "fp32", "tf32", "fp16"
ByPrecision = float | Mapping[str, float]


@dataclass(frozen=True)
class Efficiency:
    """What one kind of kernel reaches: its `launch_s`, and its shares of the two peaks."""

    launch_s: float
    of_bandwidth: float = 1.0
    of_peak: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """`peak` is in FLOP/s. It and `joules_per_flop` are one number, or one for each precision.

    Each of its `units` (SMs or tiles) has `on_chip` bytes, which must hold a row that is to be
    fused. A kind of kernel that is not in `efficiency` reaches both peaks, after `launch_s`.
    None draws more than `most_watts`.
    """

    name: str
    peak: ByPrecision
    bandwidth: float
    idle_watts: float
    joules_per_byte: float
    joules_per_flop: ByPrecision
    most_watts: float = math.inf
    launch_s: float = 0.0
    units: int = 1
    on_chip: float = math.inf
    efficiency: Mapping[str, Efficiency] = field(default_factory=dict, repr=False)
    source: str = "modelled"

    def __post_init__(self) -> None:
        for name in ("peak", "joules_per_flop"):
            given = getattr(self, name)
            if isinstance(given, Mapping) and not {"fp32"} <= set(given) <= {*PRECISIONS, "bf16"}:
                raise ValueError(f"{name} needs fp32, and may have tf32, fp16 and bf16: {[*given]}")
        for precision in (*PRECISIONS, "bf16"):
            require_at_least(1, peak=self.rate(precision))
            require_at_least(0, joules_per_flop=self.flop_energy(precision))
        require_at_least(1, bandwidth=self.bandwidth, units=self.units)
        require_at_least(0, idle_watts=self.idle_watts, joules_per_byte=self.joules_per_byte)
        require_at_least(self.idle_watts, most_watts=self.most_watts)
        require_at_least(0, launch_s=self.launch_s, on_chip=self.on_chip)

    def idling_at(self, watts: float) -> "Hardware":
        """With an idle power that was measured. NaN, where it could not be, changes nothing."""
        if math.isnan(watts):
            return self
        source = f"{self.source}; idle at {watts:.0f} W, as measured"
        return replace(self, idle_watts=min(float(watts), self.most_watts), source=source)

    def rate(self, precision: str) -> float:
        return _for(self.peak, precision)

    def flop_energy(self, precision: str) -> float:
        return _for(self.joules_per_flop, precision)

    def reached_by(self, kind: str, variant: str) -> Efficiency:
        known = self.efficiency.get(f"{kind}, {variant}") or self.efficiency.get(kind)
        return known or Efficiency(self.launch_s)


def family_of(precision: str) -> str:
    """bf16 counts as fp16, unless a machine has a figure of its own for it."""
    return "fp16" if precision == "bf16" else precision


def _for(given: ByPrecision, precision: str) -> float:
    if not isinstance(given, Mapping):
        return given
    return given.get(precision, given.get(family_of(precision), given["fp32"]))


# docs/sources.md credits it. A FLOP's energy is what the rest leaves of its 30 W, at full rate.
KPU_T256 = Hardware(
    name="KPU T256",
    peak=65.5e12,
    bandwidth=256e9,
    idle_watts=9.0,
    joules_per_byte=11e-12,
    joules_per_flop=(30 - 9 - 11e-12 * 256e9) / 65.5e12,
    units=256,
    on_chip=256 * KIB,
    source="modelled; energy constants assumed",
)

# The board's power limit, in watts.
TDP = {
    "T4": 70,
    "V100": 300,
    "A100 40GB": 400,
    "A100 80GB": 400,
    "L4": 72,
    "RTX 3090": 350,
    "RTX 4090": 450,
    "H100": 700,
    "H200": 700,
    "B200": 1000,
    "RTX 5090": 575,
}
