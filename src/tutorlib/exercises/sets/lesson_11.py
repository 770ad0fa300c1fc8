from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from tutorlib.diagnosis.findings import BLANK, FINE, WORSE, Finding, Map
from tutorlib.exercises import mistakes
from tutorlib.exercises.budgets import Rule, at_most_bytes, tiles_of_at_most
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.mistakes import FAR_DOWN, Mistake, padded
from tutorlib.exercises.runs import Draw, Inputs, Run
from tutorlib.exercises.sets import attention_rules, kernel_estimates, probes
from tutorlib.exercises.sets.online import mean_mistakes
from tutorlib.exercises.sets.shapes import LARGE, NEGATIVE, RAGGED, ROUND, SEVERAL, SPARE, far_down

_HEADS, _SPLITS, _D = 6, 27, 64
_KEYS, _LENGTHS = 400, [400, 37, 1, 150]


def _weighted(means: Tensor, weights: Tensor) -> Tensor:
    return (weights[:, :, None] * means).sum(1)


def _merge(means: Tensor, lse: Tensor) -> Tensor:
    return _weighted(means, lse.softmax(1))


def _parts(draw: Draw, heads: int, splits: int, d: int, level: float = 0) -> Inputs:
    return draw(heads, splits, d), draw(heads, splits) + level


def _zero_padded(means: Tensor, lse: Tensor) -> Iterator[Tensor]:
    for tile in mistakes.TILES:
        yield _weighted(means, padded(lse, tile).softmax(1)[:, : lse.shape[1]])


def _unshifted(means: Tensor, lse: Tensor) -> Iterator[Tensor]:
    p = lse.float().exp()
    yield _weighted(means, p / p.sum(1, True))


def _scores(q: Tensor, k: Tensor) -> Tensor:
    return (k @ q[:, :, None])[:, :, 0] * q.shape[1] ** -0.5


def _past(k: Tensor, lengths: Tensor) -> Tensor:
    return torch.arange(k.shape[1], device=k.device) >= lengths[:, None]


def _valid_scores(q: Tensor, k: Tensor, lengths: Tensor) -> Tensor:
    return _scores(q, k).masked_fill(_past(k, lengths), -torch.inf)


def _ragged_decode(q: Tensor, k: Tensor, v: Tensor, lengths: Tensor) -> Tensor:
    return _merge(v, _valid_scores(q, k, lengths))


def _cache(draw: Draw, lengths: list[int], keys: int, d: int) -> Inputs:
    q, (k, v) = draw(len(lengths), d), draw.several(2, len(lengths), keys, d)
    return q, k, v, torch.tensor(lengths, dtype=torch.int32, device=draw.device)


def _hard_caches(draw: Draw) -> dict[str, Inputs]:
    return {
        label: (q[:1], k[None], v[None], torch.tensor([len(k) - 3], dtype=torch.int32))
        for label, (q, k, v) in attention_rules.hard_values(draw).items()
    }


def _decode_probes(draw: Draw) -> dict[str, Inputs]:
    return {
        "one key": _cache(draw, [1], 1, 16),
        "lengths at the edges of tiles": _cache(draw, [16, 17, 31, 32, 64, 65, 128, 257], 257, 128),
        probes.LONG: _cache(draw, [4201, 3], 4300, 16),
        "a large batch": _cache(draw, [1, 3, 2] * 700, 3, 64),
    }


def _zero_scores(q: Tensor, k: Tensor, v: Tensor, lengths: Tensor) -> Iterator[Tensor]:
    scores = _valid_scores(q, k, lengths)
    for tile in mistakes.TILES:
        for stop in (lengths, torch.full_like(lengths, k.shape[1])):  # where the loop ends
            zeros = (stop + -stop % tile - lengths).double().log()[:, None]
            yield _weighted(v, torch.cat([scores, zeros], 1).softmax(1)[:, :-1])


