"""The bytes that a kernel asks for. L2 may serve some of them, so DRAM can see fewer."""

from dataclasses import dataclass

from tutorlib.models.arguments import Count, PositiveCount, checked
from tutorlib.models.units import ceil_div, round_up


@checked
@dataclass(frozen=True)
class Traffic:
    loaded: Count
    stored: Count

    @property
    def total(self) -> int:
        return self.loaded + self.stored


@checked
def softmax_traffic(
    rows: Count,
    cols: Count,
    *,
    itemsize: PositiveCount = 2,
    reads: PositiveCount = 1,
    causal: bool = False,
) -> Traffic:
    """Softmax of one matrix that sweeps each row `reads` times and writes it once.

    With `causal`, a row is read up to its last visible column, rounded up to 16 elements.
    """
    read = rows * cols
    if causal:
        read = sum(min(cols, round_up(max(i + 1 + cols - rows, 0), 16)) for i in range(rows))
    return Traffic(reads * read * itemsize, rows * cols * itemsize)


@checked
def matmul_traffic(
    m: Count,
    n: Count,
    k: Count,
    *,
    block_m: PositiveCount,
    block_n: PositiveCount,
    itemsize: PositiveCount = 2,
) -> Traffic:
    """(m, k) @ (k, n) in tiles: A is read once for each column of tiles, B once for each row."""
    read = m * k * ceil_div(n, block_n) + k * n * ceil_div(m, block_m)
    return Traffic(read * itemsize, m * n * itemsize)


@checked
def attention_traffic(
    queries: Count,
    keys: Count,
    head_dim: Count,
    *,
    block_m: PositiveCount,
    block_n: PositiveCount,
    causal: bool = False,
    heads: Count = 1,
    itemsize: PositiveCount = 2,
) -> Traffic:
    """Tiled attention: Q and the output move once, and each query tile reads the keys it sees."""
    key_rows = 0
    for start in range(0, queries, block_m):
        visible = min(start + block_m, queries) + keys - queries if causal else keys
        key_rows += min(keys, round_up(max(visible, 0), block_n))
    row = heads * head_dim * itemsize
    return Traffic((queries + 2 * key_rows) * row, queries * row)


@checked
def attention_backward_traffic(
    n: Count,
    head_dim: Count,
    *,
    block: PositiveCount,
    atomics: bool,
    heads: Count = 1,
    itemsize: PositiveCount = 2,
) -> Traffic:
    """Unmasked attention's gradients in square tiles, given two fp32 numbers for each query.

    Each key tile reads all queries. It adds to an fp32 dQ with `atomics`, each a load and a store;
    or else a second pass, by query tiles, reads all keys.
    """
    tiles, tensor = ceil_div(n, block), heads * n * head_dim * itemsize
    of_keys, of_queries = 2 * tensor, 2 * tensor + 2 * 4 * heads * n
    loaded, stored = of_keys + tiles * of_queries, of_keys
    if atomics:
        added = tiles * 4 * heads * n * head_dim
        return Traffic(loaded + added, stored + added)
    return Traffic(loaded + of_queries + tiles * of_keys, stored + tensor)
