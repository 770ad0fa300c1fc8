"""The second kernel of a matmul whose long sum was cut into parts."""

import torch
import triton
import triton.language as tl

from tutorlib.kernels.tiles import Tiled, by_pointers, load_tile, store_tile
from tutorlib.models.units import ceil_div, power_of_two_at_least


@triton.jit
def add_parts_kernel(parts: "Tiled", c: "Tiled", PARTS: tl.constexpr, BLOCK: tl.constexpr) -> None:
    """Atomics would need no second kernel, but would add in another order on every run."""
    start = tl.program_id(0) * BLOCK
    store_tile(c, (0, start), tl.sum(load_tile(parts, (0, start), PARTS, BLOCK), 0, keep_dims=True))


def add_parts(parts: torch.Tensor, c: torch.Tensor) -> None:
    """Set `c` to the sum of `parts` over their first axis. Both are contiguous."""
    high = power_of_two_at_least(len(parts))
    wide = min(4096 // high, 512)
    add_parts_kernel[(ceil_div(c.numel(), wide),)](
        by_pointers(parts.flatten(1)), by_pointers(c.view(1, -1)), PARTS=high, BLOCK=wide
    )
