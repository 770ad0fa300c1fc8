"""How many blocks fit on one SM at a time, and which resource runs out first."""

from dataclasses import dataclass, field

from tutorlib.models import gpus
from tutorlib.models.arguments import Amount, Count, checked
from tutorlib.models.gpus import MAX_REGISTERS_PER_THREAD, REGISTERS_PER_SM, WARP
from tutorlib.models.units import KIB, round_up


@checked
@dataclass(frozen=True)
class Occupancy:
    """Resident `blocks` and `warps` an SM, the `fraction` of warp slots in use, and the limit."""

    blocks: Count
    warps: Count
    fraction: Amount
    limited_by: str
    tied_with: tuple[str, ...] = field(default=(), compare=False)  # limits that are just as low


@checked
def occupancy(
    gpu: "str | gpus.GPU",
    *,
    warps: Count,
    registers: Count,
    shared: Count = 0,
    tensor_columns: Count = 0,
) -> Occupancy:
    """Occupancy for blocks of `warps` warps, `registers` a thread and `shared` bytes a block.

    On a B200 a block may also hold columns of tensor memory.
    """
    spec = gpus.gpu(gpu)
    if not 1 <= warps <= 32:
        raise ValueError(f"A block has 1 to 32 warps, got warps={warps}.")
    if not 1 <= registers <= MAX_REGISTERS_PER_THREAD:
        raise ValueError(f"A thread has 1 to 255 registers, got registers={registers}.")

    # Registers are handed out eight a thread at a time, from four separate quarters of the SM.
    warps_by_registers = 4 * (REGISTERS_PER_SM // 4 // (round_up(registers, 8) * WARP))
    # From compute capability 8.0 the system keeps 1 KiB for each block.
    held = round_up(shared + KIB, 128) if spec.capability >= (8, 0) else round_up(shared, 256)
    limits = {
        "threads": spec.threads_per_sm // (warps * WARP),
        "block slots": spec.blocks_per_sm,
        "registers": warps_by_registers // warps,
        "shared memory": 0
        if shared > spec.shared_per_block
        else spec.shared_per_sm // max(held, 1),
    }
    if tensor_columns:
        limits["tensor memory"] = gpus.TENSOR_COLUMNS // tensor_columns
    limited_by = min(limits, key=limits.__getitem__)
    blocks = limits[limited_by]
    tied = tuple(name for name, most in limits.items() if most == blocks and name != limited_by)
    fraction = blocks * warps * WARP / spec.threads_per_sm
    return Occupancy(blocks, blocks * warps, fraction, limited_by, tied)
