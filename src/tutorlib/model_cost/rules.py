"""The cost rules: each operator's kind, its FLOPs, and the bytes of each tensor that it touches."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from tutorlib.model_cost.calls import Call, Counted, is_channels_last, nbytes, whole
from tutorlib.model_cost.steps import UNKNOWN, Step
from tutorlib.models.accelerators import family_of
from tutorlib.models.units import MIB
from tutorlib.runtime.precision import precision_of

Rule = Callable[[Call], Iterator[Counted]]
RECURRENT = "lstm", "gru", "rnn_tanh", "rnn_relu"
_RULES: dict[str, Rule] = {}
_FREE = {"unsafe_view", "lift_fresh_copy", "resize", "assert_async", "assert_tensor_metadata"}
_FREE |= {"unsafe_split", "unsafe_split_with_sizes"}
_FREE |= {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_LONGEST_KEPT_ROW = 12_288  # as fp32, a block's 48 KiB of shared memory
_MOST_STAGED = 132 * MIB  # by a sum across rows: a MiB for each of an H100's SMs
# FLOPs an element, where it is far from one. They count exp and its like as one each.
_FLOPS = {"gelu": 8, "silu": 4, "sigmoid": 3, "softplus": 3, "mish": 5, "hardswish": 4, "elu": 3}


def rule(names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def _rule_for(name: str) -> Rule | None:
    if name.startswith("foreach_"):
        return _RULES["foreach"]
    forward = _RULES.get(name.removesuffix("_backward"))
    streams = forward in (_pointwise, _move, _pool, _reduction)
    return _RULES.get(name) or (forward if streams else None)


def count(call: Call) -> list[Counted]:
    """No steps for a view or an allocation; one of kind "unknown" for an operator with no rule."""
    op = call.op
    if op.namespace != "aten":
        return [call.plain(UNKNOWN, name=op.name().split(".")[0])]
    if op.is_view or torch.Tag.inplace_view in op.tags or call.name in _FREE:
        return []
    if call.results and not any(x.numel() for x in call.results):
        return []
    if found := _rule_for(call.name):
        return [*found(call)]
    if torch.Tag.pointwise in op.tags:
        return [*_pointwise(call)]
    return [*_reduction(call)] if torch.Tag.reduction in op.tags else [call.plain(UNKNOWN)]


def _require_one_dtype(call: Call, a: Tensor, b: Tensor) -> None:
    """A GPU checks this, and the meta device does not."""
    if a.dtype != b.dtype:
        raise TypeError(f"{call.name} is given {a.dtype} and {b.dtype}, which must be the same.")


def _in_use(x: Tensor, other: Tensor, rows: int) -> tuple[Tensor, int]:
    """Of a stack of experts, only as many as `rows` can be routed to are read."""
    experts = x.ndim == 3 and other.ndim == 2
    return x, nbytes(x) * min(rows, len(x)) // len(x) if experts else nbytes(x)


def _alignment(*matrices: Tensor) -> str:
    """Unless every row is a multiple of 16 bytes, cuBLAS moves one number at a time, or a few."""
    a, b, out = (max(x.stride()[-2:], default=0) for x in matrices)
    if math.gcd(a, b, out) % 2:
        return ", odd rows" if out % 2 else ", odd rows, only read"
    return ", unaligned rows" if math.gcd(a, b, out) % 8 else ""


def _size(out: Tensor) -> str:
    """A small output has too few tiles for their loads to keep DRAM busy."""
    is_small = out.numel() <= 512 * 512 and all(side <= 1024 for side in out.shape)
    return ", small output" * is_small


@rule("mm addmm bmm baddbmm addbmm mv addmv dot vdot addmm_activation")
@rule("grouped_mm scaled_mm scaled_mm_v2 scaled_grouped_mm int_mm")
def _matmul(call: Call) -> Iterator[Counted]:
    a, b = call.inputs[-2:] if "add" in call.name else call.inputs[:2]
    if a.itemsize > 1:  # the kinds of fp8 may be mixed
        _require_one_dtype(call, a, b)
    flops = 2 * a.numel() * (b.shape[-1] if b.ndim > 1 else 1)
    precision = "fp8" if a.itemsize == 1 else precision_of(a, "matmul")  # int8 is as fast
    variant = family_of(precision)
    if variant == "fp16":
        variant += _alignment(a, b, call.results[0]) or _size(call.results[0])
    step, reads, writes = call.plain(
        "matmul", "matmul", flops, precision=precision, variant=variant
    )
    if "grouped" in call.name:
        reads[:2] = _in_use(a, b, b.shape[-1]), _in_use(b, a, len(a))
    yield step, reads, writes


def convolution_step(call: Call, x: Tensor, weight: Tensor, out: Tensor) -> Step:
    flops = 2 * (x if call.given["transposed"] else out).numel() * math.prod(weight.shape[1:])
    precision = precision_of(x, "convolution")
    shape = "1 × 1" if math.prod(weight.shape[2:]) == 1 else "window"
    shape = "few channels" if weight.shape[1] < 8 else shape
    variant = f"{family_of(precision)}, {shape}"
    depthwise = call.given["groups"] > 1 and weight.shape[1] == 1
    channels_last = is_channels_last(x) or is_channels_last(weight)
    variant += ", depthwise" * depthwise + ", channels last" * channels_last
    # The tensor cores take channels last, so cuDNN makes such copies. A plain matmul needs none.
    is_matmul = shape == "1 × 1" and x.shape[2:] == out.shape[2:] and call.name == "convolution"
    copies = precision != "fp32" and not (depthwise or channels_last or is_matmul)
    scratch = x.nbytes + weight.nbytes + out.nbytes if copies else 0
    return call.step(
        "convolution", "matmul", flops, precision=precision, variant=variant, scratch=scratch
    )


@rule("convolution")
def _convolution(call: Call) -> Iterator[Counted]:
    x, weight, *bias = call.inputs
    (out,) = call.results
    _require_one_dtype(call, x, weight)
    yield convolution_step(call, x, weight, out), whole(x, weight), whole(out)
    if bias:  # cuDNN leaves it to a kernel of its own
        step = call.step("strided", "pointwise", out.numel(), name="add bias")
        yield step, whole(out, bias), whole(out)


@rule(" ".join(RECURRENT))
def _recurrent(call: Call) -> Iterator[Counted]:
    """One call into cuDNN, taken as a matmul and a gate for each step in time of each layer."""
    given, x = call.given, call.inputs[0]
    weights = sum(weight.numel() for weight in given["params"] if weight.ndim == 2)
    packed = given.get("batch_sizes")
    length = x.shape[int(given["batch_first"])] if packed is None else len(packed)
    directions = 2 if given["bidirectional"] else 1
    launches = 2 * length * given["num_layers"] * directions
    flops, precision = 2 * math.prod(x.shape[:-1]) * weights, precision_of(x, "convolution")
    yield call.plain("matmul", "matmul", flops, precision=precision, launches=launches)


def is_fused_attention(q: Tensor, k: Tensor, *others: Tensor) -> bool:
    """Whether one of PyTorch's fused kernels takes these. If not, it writes attention out."""
    if q.ndim != 4 or any(x.stride(-1) != 1 for x in (q, k, *others)):
        return False
    return q.itemsize == 2 or (q.itemsize == 4 and q.shape[1] == k.shape[1])


