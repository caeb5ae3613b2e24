"""An env whose step is split into `send` and `receive`, so that several envs can step at the same time."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from headstart.envs.interface import first_action

EnvFactory = Callable[[], gym.Env[Any, Any]]


class Outcome(NamedTuple):
    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    life_lost: bool = False


class AsyncEnv(Protocol):
    """Actions count from 0. The env never resets itself at the end of an episode."""

    def reset(self, seed: int | None) -> Any: ...
    def send(self, action: int) -> None: ...
    def receive(self) -> Outcome: ...
    def close(self) -> None: ...


class InProcessEnv:
    def __init__(self, make_env: EnvFactory) -> None:
        self._env = make_env()
        self._first_action = first_action(self._env)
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
