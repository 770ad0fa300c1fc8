"""Makes Ctrl-C wait while Triton or PyTorch is being patched or put back."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from tutorlib.runtime.guard import is_delicate


class _Patient:
    """A handler of SIGINT that calls the `usual` one, but not where that would do harm.

    An interrupt is owed until it comes out of `tidy_interrupts`, since raising it may not be
    enough: Python drops it in a garbage collector's callback, and NumPy may raise a TypeError
    in its place.
    """

    def __init__(self, usual: Callable[[int, FrameType | None], Any]) -> None:
        self.usual, self.is_owed = usual, False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.is_owed = True
        if not is_delicate(frame):
            self.usual(number, frame)
            self.is_owed = False  # that handler chose not to raise

    def deliver(self) -> None:
        if self.is_owed:
            self(signal.SIGINT, None)


@contextmanager
def tidy_interrupts() -> Iterator[None]:
    """Inside this, no `with` statement is interrupted while it is entered or left.

    An interrupt that had to wait, or went astray, arrives at the end, or at `deliver_interrupt`.
    """
    usual = signal.getsignal(signal.SIGINT)
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or not callable(usual) or isinstance(usual, _Patient):
        yield
        return
    signal.signal(signal.SIGINT, patient := _Patient(usual))
    try:
        yield
    except KeyboardInterrupt:
        patient.is_owed = False
        raise
    finally:
        signal.signal(signal.SIGINT, usual)
        patient.deliver()


def deliver_interrupt() -> None:
    """Call it before work that may be long, or endless."""
    handler = signal.getsignal(signal.SIGINT)
    if isinstance(handler, _Patient) and threading.current_thread() is threading.main_thread():
        handler.deliver()
