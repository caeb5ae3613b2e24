"""Input statistics: reused on a task that a source knows, and otherwise measured from random play."""

from collections.abc import Sequence
from contextlib import closing
from typing import cast

import numpy as np
import torch

from headstart.envs.games import Games
from headstart.networks.column import Column
from headstart.networks.inputs import Statistics
from headstart.networks.network import Network, statistics_for
from headstart.training.phases import Do, Phase
from headstart.training.run import Run

LANES = 4


def survey(run: Run, *networks: Network) -> Phase:
    """Fill in the statistics of networks that play the same tasks."""
    known = [column for source in run.sources for column in reversed(source.network.all_columns)]

    def fill() -> None:
        samples = 0
        for index, task in enumerate(networks[0].tasks):
            games = run.games(task, "statistics", LANES)
            samples += fill_statistics(
                networks, index, known, games, run.settings.statistics_samples, run.seed("survey")
            )
        _centre_lookalikes_alike(cast(list[Statistics], list(networks[0].top.statistics)))
        if samples:
            run.ledger.count_samples("statistics", samples)

    return Do("statistics", fill)


def fill_statistics(
    networks: Sequence[Network], task: int, known: Sequence[Column], games: Games, samples: int, seed: int
) -> int:
    """Gives the number of env steps that it took."""
    if not any(column.spec.scaling == "centre" for network in networks for column in network.all_columns):
        return 0
    reused = statistics_for(games.task, known)
    statistics = reused or Statistics(games.task.frames).measure(_random_frames(games, samples, seed))
    for network in networks:
        network.top.statistics[task].load_state_dict(statistics.state_dict())
    return 0 if reused else samples


def _centre_lookalikes_alike(by_task: Sequence[Statistics]) -> None:
    """Its own mean would erase the detail, such as a goal, by which a student can tell a task from its twin."""
    for index, statistics in enumerate(by_task):
        if twin := next((earlier for earlier in by_task[:index] if earlier.looks_like(statistics)), None):
            statistics.load_state_dict(twin.state_dict())


def _random_frames(games: Games, count: int, seed: int) -> torch.Tensor:
    rng = np.random.default_rng(seed)
    frames = []
    with closing(games):
        games.start(seed)
        for played in range(0, count, games.count):
            lanes = range(min(games.count, count - played))
            step = games.step(lanes, rng.integers(len(games.task.actions), size=len(lanes)).tolist())
            frames.append(step.frames)
            for game in step.finished:
                games.restart(game.lane)
    return torch.from_numpy(np.concatenate(frames))
