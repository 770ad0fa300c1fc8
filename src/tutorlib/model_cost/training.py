"""One step of training: run on stand-ins for its operators and its memory, or on a GPU."""

import copy
import gc
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tutorlib.measure import energy
from tutorlib.model_cost import memory
from tutorlib.model_cost.calls import tensors
from tutorlib.model_cost.capture import capturing
from tutorlib.model_cost.checkpointing import add_checkpoints
from tutorlib.model_cost.lifetimes import Block
from tutorlib.model_cost.log import Log
from tutorlib.model_cost.steps import Program, Step


@dataclass(frozen=True, kw_only=True, eq=False)
class Recipe:
    """What `analyze_step` was given. The last three are changes to try on the model."""

    model: nn.Module
    inputs: tuple[Any, ...]
    named: Mapping[str, Any]
    loss: Callable[[Any], Tensor] | None
    optimizer: Callable[..., torch.optim.Optimizer]
    autocast: torch.dtype | None
    dtype: torch.dtype | None = None
    batch: int | None = None
    checkpointing: bool = False

    @property
    def given_batch(self) -> int:
        """The first axis of the first input."""
        return next((len(x) for x in tensors((self.inputs, {**self.named})) if x.ndim), 1)

    def scalar(self, output: Any) -> Tensor:
        found = self.loss(output) if self.loss else getattr(output, "loss", output)
        if not isinstance(found, Tensor) or found.numel() != 1:
            got = (
                f"a tensor of {tuple(found.shape)}"
                if isinstance(found, Tensor)
                else type(found).__name__
            )
            raise ValueError(
                f"A step needs a loss of one number, and got {got}. Pass loss=, a function of the "
                "model's output; or give labels= to a model that finds its own."
            )
        if not found.requires_grad:
            raise ValueError("The loss depends on no weight that requires grad.")
        return found

    def mixed_precision(self) -> Any:
        if self.autocast is None:
            return torch.enable_grad()
        return torch.autocast("cuda", self.autocast)


def trained_weights(model: nn.Module) -> list[Tensor]:
    return [weight for weight in model.parameters() if weight.requires_grad]


@dataclass
class _Watcher:
    """Follows the backward pass, for two things that the lifetimes alone do not show."""

    log: Log
    remade: list[Block] = field(default_factory=list)
    last_sum: tuple[Step, Block] | None = None

    def __call__(self, step: Step, written: list[Block]) -> None:
        self.sum_in_place()
        if torch.is_grad_enabled() and torch._C._current_autograd_node():
            self.remade += written  # by a checkpoint, which runs forward again
            return
        for block in self.remade:
            block.kind = block.kind or (memory.SAVED if block.freed > len(self.log.steps) else "")
        self.remade.clear()
        self.last_sum = (step, written[0]) if step.name == "add" else None

    def sum_in_place(self) -> None:
        """Autograd adds to a gradient in place if no one else holds it, unless it is watched."""
        if self.last_sum:
            (step, total), now, self.last_sum = self.last_sum, len(self.log.steps), None
            terms = (self.log.lifetimes.blocks[number] for number, _ in step.reads)
            if total.born < now and any(t.freed == now and t.extent == total.extent for t in terms):
                total.born = now


def _label(log: Log, x: Tensor, kind: str, module: str) -> Block:
    block = log.lifetimes[x.untyped_storage()]
    block.kind, block.module = kind, module
    return block


def _adapted(recipe: Recipe, x: Tensor, *, batched: bool) -> Tensor:
    if batched and recipe.batch and x.ndim and len(x) == recipe.given_batch:
        x = x if isinstance(x, nn.Parameter) else x[: recipe.batch]
    if recipe.dtype and x.is_floating_point():
        return torch.empty_like(x, dtype=recipe.dtype, device="meta")
    return x


def _swap_in_twins(log: Log, model: nn.Module) -> dict[Tensor, str]:
    """Autograd must never meet a real weight. Returns each twin's module."""
    owners: dict[Tensor, str] = {}
    for module in model.modules():
        for held in (module._parameters, module._buffers):
            for name, x in held.items():
                if x is not None and (twin := log.stand_ins.twin(x)).is_meta:
                    held[name] = twin  # type: ignore[assignment]
                    owners.setdefault(twin, log.modules.name_of(module))
                    _label(log, twin, memory.WEIGHTS, owners[twin])
    return owners


