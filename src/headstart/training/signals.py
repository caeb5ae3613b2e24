"""Catching Ctrl-C and SIGTERM, so that a run can save itself before it stops. If the env hangs, it stops unsaved."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from headstart.envs import stepping, workers
from headstart.errors import Stopped

SECONDS_FOR_ENV_TO_ANSWER = 4
SECONDS_FOR_ENV_TO_LET_GO = 2
HUNG = (
    f"Stopped without saving, as the env had not answered for {SECONDS_FOR_ENV_TO_ANSWER} seconds. "
    "To continue from the last checkpoint, run the same command again."
)

_NUMBERS = (signal.SIGINT, signal.SIGTERM)
_IN_PROCESS = (stepping.__name__,)
_ANYWHERE = (stepping.__name__, workers.__name__)


class StopRequest:
    def __init__(self) -> None:
        self._signal: int | None = None
        self._env_hangs = False

    def take(self) -> int | None:
        """The signal that has arrived, if any. The caller then saves the run, which may take long, and stops."""
        return self._signal

    @contextmanager
    def listening(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        # Python runs a handler only between bytecodes, but writes the signal's number to this socket at once.
        arrivals, wakeup = socket.socketpair()
        wakeup.setblocking(False)
        over = threading.Event()
        threading.Thread(target=self._watch, args=(arrivals, over), daemon=True).start()
        earlier_wakeup = signal.set_wakeup_fd(wakeup.fileno(), warn_on_full_buffer=False)
        earlier = {number: signal.signal(number, self._note) for number in _NUMBERS}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)
            signal.set_wakeup_fd(earlier_wakeup)
            over.set()
            wakeup.shutdown(socket.SHUT_WR)
            wakeup.close()

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self._env_hangs and _env_call(frame, _ANYWHERE):
            self._env_hangs = False
            raise Stopped(HUNG, number)
        if self._signal == number == signal.SIGINT:  # a second Ctrl-C does not wait
            raise KeyboardInterrupt
        self._signal = number

    def _watch(self, arrivals: socket.socket, over: threading.Event) -> None:
        with arrivals:
            number = next((byte[0] for byte in iter(lambda: arrivals.recv(1), b"") if byte[0] in _NUMBERS), None)
            if not (number and _env_stalls(SECONDS_FOR_ENV_TO_ANSWER, _ANYWHERE, over.is_set)):
                return
            self._env_hangs = True
            if sys.platform != "win32":
                signal.pthread_kill(threading.main_thread().ident or 0, number)
            # Native code may ignore that signal, or the env may hang again as it closes. Then exit, unless interactive.
            end = time.monotonic() + 2 * SECONDS_FOR_ENV_TO_LET_GO
            stalls = _env_stalls(SECONDS_FOR_ENV_TO_LET_GO, _IN_PROCESS, lambda: time.monotonic() > end)
            if stalls and not hasattr(sys, "ps1"):
                os.write(2, f"{HUNG}\n".encode())
                os._exit(128 + number)


def _env_stalls(seconds: float, modules: tuple[str, ...], is_over: Callable[[], bool]) -> bool:
    """Watch the main thread until one call to an env has lasted `seconds`."""
    call, since = None, 0.0
    while not is_over():
        current = _env_call(sys._current_frames().get(threading.main_thread().ident or 0), modules)
        if current is None or current is not call:
            call, since = current, time.monotonic()
        elif time.monotonic() - since >= seconds:
            return True
        time.sleep(0.05)
    return False


def _env_call(frame: FrameType | None, modules: tuple[str, ...]) -> FrameType | None:
    """The stack frame that is waiting for an env, if any. Unlike a timer, this adds no cost to each step."""
    while frame and frame.f_globals.get("__name__") not in modules:
        frame = frame.f_back
    return frame


def _after_fork() -> None:
    """A process that an env starts has no run to save, and its signals are not the run's."""
    if isinstance(getattr(signal.getsignal(signal.SIGTERM), "__self__", None), StopRequest):
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
