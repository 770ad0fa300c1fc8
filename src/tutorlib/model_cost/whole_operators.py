"""Operators that a GPU runs whole, forward and backward, with what each keeps between the two."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from tutorlib.model_cost import rules
from tutorlib.model_cost.calls import Call, tensors, whole
from tutorlib.model_cost.log import Log

_ATTENTION = "scaled_dot_product_attention"
# cuDNN's reserve for a recurrent layer, in hidden states for each token: about one for each gate.
_RESERVED_STATES = {"lstm": 5, "gru": 4, "rnn_tanh": 1, "rnn_relu": 1}


def _results(log: Log, op: Any, given: dict[str, Any]) -> Any:
    """Empty, and laid out as a GPU's are. Running it here also checks its arguments."""
    with log.stand_ins.aside():
        if op.overloadpacket.__name__ == _ATTENTION:
            op(**given)
            q, v = given["query"], given["value"]
            shapes = q if q.shape[3] == v.shape[3] else q.new_empty(*q.shape[:3], v.shape[3])
        else:
            shapes = op(**log.with_lengths_on_the_host(given))
    results = tree_map_only(Tensor, torch.empty_like, shapes)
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
        attends = ctx.name == _ATTENTION  # five matmuls for two, and dQ is summed in fp32
        step = replace(
            main[0],
            name=f"{'attention' if attends else ctx.name} backward",
            flops=round((2.5 if attends else 2) * sum(step.flops for step in main)),
            variant=f"{main[0].variant}, backward".lstrip(", "),
            scratch=4 * saved[0].numel() if attends and saved[0].itemsize == 2 else 0,
        )
        ctx.log.add(step, whole(saved, incoming), whole(found))
        return None, None, *found


def run_whole(log: Log, op: Any, given: dict[str, Any], share: float = 1.0) -> Any:
    """`share` is the part of its arithmetic that is not skipped."""
    leaves, spec = tree_flatten(tree_map_only(Tensor, log.stand_ins.twin, given))
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
    others = [None if isinstance(leaf, Tensor) else leaf for leaf in leaves]
    return _Whole.apply(log, _Layout(op, others, places, spec, share), *tensors(leaves))
