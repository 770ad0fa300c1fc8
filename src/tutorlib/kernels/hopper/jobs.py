"""How the jobs of a persistent kernel are dealt out. A job is one tile of one head's rows.

`shape` begins with the heads of all sequences and those of one, and its fourth item is the rows.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit
def my_jobs(shape: gl.tuple, CAUSAL: gl.constexpr, HEIGHT: gl.constexpr) -> gl.tensor:
    """How many jobs this block has. They are dealt out in turn, in pairs under a causal mask."""
    sequences, _, _, rows, _ = shape
    HAND: gl.constexpr = 2 if CAUSAL else 1
    jobs, deal = sequences * gl.cdiv(rows, HEIGHT), HAND * gl.num_programs(0)
    left_over = jobs % deal - HAND * gl.program_id(0)
    return jobs // deal * HAND + gl.minimum(gl.maximum(left_over, 0), HAND)


@gluon.jit
def job(i: gl.tensor, shape: gl.tuple, CAUSAL: gl.constexpr, HEIGHT: gl.constexpr) -> gl.tuple:
    """The batch, head and first row of this block's job i. Neighbours share a head, and so L2."""
    _, heads, _, rows, _ = shape
    tiles = gl.cdiv(rows, HEIGHT)
    if CAUSAL:  # last, first, last but one, second: the pairs are about equal
        number = 2 * (i // 2 * gl.num_programs(0) + gl.program_id(0)) + i % 2
        rank = number % tiles
        tile = rank // 2 if rank % 2 == 1 else tiles - 1 - rank // 2
    else:
        number = i * gl.num_programs(0) + gl.program_id(0)
        tile = number % tiles
    return number // tiles // heads, number // tiles % heads, tile * HEIGHT
