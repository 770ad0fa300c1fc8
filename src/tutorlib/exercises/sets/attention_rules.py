"""What the attention exercises share: masks, their budgets, and the mistakes made with them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from tutorlib.diagnosis.findings import BLANK, FINE, WORSE, Finding, Map
from tutorlib.exercises import mistakes
from tutorlib.exercises.budgets import Rule, at_most_stored
from tutorlib.exercises.mistakes import FAR_APART, FAR_DOWN, Mistake
from tutorlib.exercises.runs import Draw, Inputs, Run
from tutorlib.exercises.sets.online import mean_mistakes
from tutorlib.exercises.sets.shapes import LARGE, NEGATIVE, PEAK
from tutorlib.tracing.usage import Usage

_TILES = [16, 32, 64, 128, 256, 512]
Tensor = torch.Tensor
Outputs = Callable[..., list[Tensor]]


def scores(q: Tensor, k: Tensor) -> Tensor:
    return q @ k.T * q.shape[1] ** -0.5


def hard_values(draw: Draw) -> dict[str, Inputs]:
    """q, k and v. All fit fp16, and the last scores are exact in fp32."""
    q, k, v = draw.several(3, 50, 16)
    first, ones = (torch.arange(135) == 0)[:, None], torch.ones(50, 16)
    return {
        LARGE: (q + 8, k + 8, v),  # every score is near 256
        PEAK: (draw(135, 16) + 2, draw(135, 16) + 30 * first, draw(135, 16)),
        FAR_APART: (ones, 2.5 * torch.arange(50)[:, None] * ones, v),
        NEGATIVE: (q + 8, k - 8, v),
        FAR_DOWN: (2**15 * ones, -256 * (128 + draw(50).argsort())[:, None] * ones, v),
    }


def scale_mistakes(reference: Callable[..., Tensor]) -> list[Mistake]:
    def scaled(power: float) -> Outputs:
        return lambda q, *rest: [reference(q * q.shape[1] ** power, *rest)]

    advice = "Each score must be multiplied by d ** -0.5, once."
    return [
        Mistake("scale forgotten", advice, scaled(0.5)),
        Mistake("scale applied twice, or 1 / d used", advice, scaled(-0.5)),
        Mistake("divided by the scale", advice, scaled(1)),
    ]


def scores_not_stored(most: int) -> Rule:
    rule = at_most_stored(most)

    def broken(run: Run) -> Finding | None:
        finding, n = rule.broken(run), len(run.inputs["q"])
        spare = sum(use.stores.nbytes for use in run.uses if use.role in ("temporary", "unread"))
        if finding and spare >= n * n:  # half of the matrix in fp16
            return replace(finding, cause="scores written to memory")
        return finding

    return Rule(rule.statement, broken)


def _rows_loaded(use: Usage, by: np.ndarray) -> dict[int, np.ndarray]:
    """The rows of an input that are loaded, for each distinct number in `by`."""
    rows = use.loads.places // use.loads.width // use.tensor.shape[1]
    numbers, starts = np.unique(by, return_index=True)  # a trace is in order already
    return dict(zip(numbers.tolist(), map(np.unique, np.split(rows, starts[1:])), strict=False))


@dataclass(frozen=True)
class Mask:
    """Query i sees every key; or, if `causal`, the last `window` of keys 0 to i + `ahead`."""

    causal: bool = False
    window: float = math.inf
    ahead: int = 0

    def visible(self, n: int, device: torch.device | str = "cpu") -> Tensor:
        position = torch.arange(n, device=device)
        behind = position[:, None] - position[None, :]
        return (behind >= -self.ahead) & (behind < self.window) | (not self.causal)

    def scores(self, q: Tensor, k: Tensor) -> Tensor:
        return scores(q, k).masked_fill(~self.visible(len(q), q.device), -torch.inf)

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return self.scores(q, k).softmax(1) @ v

    def skipping(self) -> Rule:
        statement = "no tile of k or v loaded by a program that can see none of it"
        return Rule(statement, partial(self._unseen, "q", ["k", "v"]))

    def skipping_queries(self) -> Rule:
        """The same for a program that holds keys, and streams the queries past."""
        statement = "no tile of q or dout loaded by a program whose keys it cannot see"
        return Rule(statement, partial(self._unseen, "k", ["q", "dout"]))

    def _unseen(self, held: str, streamed: list[str], run: Run) -> Finding | None:
        holder, n = run.use(held), len(run.inputs["q"])
        if holder is None:
            return None
        own, visible = _rows_loaded(holder, holder.loads.program), self.visible(n).numpy()
        marks, wasted = np.full((n, n), BLANK), 0
        for use in filter(None, map(run.use, streamed)):
            programs = dict(zip(use.loads.access.tolist(), use.loads.program.tolist(), strict=True))
            for access, rows in _rows_loaded(use, use.loads.access).items():
                sides = own.get(programs[access], np.arange(n)), rows
                tile = np.ix_(*sides[:: 1 if held == "q" else -1])
                hidden = not visible[tile].any()
                marks[tile] = np.maximum(marks[tile], WORSE if hidden else FINE)
                wasted += hidden * rows.size * use.tensor[0].nbytes
        if not wasted:
            return None
        seen = (
            f"It loads {wasted:,} bytes of {' and '.join(streamed)} for tiles of scores that the "
            "mask hides entirely. Let the loop cover only the tiles that it needs."
        )
        key = {BLANK: "skipped", FINE: "needed", WORSE: "loaded, and wholly masked"}
        picture = Map("The tiles of scores that are visited", marks, key, "key", "query")
        return Finding("masked tiles not skipped", seen, picture)

    def unvisited(self, run: Run) -> Finding | None:
        """A key that a query sees, and that no program which holds the query loads."""
        queries, keys, n = run.use("q"), run.use("k"), len(run.inputs["q"])
        if queries is None or keys is None:
            return None
        missing, loaded = self.visible(n).numpy(), _rows_loaded(keys, keys.loads.program)
        for program, rows in _rows_loaded(queries, queries.loads.program).items():
            missing[np.ix_(rows, loaded.get(program, rows[:0]))] = False
        if not missing.any() or len(run.trace.launches) > 1:
            return None
        query, key = np.argwhere(missing)[0]
        seen = f"Query {query} sees key {key}, and no program loads both. Check the loop's bounds."
        return Finding("keys left out", seen)

    def _zero_scores(self, q: Tensor, k: Tensor, v: Tensor) -> Iterator[Tensor]:
        """Keys past the end, or hidden keys in the tiles that are visited, score 0."""
        position, unpadded = torch.arange(len(q)), self.scores(q, k).nan_to_num(neginf=0)
        for tile in _TILES:
            zeroed = mistakes.padded(unpadded, tile)
            values = mistakes.padded(v.T, tile).T
            yield zeroed.softmax(1) @ values
            for height in _TILES * self.causal:
                stop = ((position // height + 1) * height + tile - 1) // tile * tile
                beyond = torch.arange(zeroed.shape[1]) >= stop[:, None]
                yield zeroed.masked_fill(beyond, -torch.inf).softmax(1) @ values

    def _unshifted(
        self, q: Tensor, k: Tensor, v: Tensor, floor: float | None = None
    ) -> Iterator[Tensor]:
        """Nothing is subtracted, or else a maximum that cannot go below `floor`."""
        masked = self.scores(q, k)
        p = (masked - (0 if floor is None else masked.amax(1, True).clamp(min=floor))).float().exp()
        yield p @ v.float() / p.sum(1, True)

    def _undivided(self, q: Tensor, k: Tensor, v: Tensor) -> Iterator[Tensor]:
        masked = self.scores(q, k)
        yield (masked - masked.amax(1, True)).exp() @ v

    def _blind_first_tile(self, q: Tensor, k: Tensor, v: Tensor) -> Iterator[Tensor]:
        """NaN for each query that sees nothing of its program's first tile of keys."""
        position, right = torch.arange(len(q)), self.attend(q, k, v)
        for height in _TILES:
            first = (position // height * height - self.window + 1).clamp(min=0)
            for tile in _TILES:
                for start in (first, first // tile * tile, 0 * first):
                    blind = position - self.window + 1 >= start + tile
                    yield right.masked_fill(blind[:, None], torch.nan)

    def _others(self, *masks: "Mask") -> Outputs:
        return lambda *inputs: [mask.attend(*inputs) for mask in masks]

    def mistakes(self) -> list[Mistake]:
        found = [
            *scale_mistakes(self.attend),
            *mean_mistakes(lambda q, k, v: (self.scores(q, k), v[None])),
            Mistake(
                mistakes.ZERO_PADDING[0],
                "Keys that should not count have a score of 0, and so a weight of exp(0). Set "
                "their scores to minus infinity.",
                self._zero_scores,
            ),
            Mistake(*mistakes.NOT_SUBTRACTED, self._unshifted),
            Mistake(*mistakes.ZERO_IN_MAXIMUM, partial(self._unshifted, floor=0)),
            Mistake(*mistakes.NOT_DIVIDED, self._undivided),
            Mistake(
                "exp2 without its factor",
                "exp(x) is exp2(x * 1.4427).",
                lambda q, k, v: [self.attend(q * math.log(2), k, v)],
            ),
        ]
        if self.causal:
            shifted = self._others(replace(self, ahead=-1), replace(self, ahead=1))
            found += [
                Mistake(
                    "causal mask off by one", "Query i sees keys 0 to i.", shifted, blurred=True
                ),
                Mistake("no causal mask", "Every query sees every key.", self._others(Mask())),
            ]
        if self.window < math.inf:
            resized = (replace(self, window=self.window + off) for off in (-1, 1))
            found += [
                Mistake(
                    "window off by one",
                    f"A query sees {self.window} keys, and its own is one of them.",
                    self._others(*resized),
                    blurred=True,
                ),
                Mistake("no window", "This is causal attention.", self._others(Mask(True))),
                Mistake(
                    "a first tile that is wholly masked",
                    "For some queries the maximum is still minus infinity after one tile, and "
                    "infinity minus infinity is NaN.",
                    self._blind_first_tile,
                ),
            ]
        return found
