"""Calls as a model makes them: eagerly and back to back, where Python's time counts."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from attention_races import backward_of, exact, last_head, random
from racing import Call, Target, check, race_both_ways
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as sdpa

from tutorlib import kernels

# batch, length, heads, key heads, head_dim
TRAINED = {
    "GPT-2": (8, 1024, 12, 12, 64),
    "GPT-2 medium": (4, 1024, 16, 16, 64),
    "GPT-2 XL": (2, 1024, 25, 25, 64),
    "GPT-2, one sequence": (1, 1024, 12, 12, 64),
}
SERVED = {
    "GPT-2": (1, 512, 12, 12, 64),
    "Llama 3 8B": (1, 2048, 32, 8, 128),
    "Qwen2.5 7B": (4, 1024, 28, 4, 128),
}
LAYERS = {"GPT-2": 12, "Llama 3 8B": 32, "Qwen2.5 7B": 28}
SCORES = {
    "Mixtral's router": (512, 8),
    "ViT-B's scores": (1, 12, 197, 197),
    "GPT-2's vocabulary": (8, 50_257),
}
IN_PYTHON = 1 / 2.5  # PyTorch's time over ours


def projected(batch: int, length: int, heads: int, kv_heads: int, d: int) -> list[Tensor]:
    return [random(batch, length, n, d).transpose(1, 2) for n in (heads, kv_heads, kv_heads)]


def cudnn(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    """`host` puts that back end first. Entering `sdpa_kernel` here would add to a rival's time."""
    return sdpa(q, k, v, is_causal=causal, enable_gqa=True)


def flash(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    torch.backends.cuda.enable_cudnn_sdp(False)
    out = sdpa(q, k, v, is_causal=causal, enable_gqa=True)
    torch.backends.cuda.enable_cudnn_sdp(True)
    return out


BACKENDS: dict[str, Callable[..., Tensor]] = {"cuDNN": cudnn, "FlashAttention-2": flash}


def rivals_on(qkv: Sequence[Tensor], causal: bool = False) -> dict[str, Call]:
    return {name: partial(fn, *qkv, causal=causal) for name, fn in BACKENDS.items()}


def check_repeated(call: Call, expected: Tensor) -> None:
    """A call that repeats is the one that gets timed. Only the last head is compared."""
    for _ in range(3):
        check(call()[-1:, -1:], expected)


def _queueing(call: Call, repeats: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def race_in_python(
    case: str, ours: Call, rivals: dict[str, Call], repeats: int = 100, turns: int = 15
) -> float:
    """The quickest rival's time in Python over ours. So few calls never fill the GPU's queue."""
    calls = [ours, *rivals.values()]
    rounds = [[_queueing(call, repeats) for call in calls] for _ in range(turns)]
    mine, *theirs = (statistics.median(times) for times in zip(*rounds, strict=True))
    best, name = min(zip(theirs, rivals, strict=True))
    times = f"ours {mine * 1e6:,.1f}  {name} {best * 1e6:,.1f}"
    print(f"{case:44}{best / mine:5.2f}x  Python µs: {times}", flush=True)
    return best / mine


def eager_training() -> Iterator[Target]:
    for model, shape in TRAINED.items():
        qkv, dout = projected(*shape), projected(*shape)[0]
        ours: Call = partial(kernels.attention, *qkv, causal=True)
        check_repeated(ours, exact(*last_head(qkv), causal=True))
        case = f"eager forward, {model}"
        yield case, race_both_ways(case, ours, rivals_on(qkv, causal=True)).eager, 0.8

        leaves = [x.detach().requires_grad_() for x in qkv]
        ours = partial(kernels.attention, *leaves, causal=True)
        race_both_ways("  the same, wanting gradients", ours, rivals_on(leaves, causal=True))

        ours = backward_of(kernels.attention, qkv, dout, True)
        expected = backward_of(exact, last_head(qkv), last_head([dout])[0], True)()
        for _ in range(3):
            for result, wanted in zip(ours(), expected, strict=True):
                check(result[-1:, -1:], wanted)
        rivals = {name: backward_of(fn, qkv, dout, True) for name, fn in BACKENDS.items()}
        case = f"eager backward, {model}"
        yield case, race_both_ways(case, ours, rivals).eager, 0.6


def one_call(case: str, ours: Call, rivals: dict[str, Call]) -> Target:
    race_both_ways(case, ours, rivals)
    return f"Python, {case}", race_in_python("", ours, rivals), IN_PYTHON


def single_calls() -> Iterator[Target]:
    for model, shape in SERVED.items():
        qkv = projected(*shape)
        ours: Call = partial(kernels.attention, *qkv, causal=True)
        check_repeated(ours, exact(*last_head(qkv), causal=True))
        yield one_call(f"attention, {model}", ours, rivals_on(qkv, causal=True))

        qkv[0] = projected(shape[0], 1, *shape[2:])[0]
        ours = partial(kernels.decode_attention, *qkv)
        check_repeated(ours, exact(*last_head(qkv)))
        yield one_call(f"decode, {model}", ours, rivals_on(qkv))
    for name, sides in SCORES.items():
        x = random(*sides)
        ours = partial(kernels.softmax, x)
        check_repeated(ours, x.double().softmax(-1)[-1:, -1:])
        yield one_call(f"softmax, {name}", ours, {"PyTorch": partial(x.softmax, -1)})


def growing_steps(attend: Callable[..., Tensor], shape: tuple[int, ...], layers: int) -> Call:
    """Each call is a step of decoding through all layers, with one more key than the last."""
    batch, length, *heads = shape
    q, (_, k, v) = projected(batch, 1, *heads)[0], projected(batch, length + 1024, *heads)
    lengths = itertools.count(length + 1)

    def step() -> None:
        n = next(lengths)
        keys, values = k[:, :, :n], v[:, :, :n]
        for _ in range(layers):
            attend(q, keys, values)

    return step


def growing_cache() -> Iterator[Target]:
    """cuDNN is left out, since it builds a plan for each new length."""
    for model, shape in SERVED.items():
        for layers in (LAYERS[model], 1):
            ours, theirs = (
                growing_steps(fn, shape, layers) for fn in (kernels.decode_attention, flash)
            )
            for _ in range(16):  # Triton compiles apart for a multiple of 16
                ours()
            case = f"growing cache, {model}, layers: {layers}"
            ratio = race_in_python(case, ours, {"FlashAttention-2": theirs}, repeats=4)
            if layers > 1:
                yield case, ratio, IN_PYTHON


def host() -> Iterator[Target]:
    with sdpa_kernel([SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION], set_priority=True):
        yield from eager_training()
        yield from single_calls()
        yield from growing_cache()
