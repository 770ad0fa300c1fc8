from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import elu

from tutorlib.exercises.budgets import at_most_bytes, tiles_of_at_most
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.mistakes import TILES, Mistake
from tutorlib.exercises.runs import Draw, Inputs
from tutorlib.exercises.sets import kernel_estimates, probes
from tutorlib.exercises.sets.shapes import LARGE, RAGGED, ROUND, SEVERAL

_HEADS, _N, _D = 2, 267, 32
_TENSOR = 4 * _HEADS * _N * _D
_DECAY = 0.9
_CHUNKS = tiles_of_at_most(256, "k", axis=1, unit="tokens")


def _cases(draw: Draw, count: int) -> dict[str, Inputs]:
    shapes = {ROUND: (2, 256, 16), RAGGED: (3, 37, 32), "one token": (1, 1, 16)}
    if count == 3:  # long enough that a power of the decay overflows
        shapes["a long sequence"] = 1, 900, 16
    cases = probes.of(probes.alike(count), shapes)(draw)
    cases[LARGE] = tuple(100 * x for x in draw.several(count, 1, 37, 16))
    return cases | {SEVERAL: draw.several(count, _HEADS, _N, _D)}


def _key_state(k: Tensor, v: Tensor) -> Tensor:
    return (elu(k) + 1).mT @ v


def _with_weights(weight: Callable[[Tensor, Tensor], Tensor], *qkv: Tensor) -> Tensor:
    """Each score times `weight(i, j)`, for query i and key j."""
    q, k, v = qkv
    position = torch.arange(q.shape[1], device=q.device, dtype=q.dtype)
    weights = weight(position[:, None], position[None, :])
    # A head at a time: the scores of all those that are timed would take 8 GiB.
    return torch.stack([(q[head] @ k[head].T * weights) @ v[head] for head in range(len(q))])


def _fading(i: Tensor, j: Tensor) -> Tensor:
    return _DECAY ** (i - j).clamp(min=0) * (j <= i)


def _fading_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _with_weights(_fading, q, k, v)


def _across_chunks(factor: Callable[..., Tensor | float]) -> Callable[..., Iterator[Tensor]]:
    """Keys of earlier chunks are off by `factor(chunks between, chunk size, key's place)`."""

    def weight(size: int, i: Tensor, j: Tensor) -> Tensor:
        apart = i // size - j // size
        return torch.where(
            apart > 0, _fading(i, j) * factor(apart - 1, size, j % size), _fading(i, j)
        )

    return lambda *qkv: (_with_weights(partial(weight, size), *qkv) for size in TILES[:6])


TASKS = [
    KernelTask(
        "key_state",
        _key_state,
        partial(_cases, count=2),
        lambda draw: draw.several(2, 256, 2048, 32),
        [at_most_bytes(2 * _TENSOR + 4 * _HEADS * _D * _D), _CHUNKS],
        "16 tokens",
        [
            Mistake("no features", "The keys go through φ first.", lambda k, v: [k.mT @ v]),
            Mistake(
                "wrong features",
                "φ(x) is x + 1 above zero, and exp(x) otherwise.",
                lambda k, v: [f.mT @ v for f in (elu(k), k.exp(), k.where(k > 0, k.exp()))],
            ),
            Mistake(
                "state transposed",
                "Its rows belong to the keys' features, and its columns to the values.",
                lambda k, v: [_key_state(k, v).mT],
            ),
        ],
        probes=probes.of(
            probes.alike(2),
            {
                "just over a tile": (2, 65, 32),
                probes.LONG: (1, 4201, 16),
                "many heads": (1100, 3, 16),
            },
        ),
    ),
    kernel_estimates.state_tokens,
    kernel_estimates.chunk_intensity,
    KernelTask(
        "fading_attention",
        _fading_attention,
        partial(_cases, count=3),
        lambda draw: draw.several(3, 256, 2048, 16),
        [at_most_bytes(4 * _TENSOR), _CHUNKS],
        "16 tokens",
        [
            Mistake(
                "no fading",
                "Every key up to the query counts in full.",
                lambda *qkv: [_with_weights(lambda i, j: j <= i, *qkv)],
            ),
            Mistake(
                "state not used",
                "Only the keys of a query's own chunk count.",
                _across_chunks(lambda *_: 0.0),
            ),
            Mistake(
                "state does not fade",
                "Before a chunk is added, what the state holds must grow a whole chunk older.",
                _across_chunks(lambda between, size, _: _DECAY ** -(between * size)),
            ),
            Mistake(
                "keys enter the state unfaded",
                "By the end of its chunk, an early key has faded more than a late one.",
                _across_chunks(lambda _, size, place: _DECAY ** (place - size)),
            ),
            Mistake(
                "age off by one",
                "A key in the state is one step too old or too young. Follow the last key of one "
                "chunk to the first query of the next: it should be faded exactly once.",
                lambda *qkv: (
                    output
                    for off in (_DECAY, 1 / _DECAY)
                    for output in _across_chunks(lambda *_, off=off: off)(*qkv)
                ),
            ),
        ],
        probes=probes.of(
            probes.alike(3),
            {
                "just over a tile": (2, 65, 32),
                "a longer sequence": (1, probes.TOKENS, 32),
                "many heads": (300, 7, 32),
            },
        ),
    ),
]
