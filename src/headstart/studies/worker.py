"""A long-lived process that runs one job after another. Jobs come on its stdin, and events go out on its stdout."""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import IO, Any

from gymnasium.vector.utils import CloudpickleWrapper

from headstart.errors import UsageError
from headstart.studies.job import Event, Job, do

SECONDS_TO_SAVE = 120

# This starts a new interpreter, since multiprocessing would either run the user's script again or fork torch's threads.
_START = (
    "import os, signal; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    "pipes = os.dup(0), os.dup(1); os.dup2(os.open(os.devnull, os.O_RDONLY), 0); os.dup2(2, 1); "
    "from headstart.studies.worker import serve; serve(*pipes)"
)
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Worker:
    """The study's handle on one worker process."""

    def __init__(self, events: "queue.Queue[Event]") -> None:
        self.job: Job | None = None
        search_path = os.pathsep.join(os.path.abspath(folder) for folder in sys.path)  # noqa: PTH100 ("" is valid)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **_ONE_THREAD, "PYTHONPATH": search_path},
        )
        threading.Thread(target=self._listen, args=(events,), daemon=True).start()

    def start(self, job: Job, machine: Mapping[str, Any]) -> None:
        assert self.process.stdin
        try:
            order = pickle.dumps(CloudpickleWrapper(lambda: (job, machine)))
        except (pickle.PicklingError, TypeError) as error:
            raise UsageError(
                f"An env or method that this script registers cannot be sent to another process ({error}). "
                "Move it to a module, and name it as module:Name."
            ) from None
        self.job = job
        with suppress(OSError):  # if it has died, `_listen` says so
            pickle.dump(order, self.process.stdin)
            self.process.stdin.flush()

    def dismiss(self) -> None:
        """Close the worker's stdin. It then saves its run and exits, as it does when the study's process dies."""
        assert self.process.stdin
        with suppress(OSError):
            self.process.stdin.close()

    def _listen(self, events: "queue.Queue[Event]") -> None:
        assert self.process.stdout
        for event in _messages(self.process.stdout):
            events.put(event)
        code = self.process.wait()
        if job := self.job:
            how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
            hint = " It may have run out of memory." if code == -9 else ""
            events.put(Event(job.folder, "lost", f"Its process {how}.{hint}"))


def serve(jobs_pipe: int, events_pipe: int) -> None:
    orders: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_take_orders, args=(os.fdopen(jobs_pipe, "rb"), orders), daemon=True).start()
    events = os.fdopen(events_pipe, "wb")

    def tell(event: Event) -> None:
        with suppress(OSError):  # with nobody listening, the run must still get to save itself
            pickle.dump(event, events)
            events.flush()

    while True:
        job, machine = pickle.loads(orders.get())()
        tell(do(job, machine, tell))


def _take_orders(pipe: IO[bytes], orders: "queue.Queue[bytes]") -> None:
    for order in _messages(pipe):
        orders.put(order)
    # A run in progress catches the signal and saves itself. The first one that nothing catches ends the process.
    for _ in range(SECONDS_TO_SAVE * 10):
        signal.raise_signal(signal.SIGTERM)
        time.sleep(0.1)
    os._exit(1)


def _messages(pipe: IO[bytes]) -> Iterator[Any]:
    with pipe, suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(pipe)
