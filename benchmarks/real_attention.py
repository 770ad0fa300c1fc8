"""Attention in the shapes of real models, laid out as they hold it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch
from attention_races import (
    BACKENDS,
    backward_of,
    checked_backward,
    exact,
    last_group,
    pytorch,
    random,
)
from racing import Call, Target, check, race_both_ways

from tutorlib import kernels


@dataclass(frozen=True, kw_only=True)
class Layer:
    model: str
    batch: int
    length: int
    heads: int
    kv_heads: int
    head_dim: int
    causal: bool = True

    def __str__(self) -> str:
        return f"{self.model}, {self.batch} × {self.length}"

    def qkv(self) -> list[torch.Tensor]:
        return [
            random(self.batch, self.length, heads, self.head_dim).transpose(1, 2)
            for heads in (self.heads, self.kv_heads, self.kv_heads)
        ]


UP_TO_128 = (
    Layer(model="Llama 3 8B", batch=1, length=8192, heads=32, kv_heads=8, head_dim=128),
    Layer(model="Llama 3 8B", batch=4, length=1531, heads=32, kv_heads=8, head_dim=128),
    Layer(model="Qwen2.5 7B", batch=1, length=3000, heads=28, kv_heads=4, head_dim=128),
    Layer(model="Phi-3 mini", batch=2, length=4096, heads=32, kv_heads=32, head_dim=96),
    Layer(model="FLUX.1", batch=1, length=4608, heads=24, kv_heads=24, head_dim=128, causal=False),
)
OF_256 = (
    Layer(model="Gemma 7B", batch=2, length=4096, heads=16, kv_heads=16, head_dim=256),
    Layer(model="Gemma 2 9B", batch=4, length=2000, heads=16, kv_heads=8, head_dim=256),
    Layer(model="Gemma 2B", batch=2, length=4096, heads=8, kv_heads=1, head_dim=256),
)


def those_that_run(rivals: dict[str, Call]) -> dict[str, Call]:
    """Not every back end takes every head, and PyTorch says so only when it is called."""
    able = {}
    for name, make in rivals.items():
        try:
            able[name] = make()
            able[name]()
        except RuntimeError as error:
            able.pop(name, None)
            print(f"{name} is left out: {str(error).splitlines()[0]}")
    return able


def forward(layer: Layer) -> float:
    qkv = layer.qkv()
    ours = partial(kernels.attention, *qkv, causal=layer.causal)
    result, *given = last_group([ours(), *qkv], layer.kv_heads)
    check(result, exact(*(x.double() for x in given), causal=layer.causal))
    rivals: dict[str, Call] = {
        name: partial(pytorch, which, *qkv, causal=layer.causal) for name, which in BACKENDS.items()
    }
    return race_both_ways(f"forward, {layer}", ours, rivals).device


def backward(layer: Layer) -> float:
    qkv, dout = layer.qkv(), layer.qkv()[0]
    ours = checked_backward(qkv, dout, layer.causal, deterministic=False)
    rivals: dict[str, Call] = {
        name: partial(backward_of, partial(pytorch, which), qkv, dout, layer.causal)
        for name, which in BACKENDS.items()
    }
    return race_both_ways(f"any order, {layer}", ours, those_that_run(rivals)).device


def real_attention() -> Iterator[Target]:
    yield "real forward passes, the worst", min(map(forward, UP_TO_128)), 0.95
    yield "the same at head_dim 256", min(map(forward, OF_256)), 0.95
    yield "real backward passes, the worst", min(map(backward, UP_TO_128)), 0.85
    yield "the same at head_dim 256", min(map(backward, OF_256)), 0.6