@rule("scaled_dot_product_attention")
def _attention(call: Call) -> Iterator[Counted]:
    q, k, v, *mask = call.inputs
    queries, keys = q.shape[-2], k.shape[-2]
    precision = precision_of(q)
    visible = queries * keys
    if call.given["is_causal"]:
        visible -= min(queries, keys) * (2 * keys - min(queries, keys)) // 2  # above the diagonal
    scores = math.prod(q.shape[:-2]) * visible
    variant = family_of(precision) + ", dropout" * bool(call.given["dropout_p"])
    step = call.step("attention", "matmul", precision=precision, variant=variant)
    first = replace(step, name="attention scores", flops=2 * scores * q.shape[-1])
    yield first, whole(q, k), []
    softmax = Step("attention softmax", "attention", "row", 5 * scores, joined=True)
    yield softmax, whole(mask), []
    last = replace(step, name="attention values", flops=2 * scores * v.shape[-1], joined=True)
    yield last, whole(v), whole(call.results)


@rule("hardswish hardsigmoid hardtanh leaky_relu prelu_kernel floor_divide rsub masked_fill glu")
@rule("gelu mish softplus elu celu threshold tril triu dropout polar")
@rule("log_sigmoid log_sigmoid_forward")
def _pointwise(call: Call) -> Iterator[Counted]:
    flops = _FLOPS.get(call.name.removesuffix("_backward"), 1) * call.results[0].numel()
    out = call.results[0]
    kind, role = _layout(call.inputs, out), _pointwise_role(call.inputs, out)
    yield call.plain(kind, role, flops, variant="dropout" if call.name == "dropout" else "")


