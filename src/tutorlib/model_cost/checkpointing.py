"""Checkpoints a model that did not ask for it. `Modules` puts it back afterwards."""

import math
from functools import partial

from torch import nn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

from tutorlib.model_cost.errors import CannotAnalyze


def _stacks(module: nn.Module) -> list[nn.Module]:
    """The outermost lists of layers."""
    if isinstance(module, nn.ModuleList | nn.Sequential) and len(module) > 1:
        return [module]
    return [stack for child in module.children() for stack in _stacks(child)]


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
            runs = math.isqrt(len(stack)) + 1
            stack.forward = partial(checkpoint_sequential, stack, runs, use_reentrant=False)  # type: ignore[method-assign]
