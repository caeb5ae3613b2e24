"""Atari games that wait for the player. Left alone, one such episode lasts 27,000 steps."""

import zlib
from collections.abc import Sequence

import numpy as np

from headstart.envs.games import Step
from headstart.envs.task import Task

STALLED_AFTER_STEPS = 500


def handles_stalls(task: Task, preset: str | None) -> bool:
    """The papers rely on their epsilon of 0.05."""
    return task.kind == "atari" and preset != "paper"


def serve_action(task: Task) -> int | None:
    """FIRE, which Stable-Baselines3 too presses after each lost life."""
    return task.actions.index("FIRE") if "FIRE" in task.actions else None


def lanes_to_serve(lanes: Sequence[int], step: Step) -> list[int]:
    """Those that lost a life, and play on."""
    ended = {game.lane for game in step.finished}
    return [lane for lane, lost in zip(lanes, step.life_lost, strict=True) if lost and lane not in ended]


class StallWatch:
    """Follows one episode. It has stalled when for a long time it has paid nothing and shown nothing new."""

    def __init__(self) -> None:
        self.score, self.length = 0.0, 0
        self._seen: set[int] = set()
        self._last_news = 0

    def has_stalled(self, frame: np.ndarray, reward: float) -> bool:
        self.score += reward
        self.length += 1
        if (key := zlib.crc32(frame.tobytes())) not in self._seen or reward:
            self._seen.add(key)
            self._last_news = self.length
        return self.length - self._last_news >= STALLED_AFTER_STEPS
