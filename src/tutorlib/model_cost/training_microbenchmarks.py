"""The single operators that a step of training adds: backward passes, dropout and optimizers."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tutorlib.model_cost.microbenchmark import TYPES, Microbenchmark, Shape

_ALL_THREE = 0, 1, 2


def _batch_norm(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return F.batch_norm(x, None, None, scale, shift, training=True)


def _layer_norm(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return F.layer_norm(x, scale.shape, scale, shift)


def _scale_rows(x: Tensor) -> None:
    torch._foreach_mul_(x.unbind(), 1.0)


def _mix_rows(x: Tensor, y: Tensor) -> None:
    torch._foreach_lerp_(x.unbind(), y.unbind(), 0.1)


def _fused_adam(*rows: Tensor) -> None:
    *lists, steps = (x.unbind() for x in rows)
    how = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.01}
    torch.ops.aten._fused_adamw_(*lists, [], steps, **how, amsgrad=False, maximize=False)


def _in_both_layouts(bench: Microbenchmark) -> tuple[Microbenchmark, Microbenchmark]:
    def channels_last(*inputs: Tensor) -> Any:
        return bench.fn(*(x.permute(0, 3, 1, 2) if x.ndim == 4 else x for x in inputs))

    name = f"{bench.name}, channels last"
    shapes = [(s[0], *s[2:], s[1]) if len(s) == 4 else s for s in bench.shapes]
    return bench, replace(bench, name=name, fn=channels_last, shapes=shapes)


def _rows() -> Iterator[Microbenchmark]:
    log_softmax = partial(F.log_softmax, dim=-1)
    for rows, dtype in itertools.product((64, 4096, 65_536), TYPES):
        x, short, long = (rows, 1024), (rows * 8, 128), (rows // 32, 40_000)
        for shape in (x, short):
            shapes: list[Shape] = [shape, shape[1:], shape[1:]]
            yield Microbenchmark("layer_norm", _layer_norm, shapes, dtype, gradients=_ALL_THREE)
        for shape in (x, long):
            yield Microbenchmark("log_softmax", log_softmax, [shape], dtype, gradients=(0,))
        yield Microbenchmark("dropout", partial(F.dropout, p=0.1), [x], dtype)
        yield Microbenchmark("sum columns", partial(torch.sum, dim=0), [x], dtype)


def _images() -> Iterator[Microbenchmark]:
    pool = partial(F.max_pool2d, kernel_size=3, stride=2, padding=1)
    images = (2, 96, 16, 16), (64, 48, 40, 40), (128, 192, 32, 32), (128, 768, 12, 12)
    for image, dtype in itertools.product(images, TYPES):
        shapes: list[Shape] = [image, image[1:2], image[1:2]]
        normed = Microbenchmark("batch statistics", _batch_norm, shapes, dtype)
        for norm in _in_both_layouts(normed):
            yield from (norm, replace(norm, gradients=_ALL_THREE))
        pooled = Microbenchmark("max_pool", pool, [image], dtype, gradients=(0,))
        yield from _in_both_layouts(pooled)


def _matmuls() -> Iterator[Microbenchmark]:
    """A vocabulary of an odd size makes the rows of the logits' gradient odd."""
    for rows, place in itertools.product((8, 512, 8192), (0, 1)):
        yield Microbenchmark("linear", F.linear, [(rows, 1024), (16_385, 1024)], gradients=(place,))


def _convolutions() -> Iterator[Microbenchmark]:
    """Each layer is its input's channels and side, its output's channels, its window and stride."""
    dense = [(48, 48, 192, 1, 1), (768, 12, 192, 1, 1), (48, 48, 48, 3, 1), (384, 12, 384, 3, 1)]
    dense += (96, 48, 192, 3, 2), (3, 192, 48, 5, 2)
    depthwise = (144, 48, 144, 3, 1), (256, 20, 256, 7, 1)
    for layer, batch, dtype in itertools.product([*dense, *depthwise], (4, 128), TYPES):
        before, side, after, k, stride = layer
        groups = before if layer in depthwise else 1
        fn = partial(F.conv2d, stride=stride, padding=k // 2, groups=groups)
        shapes: list[Shape] = [(batch, before, side, side), (after, before // groups, k, k)]
        plain, turned = _in_both_layouts(Microbenchmark(f"conv by {stride}", fn, shapes, dtype))
        yield from (plain, turned) if groups > 1 else (turned,)
        places = (0, 1) if before > 3 else (1,)  # an image needs no gradient
        for each, place in itertools.product((plain, turned), places):
            yield replace(each, gradients=(place,))


def _attention() -> Iterator[Microbenchmark]:
    shapes = (1, 8, 64, 64), (32, 8, 256, 64), (8, 16, 768, 64), (4, 8, 4096, 128)
    for shape, dtype in itertools.product(shapes, TYPES):
        causal = shape[2] > 256
        fn = partial(F.scaled_dot_product_attention, is_causal=causal)
        plain = Microbenchmark("causal " * causal + "attention", fn, [shape] * 3, dtype)
        dropped = replace(plain, name=f"{plain.name}, dropout", fn=partial(fn, dropout_p=0.1))
        yield from (dropped, replace(plain, gradients=_ALL_THREE))
        # The fp32 kernel keeps its seed on the host, and in a graph would look for it on the GPU.
        if dtype == torch.bfloat16:
            yield replace(dropped, gradients=_ALL_THREE)


def _optimizers() -> Iterator[Microbenchmark]:
    """Each row stands for one weight."""
    for shape in (8, 1024), (32, 65_536), (64, 2**20), (4, 2**25):
        yield Microbenchmark("foreach mul", _scale_rows, [shape], torch.float32)
        yield Microbenchmark("foreach lerp", _mix_rows, [shape] * 2, torch.float32)
        yield Microbenchmark("fused AdamW", _fused_adam, [shape] * 4 + [shape[:1]], torch.float32)


def of_training() -> list[Microbenchmark]:
    return [*_rows(), *_images(), *_matmuls(), *_convolutions(), *_attention(), *_optimizers()]