def _fastest_axis(x: Tensor) -> int:
    return min((axis for axis in range(x.ndim) if x.shape[axis] > 1), key=x.stride, default=0)


def _pointwise_role(inputs: list[Tensor], out: Tensor) -> str:
    """One that transposes needs other programs' results, and so cannot share their kernel."""
    whole_ones = (x for x in inputs if x.shape == out.shape and all(x.stride()))
    transposes = any(_fastest_axis(x) != _fastest_axis(out) for x in whole_ones)
    return "" if transposes else "pointwise"


def _layout(inputs: list[Tensor], out: Tensor) -> str:
    """PyTorch's loads are 16 bytes wide only on dense tensors of one shape and type."""

    def order(x: Tensor) -> Any:
        return [(size, step) for size, step in zip(x.shape, x.stride(), strict=True) if size > 1]

    dense = out.numel() == 1 + sum((size - 1) * step for size, step in order(out))
    large = [x for x in inputs if x.ndim]
    alike = all(order(x) == order(out) for x in large)
    return "elementwise" if dense and alike and len({x.dtype for x in large}) < 2 else "strided"


@rule("clone to_copy copy")
def _copy(call: Call) -> Iterator[Counted]:
    source, out = call.inputs[-1], call.results[0]
    narrows = (source.itemsize, out.itemsize) == (4, 2)  # the one cast that has wide loads
    kind = _layout([source] if narrows else [source, out], out)
    role = _pointwise_role([source], out) if source.numel() == out.numel() else ""
    name = "copy" if source.dtype == out.dtype else "cast"
    yield call.step(kind, role, name=name), whole(source), whole(out)


@rule("zeros ones full zeros_like ones_like full_like new_zeros new_ones new_full fill zero eye")
@rule("arange linspace scalar_tensor rand randn randint rand_like randn_like normal uniform")
@rule("bernoulli exponential")
def _fill(call: Call) -> Iterator[Counted]:
    yield call.step("elementwise"), [], whole(call.results)


@rule("local_scalar_dense equal")
def _read_back(call: Call) -> Iterator[Counted]:
    yield call.plain("movement", name="item")


@rule("cat stack repeat roll flip constant_pad_nd im2col col2im pixel_shuffle pixel_unshuffle")
@rule("reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d channel_shuffle")
@rule("upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_bilinear2d")
@rule("upsample_linear1d upsample_bicubic2d upsample_trilinear3d upsample_bilinear2d_aa")
@rule("pack_padded_sequence upsample_bicubic2d_aa grid_sampler_2d grid_sampler_3d masked_scatter")
def _move(call: Call) -> Iterator[Counted]:
    yield call.plain("movement" if all(x.is_contiguous() for x in call.inputs) else "strided")


@rule("embedding index index_select gather take")
def _gather(call: Call) -> Iterator[Counted]:
    table, *indices = call.inputs
    if any(index.is_floating_point() for index in indices):
        raise TypeError(f"{call.name} is given floating-point indices, which must be integers.")
    picked = min(nbytes(table), nbytes(call.results[0]))
    yield call.step("movement"), [(table, picked), *whole(indices)], whole(call.results)


@rule("index_put index_copy index_add scatter scatter_add scatter_reduce")
def _scatter(call: Call) -> Iterator[Counted]:
    target, *others = call.inputs
    if call.results[0] is not target:
        yield call.step("elementwise", name="copy"), whole(target), whole(call.results)
    changed = min(max(x.numel() for x in others), target.numel()) * target.element_size()
    yield call.step("movement"), whole(others), [(call.results[0], changed)]


@rule("layer_norm rms_norm")
def _row_norm(call: Call) -> Iterator[Counted]:
    x, out = call.inputs[0], call.results[0]
    if not x.is_contiguous():
        yield call.step("strided", _pointwise_role([x], out), name="copy"), whole(x), whole(out)
    reads = whole(x if x.is_contiguous() else out, call.inputs[1:])
    flops = (7 if call.name == "layer_norm" else 4) * x.numel()
    row = math.prod(call.given["normalized_shape"])
    yield call.step("norm", "row", flops, row=row, variant=norm_variant(call)), reads, whole(out)