def _unused_room(run: Run) -> Finding | None:
    past = _past(run.inputs["k"], run.inputs["lengths"]).numpy()
    for name in "kv":
        if use := run.use(name):
            loaded = use.loads.times(use.tensor).any(axis=2)
            if wasted := (loaded & past).sum():
                seen = f"It loads {wasted} rows of {name} that hold no token. Mask by the length."
                marks = np.select([loaded & past, loaded], [WORSE, FINE], BLANK)
                key = {BLANK: "skipped", FINE: "needed", WORSE: "loaded, and past the length"}
                picture = Map(f"The rows of {name} that are loaded", marks, key, "key", "sequence")
                return Finding("unused cache read", seen, picture)
    return None


TASKS = [
    KernelTask(
        "merge",
        _merge,
        lambda draw: {
            ROUND: _parts(draw, 2, 8, 16),
            RAGGED: _parts(draw, 3, 5, 32),
            "one split": _parts(draw, 2, 1, 16),
            LARGE: _parts(draw, 2, 8, 16, level=200),
            NEGATIVE: _parts(draw, 2, 5, 16, level=-200),
            FAR_DOWN: (draw(2, 5, 16), far_down(draw, 2, 5)),
            SEVERAL: _parts(draw, _HEADS, _SPLITS, _D),
        },
        lambda draw: _parts(draw, 4096, 32, 128),
        [at_most_bytes(4 * _HEADS * (_SPLITS * (_D + 1) + _D) + SPARE)],
        "one whole row",
        [
            Mistake(
                "splits weighted equally",
                "A split with higher scores holds more of the softmax.",
                lambda means, lse: [means.mean(1), means.sum(1)],
            ),
            Mistake(*mistakes.ZERO_PADDING, _zero_padded),
            Mistake(*mistakes.NOT_SUBTRACTED, _unshifted),
            Mistake(
                *mistakes.ZERO_IN_MAXIMUM,
                lambda means, lse: _unshifted(means, lse - lse.amax(1, True).clamp(min=0)),
            ),
            Mistake(
                *mistakes.NOT_DIVIDED,
                lambda means, lse: [_weighted(means, (lse - lse.amax(1, True)).exp())],
            ),
        ],
        probes=probes.of(
            _parts,
            {
                "one of each": (1, 1, 1),
                "some splits": (3, 33, 128),
                "many queries": (9001, 2, 4),
                "many splits": (2, 300, 16),
                "wide heads": (2, 5, 512),
            },
        ),
    ),
    kernel_estimates.cache_size,
    kernel_estimates.tokens_a_second,
    KernelTask(
        "ragged_decode",
        _ragged_decode,
        lambda draw: {
            ROUND: _cache(draw, [256, 256], 256, 16),
            RAGGED: _cache(draw, [5, 70, 33], 70, 32),
            **_hard_caches(draw),
            SEVERAL: _cache(draw, _LENGTHS, _KEYS, 32),
        },
        lambda draw: _cache(draw, list(range(8, 2049, 8)), 2048, 64),
        [
            Rule("nothing loaded from past a sequence's length", _unused_room),
            at_most_bytes(4 * 2 * 32 * (sum(_LENGTHS) + 4) + SPARE),
            tiles_of_at_most(256, "k", axis=1, unit="keys"),
        ],
        "one whole row of k",
        [
            Mistake(
                "scale forgotten",
                "Each score must be multiplied by d ** -0.5.",
                lambda q, *rest: [_ragged_decode(q * q.shape[1] ** 0.5, *rest)],
            ),
            Mistake(
                "lengths ignored",
                "These are the values for a cache that is full.",
                lambda q, k, v, lengths: [_merge(v, _scores(q, k))],
            ),
            Mistake(*mistakes.ZERO_PADDING, _zero_scores),
            *mean_mistakes(lambda q, k, v, lengths: (_valid_scores(q, k, lengths), v)),
        ],
        unneeded=4 * 2 * 32 * (4 * _KEYS - sum(_LENGTHS)),
        probes=_decode_probes,
    ),
]
