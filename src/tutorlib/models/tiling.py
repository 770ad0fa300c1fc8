"""What a tile should cost on the chip, before the compiler has had its say."""

from dataclasses import dataclass

from tutorlib.models.gpus import GPU, WARP
from tutorlib.models.units import ceil_div, power_of_two_at_least

_BOOKKEEPING_REGISTERS = 40  # addresses, counters and operands on their way


@dataclass(frozen=True)
class Tile:
    block_m: int
    block_n: int
    warps: int
    stages: int


@dataclass(frozen=True)
class Needs:
    """`registers` a thread, uncapped, and `shared` bytes and columns of tensor memory a block."""

    registers: int
    shared: int
    tensor_columns: int


def _columns(tile: Tile, gpu: GPU, *widths: int) -> int:
    """Blackwell's tensor cores keep sums in a memory of 128 rows, for tiles of 64 rows or more."""
    if not gpu.has_tensor_memory or tile.block_m < 64:
        return 0
    return power_of_two_at_least(max(ceil_div(tile.block_m, 128) * sum(widths), 32))


def _buffers(tile: Tile, gpu: GPU) -> int:
    """Hopper's tensor cores read straight from shared memory, so the tile in use stays there.

    Earlier GPUs move it to registers, and before Ampere nothing is fetched ahead.
    """
    if gpu.capability < (8, 0):
        return 1
    return tile.stages if gpu.capability[0] in (9, 10) else max(tile.stages - 1, 1)


def matmul_needs(tile: Tile, gpu: GPU, block_k: int) -> Needs:
    """For fp16 inputs."""
    return Needs(
        registers=tile.block_m * tile.block_n // (tile.warps * WARP) + _BOOKKEEPING_REGISTERS,
        shared=_buffers(tile, gpu) * (tile.block_m + tile.block_n) * block_k * 2,
        tensor_columns=_columns(tile, gpu, tile.block_n),
    )


def attention_needs(tile: Tile, gpu: GPU, head_dim: int) -> Needs:
    """Registers hold scores and output, and shared memory holds Q, K and V in fp16."""
    values = tile.block_m * (tile.block_n + head_dim)
    rows = tile.block_m + 2 * _buffers(tile, gpu) * tile.block_n
    return Needs(
        registers=values // (tile.warps * WARP) + _BOOKKEEPING_REGISTERS,
        shared=rows * head_dim * 2,
        tensor_columns=_columns(tile, gpu, tile.block_n, head_dim),
    )
