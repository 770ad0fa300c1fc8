"""Widgets about whole models: a Transformer's resources, and a block's energy."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch

from tutorlib import models, views
from tutorlib.model_cost.analysis import Analysis, analyze
from tutorlib.models import GPU, Hardware
from tutorlib.models.units import pretty
from tutorlib.views.analyses import unknown_operators
from tutorlib.views.base import View
from tutorlib.views.text import note
from tutorlib.widgets.following import Followed
from tutorlib.widgets.panel import Choice, Panel

_VOCABULARY = 32_000
Example = torch.Tensor | Sequence[int]


def _doubling(first: int, last: int) -> list[int]:
    return [first << step for step in range((last // first).bit_length())]


def resource_map(gpu: GPU) -> Panel:
    """A Transformer's weights, FLOPs, time and training memory, by its five sizes."""
    roof = models.roofline(gpu)

    def draw(tiled: bool, checkpoint: bool, **sizes: int) -> Iterator[View]:
        model = models.Transformer(**sizes, vocabulary=_VOCABULARY)
        memory, flops = model.training_memory(tiled=tiled, checkpoint=checkpoint), model.flops()
        embedding, arithmetic = _VOCABULARY * model.width, sum(flops.values()) / roof.peak
        # Two adds of 3 trips and two norms of 2, in fp16.
        tax = 2 * 10 * model.batch * model.length * model.width * model.depth / roof.bandwidth
        row = {
            "weights, millions": model.parameters / 1e6,
            "in feed-forward [%]": 2 / 3 * (1 - embedding / model.parameters),
            "FLOPs in attention [%]": flops["attention"] / sum(flops.values()),
            "adds and norms, over matmuls [%]": tax / arithmetic,
        }
        source = f"modelled, with an embedding of {_VOCABULARY:,} rows and no output layer"
        yield views.table({"": row}, source=source)
        need, largest = sum(memory.values()), max(memory, key=memory.__getitem__)
        fits = need <= gpu.memory
        verdict = f"A training step needs {pretty(need, 'B')}, most of all for {largest}."
        room = f"The {gpu.name} has {pretty(gpu.memory, 'B')}{'' if fits else ': out of memory'}."
        yield note("info" if fits else "false", verdict, room)
        yield views.bars(memory, "Memory at the peak of a step, in fp32", "bytes [B]")

    return Panel(
        draw,
        width=Choice("width", _doubling(256, 8192), 1024),
        heads=Choice("heads", _doubling(1, 64), 16),
        depth=Choice("depth", [2, 6, 12, 24, 48, 96], 24),
        length=Choice("length", _doubling(128, 32_768), 512),
        batch=Choice("batch", _doubling(1, 128), 8),
        tiled=Choice("tiled attention", [False, True], False),
        checkpoint=Choice("checkpointing", [False, True], False),
    ).show()


def _batch_for(model: Callable[..., Any], example: Example, batch: int) -> torch.Tensor:
    """For a shape alone: tokens if the model starts with an embedding, or else its own type."""
    if isinstance(example, torch.Tensor):
        return example.new_empty(batch, *example.shape[1:], device="meta")
    parts = model.modules() if isinstance(model, torch.nn.Module) else []
    first = next((part for part in parts if list(part.parameters(recurse=False))), None)
    dtype = next(first.parameters()).dtype if first is not None else torch.float32
    if isinstance(first, torch.nn.Embedding):
        dtype = torch.int64
    return torch.empty(batch, *example, device="meta", dtype=dtype)


def energy(gpu: GPU | Hardware, blocks: Mapping[str, tuple[Callable[..., Any], Example]]) -> Panel:
    """Each block's energy on `gpu` or the KPU.

    A block is a model, and either an input whose first axis is the batch, or one example's shape.
    """
    machines: dict[str, Any] = {gpu.name: gpu, models.KPU_T256.name: models.KPU_T256}
    followed = {name: Followed(model) for name, (model, _) in blocks.items()}

    @lru_cache(maxsize=64)
    def analysed(version: Hashable, block: str, batch: int) -> Analysis:
        model = followed[block].now()
        return analyze(model, _batch_for(model, blocks[block][1], batch))

    def draw(block: str, machine: str, batch: int, fuse: bool) -> Iterator[View]:
        found = analysed(followed[block].version(), block, batch).on(machines[machine])
        found = found.fused() if fuse else found
        row = {
            "bound": found.bound,
            "latency [s]": found.latency_s,
            "energy [J]": found.energy_j,
            "static [J]": found.static_j,
            "memory [J]": found.memory_j,
            "compute [J]": found.compute_j,
            "for each example [J]": found.energy_j / batch,
            "EDP [J·s]": found.edp,
        }
        yield views.table({block: row})
        yield from unknown_operators(found)
        yield views.energy(found, by="kernel", top=20)

    return Panel(
        draw,
        block=Choice("block", list(blocks), next(iter(blocks))),
        machine=Choice("machine", list(machines), gpu.name),
        batch=Choice("batch", [4**power for power in range(8)], 1),
        fuse=Choice("fused", [False, True], False),
    ).show()


def amdahl(analysis: Analysis) -> Panel:
    """What the whole gains if one kind of operator is made faster."""
    whole = analysis.latency_s
    streaming = sum(op.latency_s for op in analysis.ops if op.bound != "compute")
    times = {name: cost.latency_s for name, cost in analysis.by_name().items()}
    times = dict(sorted(times.items(), key=lambda item: -item[1])) | {"all memory-bound": streaming}
    factors = [1, 1.25, 1.5, 2, 4, 8, 16, 64]

    def draw(part: str, faster: float) -> Iterator[View]:
        rest = whole - times[part]
        row = {
            "share of the time [%]": times[part] / whole,
            "gain for the whole [×]": whole / (rest + times[part] / faster),
            "at most [×]": whole / rest if rest > 1e-9 * whole else "no limit",
        }
        yield views.table({part: row})
        yield from unknown_operators(analysis)
        bars = {
            "before": {"the rest": rest, part: times[part]},
            "after": {"the rest": rest, part: times[part] / faster},
        }
        yield views.stacked_bars(bars, f"With {part} {faster:g} times as fast", "latency [s]")

    first = "mul" if "mul" in times else next(iter(times))
    return Panel(
        draw,
        part=Choice("operators", list(times), first),
        faster=Choice("times as fast", factors, 2),
    ).show()
