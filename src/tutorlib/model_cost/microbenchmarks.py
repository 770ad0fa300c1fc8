"""Single operators at many sizes, from which a GPU's constants are fitted. None is a model."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tutorlib.model_cost.microbenchmark import TYPES, Microbenchmark, Shape
from tutorlib.model_cost.training_microbenchmarks import of_training
from tutorlib.runtime.precision import patch_precision

# Power is read of short kernels and long ones, since a model has both. Each reading takes seconds.
_METERED_ROWS = {"add": (64, 1024, 65_536), "scale columns": (65_536,)} | dict.fromkeys(
    ("gelu", "layer_norm", "batch_norm", "softmax"), (1024, 16_384)
)


def _in_tf32(*inputs: Tensor) -> Tensor:
    with patch_precision(matmul="tf32"):
        return F.linear(*inputs)


def _batch_norm(x: Tensor, scale: Tensor) -> Tensor:
    return F.batch_norm(x, scale, scale, scale, scale)


def _join_swapped(*inputs: Tensor) -> Tensor:
    return torch.cat([x.transpose(1, 2) for x in inputs], 2)


def _layer_norm(x: Tensor, scale: Tensor) -> Tensor:
    return F.layer_norm(x, scale.shape, scale, scale)


def _streaming() -> Iterator[Microbenchmark]:
    for rows in (64, 1024, 4096, 16_384, 65_536):
        x, image, row, channels = (rows, 1024), (rows // 64, 64, 32, 32), (1024,), (64,)
        cases: list[tuple[str, Callable[..., Any], list[Shape]]] = [
            ("add", torch.add, [x, x]),
            ("relu", torch.relu, [x]),
            ("gelu", F.gelu, [x]),
            ("scale columns", torch.mul, [x, row]),
            ("swap axes", lambda x: x.transpose(1, 2).contiguous(), [(rows // 64, 64, 16, 64)]),
            ("widen", Tensor.float, [x]),
            ("join", lambda a, b: torch.cat([a, b], -1), [(rows * 8, 64)] * 2),
            ("stack", lambda a, b: torch.cat([a, b], 1), [(rows // 64, 32, 1024)] * 2),
            ("join swapped", _join_swapped, [(rows // 64, 32, 16, 64)] * 2),
            ("layer_norm", _layer_norm, [x, row]),
            ("batch_norm", _batch_norm, [image, channels]),
            ("softmax", partial(F.softmax, dim=-1), [x]),
            ("mean", partial(torch.mean, dim=-1), [x]),
            ("max_pool", partial(F.max_pool2d, kernel_size=3, stride=2, padding=1), [image]),
        ]
        for name, fn, shapes in cases:
            metered = rows in _METERED_ROWS.get(name, ())
            yield Microbenchmark(name, fn, shapes, metered=metered)
            if name in ("add", "scale columns", "layer_norm", "batch_norm", "softmax", "mean"):
                yield Microbenchmark(name, fn, shapes, torch.float32)
        yield Microbenchmark("narrow", Tensor.bfloat16, [x], torch.float32)
        for dtype in TYPES:
            yield Microbenchmark("layer_norm", _layer_norm, [(rows * 8, 128), (128,)], dtype)
            yield Microbenchmark(
                "softmax", partial(F.softmax, dim=-1), [(rows // 32, 40_000)], dtype
            )


def _matmuls() -> Iterator[Microbenchmark]:
    layers = (256, 256), (1024, 1024), (1024, 4096), (4096, 1024), (4096, 4096)
    for rows, (k, n), dtype in itertools.product((8, 256, 2048, 8192), layers, TYPES):
        metered = k == n == 4096 and rows in (8, 2048)
        metered |= k == 1024 and rows < 8192 and dtype == torch.bfloat16
        shapes: list[Shape] = [(rows, k), (n, k), (n,)]
        yield Microbenchmark("linear", F.linear, shapes, dtype, metered)
        if dtype == torch.float32 and k <= n:
            yield Microbenchmark("tf32 linear", _in_tf32, shapes, dtype, metered and rows == 2048)
        if dtype == torch.bfloat16 and k <= n:
            yield Microbenchmark("linear", F.linear, [(rows, k), (2 * n + 1, k)])
        if dtype == torch.bfloat16 and k == 1024:
            yield Microbenchmark("linear", F.linear, [(rows, k), (2 * n + 2, k)])
    for rows, (k, n) in itertools.product((64, 512), ((512, 512), (2048, 512), (512, 2048))):
        yield Microbenchmark("linear", F.linear, [(rows, k), (n, k), (n,)])


def _convolutions() -> Iterator[Microbenchmark]:
    layers = [(48, 96, 48, 1), (48, 48, 48, 3), (384, 96, 24, 1), (192, 192, 24, 3)]
    layers += (384, 768, 12, 1), (384, 384, 12, 3), (4, 48, 96, 5), (4, 24, 24, 3)
    for batch, (before, after, side, k), dtype in itertools.product((1, 16, 128), layers, TYPES):
        x, weight = (batch, before, side, side), (after, before, k, k)
        fn, metered = partial(F.conv2d, padding=k // 2), side == 24 and before > 4 and batch == 16
        yield Microbenchmark("conv", fn, [x, weight], dtype, metered)


def _attention() -> Iterator[Microbenchmark]:
    shapes = (1, 8, 64, 64), (2, 8, 384, 64), (32, 8, 256, 64), (8, 16, 768, 64), (4, 8, 4096, 128)
    for shape, causal, dtype in itertools.product(shapes, (False, True), TYPES):
        fn = partial(F.scaled_dot_product_attention, is_causal=causal)
        metered = shape[2] in (384, 768) and not causal and dtype == torch.bfloat16
        yield Microbenchmark("causal " * causal + "attention", fn, [shape] * 3, dtype, metered)


def microbenchmarks(*, in_bf16: bool = True) -> list[Microbenchmark]:
    """For a card whose tensor cores have no bf16, those of 16 bits are in fp16."""
    benches = [*_streaming(), *_matmuls(), *_convolutions(), *_attention(), *of_training()]
    if in_bf16:
        return benches
    return [replace(b, dtype=torch.float16) if b.dtype == torch.bfloat16 else b for b in benches]
