"""The online softmax, and the ways to get it wrong."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import torch
from torch import Tensor

from tutorlib.exercises import mistakes
from tutorlib.exercises.mistakes import TILES, Mistake, padded

_RESCALE = (
    "When a tile raises the maximum, all that was added up before must be multiplied by "
    "exp(old maximum - new maximum)."
)
_FLAWS = {
    "acc": ("accumulator not rescaled", _RESCALE),
    "total": ("running sum not rescaled", _RESCALE),
    "acc and total": ("accumulator not rescaled", _RESCALE),
    "forgetful": (
        "running maximum not kept",
        "Each tile's own maximum is used. After a tile with a far higher one, the rescale "
        "overflows. Take the larger of the old maximum and the tile's.",
    ),
    "frozen": (
        "only the last tile counts",
        "Each turn wipes out the sums so far. Is the new maximum kept for the next turn?",
    ),
}


def _online(scores: Tensor, values: Tensor, tile: int, flaw: str) -> tuple[Tensor, Tensor]:
    """Each row's log-sum-exp, and its weighted mean of `values`, (1 or rows, columns, width)."""
    scores, values = scores.float(), values.float()
    top = scores.new_full((len(scores), 1), -1e30)
    total = acc = torch.zeros_like(top)
    for part, of_values in zip(scores.split(tile, 1), values.split(tile, 1), strict=True):
        own = part.amax(1, keepdim=True)
        new_top = own.where(own.isfinite(), top) if flaw == "forgetful" else top.maximum(own)
        p, factor = (part - new_top).exp(), (top - new_top).exp()
        total = total * (1 if "total" in flaw else factor) + p.sum(1, keepdim=True)
        acc = acc * (1 if "acc" in flaw else factor) + (p[:, None] @ of_values)[:, 0]
        top = top if flaw == "frozen" else new_top
    return (top + total.log())[:, 0], acc / total


def mean_mistakes(parts_of: Callable[..., tuple[Tensor, Tensor]]) -> list[Mistake]:
    """For a softmax-weighted mean. `parts_of(*inputs)` gives the scores and the values."""

    def outputs(flaw: str, *inputs: Tensor) -> Iterator[Tensor]:
        return (_online(*parts_of(*inputs), tile, flaw)[1].squeeze(1) for tile in TILES)

    return [Mistake(*words, partial(outputs, flaw)) for flaw, words in _FLAWS.items()]


def logsumexp_mistakes(scores_of: Callable[..., Tensor]) -> list[Mistake]:
    def flawed(flaw: str, x: Tensor) -> Iterator[Tensor]:
        return (_online(x, x[..., None], tile, flaw)[0] for tile in TILES)

    def shifted(x: Tensor, by: Tensor) -> Iterator[Tensor]:
        yield by + (x - by[:, None]).float().exp().sum(1).log()

    def of_scores(words: tuple[str, str], outputs: Callable[[Tensor], Iterable[Tensor]]) -> Mistake:
        return Mistake(*words, lambda *inputs: outputs(scores_of(*inputs)))

    return [
        *(of_scores(_FLAWS[flaw], partial(flawed, flaw)) for flaw in ("total", "forgetful")),
        of_scores(mistakes.ZERO_PADDING, lambda x: (padded(x, t).logsumexp(1) for t in TILES)),
        of_scores(mistakes.NOT_SUBTRACTED, lambda x: shifted(x, 0 * x[:, 0])),
        of_scores(mistakes.ZERO_IN_MAXIMUM, lambda x: shifted(x, x.amax(1).clamp(min=0))),
        of_scores(mistakes.NOT_ADDED_BACK, lambda x: [x.logsumexp(1) - x.amax(1)]),
    ]
