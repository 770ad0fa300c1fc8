"""GPU specifications, and experiment sizes that follow them. docs/sources.md credits the table."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from tutorlib.models.arguments import AMOUNT, COUNT, Amount, Count, PositiveCount, checked
from tutorlib.models.units import GIB, KIB, MIB, power_of_two_at_least, power_of_two_at_most

WARP = 32
REGISTERS_PER_SM = 65_536
MAX_REGISTERS_PER_THREAD = 255
TENSOR_COLUMNS = 512  # of an SM's tensor memory, where it has one


def _capability(name: str, given: Any) -> tuple[int, ...]:
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise TypeError(f"{name} must be two whole numbers, such as (9, 0); got {given!r:.60}")
    return tuple(COUNT(name, part) for part in given)


def _amount_or_none(name: str, given: Any) -> Any:
    return None if given is None else AMOUNT(name, given)


@checked
@dataclass(frozen=True)
class GPU:
    """One card. Sizes are in bytes, `bandwidth` in bytes a second, and peaks in dense FLOP/s."""

    name: str
    capability: Annotated[tuple[int, int], _capability]
    sms: PositiveCount
    memory: Count
    l2: Count
    shared_per_sm: Count
    shared_per_block: Count
    threads_per_sm: PositiveCount
    bandwidth: Amount
    fp32: Amount
    tf32: Annotated[float | None, _amount_or_none]
    fp16: Amount
    peaks_from: str = "data sheet"

    @property
    def blocks_per_sm(self) -> int:
        """The most blocks that one SM holds, however small they are."""
        major, minor = self.capability
        if self.capability in ((7, 5), (8, 6), (8, 7)):
            return 16
        return 24 if major >= 11 or (major, minor) == (8, 9) else 32

    @property
    def has_bf16(self) -> bool:
        """Before Ampere, bf16 is computed in fp32, and not on the tensor cores."""
        return self.capability >= (8, 0)

    @property
    def dot_uses_tensor_cores(self) -> bool:
        """A T4 has tensor cores, but Triton leaves them idle before Ampere."""
        return self.capability >= (8, 0)

    @property
    def has_tensor_memory(self) -> bool:
        """Data-centre Blackwell has, and the RTX 50 cards have not."""
        return self.capability[0] in (10, 11)

    @property
    def exp_rate(self) -> float:
        """Exponentials a second: 16 a cycle in each SM, whether it has 64 fp32 lanes or 128."""
        lanes = 64 if self.capability <= (8, 0) else 128
        return self.fp32 * 16 / (2 * lanes)

    @property
    def cached_size(self) -> int:
        """A buffer size of which three copies stay in L2 together."""
        return power_of_two_at_most(self.l2 // 6)

    @property
    def streaming_size(self) -> int:
        """A buffer size that L2 cannot help with, and of which eight copies fit in memory."""
        wanted = power_of_two_at_least(max(8 * self.l2, 128 * MIB))
        return min(wanted, power_of_two_at_most(self.memory // 12))


# name, the driver's name, capability, SMs, DRAM GiB, GB/s, L2 MiB, shared KiB an SM and a block,
# threads an SM, and TFLOP/s in fp32, TF32 and fp16 with an fp32 accumulator
_TABLE = [
    ("T4", r"\bT4$", (7, 5), 40, 16, 320, 4, 64, 64, 1024, 8.1, None, 65),
    ("V100", r"V100-SXM2", (7, 0), 80, 16, 900, 6, 96, 96, 2048, 15.7, None, 125),
    ("A100 40GB", r"A100-SXM4-40", (8, 0), 108, 40, 1555, 40, 164, 163, 2048, 19.5, 156, 312),
    ("A100 80GB", r"A100-SXM4-80", (8, 0), 108, 80, 2039, 40, 164, 163, 2048, 19.5, 156, 312),
    ("L4", r"\bL4$", (8, 9), 58, 24, 300, 48, 100, 99, 1536, 30.3, 60, 121),
    ("RTX 3090", r"RTX 3090$", (8, 6), 82, 24, 936, 6, 100, 99, 1536, 35.6, 35.6, 71),
    ("RTX 4090", r"RTX 4090$", (8, 9), 128, 24, 1008, 72, 100, 99, 1536, 82.6, 82.6, 165.2),
    ("H100", r"H100 80GB HBM3$", (9, 0), 132, 80, 3350, 50, 228, 227, 2048, 66.9, 494.7, 989.4),
    ("H200", r"\bH200$", (9, 0), 132, 141, 4800, 60, 228, 227, 2048, 67, 494.5, 989),
    ("B200", r"\bB200$", (10, 0), 148, 180, 7700, 126, 228, 227, 2048, 75, 1100, 2250),
    ("RTX 5090", r"RTX 5090$", (12, 0), 170, 32, 1792, 96, 100, 99, 1536, 104.8, 104.8, 209.5),
]

GPUS: dict[str, GPU] = {
    name: GPU(
        name=name,
        capability=cc,
        sms=sms,
        memory=dram * GIB,
        l2=l2 * MIB,
        shared_per_sm=per_sm * KIB,
        shared_per_block=per_block * KIB,
        threads_per_sm=threads,
        bandwidth=gbs * 1e9,
        fp32=fp32 * 1e12,
        tf32=tf32 * 1e12 if tf32 else None,
        fp16=fp16 * 1e12,
    )
    for name, _, cc, sms, dram, gbs, l2, per_sm, per_block, threads, fp32, tf32, fp16 in _TABLE
}


def gpu(name: "str | GPU") -> GPU:
    """The table's entry for `name`, in any case. A `GPU` is returned as it is."""
    if isinstance(name, GPU):
        return name
    for known, spec in GPUS.items():
        if known.lower() == str(name).strip().lower():
            return spec
    raise ValueError(f"Unknown GPU {name!r}. Choose from {', '.join(GPUS)}, or pass a models.GPU.")


def identify(driver_name: str, sms: int) -> GPU | None:
    """The entry for a card as its driver names it. PCIe, laptop and cut-down parts have none."""
    for name, pattern, *_ in _TABLE:
        if re.search(pattern, driver_name) and GPUS[name].sms == sms:
            return GPUS[name]
    return None
