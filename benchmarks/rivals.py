"""The library's kernels beside their rivals: `make bench`. docs/performance.md gives the method."""

import argparse
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import triton
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as sdpa

from tutorlib import kernels
from tutorlib.measure.accuracy import require_close
from tutorlib.measure.timer import time_calls

Call = Callable[[], Any]
Target = tuple[str, float, float]  # what, the ratio measured, and the ratio wanted on an H100
check = partial(require_close, what="A kernel that was about to be timed")


def race(case: str, ours: Call, rivals: dict[str, Call], work: float, unit: str) -> float:
    """Print every contestant's rate, and return our speed over that of the fastest rival."""
    mine, *theirs = time_calls([ours, *rivals.values()], seconds=0.25)
    scale = {"GB/s": 1e9, "TFLOP/s": 1e12}[unit]
    rates = zip(["ours", *rivals], [mine, *theirs], strict=True)
    columns = "  ".join(f"{name} {work / time / scale:,.0f}" for name, time in rates)
    print(f"{case:44}{min(theirs) / mine:5.2f}x  {unit}: {columns}", flush=True)
    return min(theirs) / mine


def copies(x: torch.Tensor) -> dict[str, Call]:
    return {"copy": x.clone, "x * 1": partial(torch.mul, x, 1)}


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


def eager_causal_softmax(x: torch.Tensor) -> torch.Tensor:
    position = torch.arange(x.shape[-1], device=x.device)
    return torch.where(position <= position[:, None], x * 0.125, -torch.inf).softmax(-1)


def causal_softmax() -> Iterator[Target]:
    for n in (1024, 4096, 16384):
        x = scores(n)
        ours = partial(kernels.softmax, x, scale=0.125, causal=True)
        check(ours()[-1], eager_causal_softmax(x[-1].double()))
        rivals: dict[str, Call] = {"eager": partial(eager_causal_softmax, x)}
        for name, mode in (("compile", None), ("max-autotune", "max-autotune-no-cudagraphs")):
            rivals[name] = partial(torch.compile(eager_causal_softmax, dynamic=False, mode=mode), x)
        case = f"causal softmax, rows of {n}"
        yield case, race(case, ours, rivals, 2 * x.nbytes, "GB/s"), 1.2


def matmul() -> Iterator[Target]:
    for n in (4096, 8192):
        a, b = torch.randn(2, n, n, device="cuda", dtype=torch.bfloat16)
        check(kernels.matmul(a, b)[::61], a[::61].double() @ b.double())
        case, ours = f"matmul {n}³, bf16", partial(kernels.matmul, a, b)
        yield case, race(case, ours, {"cuBLAS": partial(a.matmul, b)}, 2 * n**3, "TFLOP/s"), 0.95


def backend(which: SDPBackend, causal: bool, *qkv: torch.Tensor) -> torch.Tensor:
    with sdpa_kernel(which):
        return sdpa(qkv[0], qkv[1], qkv[2], is_causal=causal)


def attention() -> Iterator[Target]:
    ratios, least_memory = [], []
    for d, n, causal in ((d, n, c) for d in (64, 128) for n in (1024, 4096, 16384) for c in (0, 1)):
        q, k, v = torch.randn(3, 16384 // n, 2048 // d, n, d, device="cuda", dtype=torch.bfloat16)
        ours = partial(kernels.attention, q, k, v, causal=bool(causal))
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        last_head = ours()[-1, -1]
        least_memory.append(q.nbytes / (torch.cuda.max_memory_allocated() - before))
        wide = [x[-1, -1].double() for x in (q, k, v)]
        check(last_head, sdpa(wide[0], wide[1], wide[2], is_causal=bool(causal)))
        rivals: dict[str, Call] = {
            "cuDNN": partial(backend, SDPBackend.CUDNN_ATTENTION, bool(causal), q, k, v),
            "FlashAttention-2": partial(backend, SDPBackend.FLASH_ATTENTION, bool(causal), q, k, v),
        }
        case = f"attention d={d}, n={n}{', causal' * causal}"
        ratios.append(race(case, ours, rivals, 4 * q.numel() * n / (1 + causal), "TFLOP/s"))
    yield "attention, geometric mean of 12", statistics.geometric_mean(ratios), 0.85
    yield "attention, output bytes over peak memory", min(least_memory), 0.99


GROUPS = {f.__name__: f for f in (transpose, softmax, causal_softmax, matmul, attention)}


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
        print(f"{what:44}{ratio:5.2f}x  {'meets' if ratio >= wanted else 'MISSES'} {wanted}")
    return int("H100" in name and any(ratio < wanted for _, ratio, wanted in targets))


if __name__ == "__main__":
    sys.exit(main())
