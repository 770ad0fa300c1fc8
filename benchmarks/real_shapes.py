"""The shapes and layouts of real models, in bf16. The targets are for the GPU's time alone."""

from collections.abc import Iterator
from functools import partial

import torch
from racing import Target, check, copies, race_both_ways
from torch import Tensor

from tutorlib import kernels

# Each layer is (tokens, inputs, outputs).
FEW_ROWS = {
    "Llama 3 8B, up": (1, 4096, 14336),
    "Llama 3 8B, down": (8, 14336, 4096),
    "Llama 3 8B, qkv": (16, 4096, 6144),
    "GPT-2, up": (8, 768, 3072),
}
MANY_ROWS = {
    "Llama 3 8B, up": (2048, 4096, 14336),
    "GPT-2, qkv": (8192, 768, 2304),
    "ViT-B, down": (32 * 197, 3072, 768),
    "Llama 3 8B, out": (512, 4096, 4096),
    "Llama 3 8B, up, a prompt": (320, 4096, 14336),
}
ODD_SIDES = {
    "ResNet-50, classes": (256, 2048, 1000),
    "ViT-B, classes": (1024, 768, 1000),
    "a wide one": (4096, 1000, 4096),
    "an odd square": (1001, 1001, 1001),
    "GPT-2, logits": (2048, 768, 50257),
}
# Every other row starts within a sector, which doubles the requests to L2.
ROWS_IN_MID_SECTOR = {"a square": (1000, 1000, 1000), "a large square": (3000, 3000, 3000)}
# A weight's gradient is as small as the weight, and is a sum over all the tokens.
LONG_SUMS = {
    "GPT-2, out": (16384, 768, 768),
    "LoRA of rank 16": (16384, 4096, 16),
    "ResNet-50, 1 × 1": (64 * 56 * 56, 64, 64),
}

SHORT_ROWS = {
    "Mixtral's router": (2**21, 8),
    "DBRX's router": (2**20, 16),
    "OLMoE's router": (2**18, 64),
}
ODD_ROWS = {
    "ViT-B/16": (64, 12, 197, 197),
    "ViT-L/14": (32, 16, 257, 257),
    "CLIP's text": (512, 8, 77, 77),
}
VOCABULARIES = {"GPT-2": (4096, 50257), "BERT": (4096, 30522), "Llama 3": (1024, 128256)}
PAST_L2 = {"XLM-R": (1024, 250002)}  # a row for each SM overflows L2, so much of it is read twice
FEW_LONG_ROWS = {"Llama 3": (8, 128256), "Qwen2": (8, 151936), "Gemma": (8, 256000)}


def random(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def product(name: str, a: Tensor, b: Tensor, wanted: float = 0.8) -> Target:
    ours = partial(kernels.matmul, a, b)
    check(ours()[::61], a[::61].double() @ b.double())
    case = f"matmul, {name}, {len(a)}×{b.shape[1]}×{len(b)}"
    return case, race_both_ways(case, ours, {"cuBLAS": partial(a.matmul, b)}).device, wanted


def matmuls() -> Iterator[Target]:
    for layers in (FEW_ROWS, MANY_ROWS, ODD_SIDES):
        for name, (tokens, inputs, outputs) in layers.items():
            yield product(name, random(tokens, inputs), random(outputs, inputs).T)
    for name, (tokens, inputs, outputs) in ROWS_IN_MID_SECTOR.items():
        yield product(name, random(tokens, inputs), random(outputs, inputs).T, wanted=0.75)
    for name, (tokens, inputs, outputs) in LONG_SUMS.items():
        yield product(name, random(tokens, outputs).T, random(tokens, inputs))


def softmaxes() -> Iterator[Target]:
    for shapes, wanted in (
        (SHORT_ROWS, 0.75),
        (ODD_ROWS, 0.75),
        (VOCABULARIES, 0.75),
        (PAST_L2, 0.65),
        (FEW_LONG_ROWS, 0.5),
    ):
        for name, shape in shapes.items():
            x = random(*shape)
            ours = partial(kernels.softmax, x)
            check(ours()[::61], x[::61].double().softmax(-1))
            case = f"softmax, {name}, {x.numel() // shape[-1]}×{shape[-1]}"
            yield case, race_both_ways(case, ours, copies(x)).device, wanted


def real_shapes() -> Iterator[Target]:
    yield from matmuls()
    yield from softmaxes()
