"""`analyze_step`: whether a step of training fits, where it goes, and what to change."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from tutorlib.model_cost import memory
from tutorlib.model_cost.analysis import Analysis, on_its_gpu, priced
from tutorlib.model_cost.fitting import hardware
from tutorlib.model_cost.modules import require_weights
from tutorlib.model_cost.pricing import Op
from tutorlib.model_cost.remedies import Remedy, find_remedies
from tutorlib.model_cost.training import Recipe, capture_step, measure_step, trained_weights
from tutorlib.models import GPU, Hardware
from tutorlib.models.units import GIB, require_at_least

# For the CUDA context, the libraries' workspaces, and what the driver keeps.
MARGIN = 3 * GIB // 2
_CHANGES = "autocast", "optimizer", "dtype", "batch", "checkpointing"
_HALVES = torch.bfloat16, torch.float16


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class StepAnalysis(Analysis):
    """An `Analysis` of a whole step, with its memory. Fusing changes only its time and energy."""

    recipe: Recipe = field(repr=False)
    held: memory.Memory = field(repr=False)

    @property
    def memory(self) -> dict[str, int]:
        """The bytes of each kind, at the peak."""
        return self.held.by_kind()

    @property
    def peak_bytes(self) -> int:
        return sum(self.memory.values())

    @property
    def eager_ops(self) -> list[Op]:
        """The operators in the order for which the memory was counted."""
        return (self.unfused() if self.is_fused else self).ops

    @property
    def peak_op(self) -> Op:
        """The operator that is running at the peak."""
        return self.eager_ops[self.held.peak]

    @property
    def room(self) -> float:
        """The card's bytes, less the margin."""
        return self.hardware.memory - MARGIN

    @property
    def fits(self) -> bool:
        return self.peak_bytes <= self.room

    def memory_by_module(self, depth: int = 1) -> dict[str, dict[str, int]]:
        require_at_least(0, depth=depth)
        return self.held.by_module(depth)

    def changed(self, **changes: Any) -> "StepAnalysis":
        """Analyse it again with another `autocast` or `optimizer`, a `dtype` for the weights and
        inputs, a smaller `batch`, or `checkpointing`. The model itself stays as it is."""
        if unknown := changes.keys() - _CHANGES:
            raise TypeError(f"changed takes {', '.join(_CHANGES)}; got {min(unknown)}.")
        return _analysed(replace(self.recipe, **changes), self.hardware)

    @cached_property
    def remedies(self) -> list[Remedy]:
        """What might make it fit, if it does not. They are analysed when this is first read."""
        return [] if self.fits else find_remedies(self)

    def _overview(self, *, chart: bool) -> Any:
        from tutorlib.views.steps import overview

        return overview(self, chart=chart)


def _check(recipe: Recipe) -> None:
    model, optimizer, batch = recipe.model, recipe.optimizer, recipe.batch
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"analyze_step takes a module first, to find its weights; got {model!r:.60}."
        )
    for module in model.modules():
        require_weights(module)
    if not trained_weights(model):
        raise ValueError(
            "The model has no weight that requires grad, so there is nothing to train."
        )
    if not callable(optimizer):
        raise TypeError(
            "optimizer is a class, or a function of the weights, such as "
            f"partial(torch.optim.AdamW, fused=True); got {optimizer!r:.40}."
        )
    if recipe.loss is not None and not callable(recipe.loss):
        raise TypeError(f"loss is a function of the model's output; got {recipe.loss!r:.60}.")
    if recipe.autocast not in (None, *_HALVES):
        raise ValueError(
            f"autocast is torch.bfloat16, torch.float16 or None; got {recipe.autocast!r}."
        )
    if recipe.dtype not in (None, torch.float32, *_HALVES):
        raise ValueError(
            f"dtype is torch.float32, bfloat16, float16 or None; got {recipe.dtype!r}."
        )
    if batch is not None and batch not in range(1, recipe.given_batch + 1):
        raise ValueError(
            f"batch must be from 1 to the inputs' {recipe.given_batch}; got {batch!r}."
        )


def _analysed(recipe: Recipe, machine: Hardware) -> StepAnalysis:
    _check(recipe)
    program, held = capture_step(recipe)
    parts = priced(program, machine, is_fused=False)
    return StepAnalysis(**parts, recipe=recipe, held=held)


def analyze_step(
    model: nn.Module,
    /,
    *inputs: Any,
    loss: Callable[[Any], Tensor] | None = None,
    optimizer: Callable[..., torch.optim.Optimizer] = torch.optim.AdamW,
    autocast: torch.dtype | None = None,
    gpu: str | GPU | Hardware = "H100",
    measure: bool = False,
    **named: Any,
) -> StepAnalysis:
    """The time, energy and memory of one step of training, once the optimizer's state exists.

    The step is `loss(model(*inputs, **named))`, under `autocast` if that is a dtype, and then the
    backward pass, `optimizer.step()` and `zero_grad()`. With no `loss`, it is the output's `.loss`,
    or the output itself. `optimizer` is called with the weights.

    Nothing is computed or allocated. With `measure`, a copy is also trained on the model's GPU.
    """
    recipe = Recipe(
        model=model, inputs=inputs, named=named, loss=loss, optimizer=optimizer, autocast=autocast
    )
    found = _analysed(recipe, hardware(gpu))
    if not measure:
        return found
    with on_its_gpu(model, inputs, named):
        return replace(found, measured=measure_step(recipe))
