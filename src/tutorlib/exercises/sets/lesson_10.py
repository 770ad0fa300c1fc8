from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from tutorlib.exercises.budgets import COALESCED, at_most_bytes, tiles_of_at_most
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.mistakes import FAR_APART, TILES, Mistake
from tutorlib.exercises.runs import Draw, Inputs
from tutorlib.exercises.sets import attention_rules as rules
from tutorlib.exercises.sets import kernel_estimates, probes
from tutorlib.exercises.sets.shapes import (
    COLS,
    LARGE,
    NEGATIVE,
    RAGGED,
    ROUND,
    ROW_BYTES,
    ROWS,
    SEVERAL,
    SPARE,
)

_N, _D, _WHOLE, _TILES = (
    267,
    32,
    272,
    17,
)  # _N rounded up to tiles of 16, and how many
_CAUSAL = rules.Mask(causal=True)
_NO_MEAN = "delta not subtracted", "Raising one score lowers every other weight in its row."


def _softmax_gradient(p: Tensor, dp: Tensor) -> Tensor:
    return p * (dp - (p * dp).sum(1, True))


def _rows(draw: Draw, *shape: int) -> Inputs:
    return draw(*shape).softmax(1), draw(*shape) + 1


def _weights(q: Tensor, k: Tensor, lse: Tensor, mask: rules.Mask) -> Tensor:
    return (mask.scores(q, k) - lse[:, None]).exp()


def _query_gradient(
    q: Tensor, k: Tensor, v: Tensor, dout: Tensor, lse: Tensor, delta: Tensor
) -> Tensor:
    ds = _weights(q, k, lse, rules.Mask()) * (dout @ v.T - delta[:, None])
    return ds @ k * q.shape[1] ** -0.5


def _without_delta(*inputs: Tensor) -> list[Tensor]:
    q, k, v, dout, lse, delta = inputs
    return [_query_gradient(q, k, v, dout, lse, 0 * delta)]


def _query_inputs(draw: Draw, n: int, d: int, level: float = 0) -> Inputs:
    q, k, v, dout = draw.several(4, n, d)
    if level:  # of every score
        q[:, 0], k[:, 0] = level, d**0.5
    delta = (rules.Mask().attend(q, k, v) * dout).sum(1)
    return q, k, v, dout, rules.scores(q, k).logsumexp(1), delta


def _value_gradient(q: Tensor, k: Tensor, dout: Tensor, lse: Tensor) -> Tensor:
    return _weights(q, k, lse, _CAUSAL).T @ dout


def _value_inputs(draw: Draw, n: int, d: int, level: float = 0) -> Inputs:
    q, k, dout = draw.several(3, n, d)
    if level:
        q[:, 0], k[:, 0] = level, d**0.5
    return q, k, dout, _CAUSAL.scores(q, k).logsumexp(1)


def _value_cases(draw: Draw) -> dict[str, Inputs]:
    return {
        ROUND: _value_inputs(draw, 64, 16),
        RAGGED: _value_inputs(draw, 37, 64),
        "one token": _value_inputs(draw, 1, 32),
        NEGATIVE: _value_inputs(draw, 37, 16, level=-100),
        LARGE: _value_inputs(draw, 37, 16, level=100),
        FAR_APART: _spread_scores(draw),
        SEVERAL: _value_inputs(draw, _N, _D),
    }


def _spread_scores(draw: Draw) -> Inputs:
    """Later keys score so much higher that the exp of a hidden score overflows."""
    q, k, dout = draw.several(3, 37, 16)
    q[:, 0], k[:, 0] = 4, 10 * torch.arange(37)
    return q, k, dout, _CAUSAL.scores(q, k).logsumexp(1)


def _under(*masks: rules.Mask) -> rules.Outputs:
    return lambda q, k, dout, lse: [_weights(q, k, lse, mask).T @ dout for mask in masks]


