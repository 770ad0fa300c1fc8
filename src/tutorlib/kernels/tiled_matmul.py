"""Matrix multiplication. A program takes one output tile, several, or a part of one tile's sum."""

import torch
import triton
import triton.language as tl

from tutorlib.kernels import checks
from tutorlib.kernels.matmul_operands import aligned, load_slab, operand, store_slab
from tutorlib.kernels.matmul_plans import MatmulPlan, choose_bands
from tutorlib.kernels.partial_sums import add_parts
from tutorlib.kernels.tiles import Tiled, store_tile, tiled
from tutorlib.models.units import ceil_div
from tutorlib.runtime.remembering import remembered
from tutorlib.runtime.routing import running_on, target_for


@triton.jit
def corner_of(
    tile: tl.tensor, m: tl.tensor, n: tl.tensor, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr
) -> tl.tuple:
    # Walk down GROUP rows of tiles before moving right. Programs that run together then cover a
    # squarish patch of C, and find each other's strips of A and B in L2.
    GROUP: tl.constexpr = 16
    tiles_m, tiles_n = tl.cdiv(m, BLOCK_M), tl.cdiv(n, BLOCK_N)
    first = tile // (GROUP * tiles_n) * GROUP
    height = tl.minimum(tiles_m - first, GROUP)
    within = tile % (GROUP * tiles_n)
    row = (first + within % height) * BLOCK_M
    col = within // height * BLOCK_N
    return row, col


@triton.jit
def product(
    a: "Tiled",
    b: "Tiled",
    row: tl.tensor,
    col: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    FLIP_A: tl.constexpr,
    FLIP_B: tl.constexpr,
) -> tl.tensor:
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for slab in range(start, stop):
        a_tile = load_slab(a, (row, slab * BLOCK_K), BLOCK_M, BLOCK_K, FLIP_A)
        b_tile = load_slab(b, (slab * BLOCK_K, col), BLOCK_K, BLOCK_N, FLIP_B)
        acc = tl.dot(a_tile, b_tile, acc, input_precision="ieee")  # fp32 stays fp32, not TF32
    return acc


