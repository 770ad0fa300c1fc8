"""The tile explorer, for a lesson's own matmul or attention kernel.

Sliders redraw from models, cached traces and the recording. Only the button compiles and times.
All of that is kept for each version of the code, so that an edit shows at the next move.
"""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

from tutorlib import models, views
from tutorlib.measure import journal
from tutorlib.measure.meter import Meter
from tutorlib.measure.reading import Reading
from tutorlib.models.gpus import GPU, TENSOR_COLUMNS
from tutorlib.models.tiling import Tile
from tutorlib.models.units import counted
from tutorlib.runtime.errors import too_large
from tutorlib.views.base import View
from tutorlib.views.text import note
from tutorlib.widgets.following import Followed
from tutorlib.widgets.panel import Choice, Panel
from tutorlib.widgets.tile_bench import Problem, TileBench

_LABELS = {
    "block_m": "block_m",
    "block_n": "block_n",
    "warps": "warps",
    "stages": "pipeline stages",
}


def _it_fits(tile: Tile) -> str:
    return f"{tile.block_m} × {tile.block_n} with {counted(tile.stages, 'stage')} fits."


class Explorer(Panel):
    def __init__(self, lab: Meter, fn: Callable[..., Any], problem: Problem) -> None:
        self._lab, self._problem = lab, problem
        self._followed = Followed(fn)
        self._benches: dict[Hashable, TileBench] = {}
        self._gpus = {**models.GPUS, lab.gpu.name: lab.gpu}
        if lab.recording:
            self._gpus.setdefault(lab.recording.gpu.name, lab.recording.gpu)
        sliders = {
            name: Choice(_LABELS[name], options, getattr(problem.default, name))
            for name, options in problem.options.items()
        }
        super().__init__(self._views, **sliders, gpu=Choice("GPU", list(self._gpus), lab.gpu.name))
        self.add_button("Measure" if lab.live else "Compile", self._measure_choice)

        if lab.live:
            bench = self._bench()
            bench.measure(lab.gpu, bench.tiles if journal.mode() == "record" else [problem.default])

    def _bench(self) -> TileBench:
        """That of the code as it is now."""
        lab, version = self._lab, self._followed.version()
        if version not in self._benches:
            bench = TileBench(lab, self._followed, self._problem, self.busy)
            if lab.recording and not (lab.live and journal.mode() == "record"):
                bench.replay(lab.recording.gpu)
            self._benches[version] = bench
        return self._benches[version]

    def _measure_choice(self, gpu: str, **sliders: int) -> None:
        self._bench().measure(self._gpus[gpu], [Tile(**sliders)])

    def _views(self, gpu: str, **sliders: int) -> Iterator[View]:
        tile, card, problem = Tile(**sliders), self._gpus[gpu], self._problem
        self.caption.value = self._followed.caption()
        bench = self._bench()
        walk = bench.walk(tile)
        self.caption.value = walk.caption
        yield walk.picture

        costs = bench.costs(tile, card, walk)
        registers, shared = int(costs["registers"]), int(costs["shared"])
        held = models.occupancy(
            card,
            warps=bench.as_launched(tile, card).warps,
            registers=registers,
            shared=shared,
            tensor_columns=int(costs["tensor columns"]),
        )
        row = {
            "requested [B]": walk.requested,
            "shared [B]": costs["shared"],
            "registers": costs["registers"],
            "spilled [B]": costs["spilled"],
            "blocks an SM": held.blocks,
            "occupancy [%]": held.fraction,
        }
        time = costs.get("time")
        yield views.table({gpu: row | ({"time [s]": time} if time else {})}, problem.name)

        if shared > card.shared_per_block:
            other = bench.nearest_that_fits(tile, card)
            why = too_large(shared, card.shared_per_block, _it_fits(other) if other else "")
            yield note("false", why, self._about_a_model(costs["shared"]))
            return
        yield note("info", self._verdict(card, held, costs), self._about_time(card, time))

        roof = models.roofline(card)
        asked, least = problem.flops / float(walk.requested), problem.flops / problem.least_bytes
        rates = (
            (problem.flops / time, problem.flops / time)
            if time
            else (roof.rate(asked), roof.rate(least))
        )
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
        if columns := int(costs["tensor columns"]):
            verdict += f" Its sums take {columns} of tensor memory's {TENSOR_COLUMNS} columns."
        if not card.dot_uses_tensor_cores:
            verdict += " Triton uses no tensor cores on this GPU, so the roof is out of reach,"
            verdict += " and a large tile takes minutes to compile."
        return verdict

    def _about_a_model(self, shared: float) -> str:
        if isinstance(shared, Reading) and not shared.source.startswith("modelled"):
            return ""
        return f"That is modelled.{self._offer_to_compile()}"

    def _about_time(self, card: GPU, time: float | None) -> str:
        if time:
            return ""
        if self._lab.live and card == self._lab.gpu:
            return "Press Measure to time it."
        if self._lab.recording and card.name == self._lab.recording.gpu.name:
            return "Time: not recorded for this code."
        return f"No time is known on this GPU.{self._offer_to_compile()}"

    def _offer_to_compile(self) -> str:
        if journal.mode() == "render":  # a saved lesson has no button
            return ""
        return f" {self.button.description} gives the compiler's figures."