def _from_the_diagonal(visible: Callable[..., Tensor], *inputs: Tensor) -> Iterator[Tensor]:
    """The loop starts at a program's first key, and masks by `visible(query, key)`."""
    q, k, dout, lse = inputs
    key, p = torch.arange(len(q)), _weights(q, k, lse, rules.Mask())
    for tile in TILES:
        yield (p * (visible(key[:, None], key) & (key[:, None] >= key // tile * tile))).T @ dout


TASKS = [
    KernelTask(
        "softmax_gradient",
        _softmax_gradient,
        lambda draw: {
            ROUND: _rows(draw, 2, 512),
            RAGGED: _rows(draw, 5, 50),
            "one column": (draw(3, 1).sigmoid(), draw(3, 1)),
            "weights of zero": (
                (200 * draw(3, 40)).softmax(1) / 2 + (torch.arange(40) == 7) / 2,
                draw(3, 40),
            ),
            "long rows": _rows(draw, ROWS, COLS),
        },
        lambda draw: _rows(draw, 4096, 4096),
        [at_most_bytes(3 * ROW_BYTES + SPARE), COALESCED],
        "one whole row",
        [
            Mistake(*_NO_MEAN, lambda p, dp: [p * dp]),
            Mistake(
                "delta not weighted",
                "What is subtracted is the sum of p * dp.",
                lambda p, dp: [p * (dp - dp.sum(1, True)), p * (dp - dp.mean(1, True))],
            ),
            Mistake(
                "only the diagonal terms",
                "p * (1 - p) is how a weight depends on its own score. It depends on the rest too.",
                lambda p, dp: [p * (1 - p) * dp],
            ),
        ],
        probes=probes.rows(_rows),
    ),
    KernelTask(
        "query_gradient",
        _query_gradient,
        lambda draw: {
            ROUND: _query_inputs(draw, 64, 16),
            RAGGED: _query_inputs(draw, 37, 64),
            NEGATIVE: _query_inputs(draw, 37, 16, level=-100),
            "one token": _query_inputs(draw, 1, 32),
            LARGE: _query_inputs(draw, 37, 16, level=100),
            SEVERAL: _query_inputs(draw, _N, _D),
        },
        lambda draw: _query_inputs(draw, 2048, 32),
        [
            at_most_bytes(4 * _WHOLE * (_D * (4 + 2 * _TILES) + 2)),
            tiles_of_at_most(256, "k", axis=0),
        ],
        "16 queries by 16 keys",
        [
            Mistake(*_NO_MEAN, _without_delta),
            Mistake(
                "scale forgotten in the gradient",
                "The scores are scaled, so by the chain rule dQ is too.",
                lambda *x: [_query_gradient(*x) * x[0].shape[1] ** 0.5],
            ),
            Mistake(
                "keys past the end not masked",
                "They score 0, so where lse is far below zero their exp overflows, and infinity "
                "times zero is NaN. Set their weights to zero.",
                lambda *x: [_query_gradient(*x).where(x[4][:, None] > -88, torch.nan)],
            ),
            *rules.scale_mistakes(_query_gradient),
            Mistake(
                "scale forgotten",
                "It belongs in the scores, and once more in dQ.",
                lambda q, *x: [_query_gradient(q * q.shape[1] ** 0.5, *x) * q.shape[1] ** 0.5],
            ),
        ],
        probes=probes.sequences(_query_inputs),
    ),
    kernel_estimates.kept_weights,
    kernel_estimates.atomic_bytes,
    KernelTask(
        "causal_value_gradient",
        _value_gradient,
        _value_cases,
        lambda draw: _value_inputs(draw, 2048, 32),
        [
            _CAUSAL.skipping_queries(),
            at_most_bytes(4 * _WHOLE * (3 * _D + (2 * _D + 1) * (_TILES // 2 + 4))),
            tiles_of_at_most(256, "q", axis=0),
        ],
        "16 queries by 16 keys",
        [
            *rules.scale_mistakes(_value_gradient),
            Mistake(
                "causal mask off by one",
                "Key j is seen by query j, and by all that follow.",
                _under(replace(_CAUSAL, ahead=-1), replace(_CAUSAL, ahead=1)),
                blurred=True,
            ),
            Mistake("no causal mask", "Every query sees every key.", _under(rules.Mask())),
            Mistake(
                "no causal mask",
                "The loop starts in the right place, but the tiles on the diagonal need the mask.",
                partial(_from_the_diagonal, lambda query, key: query >= 0),
            ),
            Mistake(
                "causal mask the wrong way round",
                "A query sees the keys up to its own. Which axis of your tile has the keys?",
                partial(_from_the_diagonal, lambda query, key: key >= query),
            ),
            Mistake(
                "log-sum-exp not subtracted",
                "A weight is exp(score - lse), with the lse of its query.",
                lambda q, k, dout, lse: [_value_gradient(q, k, dout, 0 * lse)],
            ),
        ],
        probes=probes.sequences(_value_inputs),
        clues=[_CAUSAL.unvisited],
    ),
]
