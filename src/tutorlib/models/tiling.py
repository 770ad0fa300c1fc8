"""What a tile should cost on the chip, before the compiler has had its say."""

from dataclasses import dataclass

from tutorlib.models.gpus import GPU, WARP

_BOOKKEEPING_REGISTERS = 40  # addresses, counters and operands on their way


@dataclass(frozen=True)
class Tile:
    block_m: int
    block_n: int
    warps: int
    stages: int


def _buffers(tile: Tile, gpu: GPU) -> int:
    """Hopper's tensor cores read straight from shared memory, so the tile in use stays there.

    Earlier GPUs move it to registers, and before Ampere nothing is fetched ahead.
    """
    if gpu.capability < (8, 0):
        return 1
    return tile.stages if gpu.capability[0] in (9, 10) else max(tile.stages - 1, 1)


def matmul_needs(tile: Tile, gpu: GPU, block_k: int) -> tuple[int, int]:
    """Registers a thread, uncapped, and shared bytes a block, for fp16 inputs."""
    registers = tile.block_m * tile.block_n // (tile.warps * WARP) + _BOOKKEEPING_REGISTERS
    return registers, _buffers(tile, gpu) * (tile.block_m + tile.block_n) * block_k * 2


def attention_needs(tile: Tile, gpu: GPU, head_dim: int) -> tuple[int, int]:
    """As `matmul_needs`. Registers hold scores and output; shared memory holds Q, K and V."""
    values = tile.block_m * (tile.block_n + head_dim)
    rows = tile.block_m + 2 * _buffers(tile, gpu) * tile.block_n
    return values // (tile.warps * WARP) + _BOOKKEEPING_REGISTERS, rows * head_dim * 2
