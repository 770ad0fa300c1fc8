"""What is known of each tile of one kernel: modelled, traced, compiled, recorded or timed."""

import dataclasses
import itertools
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from tutorlib.diagnosis.agreement import Agreement, compare, in_float64, tolerance_for
from tutorlib.diagnosis.trial import check_then_time
from tutorlib.measure.meter import Meter, Values
from tutorlib.measure.reading import Reading
from tutorlib.models.gpus import GPU, MAX_REGISTERS_PER_THREAD
from tutorlib.models.tiling import Needs, Tile
from tutorlib.runtime.resources import planned_launches, resources
from tutorlib.tracing.sampling import demand_of, sample
from tutorlib.tracing.tracer import Trace, trace
from tutorlib.views.base import View
from tutorlib.widgets.following import Followed

_KIND = "tile"  # of its entries in a recording
_OF_OTHER_CODE = "modelled for the unedited kernel"
Shapes = list[tuple[int, ...]]


@dataclass(frozen=True)
class Problem:
    """One operation at one timed shape, and a small shape of it to trace.

    `traffic` and `needs` are formulas for the lesson's own kernel. The first takes the inputs'
    shapes, and the second the inner dimension of the kernel's `tl.dot`.
    """

    name: str
    shapes: Shapes
    traced_shapes: Shapes
    flops: float
    least_bytes: int
    traffic: Callable[[Tile, Shapes], int]
    needs: Callable[[Tile, GPU, int], Needs]
    reference: Callable[..., torch.Tensor]
    walk: Callable[[Trace], View]
    options: dict[str, list[int]]
    default: Tile


def _random(shapes: Shapes, device: str) -> list[torch.Tensor]:
    return [torch.randn(shape, dtype=torch.float16, device=device) for shape in shapes]


def _first_matrix(x: torch.Tensor) -> torch.Tensor:
    return x.reshape(-1, *x.shape[-2:])[0]


@dataclass(frozen=True)
class Walk:
    """A pair of tile sides, traced on the small shape. `requested` is for the timed one.

    `as_modelled` means that the trace asks for just what the problem's formula says.
    """

    picture: View
    caption: str
    depth: int
    as_modelled: bool
    requested: float