@triton.jit(do_not_specialize=["m", "n", "slabs", "slabs_a_part"])
def matmul_kernel(
    a: "Tiled",
    b: "Tiled",
    c: "Tiled",
    m: tl.tensor,
    n: tl.tensor,
    slabs: tl.tensor,
    slabs_a_part: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    FLIP_A: tl.constexpr,
    FLIP_B: tl.constexpr,
    PERSISTENT: tl.constexpr,
) -> None:
    """`c` is (parts, m, n). Each part is the sum over `slabs_a_part` of the slabs along K."""
    part = tl.program_id(1)
    start, stop = part * slabs_a_part, tl.minimum((part + 1) * slabs_a_part, slabs)
    tl.assume(start < stop)  # to allow for an empty loop, the assembler may wait for every wgmma
    if PERSISTENT:
        # Flattening makes one loop of the two, so the next tile loads while this one is stored.
        tiles = tl.cdiv(m, BLOCK_M) * tl.cdiv(n, BLOCK_N)
        for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=True):
            row, col = corner_of(tile, m, n, BLOCK_M, BLOCK_N)
            acc = product(a, b, row, col, start, stop, BLOCK_M, BLOCK_N, BLOCK_K, FLIP_A, FLIP_B)
            # Beside the stages, shared memory has room for only half a tile on its way out.
            left, right = acc.reshape(BLOCK_M, 2, BLOCK_N // 2).permute(0, 2, 1).split()
            store_tile(c, (part, row, col), left)
            store_tile(c, (part, row, col + BLOCK_N // 2), right)
    else:
        row, col = corner_of(tl.program_id(0), m, n, BLOCK_M, BLOCK_N)
        acc = product(a, b, row, col, start, stop, BLOCK_M, BLOCK_N, BLOCK_K, FLIP_A, FLIP_B)
        store_tile(c, (part, row, col), acc)


@triton.jit(do_not_specialize=["m", "n", "slabs"])
def widened_matmul_kernel(
    a: "Tiled",
    b: "Tiled",
    b_extra: "Tiled",
    c: "Tiled",
    c_extra: "Tiled",
    m: tl.tensor,
    n: tl.tensor,
    slabs: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    EXTRA: tl.constexpr,
    BLOCK_K: tl.constexpr,
    FLIP_A: tl.constexpr,
    FLIP_B: tl.constexpr,
    FLIP_C: tl.constexpr,
) -> None:
    """A tile of BLOCK_N + EXTRA columns, as two accumulators that share each slab of A.

    B and C come twice, since a descriptor has one shape of tile.
    """
    row, col = corner_of(tl.program_id(0), m, n, BLOCK_M, BLOCK_N + EXTRA)
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    acc_extra = tl.zeros((BLOCK_M, EXTRA), tl.float32)
    tl.assume(slabs > 0)
    for slab in range(slabs):
        a_tile = load_slab(a, (row, slab * BLOCK_K), BLOCK_M, BLOCK_K, FLIP_A)
        b_tile = load_slab(b, (slab * BLOCK_K, col), BLOCK_K, BLOCK_N, FLIP_B)
        beside = load_slab(b_extra, (slab * BLOCK_K, col + BLOCK_N), BLOCK_K, EXTRA, FLIP_B)
        acc = tl.dot(a_tile, b_tile, acc)
        acc_extra = tl.dot(a_tile, beside, acc_extra)
    store_slab(c, (row, col), acc, FLIP_C)
    store_slab(c_extra, (row, col + BLOCK_N), acc_extra, FLIP_C)


@remembered
def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """`a @ b` for two matrices, summed in fp32. fp32 inputs keep their full precision."""
    a, b = checks.signs_resolved(a, b)
    checks.matmul_shapes(a, b)
    return _launch(a, b)


def _launch(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    if 0 in (m, n, k):
        return a.new_zeros(m, n)
    c = a.new_empty(m, n)
    with running_on(a):
        a, b = aligned(a, b)
        for band in choose_bands(m, n, k, a.element_size(), target_for(a)):
            rows = slice(band.start, band.stop)
            launch = launch_widened if band.plan.extra else launch_plan
            launch(a[rows], b, c[rows], band.plan)
    return c


def launch_plan(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, plan: MatmulPlan) -> None:
    (m, k), n = a.shape, b.shape[1]
    parts = a.new_empty(plan.parts, m, n, dtype=torch.float32) if plan.parts > 1 else c[None]
    a_slabs, flip_a = operand(a, plan.block_m, plan.block_k)
    b_slabs, flip_b = operand(b, plan.block_k, plan.block_n)
    matmul_kernel[plan.programs or plan.tiles(m, n), plan.parts](
        a=a_slabs,
        b=b_slabs,
        c=tiled(parts, plan.block_m, plan.block_n // 2 if plan.programs else plan.block_n),
        m=m,
        n=n,
        slabs=ceil_div(k, plan.block_k),
        slabs_a_part=plan.slabs_a_part(k),
        BLOCK_M=plan.block_m,
        BLOCK_N=plan.block_n,
        BLOCK_K=plan.block_k,
        FLIP_A=flip_a,
        FLIP_B=flip_b,
        PERSISTENT=bool(plan.programs),
        num_warps=plan.warps,
        num_stages=plan.stages,
    )
    if plan.parts > 1:
        add_parts(parts, c)


def launch_widened(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, plan: MatmulPlan) -> None:
    grid = (plan.tiles(*c.shape),)
    if plan.swapped:
        a, b, c = b.T, a.T, c.T
    a_slabs, flip_a = operand(a, plan.block_m, plan.block_k)
    b_slabs, flip_b = operand(b, plan.block_k, plan.block_n)
    c_tiles, flip_c = operand(c, plan.block_m, plan.block_n)
    widened_matmul_kernel[grid](
        a=a_slabs,
        b=b_slabs,
        b_extra=operand(b, plan.block_k, plan.extra)[0],
        c=c_tiles,
        c_extra=operand(c, plan.block_m, plan.extra)[0],
        m=c.shape[0],
        n=c.shape[1],
        slabs=ceil_div(len(b), plan.block_k),
        BLOCK_M=plan.block_m,
        BLOCK_N=plan.block_n,
        EXTRA=plan.extra,
        BLOCK_K=plan.block_k,
        FLIP_A=flip_a,
        FLIP_B=flip_b,
        FLIP_C=flip_c,
        num_warps=plan.warps,
        num_stages=plan.stages,
    )
