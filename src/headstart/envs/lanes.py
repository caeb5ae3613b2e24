"""A lane is one env that can work on a step while the caller starts the other lanes."""

import multiprocessing
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

EnvFactory = Callable[[], gym.Env[Any, Any]]


class Outcome(NamedTuple):
    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    life_lost: bool = False


class Lane(Protocol):
    """Actions count from 0. A lane never resets itself."""

    def reset(self, seed: int | None) -> Any: ...
    def send(self, action: int) -> None: ...
    def receive(self) -> Outcome: ...
    def close(self) -> None: ...


class LocalLane:
    def __init__(self, make_env: EnvFactory) -> None:
        self._env = make_env()
        self._first_action = int(getattr(self._env.action_space, "start", 0))
        self._action = 0

    def reset(self, seed: int | None) -> Any:
        return self._env.reset(seed=seed)[0]

    def send(self, action: int) -> None:
        self._action = self._first_action + action

    def receive(self) -> Outcome:
        observation, reward, terminated, truncated, _ = self._env.step(self._action)
        reward = reward if type(reward) is float else np.asarray(reward, float).item()
        return Outcome(observation, reward, bool(terminated), bool(truncated))

    def close(self) -> None:
        self._env.close()


class WorkerLane:
    """A local lane in a forked process, for envs that are slow enough to repay the messages."""

    def __init__(self, make_env: EnvFactory) -> None:
        context = multiprocessing.get_context("fork")  # a factory may be a lambda, in a script with no main guard
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(make_env, theirs, self._pipe), daemon=True)
        self._process.start()
        theirs.close()

    def reset(self, seed: int | None) -> Any:
        self._pipe.send(("reset", seed))
        return self.receive()

    def send(self, action: int) -> None:
        self._pipe.send(("step", action))

    def receive(self) -> Any:
        answer, failure = self._pipe.recv()
        if failure:
            raise RuntimeError(f"in its worker process:\n{failure}")
        return answer

    def close(self) -> None:
        with suppress(BrokenPipeError):
            self._pipe.send(("close", None))
        self._process.join(timeout=2)
        self._process.kill()
        self._pipe.close()


def _serve(make_env: EnvFactory, pipe: Connection, parents_end: Connection) -> None:
    parents_end.close()  # so that the parent's death ends our reading
    for number in (signal.SIGINT, signal.SIGTERM):  # these reach the whole group, and the run must save itself first
        signal.signal(number, signal.SIG_IGN)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # a thread pool does not survive a fork
    try:
        with closing(LocalLane(make_env)) as lane:
            for command, argument in iter(pipe.recv, ("close", None)):
                if command == "step":
                    lane.send(argument)
                pipe.send((lane.receive() if command == "step" else lane.reset(argument), None))
    except Exception:
        with suppress(OSError):
            pipe.send((None, traceback.format_exc()))