def norm_variant(call: Call) -> str:
    """A block takes a row, however short that is."""
    return "short rows" if math.prod(call.given["normalized_shape"]) <= 256 else ""


def channel_variant(x: Tensor) -> str:
    return family_of(precision_of(x)) + ", channels last" * is_channels_last(x)


def channel_blocks(call: Call) -> int:
    """In training, a batch norm gives each channel one block, unless the channels are last."""
    x = call.given["input"]
    return x.shape[1] if "batch" in call.name and x.ndim > 2 and not is_channels_last(x) else 0


@rule("batch_norm batch_norm_legit batch_norm_legit_no_training group_norm")
def _channel_norm(call: Call) -> Iterator[Counted]:
    x, out = call.inputs[0], call.results[0]
    name, variant = call.name.split("_legit")[0], channel_variant(x)
    step = call.step("batch norm", "pointwise", 2 * x.numel(), name=name, variant=variant)
    if call.given.get("training", call.name == "group_norm"):
        step = replace(step, role="", variant=f"{variant}, training", blocks=channel_blocks(call))
        yield replace(step, name="statistics", flops=3 * x.numel()), whole(x), []
        step = replace(step, joined=True)
    yield step, whole(call.inputs), whole(out)


def _along_rows(call: Call) -> dict[str, Any]:
    x, dim = call.inputs[0], call.given.get("dim")
    last = x.ndim and dim in (-1, x.ndim - 1, [-1], [x.ndim - 1]) and x.stride(-1) == 1
    return {"role": "row", "row": x.shape[-1]} if last else {}


def softmax_variant(call: Call) -> str:
    """A row that is too long to stay on the chip is read more than once."""
    x = call.inputs[0]
    return "long rows" if x.ndim and x.shape[call.given["dim"]] > _LONGEST_KEPT_ROW else ""


@rule("softmax safe_softmax log_softmax")
def _softmax(call: Call) -> Iterator[Counted]:
    name, flops = call.name.removeprefix("safe_"), 5 * call.inputs[0].numel()
    variant = softmax_variant(call)
    yield call.plain("softmax", flops=flops, name=name, variant=variant, **_along_rows(call))


def _keeps_fastest_axis(call: Call) -> bool:
    x, dims = call.inputs[0], call.given.get("dim")
    reduced = [dims] if isinstance(dims, int) else dims or range(x.ndim)
    return all(dim % x.ndim != _fastest_axis(x) for dim in reduced)


@rule("cumsum cumprod logsumexp linalg_vector_norm var_mean std_mean argmax argmin all any")
@rule("searchsorted bucketize isin multinomial topk histc weight_norm_interface huber_loss")
@rule("mse_loss smooth_l1_loss binary_cross_entropy binary_cross_entropy_with_logits")
def _reduction(call: Call) -> Iterator[Counted]:
    x, outputs = call.inputs[0], call.results[0].numel()
    how = _along_rows(call)
    if outputs > 1 and x.ndim and _keeps_fastest_axis(call):
        # A long column is shared among blocks, whose sums are staged: ATen/native/cuda/Reduce.cuh.
        staged = min(8 * x.numel(), _MOST_STAGED) if x.numel() >= 1024 * outputs else 0
        how = {"variant": "across rows", "scratch": staged}
    yield call.plain("reduction", flops=x.numel(), **how)


@rule("sort")
def _sort(call: Call) -> Iterator[Counted]:
    """A short row is sorted on the chip. A long one takes a pass for each byte of its keys."""
    x = call.inputs[0]
    for _ in range(x.itemsize if x.ndim and x.shape[call.given["dim"]] > 4096 else 1):
        yield call.plain("movement", flops=x.numel())


@rule("nll_loss_forward nll_loss2d_forward")
def _picked_loss(call: Call) -> Iterator[Counted]:
    x, target, *_ = call.inputs
    reads = [(x, target.numel() * x.element_size()), *whole(target)]
    yield call.step("reduction", flops=target.numel(), name="nll_loss"), reads, whole(call.results)


@rule("max_pool2d_with_indices max_pool3d_with_indices avg_pool2d avg_pool3d")
@rule("adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d")
def _pool(call: Call) -> Iterator[Counted]:
    name = call.name.replace("_with_indices", "")
    variant = ""
    if name.endswith("backward"):
        variant = "backward" + ", channels last" * is_channels_last(call.results[0])
    yield call.plain("pooling", flops=call.inputs[0].numel(), name=name, variant=variant)
