"""An env in a forked process, for envs so slow that stepping them in parallel outweighs the cost of the messages."""

import atexit
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import Any

from headstart.envs.generators import diverge
from headstart.envs.stepping import AsyncEnv, numbers_in

SECONDS_TO_FINISH_A_STEP = 2
SECONDS_TO_CLOSE = 10

# A worker leads a process group, with whatever its env starts. This guard joins the group, and kills it soon after the
# run's process is gone. A thread could not do that while the env hangs in native code.
_GUARD = ["/bin/sh", "-c", f"trap '' INT TERM HUP; read line; sleep {SECONDS_TO_FINISH_A_STEP}; kill -KILL 0"]

_numbers = itertools.count()
_open_workers: set["WorkerEnv"] = set()


def can_start_workers() -> bool:
    return not multiprocessing.current_process().daemon  # as in a multiprocessing.Pool


class WorkerEnv:
    def __init__(self, make_async_env: Callable[[], AsyncEnv], generators: list[Any]) -> None:
        context = multiprocessing.get_context("fork")  # a factory may be a lambda, in a script with no main guard
        self._pipe, theirs = context.Pipe()
        self._asked_at: float | None = None
        self._process = context.Process(
            target=_serve, args=(make_async_env, theirs, self._pipe, generators, next(_numbers))
        )
        self._process.start()
        theirs.close()
        assert self._process.pid
        self._group = self._process.pid
        os.setpgid(self._group, self._group)
        self._guard = subprocess.Popen(_GUARD, stdin=subprocess.PIPE, process_group=self._group)
        _open_workers.add(self)
        atexit.register(self.close)  # or the interpreter would wait for the worker
        self._ask("open", None)

    def reset(self, seed: int | None) -> Any:
        self._ask("reset", seed)
        return self.receive()

    def send(self, action: int) -> None:
        self._ask("step", action)

    def receive(self) -> Any:
        # A child of the env may hold the pipe open after the worker has died.
        while not self._pipe.poll(1) and self._process.is_alive():
            pass
        try:
            if not self._pipe.poll():
                raise EOFError
            answer, failure = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join(1)
            raise RuntimeError(f"its worker process ended with exit code {self._process.exitcode}") from None
        self._asked_at = None
        if failure:
            raise RuntimeError(f"in its worker process:\n{failure}")
        return answer

    def close(self) -> None:
        atexit.unregister(self.close)
        _open_workers.discard(self)
        try:
            waited = time.monotonic() - self._asked_at if self._asked_at else None
            answers = waited is None or self._pipe.poll(max(SECONDS_TO_FINISH_A_STEP - waited, 0))
            self._ask("close", None)
            self._pipe.close()
            self._process.join(SECONDS_TO_CLOSE if answers else 0)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self._group, signal.SIGKILL)
            self._process.kill()
            self._process.join()
            self._guard.communicate()

    def _ask(self, command: str, argument: int | None) -> None:
        self._asked_at = time.monotonic()
        with suppress(ConnectionError):  # `receive` says why the worker has gone
            self._pipe.send((command, argument))

    def _close_inherited_pipes(self) -> None:
        """Close a forked child's copies of the pipes, or the worker and its guard would not notice the run's death."""
        assert self._guard.stdin
        atexit.unregister(self.close)
        self._pipe.close()
        self._guard.stdin.close()


def _after_fork() -> None:
    while _open_workers:
        _open_workers.pop()._close_inherited_pipes()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)


def _serve(
    make_async_env: Callable[[], AsyncEnv],
    pipe: Connection,
    parents_end: Connection,
    generators: list[Any],
    number: int,
) -> None:
    parents_end.close()  # so that `recv` fails, and the worker exits, if the parent dies
    # A scheduler signals every process of a job. The worker carries on until the run has saved; its children need not.
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, lambda *_: None)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # our group is not the terminal's, and the env may print
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # a thread pool does not survive a fork
    diverge(generators, number)
    try:
        pipe.recv()  # by now the group and its guard are there for whatever the env starts
        with closing(make_async_env()) as env:
            for command, argument in iter(pipe.recv, ("close", None)):
                if command == "step":
                    env.send(argument)
                    outcome = env.receive()
                    pipe.send((outcome._replace(info=numbers_in(outcome.info)), None))  # the rest may not pickle
                else:
                    pipe.send((env.reset(argument), None))
    except Exception:
        with suppress(OSError):
            pipe.send((None, traceback.format_exc()))
