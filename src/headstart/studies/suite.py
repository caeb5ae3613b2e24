"""The rules and the changed env that the suite's studies name. They need Gymnasium's Box2D."""

from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np

_DISCRETE_LANDER = SimpleNamespace(unwrapped=SimpleNamespace(continuous=False))
MAIN_ENGINE = 2


def land(observation: np.ndarray) -> int:
    """Gymnasium's own landing heuristic."""
    from gymnasium.envs.box2d.lunar_lander import heuristic

    return heuristic(_DISCRETE_LANDER, observation)


def land_mirrored(observation: np.ndarray) -> int:
    """With the left and right engines swapped."""
    return (0, 3, 2, 1)[land(observation)]


class NewerLander(gym.Wrapper[Any, Any, Any, Any]):
    """LunarLander that also shows its speed and its distance from the pad, and can run the main engine at half duty."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (10,), np.float32)
        self.action_space = gym.spaces.Discrete(5)
        self._steps = 0

    def reset(self, **arguments: Any) -> Any:
        self._steps = 0
        return self._widened(*self.env.reset(**arguments))

    def step(self, action: int) -> Any:
        self._steps += 1
        return self._widened(*self.env.step(action if action < 4 else MAIN_ENGINE * (self._steps % 2)))

    def _widened(self, observation: np.ndarray, *rest: Any) -> Any:
        more = np.hypot(observation[[2, 0]], observation[[3, 1]])
        return np.concatenate([observation, more]), *rest
