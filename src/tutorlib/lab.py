"""`start`, the first line of every lesson, and the `Lab` that it returns."""

import importlib.util
import math
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from IPython.core.getipython import get_ipython
from IPython.display import display

from tutorlib.diagnosis.agreement import compare, in_float64, misshapen, tolerance_for
from tutorlib.measure import journal
from tutorlib.measure.device import live_gpu
from tutorlib.measure.fingerprint import signature
from tutorlib.measure.meter import Meter
from tutorlib.measure.reading import Reading
from tutorlib.measure.shelf import DEFAULT
from tutorlib.models import GPU
from tutorlib.models.units import pretty
from tutorlib.runtime.cards import on_the_card_of, why_too_old
from tutorlib.runtime.errors import NotInterpreted
from tutorlib.runtime.launches import tensors_in
from tutorlib.runtime.routing import interpret_cpu_tensors
from tutorlib.runtime.triton_gate import has_triton, require_triton
from tutorlib.tracing.tracer import trace
from tutorlib.views.text import note

_LESSON_MEMORY = 6e9  # bytes; under the tests a lesson that wants more fails, as on an 8 GB card

# What a claim may rest on: which cards have it, and what to say of the others.
_NEEDS: dict[str, tuple[Callable[[GPU], bool], str]] = {
    "tf32": (lambda gpu: (gpu.tf32 or 0) > 3 * gpu.fp32, "has little or no gain from TF32"),
    "tensor cores": (lambda gpu: gpu.dot_uses_tensor_cores, "gets no tensor cores from Triton"),
    "hopper": (lambda gpu: gpu.capability[0] == 9, "is not Hopper, which this is tuned for"),
}


class Lab(Meter):
    """A lesson's instruments, and its ways of checking what it says."""

    def verify(
        self, fn: Callable[..., Any], reference: Callable[..., Any], /, *args: Any, **kw: Any
    ) -> None:
        """Check `fn(*args, **kw)` against `reference` on float64 copies of `args`; raise if wrong.

        Kernels are traced first, so that a stray access is caught before a GPU makes it.
        """
        sign = signature(partial(fn, *args, **kw))
        name, tolerance = sign.brief, tolerance_for(args)
        as_it_runs = partial(_error_of, fn, reference, *args, **kw)
        try:
            run = trace(fn, *args, **kw)
        except NotInterpreted as why:
            if (error := self._without_a_trace(as_it_runs)) is None:
                display(note("skipped", f"The values of {name} are not checked.", str(why)))
                return
        else:
            how = "interpreted" if sign.uses_triton or sign.uses_cuda else "computed here"
            error = Reading(_error(run.result, reference, args), how)
            launched = [list(launch.arguments.values()) for launch, _ in run.launches]
            on_gpu = any(x.is_cuda for x in tensors_in([args, launched]))
            if error <= tolerance:
                with on_the_card_of(*args):
                    error = self._confirmed(error, as_it_runs, on_gpu)
        found = f"off by at most {error:.0e} of the largest value" if error else "exact"
        found += f" ({error.source})"
        if not error <= tolerance:
            raise AssertionError(
                f"{name} differs from PyTorch in float64: {found}; {tolerance:.0e} is allowed."
            )
        display(note("holds", f"{name} matches PyTorch in float64:", f"{found}."))

    def _without_a_trace(self, as_it_runs: Callable[[], float]) -> Reading | None:
        """The error of a CUDA kernel that is beyond the interpreter: a GPU's, now or recorded."""
        if self.live:
            with suppress(NotInterpreted):  # as it is again, if the kernel is given CPU tensors
                return self.measure(as_it_runs)
        found = self.recorded("value", as_it_runs) or self.recorded("error", as_it_runs) or {}
        return next(iter(found.values()), None)

    def _confirmed(self, error: Reading, as_it_runs: Callable[[], float], on_gpu: bool) -> Reading:
        """The error to show, of a kernel that is right when traced: the GPU's, where it is known.

        A rendered lesson shows the recorded one, because the last digit here depends on the CPU.
        """
        if journal.mode() == "render":
            found = self.recorded("error", as_it_runs) or self.recorded("cpu error", as_it_runs)
            return found["error"] if found else error
        if on_gpu:
            error = Reading(as_it_runs(), f"run on {self.gpu.name}")
        if math.isfinite(error):
            self.keep("error" if on_gpu else "cpu error", as_it_runs, {"error": float(error)})
        return error

    def claim(
        self,
        sentence: str,
        value: float | Iterable[float],
        *,
        at_least: float = -math.inf,
        at_most: float = math.inf,
        needs: str | None = None,
    ) -> None:
        """Check a sentence of the lesson: `value`, or each of several, must lie within the bounds.

        A false claim fails the tests, on a card that has what it `needs`. For a learner it is a
        note, and the lesson goes on.
        """
        values = list(value) if isinstance(value, Iterable) else [value]
        if not values or (at_least == -math.inf and at_most == math.inf):
            raise ValueError("A claim needs a value, and at_least or at_most.")
        if needs is not None and needs not in _NEEDS:
            raise ValueError(f"needs must be one of {', '.join(_NEEDS)}, got {needs!r}")
        readings = [v for v in values if isinstance(v, Reading)]
        if lacking := [reading for reading in readings if reading.missing]:
            status, found = "skipped", f"Skipped: it rests on a result that is {lacking[0].source}."
        else:
            status = "holds" if all(at_least <= v <= at_most for v in values) else "false"
            span = " to ".join(dict.fromkeys(pretty(v) for v in (min(values), max(values))))
            sources = sorted({source for reading in readings for source in reading.sources})
            found = f"Found: {span} ({' and '.join(sources) or 'computed here'})."
        journal.note("claim", lesson=self.lesson, sentence=sentence, status=status, found=found)
        if status == "false":
            if journal.mode() == "test" and self._is_held_to(readings) and not self._lacks(needs):
                raise AssertionError(f"False claim: {sentence} {found}")
            parts = found, self._as_recorded(sentence), self._excuse(needs)
            found = " ".join(["That did not hold this time.", *filter(None, parts)])
        display(note(status, sentence, found))

    def _is_held_to(self, readings: list[Reading]) -> bool:
        """A card that imitates another has neither's speed, so what it measures proves nothing."""
        measured = any("measured here" in reading.source for reading in readings)
        return not (measured and os.environ.get(journal.IMITATED))

    def _as_recorded(self, sentence: str) -> str:
        """What the same claim found on the recording's card, to set beside a live result."""
        claims = self.recording.claims if self.live and self.recording else []
        for claim in claims:
            if (claim["sentence"], claim["status"]) == (sentence, "holds"):
                found = claim["found"].replace("measured here on", "recorded on")
                return found.replace("Found:", "The unedited lesson found:")
        return ""

    def _lacks(self, needs: str | None) -> bool:
        return needs is not None and not _NEEDS[needs][0](self.gpu)

    def _excuse(self, needs: str | None) -> str:
        if needs and self._lacks(needs):
            return f"The {self.gpu.name} {_NEEDS[needs][1]}."
        return "It is checked on an idle H100. Another card or Triton, or a busy card, can differ."

    def reveal(self, guess: float | None, actual: float, unit: str = "") -> None:
        """Set the learner's prediction beside the answer."""
        if guess is not None and not isinstance(guess, int | float):
            raise TypeError(f"A guess is a plain number, without quotes or a unit; got {guess!r}.")
        answer = Reading(actual, *getattr(actual, "sources", ["computed here"]), unit=unit)
        said = "" if journal.mode() == "render" else "You made no guess."  # a reader cannot
        if guess is not None:
            said = f"You guessed {pretty(guess, unit)}."
        display(note("info", f"The answer: {answer!r}.", said))

    def __repr__(self) -> str:
        if self.live:
            return f"Live on {self.gpu.name}: every kernel and timing runs here."
        if self.recording is None:
            return (
                f"There is no recording of {self.lesson}: kernels are interpreted, and not timed."
            )
        kernels = "Triton kernels run here, on the CPU's interpreter."
        if not has_triton():
            installed = importlib.util.find_spec("triton")
            kernels = "This Triton cannot be used." if installed else "Triton is not installed."
        return f"Replaying timings recorded on {self.gpu.name} on {self.recording.date}. {kernels}"


