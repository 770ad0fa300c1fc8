import torch
from torch import Tensor

from tutorlib.exercises.budgets import at_most_bytes, tiles_of_at_most
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.mistakes import ANY_PADDING, Mistake
from tutorlib.exercises.runs import Draw, Inputs
from tutorlib.exercises.sets import probes, system_estimates
from tutorlib.exercises.sets.shapes import RAGGED, ROUND, SEVERAL, SPARE
from tutorlib.models.units import ceil_div

_GROUP, _ROWS, _COLS = 32, 64, 320
_LENGTHS, _D = [400, 37, 1, 150], 32


def _halves(codes: Tensor) -> Tensor:
    """(rows, bytes, 2): each byte's low four bits, and then its high four."""
    return torch.stack([codes & 15, codes >> 4], 2).int()


def _product(x: Tensor, integers: Tensor, scales: Tensor) -> Tensor:
    return (integers.reshape(*scales.shape, _GROUP) * scales[:, :, None]).flatten(1) @ x


def _packed_matvec(x: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
    return _product(x, _halves(codes) - 8, scales)


def _layer(draw: Draw, rows: int, cols: int) -> Inputs:
    codes = (draw(rows, cols // 2, scale=1000).int() % 256).to(torch.uint8)
    return draw(cols), codes, draw(rows, cols // _GROUP, scale=0.1).abs()


def _sums(v: Tensor, table: Tensor, counts: Tensor) -> Tensor:
    """Of each sequence's first `counts` tokens."""
    tokens = v[table.clamp(0, len(v) - 1)].flatten(1, 2)
    past = torch.arange(tokens.shape[1], device=v.device) >= counts[:, None]
    return tokens.masked_fill(past[:, :, None], 0).sum(1)


def _paged_mean(v: Tensor, table: Tensor, lengths: Tensor) -> Tensor:
    return _sums(v, table, lengths) / lengths[:, None]


def _pool(draw: Draw, lengths: list[int], page: int, d: int) -> Inputs:
    """Shuffled pages. Even the entries that are not in use name one."""
    batch, width = len(lengths), ceil_div(max(lengths), page)
    table = draw(batch * width).argsort().view(batch, width).int()
    counts = torch.tensor(lengths, dtype=torch.int32, device=draw.device)
    return draw(batch * width, page, d), table, counts


def _untidy_pool(draw: Draw, lengths: list[int], page: int, d: int, spare: float) -> Inputs:
    """Entries that are not in use hold -1, and room with no token holds `spare`."""
    v, table, counts = _pool(draw, lengths, page, d)
    past = torch.arange(table.shape[1] * page).view(-1, page) >= counts[:, None, None]
    v[table] = v[table].masked_fill(past[..., None], spare)
    return v, table.masked_fill(past[:, :, 0], -1), counts


def _room(v: Tensor, table: Tensor) -> int:
    return table.shape[1] * v.shape[1]


def _in_order(table: Tensor) -> list[Tensor]:
    """Tables in which each sequence starts at the pool's start, or where the last one ends."""
    numbers = torch.arange(table.numel()).view_as(table)
    return [numbers[:1].expand_as(table), numbers]


def _to_the_pages_end(v: Tensor, table: Tensor, lengths: Tensor) -> list[Tensor]:
    counts = lengths + -lengths % v.shape[1]
    return [_sums(v, table, counts) / divisor[:, None] for divisor in (lengths, counts)]


TASKS = [
    system_estimates.packed_size,
    system_estimates.full_gain,
    KernelTask(
        "packed_matvec",
        _packed_matvec,
        lambda draw: {
            ROUND: _layer(draw, 64, 128),
            RAGGED: _layer(draw, 37, 96),
            "one group": _layer(draw, 5, 32),
            SEVERAL: _layer(draw, _ROWS, _COLS),
        },
        lambda draw: _layer(draw, 8192, 4096),
        [
            at_most_bytes(
                _ROWS * (_COLS // 2 + 4 * _COLS // _GROUP + 4) + _ROWS // 16 * 4 * _COLS + SPARE
            )
        ],
        "16 rows of codes",
        [
            Mistake(
                "8 not taken off",
                "Four bits hold 0 to 15, and stand for -8 to 7.",
                lambda x, codes, scales: [_product(x, _halves(codes), scales)],
            ),
            Mistake(
                "subtracted without a sign",
                "In uint8, 3 - 8 is 251. Convert first, and then subtract.",
                lambda x, codes, scales: [_product(x, (_halves(codes) - 8) % 256, scales)],
            ),
            Mistake(
                "halves of a byte swapped",
                "The low four bits hold the weight of the even column.",
                lambda x, codes, scales: [_product(x, _halves(codes).flip(2) - 8, scales)],
            ),
            Mistake(
                "scales not applied",
                "These are the sums for the bare integers.",
                lambda x, codes, scales: [_packed_matvec(x, codes, torch.ones_like(scales))],
            ),
            Mistake(
                "one scale for a whole row",
                "Every group of 32 weights has its own.",
                lambda x, codes, scales: [
                    _packed_matvec(x, codes, scales[:, [group]].expand_as(scales))
                    for group in (0, -1)
                ],
            ),
        ],
        probes=probes.of(
            _layer, {"one row": (1, 64), "long rows": (3, 4128), "many rows": (4201, 32)}
        ),
    ),
    system_estimates.page_waste,
    KernelTask(
        "paged_mean",
        _paged_mean,
        lambda draw: {
            ROUND: _pool(draw, [128, 128], 16, 32),
            RAGGED: _pool(draw, [5, 70, 33], 8, 16),
            "-1 in the entries that are not in use": _untidy_pool(draw, [70, 5], 16, 32, 0.0),
            ANY_PADDING: _untidy_pool(draw, [3, 41], 4, 32, torch.nan),
            SEVERAL: _pool(draw, _LENGTHS, 16, _D),
        },
        lambda draw: _pool(draw, list(range(8, 2049, 8)), 16, 64),
        [
            at_most_bytes(4 * (sum(_LENGTHS) * (_D + 1) + len(_LENGTHS) * _D) + SPARE),
            tiles_of_at_most(16, "v", axis=0, unit="pages"),
        ],
        "one whole row of v",
        [
            Mistake(
                "table ignored",
                "A sequence's pages lie anywhere in the pool. Load their numbers from the table.",
                lambda v, table, lengths: [_paged_mean(v, t, lengths) for t in _in_order(table)],
            ),
            Mistake(
                "lengths ignored",
                "These are the values for a table whose pages are all full.",
                lambda v, table, lengths: [
                    _paged_mean(v, table, torch.full_like(lengths, _room(v, table)))
                ],
            ),
            Mistake(
                "whole pages counted",
                "A sequence's last page is only partly filled. Mask by the token.",
                _to_the_pages_end,
            ),
            Mistake(
                "divided by the room",
                "The mean is over the sequence's own tokens.",
                lambda v, table, lengths: [_sums(v, table, lengths) / _room(v, table)],
            ),
        ],
        unneeded=4 * _D * (len(_LENGTHS) * max(_LENGTHS) - sum(_LENGTHS)),
        probes=lambda draw: {
            "pages of one token": _pool(draw, [1, 40], 1, 16),
            "pages larger than a tile": _pool(draw, [256, 257, 3], 256, 16),
            probes.LONG: _pool(draw, [4201, 3], 16, 16),
            "a large batch": _pool(draw, [1, 3, 2] * 700, 2, 16),
        },
    ),
]
