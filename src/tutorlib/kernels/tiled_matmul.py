"""Matrix multiplication. A program takes one output tile, or one part of that tile's sum."""

import torch
import triton
import triton.language as tl

from tutorlib.kernels import checks
from tutorlib.kernels.matmul_operands import aligned, load_slab, operand
from tutorlib.kernels.matmul_plans import MatmulPlan, choose_bands
from tutorlib.kernels.partial_sums import add_parts
from tutorlib.kernels.tiles import Tiled, store_tile, tiled
from tutorlib.models.units import ceil_div
from tutorlib.runtime.remembering import remembered
from tutorlib.runtime.routing import running_on, target_for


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
    GROUP: tl.constexpr,
) -> None:
    """`c` is (parts, m, n). Each part is the sum over `slabs_a_part` of the slabs along K."""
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
    part = tl.program_id(1)
    start, stop = part * slabs_a_part, tl.minimum((part + 1) * slabs_a_part, slabs)
    tl.assume(start < stop)  # to allow for an empty loop, the assembler may wait for every wgmma
    for slab in range(start, stop):
        a_tile = load_slab(a, (row, slab * BLOCK_K), BLOCK_M, BLOCK_K, FLIP_A)
        b_tile = load_slab(b, (slab * BLOCK_K, col), BLOCK_K, BLOCK_N, FLIP_B)
        acc = tl.dot(a_tile, b_tile, acc, input_precision="ieee")  # fp32 stays fp32, not TF32
    store_tile(c, (part, row, col), acc)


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
        a, b = aligned(a), aligned(b)
        for band in choose_bands(m, n, k, a.element_size(), target_for(a)):
            rows = slice(band.start, band.stop)
            launch_plan(a[rows], b, c[rows], band.plan)
    return c


def launch_plan(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, plan: MatmulPlan) -> None:
    (m, k), n = a.shape, b.shape[1]
    parts = a.new_empty(plan.parts, m, n, dtype=torch.float32) if plan.parts > 1 else c[None]
    a_slabs, flip_a = operand(a, plan.block_m, plan.block_k)
    b_slabs, flip_b = operand(b, plan.block_k, plan.block_n)
    matmul_kernel[plan.tiles(m, n), plan.parts](
        a=a_slabs,
        b=b_slabs,
        c=tiled(parts, plan.block_m, plan.block_n),
        m=m,
        n=n,
        slabs=ceil_div(k, plan.block_k),
        slabs_a_part=plan.slabs_a_part(k),
        BLOCK_M=plan.block_m,
        BLOCK_N=plan.block_n,
        BLOCK_K=plan.block_k,
        FLIP_A=flip_a,
        FLIP_B=flip_b,
        GROUP=16,
        num_warps=plan.warps,
        num_stages=plan.stages,
    )
    if plan.parts > 1:
        add_parts(parts, c)
