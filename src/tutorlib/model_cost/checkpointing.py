"""Checkpoints a model that did not ask for it. `Modules` puts it back afterwards."""

import math
from functools import partial

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from tutorlib.model_cost.errors import CannotAnalyze


def _stacks(module: nn.Module) -> list[nn.Module]:
    """The outermost lists of layers."""
    if isinstance(module, nn.ModuleList | nn.Sequential) and len(module) > 1:
        return [module]
    return [stack for child in module.children() for stack in _stacks(child)]


def _runs(layers: nn.Sequential) -> list[nn.Sequential]:
    """About as many as each has layers. None starts in place, since its input is needed again."""
    runs = [nn.Sequential()]
    for layer in layers:
        if len(runs[-1]) > math.isqrt(len(layers)) and not getattr(layer, "inplace", False):
            runs.append(nn.Sequential())
        runs[-1].append(layer)
    return runs


def _through(runs: list[nn.Sequential], x: Tensor) -> Tensor:
    for run in runs:
        x = checkpoint(run.forward, x, use_reentrant=False)
    return x


def add_checkpoints(model: nn.Module) -> None:
    """The model's own way, if it has transformers' switch. Otherwise, round each of its blocks."""
    if getattr(model, "supports_gradient_checkpointing", False):
        names = "activation_checkpointing_enable", "gradient_checkpointing_enable"  # new and old
        next(getattr(model, name) for name in names if hasattr(model, name))()
        return
    if not (stacks := _stacks(model)):
        raise CannotAnalyze(
            "The model has no ModuleList or Sequential of blocks to put checkpoints round. Call "
            "torch.utils.checkpoint in its forward method, and analyse it again."
        )
    for stack in stacks:
        blocks = [layer for layer in stack.children() if any(True for _ in layer.children())]
        for block in blocks:
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)
        if not blocks and isinstance(stack, nn.Sequential):  # a single layer has nothing to drop
            stack.forward = partial(_through, _runs(stack))  # type: ignore[method-assign]
