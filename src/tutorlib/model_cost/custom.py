"""The costs of custom operators, and of Triton and CUDA kernels: the course's own, and a user's."""

import inspect
import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from tutorlib.model_cost import rules, training_rules  # noqa: F401, as it adds to the rules
from tutorlib.model_cost.calls import Call, Counted, Touched, nbytes, whole
from tutorlib.model_cost.steps import MATMUL_KINDS, UNKNOWN, Step
from tutorlib.models.accelerators import family_of
from tutorlib.runtime.launches import python_function, tensors_in
from tutorlib.runtime.precision import precision_of

Amount = float | Callable[..., float]
KINDS = "elementwise", "reduction", "norm", "softmax", *MATMUL_KINDS


@dataclass(frozen=True)
class _Cost:
    flops: Amount
    bytes: Amount | None
    like: str


_costs: dict[str, _Cost] = {}


def _name_of(target: Any) -> str:
    if fn := python_function(target):
        return f"{fn.__module__}.{fn.__name__}"
    if isinstance(target, torch.library.CustomOpDef):
        return str(target._qualname)
    if isinstance(packet := getattr(target, "overloadpacket", target), torch._ops.OpOverloadPacket):
        return str(packet._qualified_op_name)
    if isinstance(target, str):
        return target
    raise TypeError(
        "set_cost takes a custom operator, a Triton kernel, or a name as it stands in unknown_ops; "
        f"got {target!r:.60}."
    )


def set_cost(
    target: Any, /, *, flops: Amount, bytes: Amount | None = None, like: str = "elementwise"
) -> None:
    """Tell `analyze` what one call of a custom operator, or one launch of a kernel, costs.

    `flops` and `bytes` are numbers, or functions that take some of its arguments, by their names.
    Without `bytes`, each of its tensors moves once. It runs at the speed of kernels of the kind
    `like`: "elementwise", "reduction", "norm", "softmax", "matmul", "convolution" or "attention".
    """
    if like not in KINDS:
        raise ValueError(f"like must be one of {', '.join(KINDS)}; got {like!r}")
    name = _name_of(target)
    for what, amount in (("flops", flops), ("bytes", bytes or 0)):
        if not callable(amount):
            _evaluated(amount, what, name, {})
    _costs[name] = _Cost(flops, bytes, like)


def _evaluated(amount: Amount, what: str, name: str, given: dict[str, Any]) -> int:
    if callable(amount):
        wanted = inspect.signature(amount).parameters
        if missing := [each for each in wanted if each not in given]:
            raise TypeError(
                f"The {what} of {name} ask for `{missing[0]}`, but it has only {', '.join(given)}."
            )
        amount = amount(**{each: given[each] for each in wanted})
    if not isinstance(amount, numbers.Real) or not 0 <= amount < math.inf:
        raise ValueError(f"The {what} of {name} must be a number from 0 up; got {amount!r:.60}.")
    return round(amount)


def _counted(
    name: str, cost: _Cost, given: dict[str, Any], reads: Touched, writes: Touched
) -> Counted:
    if cost.bytes is not None:  # shared out among the tensors, by their sizes
        once = sum(n for _, n in reads + writes)
        share = _evaluated(cost.bytes, "bytes", name, given) / max(once, 1)
        reads, writes = ([(x, round(n * share)) for x, n in each] for each in (reads, writes))
    flops = _evaluated(cost.flops, "flops", name, given)
    floats = [x for x, _ in reads if x.is_floating_point()]
    if cost.like not in MATMUL_KINDS or not floats:
        return Step(name, cost.like, flops=flops), reads, writes
    precision = precision_of(floats[0])
    step = Step(name, cost.like, "matmul", flops, precision, family_of(precision), fuses=False)
    return step, reads, writes


def count(call: Call) -> list[Counted]:
    """By a cost that was set for the operator, or else by the rules."""
    name = call.op.name().split(".")[0]
    if cost := _costs.get(name) or _costs.get(call.name):
        return [_counted(name, cost, call.given, whole(call.inputs), whole(call.results))]
    return rules.count(call)


def count_launch(kernel: Any, arguments: dict[str, Any]) -> Counted:
    """Which tensors it writes is not known, so each moves once, and counts as changed."""
    given = [*tensors_in([*arguments.values()])]
    name, reads, writes = kernel.__name__, whole(given), [(x, 0) for x in given]
    in_full = _name_of(kernel) if python_function(kernel) else name
    if in_full.startswith("tutorlib.kernels."):
        bare = {key: next(tensors_in(value), value) for key, value in arguments.items()}
        return _counted(name, _OF_THE_COURSE[name], bare, reads, writes)
    if cost := _costs.get(in_full) or _costs.get(name):
        return _counted(name, cost, arguments, reads, writes)
    return Step(name, UNKNOWN), reads, writes


def _of_attention(matmuls: float) -> _Cost:
    def flops(q: torch.Tensor, keys: int, CAUSAL: bool) -> float:
        queries = q.shape[2]
        seen = min(queries, keys)  # the last query sees every key
        scores = seen * (keys - seen / 2) if CAUSAL else queries * keys
        return matmuls * 2 * q.numel() / queries * scores

    return _Cost(flops, None, "attention")


def _bytes_of_decoding(q: torch.Tensor, k: torch.Tensor, means: torch.Tensor, keys: int) -> int:
    """A pool of pages may hold more than the table names."""
    batch, kv_heads, _, head_dim = q.shape
    return nbytes(q) + 2 * batch * kv_heads * keys * head_dim * k.itemsize + nbytes(means)


def _streams(flops: Amount = 0) -> _Cost:
    return _Cost(flops, None, "elementwise")


# Those that are bound by memory run at the speed of a copy, and so count as element-wise.
_OF_THE_COURSE = {
    "transpose_kernel": _streams(),
    "copy_kernel": _streams(),
    "softmax_kernel": _streams(lambda out_ptr: 5 * out_ptr.numel()),
    "softmax_parts_kernel": _streams(lambda x_ptr: 3 * x_ptr.numel()),
    "softmax_gradient_kernel": _streams(lambda p_ptr: 4 * p_ptr.numel()),
    "gradient_parts_kernel": _streams(lambda p_ptr: 2 * p_ptr.numel()),
    "add_layer_norm_kernel": _streams(lambda out_ptr: 8 * out_ptr.numel()),
    "add_parts_kernel": _streams(lambda parts: parts.numel()),
    "merge_kernel": _streams(lambda means: 2 * means.numel()),
    "matmul_kernel": _Cost(lambda a, n: 2 * a.numel() * n, None, "matmul"),
    "widened_matmul_kernel": _Cost(
        lambda a, n: 2 * a.numel() * n, lambda a, b, c: sum(map(nbytes, (a, b, c))), "matmul"
    ),
    "packed_matmul_kernel": _Cost(lambda x, words: 2 * x.numel() * len(words), None, "matmul"),
    "attention_kernel": _of_attention(2),
    "query_gradient_kernel": _of_attention(3),
    "key_gradient_kernel": _of_attention(4),
    "split_kernel": _Cost(lambda q, keys: 4 * q.numel() * keys, _bytes_of_decoding, "matmul"),
    "summarise_kernel": _Cost(lambda k: 2 * k.numel() * k.shape[3], None, "attention"),
    "linear_kernel": _Cost(
        lambda q, CAUSAL, CHUNK: 2 * q.numel() * (q.shape[3] + CAUSAL * (q.shape[3] + 2 * CHUNK)),
        None,
        "attention",
    ),
}
