"""Ctrl-C and SIGTERM, noted so that a run can save itself before it stops."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class StopRequest:
    def __init__(self) -> None:
        self._signal: int | None = None

    def take(self) -> int | None:
        """The signal that has arrived, if any. The caller then saves the run, which may take long, and stops."""
        return self._signal

    @contextmanager
    def listening(self) -> Iterator[None]:
        def note(number: int, _: FrameType | None) -> None:
            if self._signal == number == signal.SIGINT:  # a second Ctrl-C does not wait
                raise KeyboardInterrupt
            self._signal = number

        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        earlier = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)
