"""Timing. docs/performance.md gives the method and the reasons for it."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

_FASTEST_CLOCK = 3e9  # Hz; no GPU spins through a delay faster


def time_calls(
    calls: Sequence[Callable[[], Any]], *, cold: bool = True, seconds: float = 0.05
) -> list[float]:
    """Each call's median time on the GPU, in seconds, taking turns for about `seconds` each."""
    host, device = 0.0, 0.0
    for call in calls:
        call()  # compiles
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        host = max(host, time.perf_counter() - start)
        torch.cuda.synchronize()
        device += time.perf_counter() - start
    rounds = min(max(int(seconds * len(calls) / (device + 2e-4 * len(calls))), 5), 500)
    # The GPU spins while Python queues the call, so that Python's time is not counted as the
    # kernel's. Every rival gets the same pause, and so the same chance to cool.
    pause = int(min(host + 3e-5, 0.01) * _FASTEST_CLOCK)
    l2 = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    evictor = torch.empty(4 * l2 if cold else 0, dtype=torch.int8, device="cuda")

    events: list[list[Any]] = [[] for _ in calls]
    for turn in range(rounds):
        order = list(enumerate(calls))
        for index, call in order[:: -1 if turn % 2 else 1]:
            before, after = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            if not cold and len(calls) > 1:
                call()  # a rival has used the cache since
            torch.cuda._sleep(pause)
            evictor.zero_()
            before.record()
            call()
            after.record()
            events[index].append((before, after))
    torch.cuda.synchronize()
    return [statistics.median(a.elapsed_time(b) for a, b in pairs) / 1e3 for pairs in events]


def time_on_cpu(call: Callable[[], Any], *, seconds: float = 0.1) -> float:
    """The shortest of at least three runs: other programs can only ever add time."""
    call()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)
