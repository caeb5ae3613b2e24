"""The default cap on an episode's steps, which keeps evaluation in proportion to the run."""

from contextlib import closing

import numpy as np

from headstart.envs.batch import EnvBatch
from headstart.envs.task import Task
from headstart.settings.schema import Settings

LONGEST_TRIAL_OF_A_SHORT_RUN = 1_000
LEAST_CAP_OF_AN_ENDLESS_ENV = 200

_TRIALS: dict[tuple[str, int], int | None] = {}  # a study asks about one task many times


def episode_cap(task: Task, settings: Settings) -> int:
    """An env's own time limit comes first. Without one, a random episode shows whether episodes end at all."""
    usual, steps = settings.max_episode_steps, settings.steps
    if task.time_limit or task.kind == "atari":
        return max(usual, task.time_limit or 0)
    if steps // 20 >= usual:
        return usual
    key = task.model_dump_json(), min(usual, max(steps, LONGEST_TRIAL_OF_A_SHORT_RUN))
    if task.factory or key not in _TRIALS:
        _TRIALS[key] = _random_episode_length(task, key[1])
    if (length := _TRIALS[key]) is None:
        return max(steps // 20, LEAST_CAP_OF_AN_ENDLESS_ENV)
    # A good agent may last far longer than random play. Whole thousands keep chance out of the cap.
    return min(usual, max(steps // 5, -(-4 * length // 1_000) * 1_000))


def _random_episode_length(task: Task, most: int) -> int | None:
    rng = np.random.default_rng(0)
    with closing(EnvBatch(task, 1, 0, max_steps=most)) as envs:
        envs.start()
        while not (finished := envs.step([0], envs.random_actions(1, rng)).finished):
            pass
    return None if finished[0].cut_short else finished[0].length
