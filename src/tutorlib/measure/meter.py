"""One way to ask for a measurement, answered by the GPU at hand or by a recording."""

import dataclasses
import os
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import torch

from tutorlib import models
from tutorlib.measure import counters, energy, journal, recording, recording_file, shelf
from tutorlib.measure.device import cpu_name, current_gpu, software
from tutorlib.measure.fingerprint import Signature, TimedCode, signature
from tutorlib.measure.first_release import FirstRelease, label_of
from tutorlib.measure.reading import UNAVAILABLE, Reading
from tutorlib.measure.timer import time_calls, time_on_cpu
from tutorlib.runtime.cards import on_the_card_of
from tutorlib.runtime.launches import tensors_in
from tutorlib.runtime.resources import Resources, resources
from tutorlib.tracing.sampling import estimate

Call = Callable[[], Any]
Values = dict[str, Reading]

_REFUSALS = "No available kernel", "No viable backend", "No execution plans", "No valid execution"
_meters: list[weakref.ref["Meter"]] = []


class Meter:
    """Measures `live`, or replays. `tell` receives what the learner should know about either.

    `gpu` is the card that the numbers describe. Small tensors, whose values matter, belong on
    `device`. Large ones, which are only timed, belong on `big`, where a replay allocates nothing.
    """

    def __init__(self, lesson: str, choice: str | Path | None, tell: Callable[[str], None]) -> None:
        choice = choice or os.environ.get(journal.RECORDING)
        here = None if choice else current_gpu()
        path = shelf.locate(choice or shelf.DEFAULT, lesson)
        self.lesson, self.live = lesson, here is not None
        self.recording = recording_file.load(path) if path.exists() else None
        if self.recording and self.recording.lesson != lesson:
            raise recording.RecordingError(f"{path} is of {self.recording.lesson}, not {lesson}.")
        self._gpu = here or (self.recording.gpu if self.recording else models.gpu(shelf.DEFAULT))
        self.device, self.big = ("cuda", "cuda") if self.live else ("cpu", "meta")
        self._tell = tell
        self._asked: Counter[tuple[str, Signature]] = Counter()
        _meters.append(weakref.ref(self))
        if self.live:
            journal.note("live", gpu=dataclasses.asdict(self.gpu), software=software())

    @property
    def gpu(self) -> models.GPU:
        """When live, it follows `torch.cuda.set_device`."""
        return (current_gpu() if self.live else None) or self._gpu

    def time(
        self, fn: Callable[..., Any], /, *args: Any, cache: str = "cold", **kw: Any
    ) -> Reading:
        """The median GPU time of `fn(*args, **kw)` in seconds, with L2 "cold" or "warm"."""
        return self.race({"": partial(fn, *args, **kw)}, cache=cache)[""]

    def race(
        self, rivals: Mapping[Any, Callable[..., Any]], /, *args: Any, cache: str = "cold"
    ) -> dict[Any, Reading]:
        """The time of each `rival(*args)`. They take turns, so that all meet the same clocks."""
        if cache not in ("cold", "warm"):
            raise ValueError(f'cache must be "cold" or "warm", got {cache!r}')
        kind = f"time, {cache}"
        calls = [partial(rival, *args) for rival in rivals.values()]
        for call in calls:
            self._require_big(call)
        if self.live:
            with _on_their_card(*calls):
                found = self._race_here(kind, dict(zip(rivals, calls, strict=True)), cache)
        else:
            found = [self.replay(kind, call) for call in calls]
        return {
            label: _one(values, "time", "s") for label, values in zip(rivals, found, strict=True)
        }

    def _race_here(self, kind: str, calls: dict[Any, Call], cache: str) -> list[Values]:
        """One of PyTorch's attention back ends that refuses this card is left out of a race."""
        found: dict[Any, Values] = {}
        for label, call in calls.items():
            if len(calls) > 1 and _is_refused(call):
                self._tell(
                    f"{label} is left out: that back end refuses this on the {self.gpu.name}."
                )
                found[label] = {"time": Reading.absent(UNAVAILABLE)}
        if running := {label: call for label, call in calls.items() if label not in found}:
            times = time_calls(list(running.values()), cold=cache == "cold")
            for (label, call), time in zip(running.items(), times, strict=True):
                found[label] = self.keep(kind, call, {"time": time})
        return [found[label] for label in calls]

    def measure(self, fn: Callable[..., Any], /, *args: Any, **kw: Any) -> Reading:
        """The number that `fn(*args, **kw)` returns on a GPU, such as a time that it took."""
        call = partial(fn, *args, **kw)
        if self.live:
            with _on_their_card(call):
                return self.keep("value", call, {"value": float(call())})["value"]
        return _one(self.replay("value", call), "value")

    def measure_each(self, fn: Callable[..., Any], /, *args: Any, **kw: Any) -> Values:
        """The same, for a function that returns a dict of numbers.

        If it is not recorded, the result is empty, and every key gives "not recorded".
        """
        call = partial(fn, *args, **kw)
        if self.live:
            with _on_their_card(call):
                return self.keep("values", call, {key: float(n) for key, n in call().items()})
        return self.replay("values", call) or defaultdict(Reading.absent)

    def steady(
        self, fn: Callable[..., Any] | None, /, *args: Any, seconds: float = 2.0, **kw: Any
    ) -> Values:
        """The "time" and "energy" of a call that repeats for `seconds`, and the board's "power".

        With None for `fn`, it is the power of a GPU that does nothing.
        """
        call = partial(fn or _nothing, *args, **kw)
        self._require_big(call)
        if self.live:
            with _on_their_card(call):
                found = energy.steady(call, seconds) if fn else energy.idle(seconds)
                power = {} if found.watts is None else {"power": found.watts}
                values = self.keep("steady", call, {"time": found.seconds} | power)
            if found.watts is None:
                self._tell(f"Energy is unavailable, because {found.why_not}.")
        else:
            values = self.replay("steady", call)
        if values:
            values.setdefault("power", Reading.absent(UNAVAILABLE))
            values["energy"] = values["time"] * values["power"]
        units = {"time": "s", "power": "W", "energy": "J"}
        return {name: _one(values, name, unit) for name, unit in units.items()}

    def count(self, calls: Mapping[Any, Call], /, *names: str) -> dict[Any, Values]:
        """Hardware counters for each call; from the recording, where they cannot be read."""
        if not names or not set(names) <= counters.METRICS.keys():
            raise ValueError(f"Name counters from {', '.join(counters.METRICS)}; got {names}.")
        kind, each = f"counters {', '.join(sorted(names))}", list(calls.values())
        found = self._counted(kind, each, lambda: counters.count(each, names))
        pairs = zip(calls, found, strict=True)
        return {label: {name: _one(values, name) for name in names} for label, values in pairs}

    def profile(self, fn: Callable[..., Any], /, *args: Any, **kw: Any) -> Values:
        """Nsight Compute's report on the one kernel that `fn` launches, or else the recorded one.

        Keys are like "Occupancy: Achieved Occupancy [%]". Any that it lacks gives "not recorded".
        """
        call = partial(fn, *args, **kw)
        self._require_big(call)
        (found,) = self._counted("profile", [call], lambda: [counters.profile(call)])
        return defaultdict(Reading.absent, found)

    def _counted(
        self, kind: str, calls: list[Call], read: Callable[[], list[dict[str, float]]]
    ) -> list[Values]:
        if self.live:
            try:
                with _on_their_card(*calls):
                    counted = zip(calls, read(), strict=True)
                    return [self.keep(kind, call, values) for call, values in counted]
            except counters.CountersUnavailable as reason:
                self._tell(f"These counters come from the recording, because {reason}.")
        return [self.replay(kind, call) for call in calls]

    def cpu_time(self, fn: Callable[..., Any], /, *args: Any, **kw: Any) -> Reading:
        """The time of `fn(*args, **kw)` on this machine's CPU, with a GPU or without.

        Only a lesson that is being rendered takes it from the recording.
        """
        call = partial(fn, *args, **kw)
        if journal.mode() == "render":
            return _one(self.replay("cpu time", call), "time", "s")
        return _one(self.keep("cpu time", call, {"time": time_on_cpu(call)}), "time", "s")

    def compile(self, fn: Callable[..., Any], /, *args: Any, **kw: Any) -> Resources:
        """Registers, spills, shared memory and PTX of the kernel that `fn` launches."""
        call = partial(fn, *args, **kw)
        with _on_their_card(call):
            return resources([call], self.gpu)[0]

    def keep(self, kind: str, call: Call, values: dict[str, float]) -> Values:
        """Label values that were just measured, and offer them to a recording in progress."""
        if self.live and journal.mode() == "record":
            sign = signature(call)
            entry = recording.Entry(kind, sign.call, sign.fingerprint, values)
            journal.note("entry", **dataclasses.asdict(entry))
        source = f"measured here on {cpu_name() if _is_of_the_cpu(kind) else self.gpu.name}"
        return {name: Reading(value, source) for name, value in values.items()}

    def recorded(self, kind: str, call: Call) -> Values | None:
        """What the recording holds for this very code and these arguments, if anything."""
        if self.recording is None:
            return None
        for fingerprinting in (TimedCode, FirstRelease):
            sign = signature(call, fingerprinting)
            if found := self.recording.matching(kind, sign.call, sign.fingerprint):
                break
        else:
            return None
        # A lesson may time one call twice; replay the results in the order they were taken.
        entry = found[self._asked[kind, sign] % len(found)]
        self._asked[kind, sign] += 1
        cpu = self.recording.software.get("cpu", "a CPU")
        source = f"recorded on {cpu if _is_of_the_cpu(kind) else self.recording.gpu.name}"
        if fingerprinting is FirstRelease:
            source += label_of(call)
        return {name: Reading(value, source) for name, value in entry.values.items()}

    def replay(self, kind: str, call: Call, *, quiet: bool = False) -> Values:
        """The same, for what the lesson needs: if it is not there, the recording is stale."""
        if (found := self.recorded(kind, call)) is not None:
            return found
        sign = signature(call)
        journal.note("missing", lesson=self.lesson, call=sign.call)
        if not quiet:
            self._tell(self._why_missing(kind, call, sign))
        return {}

    def _why_missing(self, kind: str, call: Call, sign: Signature) -> str:
        entries = self.recording.entries if self.recording else []
        edited = any(entry.kind == kind and entry.call == sign.call for entry in entries)
        reason = (
            "its code differs from the recorded code" if edited else "no such call was recorded"
        )
        message = f"Not recorded: {sign.brief if edited else sign.call}, because {reason}."
        if kind.startswith("time") and sign.uses_triton:
            try:
                return f"{message} {estimate(call, self.gpu) or ''}".strip()
            except Exception as error:  # the learner's code may fail in any way
                return f"{message} Tracing it for an estimate failed: {error}"
        return message

    def _require_big(self, call: partial[Any]) -> None:
        if self.live and any(not tensor.is_cuda for tensor in _tensors_of(call)):
            raise ValueError(
                "Tensors to be timed belong on lab.big. For the CPU, use lab.cpu_time."
            )


def lessons_meter() -> Meter | None:
    """The latest that is still held, and so not one that was opened for a single comparison."""
    return next(filter(None, (held() for held in reversed(_meters))), None)


def _tensors_of(call: Call) -> list[torch.Tensor]:
    given = [*call.args, *call.keywords.values()] if isinstance(call, partial) else []
    return list(tensors_in(given))


def _on_their_card(*calls: Call) -> AbstractContextManager[Any]:
    tensors = [x for call in calls for x in _tensors_of(call) if x.is_cuda]
    if len(cards := sorted({str(x.device) for x in tensors})) > 1:
        raise ValueError(f"One measurement is of one GPU, and these are on {' and '.join(cards)}.")
    return on_the_card_of(*tensors)


def _is_refused(call: Call) -> bool:
    try:
        call()
    except RuntimeError as error:
        if not any(words in str(error) for words in _REFUSALS):
            raise
        return True
    return False


def _is_of_the_cpu(kind: str) -> bool:
    return kind.startswith("cpu")


def _nothing() -> None:
    """Recordings know an idle GPU by this name."""


def _one(values: Values, name: str, unit: str = "") -> Reading:
    found = values.get(name, Reading.absent())
    return Reading(found, *found.sources, unit=unit)
