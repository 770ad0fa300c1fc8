from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, silu

from tutorlib.diagnosis.findings import BLANK, FINE, WORSE, Finding, Map
from tutorlib.exercises import mistakes
from tutorlib.exercises.budgets import COALESCED, Rule, at_most_bytes
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.mistakes import Mistake, padded
from tutorlib.exercises.runs import Draw, Inputs, Run
from tutorlib.exercises.sets import probes, system_estimates
from tutorlib.exercises.sets.shapes import (
    COLS,
    LARGE,
    NEGATIVE,
    PEAK,
    RAGGED,
    ROUND,
    ROWS,
    SEVERAL,
    SPARE,
    VECTOR,
    score_rows,
    vectors,
)

_N, _D = 267, 32
_IGNORED = -100  # the label of a token that does not count
_STRAY = 16  # logits of such a token that may be loaded, as by a clamped label


def _gate(gate: Tensor, up: Tensor) -> Tensor:
    return silu(gate) * up


def _rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, 1)
    return x * cos + torch.cat([-second, first], 1) * sin


def _halves(x: Tensor, left: float, right: float) -> Tensor:
    return x * torch.tensor([left, right]).repeat_interleave(x.shape[1] // 2)


def _token_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return cross_entropy(logits, labels, ignore_index=_IGNORED, reduction="none")


def _labelled(logits: Tensor) -> Inputs:
    """Of every four labels, the second is the last column, the third ignored, and the fourth 0."""
    rows, cols = logits.shape
    labels = (cols // 3 + torch.arange(rows)) % cols
    labels[1::4], labels[2::4], labels[3::4] = cols - 1, _IGNORED, 0
    return logits, labels.to(logits.device)


def _loss_cases(draw: Draw) -> dict[str, Inputs]:
    rows = score_rows(draw)
    # A probability of zero must show before the scores far below zero, which name another cause.
    order = dict.fromkeys([ROUND, RAGGED, LARGE, NEGATIVE, PEAK, *rows])
    *small, largest = ((label, _labelled(rows[label])) for label in order)
    logits, labels = _labelled(draw(7, 50))
    logits[labels == _IGNORED] = torch.nan
    return dict([*small, (mistakes.ANY_PADDING, (logits, labels)), largest])


def _less_the_label(totals: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    """The loss, if `totals` were the rows' log-sum-exps."""
    picked = logits.gather(1, labels.clamp(min=0)[:, None])[:, 0]
    return (totals - picked).masked_fill(labels == _IGNORED, 0)


def _shifted(logits: Tensor, labels: Tensor, by: Tensor) -> Iterator[Tensor]:
    """In fp32, with `by` subtracted in place of each row's maximum."""
    totals = (logits - by[:, None]).float().exp().sum(1).log() + by
    yield _less_the_label(totals, logits, labels)


def _log_of_a_probability(logits: Tensor, labels: Tensor) -> Iterator[Tensor]:
    yield _less_the_label(logits.new_zeros(()), logits.float().softmax(1).log(), labels)


def _ignored_rows_read(run: Run) -> Finding | None:
    if not (use := run.use("logits")):
        return None
    read = use.loads.times(use.tensor) > 0
    surplus = read & (run.inputs["labels"] == _IGNORED).numpy()[:, None]
    if surplus.sum(axis=1).max() <= _STRAY:
        return None
    marks = np.select([surplus, read], [WORSE, FINE], BLANK)
    key = {BLANK: "not read", FINE: "read", WORSE: "read and thrown away"}
    seen = f"It loads {4 * surplus.sum():,} bytes whose label is {_IGNORED}. Load the label first."
    return Finding("ignored rows read", seen, Map("What is read of logits", marks, key))


TASKS = [
    system_estimates.amdahl,
    KernelTask(
        "gate",
        _gate,
        vectors(2),
        lambda draw: draw.several(2, 2**24),
        [at_most_bytes(3 * 4 * VECTOR), COALESCED],
        "4 elements",
        [
            Mistake("inputs swapped", "silu applies to gate.", lambda g, up: [_gate(up, g)]),
            Mistake(
                "sigmoid in place of silu",
                "silu(x) is x times the sigmoid of x.",
                lambda gate, up: [gate.sigmoid() * up],
            ),
            Mistake(
                "exp overflows",
                "Over 88.7, exp(x) is infinite, and infinity over infinity is NaN.",
                lambda gate, up: [
                    _gate(gate, up).where(gate.float().exp() * gate.float() < torch.inf, torch.nan)
                ],
            ),
            Mistake("wrong sign in exp", "It is exp(-x).", lambda gate, up: [-_gate(-gate, up)]),
        ],
        probes=probes.vectors(probes.alike(2)),
    ),
    KernelTask(
        "rotary",
        _rotary,
        lambda draw: {
            ROUND: draw.several(3, 256, 16),
            RAGGED: draw.several(3, 37, 64),
            "one token": draw.several(3, 1, 32),
            SEVERAL: draw.several(3, _N, _D),
        },
        lambda draw: draw.several(3, 2**17, 64),
        [at_most_bytes(4 * 4 * _N * _D), COALESCED],
        "one whole row",
        [
            Mistake(
                "wrong sign",
                "The second half is negated as it moves to the left, and the first half is not.",
                lambda x, cos, sin: [
                    _rotary(x, cos, _halves(sin, *signs)) for signs in ((-1, 1), (1, -1), (-1, -1))
                ],
            ),
            Mistake(
                "halves not swapped",
                "Each half's sin multiplies the other half of x.",
                lambda x, cos, sin: [x * cos + _halves(x, -1, 1) * sin],
            ),
            Mistake(
                "left half's angles used twice",
                "Here the two halves of cos and sin may differ.",
                lambda x, *both: [_rotary(x, *(t.chunk(2, 1)[0].repeat(1, 2) for t in both))],
            ),
        ],
        probes=probes.of(
            probes.alike(3),
            {"just over a tile": (65, 16), probes.LONG: (2201, 32)},
            huge=(2**22 + 3, 64),
        ),
    ),
    KernelTask(
        "token_loss",
        _token_loss,
        _loss_cases,
        lambda draw: _labelled(draw(4096, 4096)),
        [
            Rule(
                f"at most {_STRAY} logits loaded of a token that does not count", _ignored_rows_read
            ),
            # Rows of 1,024 admit a kernel that clamps its offsets in place of masking them.
            at_most_bytes(4 * (ROWS - 1) * 1024 + SPARE),
            COALESCED,
        ],
        "one whole row",
        [
            Mistake(
                "wrong sign",
                "The loss is minus the log of a probability, so it is never negative.",
                lambda logits, labels: [-_token_loss(logits, labels)],
            ),
            Mistake(
                "label 0 ignored",
                f"Column 0 is an entry like any other. Only {_IGNORED} does not count.",
                lambda logits, labels: [_token_loss(logits, labels) * (labels != 0)],
            ),
            Mistake(
                "ignored tokens given a loss",
                f"Where the label is {_IGNORED}, the result is 0.",
                lambda logits, labels: [
                    _token_loss(logits, labels.clamp(min=0)),
                    _token_loss(logits, labels).where(labels >= 0, logits.logsumexp(1)),
                ],
            ),
            Mistake(
                *mistakes.ZERO_PADDING,
                lambda logits, labels: (
                    _token_loss(padded(logits, tile), labels) for tile in mistakes.TILES
                ),
            ),
            Mistake(
                *mistakes.NOT_ADDED_BACK,
                lambda logits, labels: [
                    _less_the_label(logits.logsumexp(1) - logits.amax(1), logits, labels)
                ],
            ),
            Mistake(
                *mistakes.NOT_SUBTRACTED,
                lambda logits, labels: _shifted(logits, labels, logits.new_zeros(len(logits))),
            ),
            Mistake(
                *mistakes.ZERO_IN_MAXIMUM,
                lambda logits, labels: _shifted(logits, labels, logits.amax(1).clamp(min=0)),
            ),
            Mistake(
                "log of a probability",
                "An unlikely label's probability underflows to 0. Take the log of the sum alone.",
                _log_of_a_probability,
            ),
        ],
        unneeded=4 * COLS,
        probes=probes.rows(lambda draw, *shape: _labelled(draw(*shape))),
    ),
]
