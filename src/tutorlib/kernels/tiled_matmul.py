"""Matrix multiplication, one output tile a program."""

import torch
import triton
import triton.language as tl

from tutorlib.kernels import checks
from tutorlib.kernels.tiles import Tiled, load_tile, store_tile, tiled
from tutorlib.models.units import KIB
from tutorlib.tracing.routing import Target, running_on, target_for


@triton.jit
def matmul_kernel(
    a: "Tiled",
    b: "Tiled",
    c: "Tiled",
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    # Walk down GROUP rows of tiles before moving right. Programs that run together then cover a
    # squarish patch of C, and find each other's strips of A and B in L2.
    tiles_m, tiles_n = tl.cdiv(m, BLOCK_M), tl.cdiv(n, BLOCK_N)
    pid = tl.program_id(0)
    first = pid // (GROUP * tiles_n) * GROUP
    height = tl.minimum(tiles_m - first, GROUP)
    within = pid % (GROUP * tiles_n)
    row = (first + within % height) * BLOCK_M
    col = within // height * BLOCK_N

    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, k, BLOCK_K):
        a_tile = load_tile(a, (row, start), BLOCK_M, BLOCK_K)
        b_tile = load_tile(b, (start, col), BLOCK_K, BLOCK_N)
        acc = tl.dot(a_tile, b_tile, acc, input_precision="ieee")  # fp32 stays fp32, not TF32
    store_tile(c, (row, col), acc)


def choose_tile(m: int, n: int, itemsize: int, target: Target) -> tuple[int, int, int, int, int]:
    """(block_m, block_n, block_k, warps, stages): the largest tile that leaves no SM idle."""
    if itemsize == 4 or target.capability < (8, 0):  # no tensor cores
        return 64, 64, 16, 4, 2
    tiles = [(128, 128, 32, 4, 4), (64, 128, 32, 4, 4)]
    if target.shared_per_block >= 200 * KIB:
        tiles = [(128, 256, 64, 8, 4), (128, 128, 64, 4, 3), (64, 128, 64, 4, 4)]
    for tile in tiles:
        if triton.cdiv(m, tile[0]) * triton.cdiv(n, tile[1]) >= 0.9 * target.sms:
            return tile
    return 64, 64, 64, 4, 3


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """`a @ b` for two matrices, summed in fp32. fp32 inputs keep their full precision."""
    checks.matmul_shapes(a, b)
    (m, k), n = a.shape, b.shape[1]
    if 0 in (m, n, k):
        return a.new_zeros(m, n)
    c = a.new_empty(m, n)
    block_m, block_n, block_k, warps, stages = choose_tile(m, n, a.element_size(), target_for(a))
    with running_on(a):
        matmul_kernel[(triton.cdiv(m, block_m) * triton.cdiv(n, block_n),)](
            tiled(a, block_m, block_k),
            tiled(b, block_k, block_n),
            tiled(c, block_m, block_n),
            *(m, n, k, block_m, block_n, block_k),
            GROUP=16,
            num_warps=warps,
            num_stages=stages,
        )
    return c
