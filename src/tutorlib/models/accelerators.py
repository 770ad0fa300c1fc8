"""A machine as `analyze` sees it: what a FLOP, a byte and a launch cost in time and energy."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any

from tutorlib.models.arguments import AMOUNT, Amount, Number, PositiveCount, checked
from tutorlib.models.units import KIB, require_at_least

PRECISIONS = "fp32", "tf32", "fp16"
ByPrecision = float | Mapping[str, float]
_RATE = Number(1, or_infinite=True)
_Limit = Annotated[float, Number(or_infinite=True)]


def _by_precision(rule: Number, name: str, given: Any) -> Any:
    if not isinstance(given, Mapping):
        return rule(name, given)
    if not {"fp32"} <= set(given) <= {*PRECISIONS, "bf16", "fp8"}:
        raise ValueError(f"{name} needs fp32, and may have tf32, fp16, bf16 and fp8: {[*given]}")
    return {precision: rule(name, number) for precision, number in given.items()}


@dataclass(frozen=True)
class Efficiency:
    """What one kind of kernel reaches: its `launch_s`, and its shares of the two peaks."""

    launch_s: float
    of_bandwidth: float = 1.0
    of_peak: float = 1.0


@checked
@dataclass(frozen=True, kw_only=True)
class Hardware:
    """`peak` is in FLOP/s. It and `joules_per_flop` are one number, or one for each precision.

    Each of its `units` (SMs or tiles) has `on_chip` bytes, which must hold a row that is to be
    fused. A kind of kernel that is not in `efficiency` reaches both peaks, after `launch_s`.
    None draws more than `most_watts`. A step of training must fit in `memory` bytes.
    """

    name: str
    peak: Annotated[ByPrecision, partial(_by_precision, _RATE)]
    bandwidth: Annotated[float, _RATE]
    idle_watts: Amount
    joules_per_byte: Amount
    joules_per_flop: Annotated[ByPrecision, partial(_by_precision, AMOUNT)]
    most_watts: _Limit = math.inf
    launch_s: Amount = 0.0
    units: PositiveCount = 1
    on_chip: _Limit = math.inf
    memory: _Limit = math.inf
    efficiency: Mapping[str, Efficiency] = field(default_factory=dict, repr=False)
    source: str = "modelled"

    def __post_init__(self) -> None:
        require_at_least(self.idle_watts, most_watts=self.most_watts)

    def idling_at(self, watts: float) -> "Hardware":
        """With an idle power that was measured. NaN, where it could not be, changes nothing."""
        if watts != watts:
            return self
        watts = AMOUNT("watts", watts)
        source = f"{self.source}; idle at {watts:.0f} W, as measured"
        return replace(self, idle_watts=min(float(watts), self.most_watts), source=source)

    def rate(self, precision: str) -> float:
        return _for(self.peak, precision)

    def flop_energy(self, precision: str) -> float:
        return _for(self.joules_per_flop, precision)

    def reached_by(self, kind: str, variant: str) -> Efficiency:
        """A variant with no figures of its own has those of the nearest more general one."""
        key = f"{kind}, {variant}"
        while key and key not in self.efficiency:
            key = key.rpartition(", ")[0]
        return self.efficiency[key] if key else Efficiency(self.launch_s)


def family_of(precision: str) -> str:
    """bf16 and fp8 count as fp16, unless a machine has figures of its own for them."""
    return "fp16" if precision in ("bf16", "fp8") else precision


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
