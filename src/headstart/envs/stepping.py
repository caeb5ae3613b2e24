"""An env whose step is split into `send` and `receive`, so that several envs can step at the same time."""

import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from headstart.envs.actions import ActionSpace, Masked, mask_of

EnvFactory = Callable[[], gym.Env[Any, Any]]


class Outcome(NamedTuple):
    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    life_lost: bool = False
    info: Mapping[str, Any] = {}


class AsyncEnv(Protocol):
    """Actions count from 0. The env never resets itself at the end of an episode."""

    def reset(self, seed: int | None) -> Any: ...
    def send(self, action: int) -> None: ...
    def receive(self) -> Outcome: ...
    def close(self) -> None: ...


class InProcessEnv:
    def __init__(self, make_env: EnvFactory, masked: bool = False) -> None:
        self._env, self._masked = make_env(), masked
        actions = ActionSpace.of(self._env.action_space)
        assert actions
        self._actions, self._action = actions, 0

    def reset(self, seed: int | None) -> Any:
        observation, info = self._env.reset(seed=seed)
        return self._with_mask(observation, info, ended=False) if self._masked else observation

    def send(self, action: int) -> None:
        self._action = self._actions.action(action)

    def receive(self) -> Outcome:
        observation, reward, terminated, truncated, info = self._env.step(self._action)
        if self._masked:
            observation = self._with_mask(observation, info, terminated or truncated)
        reward = reward if type(reward) is float else np.asarray(reward, float).item()
        return Outcome(observation, reward, bool(terminated), bool(truncated), False, info or {})

    def _with_mask(self, observation: Any, info: Any, ended: bool) -> Masked:
        legal = self._actions.legal(mask_of(self._env, info))
        if not legal.any():
            if not ended:
                raise ValueError("its action mask allows no action, though the episode has not ended. End it there")
            legal = ~legal
        return Masked(observation, legal)

    def close(self) -> None:
        self._env.close()


def numbers_in(info: Mapping[str, Any]) -> dict[str, float]:
    values = {
        str(key): value.item() if isinstance(value, np.ndarray | np.generic) and value.size == 1 else value
        for key, value in info.items()
    }
    return {key: float(value) for key, value in values.items() if isinstance(value, Real) and math.isfinite(value)}
