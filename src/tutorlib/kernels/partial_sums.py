"""The second kernel of a long sum that was cut into parts."""

import torch
import triton
import triton.language as tl

from tutorlib.kernels.tiles import Tiled, by_pointers, load_tile, store_tile
from tutorlib.models.units import ceil_div, power_of_two_at_least


@triton.jit(do_not_specialize=["across"])
def add_parts_kernel(
    parts: "Tiled", c: "Tiled", across: tl.tensor, PARTS: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """Atomics would need no second kernel, but would add in another order on every run."""
    corner = tl.program_id(0) // across, 0, (tl.program_id(0) % across).to(tl.int64) * BLOCK
    terms = load_tile(parts, corner, PARTS, BLOCK).to(tl.float32)
    store_tile(c, corner, tl.sum(terms, 0, keep_dims=True))


def add_parts(parts: torch.Tensor, c: torch.Tensor, groups: int = 1) -> torch.Tensor:
    """Both are contiguous, and have `groups` pieces. Each of `c`'s is the sum of its parts."""
    sums = c.view(groups, 1, -1)
    terms = parts.view(groups, -1, sums.shape[2])
    high = power_of_two_at_least(terms.shape[1])
    wide = min(ceil_div(4096, high), 512)
    across = ceil_div(sums.shape[2], wide)
    add_parts_kernel[(groups * across,)](
        by_pointers(terms), by_pointers(sums), across, PARTS=high, BLOCK=wide
    )
    return c
