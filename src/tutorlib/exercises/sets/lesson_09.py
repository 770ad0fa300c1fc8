from functools import partial

import torch

from tutorlib.exercises.budgets import at_most_bytes, tiles_of_at_most
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.runs import Draw, Inputs
from tutorlib.exercises.sets import attention_rules as rules
from tutorlib.exercises.sets import kernel_estimates, probes
from tutorlib.exercises.sets.online import logsumexp_mistakes
from tutorlib.exercises.sets.shapes import RAGGED, ROUND, SEVERAL
from tutorlib.models import attention_traffic, matmul_traffic

_N, _D, _WHOLE = 267, 32, 272  # the last is the length in whole tiles of 16
_WINDOW = 50
_SMALLEST = "16 queries by 16 keys"


def _cases(draw: Draw, count: int) -> dict[str, Inputs]:
    cases = {
        ROUND: draw.several(3, 64, 16),
        RAGGED: draw.several(3, 37, 64),
        "one token": draw.several(3, 1, 32),
        **rules.hard_values(draw),
        SEVERAL: draw.several(3, _N, _D),
    }
    return {label: inputs[:count] for label, inputs in cases.items()}


def _score_logsumexp(q: torch.Tensor, k: torch.Tensor) -> torch.Tensor:
    return rules.scores(q, k).logsumexp(1)


def _attention_task(name: str, mask: rules.Mask, loaded: int) -> KernelTask:
    budget = [rules.scores_not_stored(4 * 2 * _N * _D)]
    if mask.causal:
        budget.append(mask.skipping())
    return KernelTask(
        name,
        mask.attend,
        partial(_cases, count=3),
        lambda draw: draw.several(3, 2048, 64),
        [*budget, at_most_bytes(loaded + 4 * 2 * _N * _D), tiles_of_at_most(256, "k", axis=0)],
        _SMALLEST,
        mask.mistakes(),
        clues=[mask.unvisited],
        probes=probes.sequences(probes.alike(3)),
    )


def _loaded(*, causal: bool) -> int:
    tile = {"block_m": 16, "block_n": 16}
    return attention_traffic(_WHOLE, _WHOLE, _D, **tile, causal=causal, itemsize=4).loaded


TASKS = [
    KernelTask(
        "scores",
        rules.scores,
        partial(_cases, count=2),
        lambda draw: draw.several(2, 2048, 64),
        [
            at_most_bytes(
                matmul_traffic(_WHOLE, _WHOLE, _D, block_m=16, block_n=16, itemsize=4).total
            )
        ],
        _SMALLEST,
        rules.scale_mistakes(rules.scores),
        probes=probes.sequences(probes.alike(2)),
    ),
    KernelTask(
        "score_logsumexp",
        _score_logsumexp,
        partial(_cases, count=2),
        lambda draw: draw.several(2, 2048, 64),
        [
            rules.scores_not_stored(4 * 2 * _N),
            at_most_bytes(4 * _WHOLE * (_D + _D * _WHOLE // 16 + 2)),
            tiles_of_at_most(256, "k", axis=0),
        ],
        _SMALLEST,
        [
            *rules.scale_mistakes(_score_logsumexp),
            *logsumexp_mistakes(rules.scores),
        ],
        probes=probes.sequences(probes.alike(2)),
    ),
    _attention_task("attention", rules.Mask(), _loaded(causal=False)),
    _attention_task("causal_attention", rules.Mask(causal=True), _loaded(causal=True)),
    kernel_estimates.attention_loads,
    # A tile of 16 queries sees 65 keys, which can touch six tiles of 16.
    _attention_task("window_attention", rules.Mask(True, _WINDOW), 4 * _D * _WHOLE * (1 + 2 * 6)),
]
