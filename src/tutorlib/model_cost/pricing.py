"""A kernel's time and energy on a machine, shared out among the operators in it."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

from tutorlib.model_cost.steps import MATMUL_KINDS, Step
from tutorlib.models.accelerators import Hardware
from tutorlib.models.units import pretty


@dataclass(frozen=True, kw_only=True, repr=False)
class Cost:
    """Of one operator or several. Latency is split by what bounds it, and energy by its use."""

    flops: int = 0
    matmul_flops: int = 0
    bytes: int = 0
    launches: int = 0
    compute_s: float = 0.0
    memory_s: float = 0.0
    launch_s: float = 0.0
    compute_j: float = 0.0
    memory_j: float = 0.0
    static_j: float = 0.0

    @property
    def latency_s(self) -> float:
        return self.compute_s + self.memory_s + self.launch_s

    @property
    def energy_j(self) -> float:
        return self.compute_j + self.memory_j + self.static_j

    @property
    def edp(self) -> float:
        """The energy-delay product, in joule-seconds. Those of the parts do not add up to it."""
        return self.energy_j * self.latency_s

    @property
    def intensity(self) -> float:
        if not self.bytes:
            return float("inf") if self.flops else 0.0
        return self.flops / self.bytes

    @property
    def bound(self) -> str:
        times = {"memory": self.memory_s, "compute": self.compute_s, "launch": self.launch_s}
        return max(times, key=times.__getitem__)

    def __str__(self) -> str:
        amounts = (
            (self.flops, "FLOP"),
            (self.bytes, "B"),
            (self.latency_s, "s"),
            (self.energy_j, "J"),
        )
        return ", ".join(pretty(*amount) for amount in amounts) + f", {self.bound}-bound"

    def __repr__(self) -> str:
        return f"<{self}>"

    def share_of(self, whole: "Cost") -> float:
        """The mean of its shares of the energy and the latency. Such shares add up to one."""
        pairs = (self.energy_j, whole.energy_j), (self.latency_s, whole.latency_s)
        shares = [part / total for part, total in pairs if total]
        return sum(shares) / len(shares) if shares else 0.0


@dataclass(frozen=True, kw_only=True, repr=False)
class Op(Cost):
    """One operator. Those with the same `kernel` number are launched together."""

    name: str
    module: str
    kind: str
    kernel: int
    phase: str = "forward"

    def __repr__(self) -> str:
        return f"<{self.name} in {self.module or 'the model'}: {self}>"


def sums(costs: Iterable[Cost]) -> dict[str, Any]:
    costs = list(costs)
    return {f.name: sum(getattr(cost, f.name) for cost in costs) for f in fields(Cost)}


def total(costs: Iterable[Cost]) -> Cost:
    return Cost(**sums(costs))


def leader(kernel: list[Step]) -> Step:
    """The step whose kind sets the kernel's launch, and whose precision its roof."""
    return next((step for step in kernel if step.role == "matmul"), kernel[0])


def efforts(kernel: list[Step], hardware: Hardware) -> list[tuple[float, float]]:
    """Each step's FLOPs and bytes as the chip feels them: at half of a peak, twice as many."""
    lead, found = leader(kernel), []
    for step in kernel:
        own = hardware.reached_by(step.kind, step.variant)
        # A matmul's followers run on its tiles, so their bytes move as well or as badly as its own.
        mover = hardware.reached_by(lead.kind, lead.variant) if lead.role == "matmul" else own
        found.append((step.flops / own.of_peak, step.bytes / mover.of_bandwidth))
    return found


def share_in_use(kernel: list[Step], hardware: Hardware) -> float:
    """Of the SMs. The others are idle, which costs time but no more work."""
    blocks = leader(kernel).blocks
    return min(blocks / hardware.units, 1.0) if blocks else 1.0


def price(kernel: list[Step], number: int, hardware: Hardware) -> list[Op]:
    """A kernel takes its launch, and then its arithmetic or its bytes, whichever is longer."""
    lead, computes, memories, joules = leader(kernel), [], [], []
    for step, (flops, nbytes) in zip(kernel, efforts(kernel, hardware), strict=True):
        computes.append(flops / hardware.rate(step.precision))
        memories.append(nbytes / hardware.bandwidth)
        joules.append(
            (flops * hardware.flop_energy(step.precision), nbytes * hardware.joules_per_byte)
        )
    at_the_peak = sum(step.flops / hardware.rate(step.precision) for step in kernel)
    compute_bound = at_the_peak > sum(step.bytes for step in kernel) / hardware.bandwidth
    needs = [max(pair) for pair in zip(computes, memories, strict=True)]
    busy = max(sum(computes), sum(memories)) / share_in_use(kernel, hardware)
    launch_s = lead.launches * hardware.reached_by(lead.kind, lead.variant).launch_s
    overlap, drawn = busy / (sum(needs) or 1), sum(map(sum, joules))
    allowed = (hardware.most_watts - hardware.idle_watts) * (launch_s + busy)
    limited = allowed / drawn if drawn > allowed else 1.0

    ops = []
    for step, need, (compute_j, memory_j) in zip(kernel, needs, joules, strict=True):
        launch = launch_s if step is lead else 0.0
        is_matmul = step.kind in MATMUL_KINDS and step.role == "matmul"
        op = Op(
            name=step.name,
            module=step.module,
            kind=step.kind,
            kernel=number,
            phase=step.phase,
            flops=step.flops,
            matmul_flops=step.flops if is_matmul else 0,
            bytes=step.bytes,
            launches=step.launches if step is lead else 0,
            compute_s=need * overlap if compute_bound else 0.0,
            memory_s=0.0 if compute_bound else need * overlap,
            launch_s=launch,
            compute_j=compute_j * limited,
            memory_j=memory_j * limited,
            static_j=(launch + need * overlap) * hardware.idle_watts,
        )
        ops.append(op)
    return ops
