"""The library's kernels beside their rivals: `make bench`. docs/performance.md gives the method."""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial

import torch
import triton
from attention_races import attention, backward, decode, linear
from fewer_bytes_races import fewer_bytes
from host_races import host
from racing import Call, Target, check, copies, race
from real_attention import real_attention
from real_shapes import real_shapes
from thread_races import threads

from tutorlib import kernels


def transpose() -> Iterator[Target]:
    for n, dtype in ((8192, torch.float32), (16384, torch.float16)):
        x = torch.randn(n, n, device="cuda", dtype=dtype)
        check(kernels.transpose(x), x.T.double())
        case = f"transpose {n}², {dtype}"
        yield case, race(case, partial(kernels.transpose, x), copies(x), 2 * x.nbytes, "GB/s"), 0.9


def scores(n: int) -> torch.Tensor:
    return torch.randn(2**28 // n // n, n, n, device="cuda", dtype=torch.float16)


def softmax() -> Iterator[Target]:
    for n in (1024, 2048, 4096, 8192, 16384):
        x = scores(n)
        check(kernels.softmax(x)[-1, ::61], x[-1, ::61].double().softmax(-1))
        case, rivals = f"softmax, rows of {n}", copies(x) | {"PyTorch": partial(x.softmax, -1)}
        yield case, race(case, partial(kernels.softmax, x), rivals, 2 * x.nbytes, "GB/s"), 0.95


def compiled(fn: Callable[..., torch.Tensor], *tensors: torch.Tensor) -> dict[str, Call]:
    rivals: dict[str, Call] = {"eager": partial(fn, *tensors)}
    for name, mode in (("compile", None), ("max-autotune", "max-autotune-no-cudagraphs")):
        rivals[name] = partial(torch.compile(fn, dynamic=False, mode=mode), *tensors)
    return rivals


def eager_causal_softmax(x: torch.Tensor) -> torch.Tensor:
    position = torch.arange(x.shape[-1], device=x.device)
    return torch.where(position <= position[:, None], x * 0.125, -torch.inf).softmax(-1)


def causal_softmax() -> Iterator[Target]:
    for n in (1024, 4096, 16384):
        x = scores(n)
        ours = partial(kernels.softmax, x, scale=0.125, causal=True)
        check(ours()[-1], eager_causal_softmax(x[-1].double()))
        case, rivals = f"causal softmax, rows of {n}", compiled(eager_causal_softmax, x)
        yield case, race(case, ours, rivals, 2 * x.nbytes, "GB/s"), 1.2


def long_softmax() -> Iterator[Target]:
    x = torch.randn(2048, 131_072, device="cuda", dtype=torch.float16)
    check(kernels.softmax(x)[::61], x[::61].double().softmax(-1))
    case, rivals = "softmax, 2048 rows of 131072", compiled(lambda x: x.softmax(-1), x)
    yield case, race(case, partial(kernels.softmax, x), rivals, 2 * x.nbytes, "GB/s"), 1.1


def matmul() -> Iterator[Target]:
    for n in (4096, 8192):
        a, b = torch.randn(2, n, n, device="cuda", dtype=torch.bfloat16)
        check(kernels.matmul(a, b)[::61], a[::61].double() @ b.double())
        case, ours = f"matmul {n}³, bf16", partial(kernels.matmul, a, b)
        yield case, race(case, ours, {"cuBLAS": partial(a.matmul, b)}, 2 * n**3, "TFLOP/s"), 0.95


def eager_add_layer_norm(*tensors: torch.Tensor) -> torch.Tensor:
    x, residual, weight, bias = tensors
    return torch.nn.functional.layer_norm(x + residual, weight.shape, weight, bias)


def add_layer_norm() -> Iterator[Target]:
    x, residual = torch.randn(2, 32768, 4096, device="cuda", dtype=torch.bfloat16)
    tensors = x, residual, *torch.randn_like(x[:2])
    ours = partial(kernels.add_layer_norm, *tensors)
    wide = (t.double() for t in (x[::61], residual[::61], *tensors[2:]))
    check(ours()[::61], eager_add_layer_norm(*wide))
    case, rivals = "add_layer_norm 32768 × 4096, bf16", compiled(eager_add_layer_norm, *tensors)
    yield case, race(case, ours, rivals, 3 * x.nbytes, "GB/s"), 0.97


RACES = (
    *(transpose, softmax, causal_softmax, long_softmax, matmul, add_layer_norm),
    *(attention, backward, decode, linear, threads),
    *(real_attention, real_shapes, host, fewer_bytes),
)
GROUPS = {group.__name__: group for group in RACES}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(GROUPS), default=list(GROUPS))
    chosen = parser.parse_args().only
    if not torch.cuda.is_available():
        sys.exit("The benchmarks need a GPU.")
    name = torch.cuda.get_device_name()
    print(f"{name}, torch {torch.__version__}, Triton {triton.__version__}")
    print("Ratios are our speed over the fastest rival's.\n")
    targets = [target for group in chosen for target in GROUPS[group]()]
    print("\nTargets, set for an H100:")
    for what, ratio, wanted in targets:
        print(f"{what:44}{ratio:5.2f}x  {'meets' if ratio >= wanted else 'MISSES'} {wanted:.2f}")
    return int("H100" in name and any(ratio < wanted for _, ratio, wanted in targets))


if __name__ == "__main__":
    sys.exit(main())
