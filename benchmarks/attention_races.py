"""Attention forward and backward, decoding, and linear attention."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import geometric_mean

import torch
from racing import Call, Target, check, copies, race, standings
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import elu
from torch.nn.functional import scaled_dot_product_attention as sdpa

from tutorlib import kernels

BACKENDS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention-2": SDPBackend.FLASH_ATTENTION}
MODES = {"backward": True, "any order": False}  # the value of `deterministic`


def random(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def pytorch(which: SDPBackend, *qkv: Tensor, causal: bool = False) -> Tensor:
    q, k, v = qkv
    with sdpa_kernel(which):
        return sdpa(q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1])


exact = partial(pytorch, SDPBackend.MATH)


def last_head(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [x[-1:, -1:].double() for x in tensors]


def peak_memory(call: Call) -> int:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - before


def training_cases() -> Iterator[tuple[str, list[Tensor], bool, float]]:
    """A name, (q, k, v), the mask, and the forward pass's FLOPs."""
    for d, n, causal in itertools.product((64, 128), (1024, 4096, 16384), (False, True)):
        qkv = [random(16384 // n, 2048 // d, n, d) for _ in range(3)]
        name, flops = f"d={d}, n={n}", 4.0 * qkv[0].numel() * n
        if causal:
            name, flops = f"{name}, causal", flops / 2
        yield name, qkv, causal, flops


def attention() -> Iterator[Target]:
    ratios, least_memory = [], []
    for case, qkv, causal, flops in training_cases():
        ours = partial(kernels.attention, *qkv, causal=causal)
        check(ours()[-1:, -1:], exact(*last_head(qkv), causal=causal))
        least_memory.append(qkv[0].nbytes / peak_memory(ours))
        rivals: dict[str, Call] = {
            name: partial(pytorch, which, *qkv, causal=causal) for name, which in BACKENDS.items()
        }
        ratios.append(race(f"attention {case}", ours, rivals, flops, "TFLOP/s"))
    yield "attention, geometric mean of 12", geometric_mean(ratios), 1.0
    yield "attention, the worst of 12", min(ratios), 0.9
    yield "attention, output bytes over peak memory", min(least_memory), 0.99


def backward_of(
    fn: Callable[..., Tensor], qkv: Sequence[Tensor], dout: Tensor, causal: bool
) -> Call:
    """Runs the forward pass, and returns the backward pass."""
    leaves = [x.detach().requires_grad_() for x in qkv]
    out = fn(*leaves, causal=causal)
    return partial(torch.autograd.grad, out, leaves, dout, retain_graph=True)


def training_memory(n: int) -> int:
    q, k, v, dout = random(4, 1, 16, n, 128)
    return peak_memory(lambda: backward_of(kernels.attention, (q, k, v), dout, True)())


def last_group(tensors: Sequence[Tensor], kv_heads: int) -> list[Tensor]:
    """The last key head of the last sequence, or the query heads that share it."""
    return [x[-1:, -x.shape[1] // kv_heads :] for x in tensors]


def checked_backward(
    qkv: Sequence[Tensor], dout: Tensor, causal: bool, deterministic: bool
) -> Call:
    ours = backward_of(partial(kernels.attention, deterministic=deterministic), qkv, dout, causal)
    kv_heads = qkv[1].shape[1]
    *wide, wide_dout = (x.double() for x in last_group([*qkv, dout], kv_heads))
    expected = backward_of(exact, wide, wide_dout, causal)()
    for result, wanted in zip(last_group(ours(), kv_heads), expected, strict=True):
        check(result, wanted)
    return ours


def backward() -> Iterator[Target]:
    ratios: dict[str, list[dict[str, float]]] = {mode: [] for mode in MODES}
    for case, qkv, causal, flops in training_cases():
        dout = torch.randn_like(qkv[0])
        rivals = {
            name: backward_of(partial(pytorch, which), qkv, dout, causal)
            for name, which in BACKENDS.items()
        }
        for mode, deterministic in MODES.items():
            ours = checked_backward(qkv, dout, causal, deterministic)
            ratios[mode].append(standings(f"{mode} {case}", ours, rivals, 2.5 * flops, "TFLOP/s"))
    means, any_order = (
        {name: geometric_mean(ratio[name] for ratio in ratios[mode]) for name in BACKENDS}
        for mode in MODES
    )
    short, long = training_memory(4096), training_memory(65_536)
    print(f"both passes, 16 heads of d=128: {short:,} bytes at n=4096, {long:,} at n=65536")
    yield "backward over cuDNN, mean of 12", means["cuDNN"], 0.85
    yield "backward over FlashAttention-2, mean of 12", means["FlashAttention-2"], 1.15
    yield "any order over cuDNN, mean of 12", any_order["cuDNN"], 1.0
    yield "memory a token, n=4096 over n=65536", 16 * short / long, 0.99


def decode() -> Iterator[Target]:
    for batch, keys in ((1, 131_072), (16, 8192), (64, 2048)):
        q, k, v = random(batch, 32, 1, 128), *random(2, batch, 8, keys, 128)
        ours = partial(kernels.decode_attention, q, k, v)
        rows = q.view(batch, 8, 4, 128)  # a group's heads as four queries: the same sums
        check(ours().view_as(rows)[-1:, -1:], exact(*last_head((rows, k, v))))
        rivals: dict[str, Call] = {}
        for name, which in BACKENDS.items():
            rivals[name] = partial(pytorch, which, q, k, v)
            rivals[f"{name} by rows"] = partial(pytorch, which, rows, k, v)
        case = f"decode, batch {batch}, {keys} keys"
        yield case, race(case, ours, rivals, 2 * k.nbytes, "GB/s"), 0.99


def linear() -> Iterator[Target]:
    for shape in ((4, 32, 4096, 64), (4, 16, 4096, 128), (1, 16, 16384, 128)):
        qkv = [random(*shape) for _ in range(3)]
        ours = partial(kernels.linear_attention, *qkv, causal=True)
        q, k, v = last_head(qkv)
        weights = ((elu(q) + 1) @ (elu(k) + 1).mT).tril()
        check(ours()[-1:, -1:], weights @ v / weights.sum(-1, keepdim=True))
        moved = random(2, *shape)  # copying it moves as much as three reads and a write
        case = f"causal linear {shape}"
        yield case, race(case, ours, copies(moved), 2 * moved.nbytes, "GB/s"), 0.5
