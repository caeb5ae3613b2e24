"""The visual maze of Kancharla and Lee's practice paper."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from headstart.envs.layouts import MOVES, Cell, generate, parse_drawing
from headstart.errors import UsageError, unknown
from headstart.storage import read_text

MOVE_REWARD, BUMP_REWARD, GOAL_REWARD = -1.0, -5.0, 30.0
SMALLEST_PICTURE = 40
SMALLEST_CELL = 4
PALETTES = {
    "day": {"floor": (255, 255, 255), "wall": (0, 0, 0), "agent": (255, 105, 180), "goal": (0, 200, 0)},
    "sand": {"floor": (240, 220, 170), "wall": (110, 70, 30), "agent": (200, 30, 120), "goal": (30, 90, 220)},
    "night": {"floor": (20, 20, 50), "wall": (170, 170, 190), "agent": (255, 220, 0), "goal": (0, 220, 220)},
}
_STEPS = tuple(MOVES.values())


class MazeEnv(gym.Env[np.ndarray, Any]):
    """Walk from start to goal, seeing only an RGB picture.

    The layout is a `drawing`, a `file` that holds one, or generated from `size` and `seed`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012 (Gymnasium's own attribute)

    def __init__(
        self,
        drawing: str | None = None,
        file: str | None = None,
        size: int | None = None,
        seed: int | None = None,
        start: Cell | None = None,
        goal: Cell | None = None,
        colours: str = "day",
        render_mode: str | None = None,
    ) -> None:
        if colours not in PALETTES:
            raise unknown("maze colours", str(colours), PALETTES)
        if (drawing is not None) + (file is not None) + (size is not None or seed is not None) > 1:
            raise UsageError("A maze takes one layout: use headstart/Maze-v0 with a file, a drawing, or size and seed.")
        if file is not None:
            self.layout = parse_drawing(read_text(Path(file)), str(file)).with_ends(start, goal)
        elif drawing is not None:
            self.layout = parse_drawing(str(drawing)).with_ends(start, goal)
        else:
            self.layout = generate(8 if size is None else size, seed or 0, start, goal)
        self.position = self.layout.start
        self.render_mode = render_mode
        self._palette = PALETTES[colours]
        side = max(self.layout.height, self.layout.width)
        self._cell_pixels = max(SMALLEST_CELL, -(-SMALLEST_PICTURE // side))
        self._background = self._draw_background(side)
        self.observation_space = gym.spaces.Box(0, 255, self._background.shape, np.uint8)
        self.action_space = gym.spaces.Discrete(len(MOVES))

    def get_action_meanings(self) -> list[str]:
        return list(MOVES)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = self.layout.start
        return self.picture(self.position), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(_STEPS):
            raise UsageError(f"The maze's actions are 0 to 3, not {action}.")
        down, right = _STEPS[action]
        destination = (self.position[0] + down, self.position[1] + right)
        if not self.layout.is_free(destination):
            return self.picture(self.position), BUMP_REWARD, False, False, {}
        self.position = destination
        arrived = destination == self.layout.goal
        return self.picture(destination), GOAL_REWARD if arrived else MOVE_REWARD, arrived, False, {}

    def render(self) -> Any:
        return self.picture(self.position) if self.render_mode else None

    def picture(self, position: Cell) -> np.ndarray:
        """What the agent sees when it stands at `position`."""
        picture = self._background.copy()
        self._paint(picture, position, "agent")
        return picture

    def _draw_background(self, side: int) -> np.ndarray:
        picture = np.empty((side * self._cell_pixels, side * self._cell_pixels, 3), np.uint8)
        for row, column in np.ndindex(side, side):
            self._paint(picture, (row, column), "floor" if self.layout.is_free((row, column)) else "wall")
        self._paint(picture, self.layout.goal, "goal")
        return picture

    def _paint(self, picture: np.ndarray, cell: Cell, part: str) -> None:
        top, left = cell[0] * self._cell_pixels, cell[1] * self._cell_pixels
        picture[top : top + self._cell_pixels, left : left + self._cell_pixels] = self._palette[part]
