from collections.abc import Iterator

import numpy as np
import torch

from tutorlib.diagnosis.findings import BLANK, FINE, WORSE, Finding, Map
from tutorlib.exercises.budgets import COALESCED, Rule, at_most_bytes
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.mistakes import (
    ANY_PADDING,
    NOT_DIVIDED,
    NOT_SUBTRACTED,
    TILES,
    ZERO_IN_MAXIMUM,
    ZERO_PADDING,
    Mistake,
    padded,
)
from tutorlib.exercises.runs import Draw, Inputs, Run
from tutorlib.exercises.sets import kernel_estimates, probes
from tutorlib.exercises.sets.shapes import COLS, LARGE, RAGGED, ROUND, ROW_BYTES, ROWS, score_rows

_SHARES = [0.55, 0.1, 1.0, 0.0]  # of each row that is real
_EPS = 1e-6


def _softmax(x: torch.Tensor) -> torch.Tensor:
    return x.softmax(1)


def _shifted(x: torch.Tensor, by: torch.Tensor | float) -> torch.Tensor:
    """Softmax in fp32, with `by` subtracted in place of the maximum."""
    p = (x - by).float().exp()
    return p / p.sum(1, keepdim=True)


def _zero_padded(x: torch.Tensor) -> Iterator[torch.Tensor]:
    return (padded(x, tile).softmax(1)[:, : x.shape[1]] for tile in TILES)


def _tile_by_tile(x: torch.Tensor) -> Iterator[torch.Tensor]:
    for tile in TILES:
        yield (
            padded(x, tile, -torch.inf)
            .view(len(x), -1, tile)
            .softmax(2)
            .flatten(1)[:, : x.shape[1]]
        )


def _lengths(rows: int, cols: int) -> torch.Tensor:
    shares = torch.tensor(_SHARES, dtype=torch.float64)[torch.arange(rows) % ROWS]
    return (shares * cols).round().clamp(min=1).int()


def _hidden(x: torch.Tensor, lengths: torch.Tensor, value: float = -torch.inf) -> torch.Tensor:
    return x.masked_fill(torch.arange(x.shape[1], device=x.device) >= lengths[:, None], value)


def _padded_softmax(x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
    return _hidden(x, lengths).softmax(1)


def _padded_cases(draw: Draw) -> dict[str, Inputs]:
    *small, largest = ((label, (x, _lengths(*x.shape))) for label, x in score_rows(draw).items())
    lengths = _lengths(5, 50)
    return dict(
        [*small, (ANY_PADDING, (_hidden(draw(5, 50), lengths, torch.nan), lengths)), largest]
    )


def _whole_rows_first(draw: Draw, rows: int, cols: int) -> Inputs:
    return draw(rows, cols), _lengths(rows + 2, cols)[2:].clone()


def _padding_read(run: Run) -> Finding | None:
    use = run.use("x")
    if use is None:
        return None
    read = use.loads.times(use.tensor) > 0
    surplus = read & (np.arange(COLS) >= run.inputs["lengths"].numpy()[:, None] + 15)
    if not surplus.any():
        return None
    marks = np.select([surplus, read], [WORSE, FINE], BLANK)
    key = {BLANK: "not read", FINE: "read", WORSE: "padding, read and thrown away"}
    seen = f"It loads {4 * surplus.sum():,} bytes of padding. Put the length in the load's mask."
    return Finding("masked loads not skipped", seen, Map("What is read of x", marks, key))


def _rms_norm(x: torch.Tensor) -> torch.Tensor:
    return x / (x.square().mean(1, keepdim=True) + _EPS).sqrt()


def _norm_cases(draw: Draw) -> dict[str, Inputs]:
    return {
        ROUND: (draw(2, 1024),),
        RAGGED: (draw(7, 50),),
        "tiny values": (1e-3 * draw(3, 64),),
        "rows of zeros": (torch.zeros(2, 40),),
        LARGE: (1000 * draw(2, 200),),
        "one column": (draw(3, 1),),
        "long rows": (draw(ROWS, COLS),),
    }


# The quarter to spare admits a kernel that clamps its offsets in place of masking them.
_ONE_PASS = [at_most_bytes(2 * ROW_BYTES * 5 // 4), COALESCED]

TASKS = [
    KernelTask(
        "softmax",
        _softmax,
        lambda draw: {label: (x,) for label, x in score_rows(draw).items()},
        lambda draw: (draw(4096, 4096),),
        _ONE_PASS,
        "one whole row",
        [
            Mistake(*ZERO_PADDING, _zero_padded),
            Mistake(*NOT_SUBTRACTED, lambda x: [_shifted(x, 0.0)]),
            Mistake(*ZERO_IN_MAXIMUM, lambda x: [_shifted(x, x.amax(1, True).clamp(min=0))]),
            Mistake(*NOT_DIVIDED, lambda x: [(x - x.amax(1, True)).exp(), x.exp()]),
            Mistake(
                "each tile normalised alone",
                "The weights add up to one in each tile, and not in each row.",
                _tile_by_tile,
            ),
        ],
        probes=probes.rows(probes.alike(1)),
    ),
    kernel_estimates.fusion_gain,
    KernelTask(
        "rms_norm",
        _rms_norm,
        _norm_cases,
        lambda draw: (draw(4096, 4096),),
        _ONE_PASS,
        "one whole row",
        [
            Mistake(
                "masked lanes counted in the mean",
                "The sum of squares must be divided by the row's length, not the tile's.",
                lambda x: (_rms_norm(padded(x, tile))[:, : x.shape[1]] for tile in TILES),
            ),
            Mistake(
                "1e-6 missing or misplaced",
                "It belongs under the root, and matters only when a whole row is tiny.",
                lambda x: [x / x.square().mean(1, True).sqrt()],
            ),
        ],
        probes=probes.rows(probes.alike(1)),
    ),
    KernelTask(
        "padded_softmax",
        _padded_softmax,
        _padded_cases,
        lambda draw: (draw(4096, 4096), _lengths(4096, 4096).to(draw.device)),
        [
            Rule("nothing read from 16 or more places past a row's last score", _padding_read),
            at_most_bytes(ROW_BYTES + 4 * int((_lengths(ROWS, COLS) + 17).sum())),
            COALESCED,
        ],
        "one whole row",
        [
            Mistake(
                "lengths ignored",
                "This is the softmax of the whole row.",
                lambda x, lengths: [x.softmax(1)],
            ),
            Mistake(*ZERO_PADDING, lambda x, lengths: _zero_padded(_hidden(x, lengths, 0.0))),
            Mistake(
                "padding let in",
                "The load is rounded up, and the padding that it brings is not masked afterwards.",
                lambda x, lengths: [_padded_softmax(x, (lengths + 15) // 16 * 16)],
            ),
            Mistake(*NOT_SUBTRACTED, lambda x, lengths: [_shifted(_hidden(x, lengths), 0.0)]),
            Mistake(
                "mask off by one",
                "A row of length 5 has columns 0 to 4.",
                lambda x, lengths: (_padded_softmax(x, lengths + off) for off in (-1, 1)),
            ),
        ],
        unneeded=ROW_BYTES - 4 * int(_lengths(ROWS, COLS).sum()),
        probes=probes.rows(_whole_rows_first),
    ),
]
