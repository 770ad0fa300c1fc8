"""The tile explorer, for a lesson's own matmul or attention kernel.

Sliders redraw from models, cached traces and the recording. Only the button compiles and times.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from tutorlib import models, views
from tutorlib.measure import journal
from tutorlib.measure.accuracy import require_close
from tutorlib.measure.meter import Meter, Values
from tutorlib.measure.reading import Reading
from tutorlib.measure.timer import time_calls
from tutorlib.models.gpus import GPU, MAX_REGISTERS_PER_THREAD
from tutorlib.models.tiling import Tile, attention_needs, matmul_needs
from tutorlib.tracing.errors import too_large
from tutorlib.tracing.resources import resources
from tutorlib.tracing.tracer import Trace, trace
from tutorlib.views.base import View
from tutorlib.views.text import note
from tutorlib.widgets.panel import Choice, Panel

_KIND = "tile"
_LABELS = {
    "block_m": "block_m",
    "block_n": "block_n",
    "warps": "warps",
    "stages": "pipeline stages",
}


@dataclass(frozen=True)
class Problem:
    """One operation at one timed shape, and a small shape of it to trace."""

    name: str
    shapes: list[tuple[int, ...]]
    traced_shapes: list[tuple[int, ...]]
    flops: float
    least_bytes: int
    requested: Callable[[Tile], int]
    needs: Callable[[Tile, GPU], tuple[int, int]]
    reference: Callable[..., torch.Tensor]
    walk: Callable[[Trace], View]
    options: dict[str, list[int]]
    default: Tile


class Explorer(Panel):
    def __init__(self, lab: Meter, fn: Callable[..., Any], problem: Problem) -> None:
        self._lab, self._fn, self._problem = lab, fn, problem
        self._gpus = {**models.GPUS, lab.gpu.name: lab.gpu}
        self._tiles = [Tile(*values) for values in itertools.product(*problem.options.values())]
        self._inputs = self._random(problem.shapes, "meta")
        self._walks: dict[tuple[int, int], View] = {}
        self._known: dict[tuple[str, Tile], Values] = {}
        sliders = {
            name: Choice(_LABELS[name], options, getattr(problem.default, name))
            for name, options in problem.options.items()
        }
        super().__init__(self._views, **sliders, gpu=Choice("GPU", list(self._gpus), lab.gpu.name))
        self.add_button("Measure" if lab.live else "Compile", self._measure_choice)

        if lab.live and journal.mode() == "record":
            self._measure(lab.gpu, self._tiles)
        elif lab.recording:
            self._gpus.setdefault(lab.recording.gpu.name, lab.recording.gpu)
            for tile in self._tiles:
                if found := lab.replay(_KIND, self._call(tile, self._inputs), quiet=True):
                    self._known[lab.recording.gpu.name, tile] = found
        if lab.live and journal.mode() != "record":
            self._measure(lab.gpu, [problem.default])

    @staticmethod
    def _random(shapes: list[tuple[int, ...]], device: str) -> list[torch.Tensor]:
        return [torch.randn(shape, dtype=torch.float16, device=device) for shape in shapes]

    def _call(self, tile: Tile, inputs: list[torch.Tensor]) -> Callable[[], Any]:
        return partial(self._fn, *inputs, **dataclasses.asdict(tile))

    def _check(self, tile: Tile, result: torch.Tensor, inputs: list[torch.Tensor]) -> None:
        """Compare the first matrix or head with PyTorch in float64."""
        first = [x.reshape(-1, *x.shape[-2:])[0] for x in (result, *inputs)]
        expected = self._problem.reference(*(x.double() for x in first[1:]))
        require_close(first[0], expected, f"With {tile}, the kernel")

    def _measure_choice(self, gpu: str, **sliders: int) -> None:
        self._measure(self._gpus[gpu], [Tile(**sliders)])

    def _measure(self, gpu: GPU, tiles: list[Tile]) -> None:
        """Compile these tiles for `gpu` and, if that is the GPU at hand, time those that fit."""
        here = self._lab.live and gpu is self._lab.gpu
        inputs = self._random(self._problem.shapes, "cuda") if here else self._inputs
        calls = {tile: self._call(tile, inputs) for tile in tiles}
        with self.busy(f"Compiling for the {gpu.name}"):
            compiled = dict(zip(tiles, resources(calls.values(), gpu), strict=True))
        fitting = [tile for tile in tiles if here and compiled[tile].shared <= gpu.shared_per_block]
        with self.busy("Checking and timing"):
            for tile in fitting:
                self._check(tile, calls[tile](), inputs)
            found = time_calls([calls[tile] for tile in fitting], seconds=0.02) if fitting else []
        times = dict(zip(fitting, found, strict=True))
        for tile, used in compiled.items():
            facts: dict[str, float] = {
                k: getattr(used, k) for k in ("registers", "spilled", "shared")
            }
            known = self._known.setdefault((gpu.name, tile), {})
            if here:
                time = {"time": times[tile]} if tile in times else {}
                known |= self._lab.keep(_KIND, calls[tile], facts | time)
            known |= {k: Reading(v, f"compiled for {gpu.name}") for k, v in facts.items()}

    def _walk(self, tile: Tile) -> View:
        key = tile.block_m, tile.block_n
        if key not in self._walks:
            with self.busy("Tracing"):
                inputs = self._random(self._problem.traced_shapes, "cpu")
                run = trace(self._call(tile, inputs))
                self._check(tile, run.result, inputs)
                self._walks[key] = self._problem.walk(run)
        return self._walks[key]

    def _costs(self, tile: Tile, gpu: GPU) -> dict[str, float]:
        registers, shared = self._problem.needs(tile, gpu)
        kept = min(registers, MAX_REGISTERS_PER_THREAD)
        modelled = {"registers": kept, "spilled": 4 * (registers - kept), "shared": shared}
        return {**modelled, **self._known.get((gpu.name, tile), {})}

    def _nearest_that_fits(self, tile: Tile, gpu: GPU) -> Tile | None:
        def distance(other: Tile) -> tuple[int, float]:
            pairs = zip(dataclasses.astuple(tile), dataclasses.astuple(other), strict=True)
            return sum(a != b for a, b in pairs), -self._costs(other, gpu)["shared"]

        fitting = (t for t in self._tiles if self._costs(t, gpu)["shared"] <= gpu.shared_per_block)
        return min(fitting, key=distance, default=None)

    def _views(self, gpu: str, **sliders: int) -> Iterator[View]:
        tile, card, problem = Tile(**sliders), self._gpus[gpu], self._problem
        yield self._walk(tile)

        costs = self._costs(tile, card)
        registers, shared = int(costs["registers"]), int(costs["shared"])
        held = models.occupancy(card, warps=tile.warps, registers=registers, shared=shared)
        row = {
            "requested [B]": problem.requested(tile),
            "shared [B]": costs["shared"],
            "registers": costs["registers"],
            "spilled [B]": costs["spilled"],
            "blocks an SM": held.blocks,
            "occupancy [%]": held.fraction,
        }
        time = costs.get("time")
        yield views.table({gpu: row | ({"time [s]": time} if time else {})}, problem.name)

        if shared > card.shared_per_block:
            other = self._nearest_that_fits(tile, card)
            fits = other and f"{other.block_m} × {other.block_n} with {other.stages} stages fits."
            yield note("false", too_large(shared, card.shared_per_block, fits or ""))
            return
        yield note("info", self._verdict(card, held, costs), self._about_time(card, time))

        roof = models.roofline(card)
        asked, least = problem.flops / problem.requested(tile), problem.flops / problem.least_bytes
        rates = (problem.flops / time,) * 2 if time else (roof.rate(asked), roof.rate(least))
        bound = "" if time else ", at best (modelled)"
        points = {
            f"by bytes requested{bound}": (asked, rates[0]),
            f"by the fewest bytes{bound}": (least, rates[1]),
        }
        title = f"This tile on the {gpu}'s roofline"
        yield views.roofline(
            {"fp16": roof}, points, title, source=f"roof: {card.peaks_from}", reach=(10, 5000)
        )

    def _verdict(self, card: GPU, held: models.Occupancy, costs: dict[str, float]) -> str:
        verdict = f"Occupancy is limited by {' and by '.join([held.limited_by, *held.tied_with])}."
        if costs["spilled"]:
            verdict += " A thread has more values than registers, so some spill to memory."
        if card.capability < (8, 0):
            verdict += " Triton uses no tensor cores on this GPU, so the roof is out of reach."
        return verdict

    def _about_time(self, card: GPU, time: float | None) -> str:
        if time:
            return ""
        if self._lab.live and card is self._lab.gpu:
            return "Press Measure to time it."
        if self._lab.recording and card.name == self._lab.recording.gpu.name:
            return "Time: not recorded for this code."
        return (
            f"No time is known on this GPU. {self.button.description} gives the compiler's figures."
        )


def matmul_explorer(lab: Meter, matmul: Callable[..., Any], *, block_k: int = 64) -> Panel:
    """Explore `matmul(a, b, block_m=, block_n=, warps=, stages=)`, which steps by `block_k`."""
    n = 4096
    problem = Problem(
        name=f"{n}³, fp16",
        shapes=[(n, n)] * 2,
        traced_shapes=[(512, 256), (256, 512)],
        flops=2 * n**3,
        least_bytes=3 * n * n * 2,
        requested=lambda t: (
            models.matmul_traffic(n, n, n, block_m=t.block_m, block_n=t.block_n).total
        ),
        needs=partial(matmul_needs, block_k=block_k),
        reference=torch.matmul,
        walk=lambda run: views.accesses(run, program=run.programs - 1),
        options={
            "block_m": [64, 128, 256],
            "block_n": [64, 128, 256],
            "warps": [4, 8],
            "stages": [1, 3, 4],
        },
        default=Tile(128, 128, 8, 3),
    )
    return Explorer(lab, matmul, problem).show()


def attention_explorer(lab: Meter, attention: Callable[..., Any]) -> Panel:
    """Explore a causal `attention(q, k, v, block_m=, block_n=, warps=, stages=)`."""
    heads, n, d = 16, 4096, 128
    traffic = partial(models.attention_traffic, n, n, d, causal=True, heads=heads)
    problem = Problem(
        name=f"{heads} heads, n = {n:,}",
        shapes=[(1, heads, n, d)] * 3,
        traced_shapes=[(1, 1, 512, 16)] * 3,
        flops=2 * heads * n * n * d,
        least_bytes=4 * heads * n * d * 2,
        requested=lambda t: traffic(block_m=t.block_m, block_n=t.block_n).total,
        needs=partial(attention_needs, head_dim=d),
        reference=partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True),
        walk=views.score_tiles,
        options={
            "block_m": [32, 64, 128],
            "block_n": [32, 64, 128],
            "warps": [4, 8],
            "stages": [1, 2, 3],
        },
        default=Tile(64, 64, 4, 3),
    )
    return Explorer(lab, attention, problem).show()
