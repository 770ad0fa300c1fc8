"""Attention for one query: the keys are split among programs, and their results merged."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from tutorlib.kernels import checks
from tutorlib.kernels.operators import autocast, registered
from tutorlib.kernels.pages import load_cache
from tutorlib.kernels.tiled_attention import fold_tile, valid_keys, with_positive_scale
from tutorlib.kernels.tiles import (
    Tiled,
    by_pointers,
    dot,
    load_tile,
    row_width,
    store_tile,
    streamable,
    tiled,
)
from tutorlib.models.units import KIB
from tutorlib.runtime.remembering import remembered
from tutorlib.runtime.routing import Target, running_on, target_for

_MOST_SPLITS = 128
_FEWEST_TILES = 4  # in a split; with fewer, the partial results cost as much as the keys


@triton.jit
def split_kernel(
    q: "Tiled",
    k: "Tiled",
    v: "Tiled",
    means: "Tiled",
    sums: "Tiled | None",
    lengths_ptr: "tl.tensor | None",
    table: "Tiled | None",
    kv_heads: tl.tensor,
    row_tiles: tl.tensor,
    splits: tl.tensor,
    keys: tl.tensor,
    scale_log2: tl.tensor,
    PAGE: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    # The rows of a query tile are the heads that share one key head, so its cache is read once.
    pid = tl.program_id(0)
    row, split = pid % row_tiles * BLOCK_M, pid // row_tiles % splits
    batch, head = pid // row_tiles // splits // kv_heads, pid // row_tiles // splits % kv_heads

    valid = valid_keys(lengths_ptr, batch, keys)
    share = tl.cdiv(tl.cdiv(valid, BLOCK_N), splits) * BLOCK_N  # each sequence splits its own keys
    first = tl.minimum(split * share, valid)
    stop = tl.minimum(first + share, valid)
    edge = first + (stop - first) // BLOCK_N * BLOCK_N

    q_tile = load_tile(q, (batch, head, row, 0), BLOCK_M, BLOCK_D)
    state = (
        tl.full((BLOCK_M,), -float("inf"), tl.float32),
        tl.zeros((BLOCK_M,), tl.float32),
        tl.zeros((BLOCK_M, BLOCK_D), tl.float32),
    )
    for start in range(first, edge, BLOCK_N):
        k_tile = load_cache(k, table, (batch, head, start), PAGE, BLOCK_N, BLOCK_D)
        scores = dot(q_tile, k_tile.T)
        v_tile = load_cache(v, table, (batch, head, start), PAGE, BLOCK_N, BLOCK_D)
        state = fold_tile(state, scores, v_tile, scale_log2, MASKED=False)
    for start in range(edge, stop, BLOCK_N):  # a last, partial tile, whose padding may hold NaN
        real = start + tl.arange(0, BLOCK_N) < stop
        k_tile = load_cache(k, table, (batch, head, start), PAGE, BLOCK_N, BLOCK_D)
        scores = dot(q_tile, k_tile.T)
        scores = tl.where(real[None, :], scores, -float("inf"))
        v_tile = load_cache(v, table, (batch, head, start), PAGE, BLOCK_N, BLOCK_D)
        v_tile = tl.where(real[:, None], v_tile, 0.0)
        state = fold_tile(state, scores, v_tile, scale_log2, MASKED=True)

    top, total, acc = state
    mean = acc * (1.0 / tl.where(total == 0.0, 1.0, total))[:, None]
    store_tile(means, (batch, head, split, row, 0), mean)
    if sums is not None:  # the log-sum-exp, in base 2; minus infinity for a split with no keys
        store_tile(sums, (batch, head, split, row, 0), (top + tl.log2(total))[:, None])


@triton.jit
def merge_kernel(
    means: "Tiled",
    sums: "Tiled",
    out: "Tiled",
    group: tl.tensor,
    splits: tl.tensor,
    SPLITS: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """A softmax over the splits' log-sum-exps gives each split's share of the whole."""
    head, row = tl.program_id(0) // group, tl.program_id(0) % group
    column = tl.program_id(1) * BLOCK_D
    logs = load_tile(sums, (head, row, 0, 0), SPLITS, 1)
    logs = tl.where(tl.arange(0, SPLITS)[:, None] < splits, logs, -float("inf"))
    top = tl.max(logs)
    weights = tl.exp2(logs - tl.where(top == -float("inf"), 0.0, top))
    merged = tl.sum(weights * load_tile(means, (head, row, 0, column), SPLITS, BLOCK_D), 0)
    total = tl.maximum(tl.sum(weights), 1.0)  # it is 0 if there is no key, and otherwise 1 or more
    store_tile(out, (tl.program_id(0), column), merged[None, :] / total)


@dataclass(frozen=True, kw_only=True)
class DecodeTile:
    block_n: int
    stages: int
    programs_an_sm: int


def choose_tile(
    block_d: int, itemsize: int, programs: int, target: Target, *, paged: bool = False
) -> DecodeTile:
    """The keys in flight are as many as leave room for all the programs of an SM."""
    if itemsize == 4 or target.capability < (8, 0):  # no tensor cores
        return DecodeTile(block_n=32 if block_d <= 128 else 16, stages=1, programs_an_sm=2)
    if target.tma and block_d == 128 and not paged:  # one program can keep its share of DRAM busy
        if programs <= target.sms:
            return DecodeTile(block_n=128, stages=3, programs_an_sm=1)
        return DecodeTile(block_n=128, stages=2, programs_an_sm=2)
    room = 16 * KIB if target.shared_per_block >= 160 * KIB else 8 * KIB
    block_n = min(room // (block_d * itemsize), 128)
    # Page numbers are fetched two steps before their keys, as those are two before their use.
    return DecodeTile(block_n=block_n, stages=5 if paged else 3, programs_an_sm=2)


def choose_splits(programs: int, tiles: int, room: int) -> int:
    """Enough to fill the GPU's `room` for programs, if the keys go that far."""
    return max(min(room // programs, tiles // _FEWEST_TILES, _MOST_SPLITS), 1)


@remembered
def decode_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    scale: float | None = None,
    key_lengths: torch.Tensor | Sequence[int] | None = None,
    page_table: torch.Tensor | None = None,
) -> torch.Tensor:
    """`attention` for a `q` of length 1, which sees all of its sequence's valid keys.

    With a `page_table` of (batch, pages a sequence), `k` and `v` are pools of pages, each
    (pages, kv_heads, page_size, head_dim). A row of the table lists a sequence's pages in order.
    """
    q, k, v = autocast(*checks.signs_resolved(q, k, v))
    checks.decode_shapes(q, k, v, paged=page_table is not None)
    if page_table is not None:
        checks.page_table(page_table, q)
    lengths = checks.key_lengths(key_lengths, k, page_table)
    arguments = q, k, v, lengths, checks.optional_scale(scale), page_table
    if torch.compiler.is_compiling():
        compiled: torch.Tensor = _operator(*arguments)
        return compiled
    with checks.page_numbers(page_table, lengths, k):
        return _launch(*arguments)


@registered("decode_attention")
def _operator(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    lengths: torch.Tensor | None,
    scale: float | None,
    table: torch.Tensor | None,
) -> torch.Tensor:
    return decode_attention(q, k, v, scale=scale, key_lengths=lengths, page_table=table)


@remembered
def _launch(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    lengths: torch.Tensor | None,
    scale: float | None,
    table: torch.Tensor | None,
) -> torch.Tensor:
    batch, (_, kv_heads, page_size, head_dim) = len(q), k.shape
    keys = page_size if table is None else table.shape[1] * page_size
    if q.numel() == 0 or k.numel() == 0 or keys == 0:
        return q.new_zeros(q.shape)
    q, scale_log2 = with_positive_scale(q, scale)
    target, group = target_for(q), q.shape[1] // kv_heads
    block_m, block_d = 16, row_width(q)
    row_tiles = triton.cdiv(group, block_m)
    programs = batch * kv_heads * row_tiles
    tile = choose_tile(block_d, q.element_size(), programs, target, paged=table is not None)
    room = tile.programs_an_sm * target.sms
    splits = choose_splits(programs, triton.cdiv(keys, tile.block_n), room)
    out = q.new_empty(q.shape)
    means, sums = out.view(batch, kv_heads, 1, group, head_dim), None
    if splits > 1:
        means = q.new_empty(batch, kv_heads, splits, group, head_dim, dtype=torch.float32)
        sums = q.new_empty(batch, kv_heads, splits, group, 1, dtype=torch.float32)
    if table is None:
        k_tiles, v_tiles = (tiled(streamable(x), tile.block_n, block_d) for x in (k, v))
    else:  # a descriptor copies a box, and a tile of pages is not one
        k_tiles, v_tiles = by_pointers(k), by_pointers(v)
    with running_on(q):
        split_kernel[(programs * splits,)](
            q=by_pointers(q[:, :, 0].unflatten(1, (kv_heads, group))),
            k=k_tiles,
            v=v_tiles,
            means=by_pointers(means),
            sums=None if sums is None else by_pointers(sums),
            lengths_ptr=lengths,
            table=None if table is None else by_pointers(table),
            kv_heads=kv_heads,
            row_tiles=row_tiles,
            splits=splits,
            keys=keys,
            scale_log2=scale_log2,
            PAGE=None if table is None else page_size,
            BLOCK_M=block_m,
            BLOCK_N=tile.block_n,
            BLOCK_D=block_d,
            num_stages=tile.stages,
        )
        if sums is not None:
            merge_kernel[out.numel() // head_dim, triton.cdiv(head_dim, 32)](
                means=by_pointers(means.flatten(0, 1).transpose(1, 2)),
                sums=by_pointers(sums.flatten(0, 1).transpose(1, 2)),
                out=by_pointers(out.view(-1, head_dim)),
                group=group,
                splits=splits,
                SPLITS=triton.next_power_of_2(splits),
                BLOCK_D=32,
            )
    return out
