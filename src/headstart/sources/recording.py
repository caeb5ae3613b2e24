"""Writing episodes as the arrays that a dataset is read from."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from headstart.envs.actions import Masked
from headstart.envs.batch import EnvBatch, Step
from headstart.envs.observations import FRAME
from headstart.sources.arrays import OBSERVATIONS, array_name, leaves

SIGNATURE = "recorded_by_headstart"  # the name of an empty array

Row = dict[str, Any]


class RecordedEnvs(EnvBatch):
    """Envs that keep every step that is played in them."""

    def start(self, seed: int | None = None) -> None:
        super().start(seed)
        self._episodes: list[list[Row]] = [[] for _ in range(self.count)]
        self._playing = list(self._episodes)

    def restart(self, index: int) -> None:
        super().restart(index)
        self._playing[index] = []
        self._episodes.append(self._playing[index])

    def step(self, indices: Sequence[int], actions: list[int]) -> Step:
        before = [self._seen(OBSERVATIONS, index) for index in indices]
        step = super().step(indices, actions)
        ended = {episode.env_index for episode in step.finished}
        for row, index in enumerate(indices):
            what_happened = {
                "actions": self.task.action_space.action(step.actions[row]),
                "rewards": step.rewards[row],
                "terminations": step.terminal[row] and index in ended,  # a lost life ends no episode
                "truncations": False,
            }
            self._playing[index].append(before[row] | what_happened | self._seen("next_observations", index))
        return step

    def save(self, path: Path) -> None:
        columns = defaultdict(list)
        for episode in self._episodes:
            episode[-1]["truncations"] = not episode[-1]["terminations"]
            for row in episode:
                for name, value in row.items():
                    columns[name].append(value)
        with path.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, **columns, **{SIGNATURE: []})

    def _seen(self, field: str, index: int) -> Row:
        seen = self.observed([index])
        own = seen[FRAME][0, -1, ..., 0] if self.task.kind == "atari" else seen.own[0]
        return {
            array_name(field, path): each for path, each in leaves(own.observation if isinstance(own, Masked) else own)
        }