def _error(result: Any, reference: Callable[..., Any], args: tuple[Any, ...]) -> float:
    expected = in_float64(reference, args)
    if fault := misshapen(result, expected):
        raise AssertionError(fault.seen)
    return compare(result, expected, tolerance=math.inf).error


def _error_of(
    fn: Callable[..., Any], reference: Callable[..., Any], /, *args: Any, **kw: Any
) -> float:
    """Recordings know a check by this name."""
    return _error(fn(*args, **kw), reference, args)


def _check_triton(notebook: dict[str, Any]) -> None:
    """A Triton that will not do stops a lesson that imports it, and no other."""
    if importlib.util.find_spec("triton") and "triton" in notebook:
        require_triton()


def _runs_the_fast_paths(gpu: GPU | None) -> bool:
    """If this GPU or this Triton stands in their way, the learner is told."""
    from tutorlib.kernels import hopper  # which needs Triton

    if off := hopper.why_off():
        display(note("info", off, "Timings are replayed, and what is compiled here may differ."))
    elif gpu and not hopper.runs_on(gpu):
        why = "This lesson's last kernels need a Hopper GPU."
        display(note("info", why, f"So your {gpu.name} is left alone."))
    return gpu is not None and hopper.runs_on(gpu)


def start(lesson: str, *, recording: str | Path | None = None, hopper_only: bool = False) -> Lab:
    """Begin a lesson: live if there is a GPU that will do, and otherwise from the recording.

    `recording` (a shipped GPU's name, a file or a folder) replays even where there is a GPU. So
    does `hopper_only`, on a GPU or a Triton that cannot run Hopper's fast paths. From here on, a
    Triton kernel that is given CPU tensors is interpreted.
    """
    _check_triton(sys._getframe(1).f_globals)
    recording = recording or os.environ.get(journal.RECORDING)
    if not recording and (too_old := why_too_old()):
        display(note("info", too_old, "So it is left alone, and timings are replayed."))
    if hopper_only and not _runs_the_fast_paths(None if recording else live_gpu()):
        recording = recording or DEFAULT
    lab = Lab(lesson, recording, tell=lambda message: display(note("skipped", message)))
    interpret_cpu_tensors()
    if lab.live and journal.mode() == "test" and get_ipython():
        torch.cuda.set_per_process_memory_fraction(min(_LESSON_MEMORY / lab.gpu.memory, 1.0))
    if lab.live and torch.cuda.is_initialized():
        # Autograd's thread has no CUDA context yet, and would warn if a matmul came first.
        with torch.enable_grad():
            (2 * torch.ones((), device="cuda", requires_grad=True)).backward()
    torch.manual_seed(0)
    return lab