class TileBench:
    """For one version of the kernel. `busy` is entered around whatever takes long."""

    def __init__(
        self,
        lab: Meter,
        followed: Followed,
        problem: Problem,
        busy: Callable[[str], AbstractContextManager[None]],
    ) -> None:
        self._lab, self._followed, self._problem, self._busy = lab, followed, problem, busy
        self.tiles = [Tile(*values) for values in itertools.product(*problem.options.values())]
        self._hollow = _random(problem.shapes, "meta")
        self._walks: dict[tuple[int, int], Walk] = {}
        self._known: dict[tuple[str, Tile], Values] = {}

    def _call(self, tile: Tile, inputs: list[torch.Tensor]) -> Callable[[], Any]:
        return partial(self._followed.now(), *inputs, **dataclasses.asdict(tile))

    def _judge(self, inputs: list[torch.Tensor]) -> Callable[[torch.Tensor], Agreement]:
        """Compares the first matrix or head of a result with PyTorch in float64."""
        expected = in_float64(self._problem.reference, [_first_matrix(x) for x in inputs])
        return lambda result: compare(_first_matrix(result), expected, tolerance_for(result))

    def replay(self, recorded_on: GPU) -> None:
        for tile in self.tiles:
            if found := self._lab.replay(_KIND, self._call(tile, self._hollow), quiet=True):
                self._known[recorded_on.name, tile] = found

    def measure(self, gpu: GPU, tiles: list[Tile]) -> None:
        """Compile these tiles for `gpu` and, if that is the GPU at hand, time those that fit."""
        here = self._lab.live and gpu == self._lab.gpu
        inputs = _random(self._problem.shapes, "cuda") if here else self._hollow
        calls = {tile: self._call(tile, inputs) for tile in tiles}
        with self._busy(f"Compiling for the {gpu.name}"):
            compiled = dict(zip(tiles, resources(calls.values(), gpu), strict=True))
        fitting = {t: calls[t] for t in tiles if compiled[t].shared <= gpu.shared_per_block}
        times = self._times(fitting, inputs) if here else {}
        for tile, used in compiled.items():
            facts: dict[str, float] = {
                "registers": used.registers,
                "spilled": used.spilled,
                "shared": used.shared,
            }
            known = self._known.setdefault((gpu.name, tile), {})
            if here:
                time = {"time": times[tile]} if tile in times else {}
                known |= self._lab.keep(_KIND, calls[tile], facts | time)
            facts["tensor columns"] = used.tensor_columns
            known |= {k: Reading(v, f"compiled for {gpu.name}") for k, v in facts.items()}

    def _times(
        self, calls: dict[Tile, Callable[[], Any]], inputs: list[torch.Tensor]
    ) -> dict[Tile, float]:
        with self._busy("Checking and timing"):
            trial = check_then_time(calls, self._judge(inputs), seconds=0.02)
        for tile, agreement in trial.agreements.items():
            agreement.require(f"With {tile}, the kernel")
        return trial.seconds

    def walk(self, tile: Tile) -> Walk:
        key = tile.block_m, tile.block_n
        if key not in self._walks:
            with self._busy("Tracing"):
                self._walks[key] = self._traced(tile)
        return self._walks[key]

    def _traced(self, tile: Tile) -> Walk:
        problem = self._problem
        inputs = _random(problem.traced_shapes, "cpu")
        run = trace(self._call(tile, inputs))
        if not run.launches:
            raise ValueError("This function launches no Triton kernel, so it has no tiles to show.")
        self._judge(inputs)(run.result).require(f"With {tile}, the kernel")
        asked = run.bytes_loaded + run.bytes_stored
        as_modelled = asked == problem.traffic(tile, problem.traced_shapes)
        requested: float = problem.traffic(tile, problem.shapes)
        if not as_modelled:
            ends = sample(self._call(tile, self._hollow), self._lab.gpu, others=0)
            scaled = demand_of(ends, self._lab.gpu).bytes_asked
            requested = Reading(scaled, "scaled up from its first and last programs, traced")
        depths = [depth for _, work in run.launches for depth in work.dot_depths]
        return Walk(
            picture=problem.walk(run),
            caption=self._followed.caption(run),
            depth=max(depths, default=1),
            as_modelled=as_modelled,
            requested=requested,
        )

    def as_launched(self, tile: Tile, gpu: GPU) -> Tile:
        """A launcher need not pass on the warps and stages that it is given."""
        options = planned_launches(self._call(tile, self._hollow), gpu)[0].options
        warps, stages = options.get("num_warps", 4), options.get("num_stages", 3)
        return dataclasses.replace(tile, warps=warps, stages=stages)

    def costs(self, tile: Tile, gpu: GPU, walk: Walk) -> dict[str, float]:
        """The compiler's figures where they are known, and otherwise the model's."""
        needs = self._problem.needs(self.as_launched(tile, gpu), gpu, walk.depth)
        kept = min(needs.registers, MAX_REGISTERS_PER_THREAD)
        modelled: dict[str, float] = {
            "registers": kept,
            "spilled": 4 * (needs.registers - kept),
            "shared": needs.shared,
            "tensor columns": needs.tensor_columns,
        }
        if not walk.as_modelled:
            modelled = {name: Reading(value, _OF_OTHER_CODE) for name, value in modelled.items()}
        return {**modelled, **self._known.get((gpu.name, tile), {})}

    def nearest_that_fits(self, tile: Tile, gpu: GPU) -> Tile | None:
        shared = {other: self.costs(other, gpu, self.walk(tile))["shared"] for other in self.tiles}

        def distance(other: Tile) -> tuple[int, float]:
            pairs = zip(dataclasses.astuple(tile), dataclasses.astuple(other), strict=True)
            return sum(a != b for a, b in pairs), -shared[other]

        fitting = (other for other in self.tiles if shared[other] <= gpu.shared_per_block)
        return min(fitting, key=distance, default=None)
