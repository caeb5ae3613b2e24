"""A new layout, start and goal in every episode, so that an agent has to see and cannot memorise."""

import zlib
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from headstart.envs.layouts import MOVES, Cell, Layout
from headstart.errors import UsageError, unknown

Colour = tuple[int, int, int]


class Style(NamedTuple):
    floor: Colour
    noise: int  # how far each cell of the floor may stray from that colour
    wall: Colour
    goal: Colour
    agent: Colour


STYLES = {
    "noisy": Style((200, 200, 200), 55, (0, 0, 0), (0, 200, 0), (255, 60, 160)),
    "plain": Style((200, 200, 200), 0, (0, 0, 0), (0, 200, 0), (255, 60, 160)),
    "sand": Style((220, 190, 140), 25, (70, 40, 20), (30, 160, 90), (220, 30, 60)),
    "ice": Style((190, 220, 245), 10, (20, 40, 110), (40, 190, 60), (240, 70, 90)),
    "dusk": Style((150, 140, 170), 35, (30, 20, 50), (70, 230, 70), (255, 110, 60)),
    "night": Style((30, 30, 50), 20, (170, 170, 190), (250, 220, 40), (40, 200, 255)),
}
SIZES = range(4, 17)
NARROWEST_PICTURE, NARROWEST_CELL = 40, 4  # pixels
HELD_OUT_ONE_IN = 5


class Rooms(gym.Env[np.ndarray, np.int64]):
    """Few walls on 7x7 cells. Random play reaches the goal in about a quarter of the rooms. A few cannot be solved."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012 (Gymnasium's own attribute)
    action_space = gym.spaces.Discrete(len(MOVES))
    size, wall_share, _max_episode_steps = 7, 0.12, 30  # the limit has the name that Gymnasium's TimeLimit gives it

    def __init__(self, style: str = "noisy", goal_reward: float = 1.0, render_mode: str | None = None) -> None:
        if style not in STYLES:
            raise unknown("style", style, STYLES)
        self._style, self._goal_reward, self.render_mode = STYLES[style], float(goal_reward), render_mode
        self._zoom = max(NARROWEST_CELL, -(-NARROWEST_PICTURE // self.size))
        self.observation_space = gym.spaces.Box(0, 255, (self.size * self._zoom, self.size * self._zoom, 3), np.uint8)

    def get_action_meanings(self) -> list[str]:
        return list(MOVES)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.layout, style = self._draw_layout(), self._style
        noise = self.np_random.integers(-style.noise, style.noise + 1, (self.size, self.size, 3))
        self._cells = (style.floor + noise).clip(0, 255).astype(np.uint8)
        for wall in self.layout.walls:
            self._cells[wall] = style.wall
        self._cells[self.layout.goal] = style.goal
        self._position, self._steps = self.layout.start, 0
        return self._picture(), {}

    def step(self, action: np.int64) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        down, across = list(MOVES.values())[action]
        if self.layout.is_free(to := (self._position[0] + down, self._position[1] + across)):
            self._position = to
        self._steps += 1
        arrived = self._position == self.layout.goal
        return self._picture(), self._goal_reward * arrived, arrived, self._steps >= self._max_episode_steps, {}

    def render(self) -> Any:
        return self._picture() if self.render_mode else None

    def _draw_layout(self) -> Layout:
        rng, size = self.np_random, self.size
        walls: set[Cell] = {
            divmod(cell, size) for cell in np.flatnonzero(rng.random(size**2) < self.wall_share).tolist()
        }
        start, goal = (divmod(cell, size) for cell in rng.choice(size**2, 2, replace=False).tolist())
        return Layout(size, size, frozenset(walls - {start, goal}), start, goal)

    def _picture(self) -> np.ndarray:
        cells = self._cells.copy()
        cells[self._position] = self._style.agent
        return cells.repeat(self._zoom, 0).repeat(self._zoom, 1)


class RandomMaze(Rooms):
    """More walls, any size, and always a way to the goal in time. Some sets of walls are kept for evaluation."""

    wall_share = 0.2

    def __init__(self, size: int = 5, style: str = "noisy", held_out: bool = False, **more: Any) -> None:
        if not isinstance(size, int) or size not in SIZES:
            raise UsageError(f"A random maze needs a whole size from {SIZES[0]} to {SIZES[-1]}, not {size!r}.")
        self.size, self._max_episode_steps, self._held_out = size, 5 * size, bool(held_out)
        super().__init__(style, **more)

    def _draw_layout(self) -> Layout:
        while True:
            layout = super()._draw_layout()
            is_held_out = zlib.crc32(repr(sorted(layout.walls)).encode()) % HELD_OUT_ONE_IN == 0
            if is_held_out == self._held_out and 0 < (layout.shortest_path() or 0) <= self._max_episode_steps:
                return layout
