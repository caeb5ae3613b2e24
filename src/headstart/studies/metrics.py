"""Checking, before any run is trained, that an env gives the metric that its study is to judge by."""

import time
from contextlib import closing, suppress

from headstart.envs.batch import EnvBatch
from headstart.envs.task import Task
from headstart.errors import UsageError, unknown
from headstart.settings.schema import Settings
from headstart.training import evaluation

MOST_EPISODES = 50
MOST_SECONDS = 5.0


class _OutOfTime(Exception):
    pass


def check_metric(metric: str, task: Task, settings: Settings) -> None:
    """Where no episode ends in time, the check is left to the report."""
    if not settings.eval_episodes:
        raise UsageError(f"The metric {metric} is measured in evaluations, so eval_episodes cannot be 0.")
    keys, episodes = _keys_in_random_play(metric, task, settings)
    if episodes and metric not in keys:
        known = unknown("metric", metric, sorted(keys)) if keys else f"Unknown metric {metric!r}."
        raise UsageError(
            f"{known} It must be a number or a bool in the env's last info, and none of {episodes} random episodes "
            "ended with it. If the env gives it only on success, make it give False too."
        )


def _keys_in_random_play(wanted: str, task: Task, settings: Settings) -> tuple[set[str], int]:
    """The keys seen until `wanted` is among them, and the number of episodes that were played."""
    keys, episodes, deadline = set[str](), 0, time.monotonic() + MOST_SECONDS

    def tick(finished: int) -> None:
        if not finished and time.monotonic() > deadline:
            raise _OutOfTime

    with closing(EnvBatch(task, 1, 0, max_steps=settings.max_episode_steps)) as envs, suppress(_OutOfTime):
        while episodes < MOST_EPISODES and wanted not in keys:
            keys.update(evaluation.play(envs, None, evaluation.Protocol(1, epsilon=1.0), episodes, tick)[0].info)
            episodes += 1
    return keys, episodes
