"""What every benchmark shares: the check against float64, and the race."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from tutorlib.diagnosis.agreement import compare, tolerance_for
from tutorlib.measure.timer import time_calls

Call = Callable[[], Any]
Target = tuple[str, float, float]  # what, the ratio measured, and the ratio wanted on an H100


def check(result: torch.Tensor, expected: torch.Tensor) -> None:
    compare(result, expected, tolerance_for(result)).require("A kernel that was about to be timed")


def standings(
    case: str, ours: Call, rivals: dict[str, Call], work: float, unit: str
) -> dict[str, float]:
    """Print every contestant's rate, and return our speed over each rival's."""
    mine, *theirs = time_calls([ours, *rivals.values()], seconds=0.25)
    scale = {"GB/s": 1e9, "TFLOP/s": 1e12}[unit]
    rates = zip(["ours", *rivals], [mine, *theirs], strict=True)
    columns = "  ".join(f"{name} {work / taken / scale:,.0f}" for name, taken in rates)
    print(f"{case:44}{min(theirs) / mine:5.2f}x  {unit}: {columns}", flush=True)
    return {name: taken / mine for name, taken in zip(rivals, theirs, strict=True)}


def race(case: str, ours: Call, rivals: dict[str, Call], work: float, unit: str) -> float:
    """Our speed over that of the fastest rival."""
    return min(standings(case, ours, rivals, work, unit).values())


def _back_to_back(call: Call, repeats: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def time_eagerly(calls: Sequence[Call], *, seconds: float = 0.1, turns: int = 7) -> list[float]:
    """Each call's time by the wall clock, made back to back as a model makes them.

    That is Python's time or the GPU's, whichever is longer, with L2 left as the last call left it.
    The calls take turns, for about `seconds` each in all, and the median turn counts.
    """
    for call in calls:
        call()  # compiles
    repeats = [max(int(seconds / turns / _back_to_back(call, 5)), 10) for call in calls]
    rounds = [list(map(_back_to_back, calls, repeats)) for _ in range(turns)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


@dataclass(frozen=True)
class Speeds:
    """Our speed over the fastest rival's, by the GPU's time alone and by `time_eagerly`."""

    device: float
    eager: float


def race_both_ways(case: str, ours: Call, rivals: dict[str, Call], seconds: float = 0.1) -> Speeds:
    """Print our device time and our eager time, each beside the fastest rival's."""
    calls, ratios, columns = [ours, *rivals.values()], [], []
    for clock, timer in (("device", time_calls), ("eager", time_eagerly)):
        mine, *theirs = timer(calls, seconds=seconds)
        best, name = min(zip(theirs, rivals, strict=True))
        ratios.append(best / mine)
        times = f"ours {mine * 1e6:,.1f}  {name} {best * 1e6:,.1f}"
        columns.append(f"{best / mine:5.2f}x  {clock} µs: {times:32}")
    print(f"{case:44}{''.join(columns).rstrip()}", flush=True)
    return Speeds(*ratios)


def copies(x: torch.Tensor) -> dict[str, Call]:
    return {"copy": x.clone, "x * 1": partial(torch.mul, x, 1)}