def _update(log: Log, recipe: Recipe, owners: dict[Tensor, str]) -> None:
    for weight in trained_weights(recipe.model):
        if weight.grad is not None:
            _label(log, weight.grad, memory.GRADIENTS, owners[weight])
    optimizer = recipe.optimizer(trained_weights(recipe.model))
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise TypeError(f"optimizer must make an Optimizer, and made {optimizer!r:.60}.")
    with log.rehearsal():  # the first step makes the state, which later ones find there
        optimizer.step()
    for weight, state in optimizer.state.items():
        for x in (x for x in tensors(state) if x.is_meta):
            _label(log, x, memory.STATE, owners.get(weight, "")).born = 0
    optimizer.step()
    optimizer.zero_grad()


def _one_step(recipe: Recipe, log: Log) -> None:
    model, stand_ins = recipe.model, log.stand_ins
    stand_ins.adapt = partial(_adapted, recipe, batched=True)
    inputs = [stand_ins.copied(x) for x in recipe.inputs]
    named = {name: stand_ins.copied(x) for name, x in recipe.named.items()}
    stand_ins.adapt = partial(_adapted, recipe, batched=False)
    owners = _swap_in_twins(log, model)
    if recipe.checkpointing:
        add_checkpoints(model)

    with recipe.mixed_precision():
        output = model(*inputs, **named)
        log.phase, stand_ins.adapt = "loss", partial(_adapted, recipe, batched=True)  # for labels
        loss = recipe.scalar(output)
    del output
    for block in log.lifetimes.alive():
        block.kind = block.kind or memory.SAVED

    log.phase, log.on_step = "backward", (watcher := _Watcher(log))
    torch.autograd.backward(loss)
    watcher.sum_in_place()
    log.phase, log.on_step = "optimizer", lambda *_: None
    _update(log, recipe, owners)


def capture_step(recipe: Recipe) -> tuple[Program, memory.Memory]:
    blocks: list[Block] = []

    def run(log: Log) -> None:
        _one_step(recipe, log)
        blocks.extend(map(copy.copy, log.lifetimes.blocks))  # as they are before all is freed

    was_collecting = gc.isenabled()
    gc.disable()  # or a tensor in a cycle of references would be freed at a random step
    try:
        program = capturing(recipe.model, run, training=True)
    finally:
        if was_collecting:
            gc.enable()
    return program, memory.Memory(program.steps, blocks)


@dataclass(frozen=True, kw_only=True)
class MeasuredStep(energy.Steady):
    """`peak_bytes` is `torch.cuda.max_memory_allocated`, less what was there for other ends."""

    peak_bytes: int


def measure_step(recipe: Recipe, seconds: float = 2.0) -> MeasuredStep:
    """Trains a copy of the model, eagerly, on the current GPU."""
    before = torch.cuda.memory_allocated()
    model, inputs, named = copy.deepcopy((recipe.model, recipe.inputs, recipe.named))
    model.zero_grad()
    optimizer, marks = recipe.optimizer(trained_weights(model)), []

    def step() -> None:
        with recipe.mixed_precision():
            loss = recipe.scalar(model(*inputs, **named))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        marks.append(torch.cuda.Event(enable_timing=True))
        marks[-1].record()
        marks[max(len(marks) - 3, 0)].synchronize()  # Python may run ahead, but not far

    step()  # which makes the optimizer's state
    torch.cuda.reset_peak_memory_stats()
    step()
    peak = torch.cuda.max_memory_allocated() - before
    watts, why_not = energy.power(step, seconds)
    for _ in range(3):
        step()
    torch.cuda.synchronize()
    taken = statistics.median(
        a.elapsed_time(b) / 1e3 for a, b in zip(marks, marks[1:], strict=False)
    )
    return MeasuredStep(torch.cuda.get_device_name(), taken, watts, why_not, peak_bytes=peak)
