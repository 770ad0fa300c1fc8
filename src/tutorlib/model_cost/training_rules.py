"""The cost rules of backward passes and of optimizers.

A backward operator that only streams its tensors needs none: it takes its forward operator's.
"""

from collections.abc import Iterator
from dataclasses import replace

from tutorlib.model_cost.calls import Call, Counted, changed_by, tensors, whole
from tutorlib.model_cost.rules import (
    channel_blocks,
    channel_variant,
    convolution_step,
    norm_variant,
    rule,
    softmax_variant,
)
from tutorlib.model_cost.steps import Step
from tutorlib.models.accelerators import PRECISIONS
from tutorlib.models.units import ceil_div

# What one launch of a `_foreach` or fused kernel takes, in ATen/native/cuda/MultiTensorApply.cuh.
_ELEMENTS_A_BLOCK, _BLOCKS_A_LAUNCH = 65_536, 320
_TENSORS_A_LAUNCH = 110, 64, 48, 36, 30  # by the number of lists
_UPDATE_FLOPS = {"adam": 12, "adamw": 14, "sgd": 4, "adagrad": 6}  # for a weight


def backward_variant(forward: str) -> str:
    """The pass comes before any detail but the precision, and so is the last to be given up."""
    parts = [part for part in forward.split(", ") if part]
    parts.insert(sum(part in PRECISIONS for part in parts), "backward")
    return ", ".join(parts)


@rule("convolution_backward")
def _convolution(call: Call) -> Iterator[Counted]:
    incoming, x, weight = call.inputs
    wanted, found = call.given["output_mask"], iter(call.results)
    forward = convolution_step(call, x, weight, incoming)
    for is_wanted, part, other in ((wanted[0], "input", weight), (wanted[1], "weight", x)):
        if is_wanted:
            name, variant = f"convolution backward, {part}", f"{forward.variant}, {part} gradient"
            step = replace(forward, name=name, variant=variant)
            yield step, whole(incoming, other), whole(next(found))
    if wanted[2]:
        step = call.step("reduction", flops=incoming.numel(), name="sum", variant="across rows")
        yield step, whole(incoming), whole(call.results[-1])


@rule("layer_norm_backward batch_norm_backward group_norm_backward")
def _norm(call: Call) -> Iterator[Counted]:
    """One pass adds up what the whole row or channel shares, and another finds the result."""
    incoming, x = call.inputs[:2]
    if "layer" in call.name:
        step = call.step("norm", variant=backward_variant(norm_variant(call)))
    else:
        variant = backward_variant(channel_variant(x))
        step = call.step("batch norm", variant=variant, blocks=channel_blocks(call))
    yield replace(step, flops=3 * x.numel()), whole(incoming, x), []
    yield replace(step, flops=6 * x.numel(), joined=True), whole(call.inputs), whole(call.results)


@rule("softmax_backward_data log_softmax_backward_data")
def _softmax(call: Call) -> Iterator[Counted]:
    name = call.name.removesuffix("_data")
    step, reads, writes = call.plain("softmax", flops=4 * call.inputs[0].numel(), name=name)
    if name == "softmax_backward":  # a GPU first multiplies its two inputs, into a tensor apart
        step = replace(step, scratch=call.results[0].nbytes)
        yield replace(step, name="mul", kind="elementwise", flops=step.elements), reads, writes
    yield replace(step, variant=backward_variant(softmax_variant(call))), reads, writes


@rule("nll_loss_backward nll_loss2d_backward embedding_dense_backward")
@rule("select_backward slice_backward diagonal_backward unfold_backward")
def _into_zeros(call: Call) -> Iterator[Counted]:
    """Only the elements that the forward pass picked get a gradient."""
    incoming, out = call.inputs[0], call.results[0]
    picks = [x for x in call.inputs[1:] if not x.is_floating_point()]
    changed = min(max(x.numel() for x in (incoming, *picks)), out.numel()) * out.itemsize
    yield call.step("elementwise", name="zeros"), [], whole(out)
    yield call.step("strided"), whole(incoming, picks), [(out, changed)]


@rule("foreach " + " ".join(_UPDATE_FLOPS))
def _on_lists(call: Call) -> Iterator[Counted]:
    """A step for each weight, with all of them in a few launches."""
    lists = [each for each in call.given.values() if isinstance(each, list) and tensors(each)]
    changed = {id(x) for x in changed_by(call.op, call.given)}
    changed -= {id(x) for x in call.given.get("grads", [])}  # but for a scaler, they are only read
    fused, count = call.name in _UPDATE_FLOPS, len(lists[0])
    blocks = sum(ceil_div(x.numel(), _ELEMENTS_A_BLOCK) for x in lists[0])
    launches = max(
        ceil_div(blocks, _BLOCKS_A_LAUNCH),
        ceil_div(count, _TENSORS_A_LAUNCH[min(len(lists), 5) - 1]),
    )
    for place, own in enumerate(zip(*lists, strict=True)):
        step = Step(
            f"fused {call.name}" if fused else call.name,
            "elementwise",
            flops=_UPDATE_FLOPS.get(call.name, 1) * own[0].numel(),
            variant="fused optimizer" if fused else "foreach",
            launches=launches,
            blocks=blocks,
            joined=place > 0,
        )
        written = [x for x in own if id(x) in changed] if changed else call.results[place]
        overwritten = call.name in ("foreach_copy", "foreach_zero")
        yield step, whole(own[overwritten:]), whole(written)
