"""Atari games that wait for the player. Left alone, one such episode lasts 27,000 steps."""

import itertools
import zlib
from collections.abc import Sequence

from headstart.envs.batch import Step
from headstart.envs.task import Task

MOST_STEPS_WITH_NO_NEW_FRAME = 500
MOST_STEPS_WITH_NO_EVENT = 2_500  # nearly three minutes, and longer than a game of Freeway


def handles_stalls(task: Task, preset: str | None) -> bool:
    """The papers rely on their epsilon of 0.05."""
    return task.kind == "atari" and preset != "paper"


def serve_action(task: Task) -> int | None:
    """FIRE, which Stable-Baselines3 too presses after each lost life."""
    return task.actions.index("FIRE") if "FIRE" in task.actions else None


def lanes_to_serve(lanes: Sequence[int], step: Step) -> list[int]:
    """Those that lost a life, or whose next episode begins: sticky actions can swallow the FIRE of a reset."""
    return sorted({game.lane for game in step.finished} | set(itertools.compress(lanes, step.life_lost)))


class StallWatch:
    """Follows one episode. It has stalled when for long there has been no reward, no lost life and no new frame.

    Some games animate their scenery for ever, so after much longer, new frames do not count.
    """

    def __init__(self) -> None:
        self.score, self.length = 0.0, 0
        self._seen: set[int] = set()
        self._last_event = self._last_news = 0

    def has_stalled(self, step: Step, row: int) -> bool:
        self.score += float(step.rewards[row])
        self.length += 1
        if step.rewards[row] or step.life_lost[row]:
            self._last_event = self._last_news = self.length
        if (key := zlib.crc32(step.frames[row].tobytes())) not in self._seen:
            self._seen.add(key)
            self._last_news = self.length
        return self.length >= min(
            self._last_news + MOST_STEPS_WITH_NO_NEW_FRAME, self._last_event + MOST_STEPS_WITH_NO_EVENT
        )
