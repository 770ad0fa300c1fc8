"""A ring of slots in shared memory, through which some warps hand tiles to others.

Tile number n goes into slot n % SLOTS. Each slot has two barriers: `full` opens when its tile has
arrived, and `free` when every reader has done with it. A barrier flips one bit each time it opens,
so whoever waits names the bit for their own lap of the ring.
"""

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

# Waits for all the warps of one role. Triton 3.6 has it under the older name.
sync_warps = getattr(gl, "barrier", None) or gl.thread_barrier


def described(x: torch.Tensor, rows: int, cols: int) -> TensorDescriptor:
    """`x` for the TMA engine, in tiles that lie swizzled in shared memory, as wgmma wants them."""
    swizzled = gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=16, rank=4)
    return TensorDescriptor.from_tensor(x, [1, 1, rows, cols], swizzled)


@gluon.constexpr_function
def accumulator(warps: int, cols: int) -> gl.NVMMADistributedLayout:
    """Which thread holds which element of a wgmma's result. Each warp has 16 rows."""
    return gl.NVMMADistributedLayout([3, 0], [warps, 1], [16, cols, 16])


@gluon.jit
def as_operand(weights: gl.tensor, acc: gl.tensor, DTYPE: gl.constexpr) -> gl.tensor:
    """Each thread already holds the weights that the next wgmma wants of it, so nothing moves."""
    return gl.convert_layout(weights.to(DTYPE), gl.DotOperandLayout(0, acc.type.layout, 2))


@gluon.jit
def slots_for(like: "tma.tensor_descriptor", SLOTS: gl.constexpr) -> "gl.shared_memory_descriptor":
    return gl.allocate_shared_memory(like.dtype, [SLOTS] + like.block_type.shape, like.layout)


@gluon.jit
def new_ring(like: "tma.tensor_descriptor", SLOTS: gl.constexpr, READERS: gl.constexpr) -> gl.tuple:
    return with_barriers(slots_for(like, SLOTS), READERS)


@gluon.jit
def with_barriers(tiles: "gl.shared_memory_descriptor", READERS: gl.constexpr) -> gl.tuple:
    return tiles, new_barriers(tiles.shape[0], 1), new_barriers(tiles.shape[0], READERS)


@gluon.jit
def new_barriers(SLOTS: gl.constexpr, ARRIVALS: gl.constexpr) -> "gl.shared_memory_descriptor":
    """Make none that goes unused. The compiler would give its place to a tile, and the GPU, which
    keeps barriers in a cache, would write it over that tile when it turns to another process."""
    barriers = gl.allocate_shared_memory(gl.int64, [SLOTS, 1], mbarrier.MBarrierLayout())
    for slot in gl.static_range(SLOTS):
        mbarrier.init(barriers.index(slot), count=ARRIVALS)
    return barriers


@gluon.jit
def nth(tiles: "gl.shared_memory_descriptor", n: gl.tensor) -> "gl.shared_memory_descriptor":
    """Where tile n lies. With this, more tiles can share the barriers of one ring."""
    return tiles.index((n.to(gl.uint32) % tiles.shape[0]).to(gl.int32))


@gluon.jit
def slot_of(ring: gl.tuple, n: gl.tensor) -> gl.tuple:
    """The tile, its two barriers, and the last bit of the lap."""
    tiles, full, free = ring
    n = n.to(gl.uint32)  # which divides in fewer instructions
    slot, lap = (n % tiles.shape[0]).to(gl.int32), (n // tiles.shape[0]).to(gl.int32)
    return tiles.index(slot), full.index(slot), free.index(slot), lap & 1


@gluon.jit
def matrix(tile: "gl.shared_memory_descriptor") -> "gl.shared_memory_descriptor":
    return tile.reshape([tile.shape[2], tile.shape[3]])


@gluon.jit
def reserve(ring: gl.tuple, n: gl.tensor) -> gl.tuple:
    """Wait until the slot for tile n may be written. Returns the slot and its `full` barrier."""
    tile, full, free, lap = slot_of(ring, n)
    mbarrier.wait(free, lap ^ 1)  # for the lap before; on the first lap this passes at once
    return tile, full


@gluon.jit
def put(ring: gl.tuple, n: gl.tensor, source: "tma.tensor_descriptor", corner: gl.tuple) -> None:
    """Start a copy into the ring. TMA itself opens `full`, when the last byte lands."""
    tile, full = reserve(ring, n)
    mbarrier.expect(full, source.block_type.nbytes)
    tma.async_copy_global_to_shared(source, corner, full, tile)


@gluon.jit
def take(ring: gl.tuple, n: gl.tensor) -> "gl.shared_memory_descriptor":
    """Wait for tile n."""
    tile, full, _, lap = slot_of(ring, n)
    mbarrier.wait(full, lap)
    return matrix(tile)


@gluon.jit
def release(ring: gl.tuple, n: gl.tensor) -> None:
    sync_warps()  # one thread speaks for all of this reader's warps
    mbarrier.arrive(slot_of(ring, n)[2])


@gluon.jit
def send(
    out: "tma.tensor_descriptor",
    corner: gl.tuple,
    tile: gl.tensor,
    staging: "gl.shared_memory_descriptor",
) -> None:
    """Start storing a tile from registers, by way of shared memory."""
    tma.store_wait(0)  # the last tile must have left
    sync_warps()
    matrix(staging).store(tile.to(out.dtype))
    fence_async_shared()
    sync_warps()
    tma.async_copy_shared_to_global(out, corner, staging)
