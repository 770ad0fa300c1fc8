"""Operators that a GPU runs whole, forward and backward, with what each keeps between the two."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from tutorlib.model_cost import rules
from tutorlib.model_cost.calls import Call, tensors, whole
from tutorlib.model_cost.log import Log
from tutorlib.model_cost.training_rules import backward_variant

_ATTENTION = "scaled_dot_product_attention"
# cuDNN's reserve for a recurrent layer, in hidden states for each token: about one for each gate.
_RESERVED_STATES = {"lstm": 5, "gru": 4, "rnn_tanh": 1, "rnn_relu": 1}


def _results(log: Log, op: Any, given: dict[str, Any]) -> Any:
    """Empty, and laid out as a GPU's are. Running it here also checks its arguments."""
    with log.stand_ins.aside():
        if op.overloadpacket.__name__ == _ATTENTION:
            op(**given)
            q, v = given["query"], given["value"]
            batch, heads, length, _ = q.shape
            by_token = q.new_empty(batch, length, heads, v.shape[3]).transpose(1, 2)
            shapes = q if q.itemsize == 2 and q.shape == by_token.shape else by_token
        else:
            shapes = op(**log.with_lengths_on_the_host(given))
        shapes = tree_map_only(Tensor, torch.empty_like, shapes)

    def allocate(x: Tensor) -> Tensor:  # an operator that saw `x` would count it as an input
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")

    results = tree_map_only(Tensor, allocate, shapes)
    log.stand_ins.forget_values(tensors(results))
    return results


def _kept(call: Call) -> list[Tensor]:
    """What the backward pass needs besides the inputs."""
    x, out = call.inputs[0], call.results[0]
    if call.name == _ATTENTION:  # and each query's log-sum-exp
        return [out, x.new_empty(x.shape[:3], dtype=torch.float32)]
    if call.name == "rms_norm":
        return [x.new_empty(x.shape[:-1], dtype=torch.float32)]
    states = _RESERVED_STATES[call.name] * call.given["num_layers"]
    return [out, out.new_empty(states, *out.shape)]


def _attention_scratch(q: Tensor, k: Tensor) -> int:
    """dQ is summed in fp32, and each of a group of heads first gets a dK and a dV of its own."""
    group = q.shape[1] // k.shape[1]
    return 4 * q.numel() + (2 * group * k.nbytes if group > 1 else 0)


@dataclass(frozen=True)
class _Layout:
    """An operator's arguments with None for each tensor. Autograd alone may hold those."""

    op: Any
    leaves: list[Any]
    places: list[int]
    spec: Any
    share: float

    def filled(self, inputs: tuple[Tensor, ...]) -> dict[str, Any]:
        found = dict(zip(self.places, inputs, strict=True))
        return dict(
            tree_unflatten([found.get(*each) for each in enumerate(self.leaves)], self.spec)
        )


class _Whole(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, log: Log, layout: _Layout, *inputs: Tensor) -> Any:
        given = layout.filled(inputs)
        results = _results(log, layout.op, given)
        call = Call(layout.op, given, tensors(results))
        ctx.save_for_backward(*inputs, *_kept(call))
        ctx.log, ctx.name, ctx.steps = log, call.name, []
        for step, reads, writes in rules.count(call):
            ctx.steps.append(replace(step, flops=round(step.flops * layout.share)))
            log.add(ctx.steps[-1], reads, writes)
        return results

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        saved, wanted = ctx.saved_tensors, ctx.needs_input_grad[2:]
        found = [torch.empty_like(x) if w else None for x, w in zip(saved, wanted, strict=False)]
        main = [step for step in ctx.steps if step.role == "matmul"] or ctx.steps[-1:]
        if not main:  # its tensors are empty
            return None, None, *found
        attends = ctx.name == _ATTENTION  # five matmuls for two
        step = replace(
            main[0],
            name=f"{'attention' if attends else ctx.name} backward",
            flops=round((2.5 if attends else 2) * sum(step.flops for step in main)),
            variant=backward_variant(main[0].variant),
            scratch=_attention_scratch(*saved[:2]) if attends else 0,
        )
        ctx.log.add(step, whole(saved, incoming), whole(found))
        return None, None, *found


def run_whole(log: Log, op: Any, given: dict[str, Any], share: float = 1.0) -> Any:
    """`share` is the part of its arithmetic that is not skipped."""
    leaves, spec = tree_flatten(tree_map_only(Tensor, log.stand_ins.twin, given))
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
    others = [None if isinstance(leaf, Tensor) else leaf for leaf in leaves]
    return _Whole.apply(log, _Layout(op, others, places, spec, share), *tensors(leaves))
