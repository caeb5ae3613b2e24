"""A new room, start and goal in every episode, so that an agent has to see and cannot memorise."""

from typing import Any

import gymnasium as gym
import numpy as np

from headstart.errors import unknown

SIDE, CELL, STEP_LIMIT = 7, 6, 30
WALL_SHARE = 0.12
MOVES = {"LEFT": (0, -1), "RIGHT": (0, 1), "UP": (-1, 0), "DOWN": (1, 0)}

Colour = tuple[int, int, int]
# The floor, how far each of its cells may stray from that, the walls, the goal and the agent.
STYLES: dict[str, tuple[Colour, int, Colour, Colour, Colour]] = {
    "noisy": ((200, 200, 200), 55, (0, 0, 0), (0, 200, 0), (255, 60, 160)),
    "plain": ((200, 200, 200), 0, (0, 0, 0), (0, 200, 0), (255, 60, 160)),
    "sand": ((220, 190, 140), 25, (70, 40, 20), (30, 160, 90), (220, 30, 60)),
}


class Rooms(gym.Env[np.ndarray, np.int64]):
    """Random play reaches the goal in about a quarter of the rooms. A few cannot be solved."""

    observation_space = gym.spaces.Box(0, 255, (SIDE * CELL, SIDE * CELL, 3), np.uint8)
    action_space = gym.spaces.Discrete(len(MOVES))

    def __init__(self, style: str = "noisy", goal_reward: float = 1.0) -> None:
        if style not in STYLES:
            raise unknown("style", style, STYLES)
        self._style, self._goal_reward = STYLES[style], float(goal_reward)

    def get_action_meanings(self) -> list[str]:
        return list(MOVES)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        rng, (floor, noise, wall, goal, _) = self.np_random, self._style
        self._walls = rng.random((SIDE, SIDE)) < WALL_SHARE
        self._agent, self._goal = (divmod(int(cell), SIDE) for cell in rng.choice(SIDE * SIDE, 2, replace=False))
        self._walls[self._agent] = self._walls[self._goal] = False
        self._cells = (floor + rng.integers(-noise, noise + 1, (SIDE, SIDE, 3))).clip(0, 255).astype(np.uint8)
        self._cells[self._walls], self._cells[self._goal] = wall, goal
        self._steps = 0
        return self._picture(), {}

    def step(self, action: np.int64) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        down, across = list(MOVES.values())[action]
        to = (self._agent[0] + down, self._agent[1] + across)
        if min(to) >= 0 and max(to) < SIDE and not self._walls[to]:
            self._agent = to
        self._steps += 1
        arrived = self._agent == self._goal
        return self._picture(), self._goal_reward * arrived, arrived, self._steps >= STEP_LIMIT, {}

    def _picture(self) -> np.ndarray:
        cells = self._cells.copy()
        cells[self._agent] = self._style[-1]
        return cells.repeat(CELL, 0).repeat(CELL, 1)
