"""Packed weights against fp16 cuBLAS, and a paged cache against a contiguous one."""

from collections.abc import Iterator
from functools import partial

import torch
from racing import Call, Target, check, race_both_ways
from torch.nn.functional import linear

from tutorlib import kernels

LAYERS = {  # (out, in); "up" is a gated feed-forward layer's two first matrices, as one
    "Llama 3.1 8B up": (28_672, 4096),
    "Llama 3.1 8B head": (128_256, 4096),
    "Llama 3.1 70B up": (57_344, 8192),
    "Llama 3.1 70B down": (8192, 28_672),
}
WANTED = {8: 1.6, 4: 2.3}  # by the bits of a weight
SMALLER = {"Llama 3.1 8B down": (4096, 14_336)}  # a kernel's start and end weigh more in it
WANTED_OF_SMALLER = {8: 1.4, 4: 2.1}

CACHES = {  # batch, heads, key heads, tokens, head_dim
    "Llama 3.2 1B": (64, 32, 8, 4096, 64),
    "Llama 2 7B": (8, 32, 32, 4096, 128),
    "Llama 3.1 8B": (1, 32, 8, 131_072, 128),
    "Llama 3.1 70B": (64, 64, 8, 2048, 128),
}
PAGE = 16

random = partial(torch.randn, device="cuda", dtype=torch.float16)


def quantized() -> Iterator[Target]:
    for name, shape in (LAYERS | SMALLER).items():
        weight = random(shape)
        for bits, wanted in (WANTED if name in LAYERS else WANTED_OF_SMALLER).items():
            packed, ratios = kernels.quantize(weight, bits), []
            some_rows = packed.dequantize()[::61].double()
            for rows in (1, 16):
                x = random(rows, shape[1])
                ours = partial(kernels.quantized_matmul, x, packed)
                check(ours()[:, ::61], x.double() @ some_rows.T)
                case = f"{bits} bits, {name}, batch {rows}"
                rivals: dict[str, Call] = {"fp16 cuBLAS": partial(linear, x, weight)}
                ratios.append(race_both_ways(case, ours, rivals).device)
            yield f"{bits} bits, {name}", min(ratios), wanted


def paged() -> Iterator[Target]:
    for name, (batch, heads, kv_heads, tokens, d) in CACHES.items():
        q, pools = random(batch, heads, 1, d), random(2, batch * tokens // PAGE, kv_heads, PAGE, d)
        table = torch.randperm(pools.shape[1], device="cuda", dtype=torch.int32).view(batch, -1)
        k, v = (pool[table].transpose(1, 2).flatten(2, 3) for pool in pools)
        ours = partial(kernels.decode_attention, q, *pools, page_table=table)
        scores = q[-1, -1].double() @ k[-1, -1].double().T / d**0.5
        check(ours()[-1, -1], scores.softmax(-1) @ v[-1, -1].double())
        case = f"paged, {name}, {batch} × {tokens} keys"
        rivals: dict[str, Call] = {"contiguous": partial(kernels.decode_attention, q, k, v)}
        yield case, race_both_ways(case, ours, rivals).device, 0.9


def fewer_bytes() -> Iterator[Target]:
    yield from quantized()
    yield from paged()
