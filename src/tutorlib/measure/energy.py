"""Time and energy of a call that repeats without pause. docs/analysis.md gives the method."""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

_GRAPH_SECONDS = 1e-3  # a replay of less would leave gaps between replays
_MOST_CALLS = 200  # in one graph
_BATCH_SECONDS = 0.03  # queued between two readings of the counter
_SETTLING = 0.25  # of the time; clocks and power take a while to follow the load


class EnergyUnavailable(RuntimeError):
    """This GPU's energy cannot be read. The message says why."""


@dataclass(frozen=True)
class Steady:
    """`watts` is the whole board's, or None with the reason in `why_not`."""

    gpu: str
    seconds: float
    watts: float | None
    why_not: str = ""

    @property
    def joules(self) -> float | None:
        return None if self.watts is None else self.watts * self.seconds


@contextmanager
def _nvml() -> Iterator[tuple[Any, Any]]:
    """NVML, and its handle of this GPU. It numbers cards its own way, so that goes by UUID."""
    try:
        import pynvml
    except ImportError:
        raise EnergyUnavailable("nvidia-ml-py is not installed") from None
    try:
        pynvml.nvmlInit()
        try:
            uuid = torch.cuda.get_device_properties(torch.cuda.current_device()).uuid
            yield pynvml, pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise EnergyUnavailable(f"NVML gives no energy counter for this GPU ({error})") from None


@contextmanager
def energy_counter() -> Iterator[Callable[[], float]]:
    """Reads this GPU's joules so far."""
    with _nvml() as (nvml, card):
        yield lambda: nvml.nvmlDeviceGetTotalEnergyConsumption(card) / 1e3


def power_limit() -> float | None:
    """The watts that this GPU may draw, if its driver says."""
    try:
        with _nvml() as (nvml, card):
            return float(nvml.nvmlDeviceGetEnforcedPowerLimit(card)) / 1e3
    except EnergyUnavailable:
        return None


def mean_watts(read: Callable[[], float], keep_busy: Callable[[], Any], seconds: float) -> float:
    """The counter moves only about every 100 ms. This is the slope of a line through its steps."""
    start, last, steps = time.perf_counter(), read(), list[tuple[float, float]]()
    while (now := time.perf_counter() - start) < seconds or (len(steps) < 4 and now < 3 * seconds):
        keep_busy()
        if (joules := read()) != last and now > _SETTLING * seconds:
            steps.append((time.perf_counter(), joules))
        last = joules
    if len(steps) < 2 or steps[-1][1] <= steps[0][1]:
        raise EnergyUnavailable("this GPU's energy counter does not advance")
    return statistics.linear_regression([t for t, _ in steps], [j for _, j in steps]).slope


def power(keep_busy: Callable[[], Any], seconds: float) -> tuple[float | None, str]:
    """The board's watts while `keep_busy` is called, or else why they cannot be read."""
    try:
        with energy_counter() as read:
            return mean_watts(read, keep_busy, seconds), ""
    except EnergyUnavailable as reason:
        return None, str(reason)


def idle(seconds: float = 2.0) -> Steady:
    """One second of doing nothing, measured over `seconds`."""
    torch.cuda.synchronize()
    return Steady(torch.cuda.get_device_name(), 1.0, *power(lambda: time.sleep(0.002), seconds))


class _Replays:
    """`call` as a CUDA graph, so that Python plays no part in its time."""

    def __init__(self, call: Callable[[], Any]) -> None:
        call()  # compiles, and sets up workspace
        self._capture(call, 1)
        if (calls := min(int(_GRAPH_SECONDS / self._one_replay()), _MOST_CALLS)) > 1:
            self._capture(call, calls)
        self._batch = math.ceil(_BATCH_SECONDS / self._one_replay())
        self._marks = [self._mark()]

    def _capture(self, call: Callable[[], Any], calls: int) -> None:
        self._graph, self._calls = torch.cuda.CUDAGraph(), calls
        try:
            with torch.cuda.graph(self._graph):
                for _ in range(calls):
                    call()
        except RuntimeError as error:
            error.add_note("It is measured as a CUDA graph, and so must never wait for the GPU.")
            raise

    def _mark(self) -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def _one_replay(self) -> float:
        self._graph.replay()
        before = self._mark()
        self._graph.replay()
        after = self._mark()
        after.synchronize()
        return max(float(before.elapsed_time(after)) / 1e3, 1e-6)

    def keep_busy(self) -> None:
        """Have two batches queued, without waiting for either."""
        for _ in range(2):
            if len(self._marks) < 3 or self._marks[-2].query():
                for _ in range(self._batch):
                    self._graph.replay()
                self._marks.append(self._mark())

    def seconds_a_call(self) -> float:
        """The median batch, so that neither the start nor a gap in the queue counts."""
        self.keep_busy()
        self._marks[-1].synchronize()
        pairs = zip(self._marks, self._marks[1:], strict=False)
        return (
            statistics.median_low(float(a.elapsed_time(b)) for a, b in pairs)
            / 1e3
            / self._batch
            / self._calls
        )


def steady(call: Callable[[], Any], seconds: float = 2.0) -> Steady:
    """Replay `call` for `seconds`. With 0, it is replayed briefly, and only timed."""
    with torch.no_grad():
        replays = _Replays(call)
    watts, why_not = power(replays.keep_busy, seconds) if seconds else (None, "it was not read")
    return Steady(torch.cuda.get_device_name(), replays.seconds_a_call(), watts, why_not)
