"""Normalisers: a column keeps the one that it was trained with, and a new column's is fitted on random play."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache, partial

import numpy as np
import torch

from headstart.envs.observations import Observation
from headstart.envs.task import Task
from headstart.learning.scales import InputRange
from headstart.networks.network import Network
from headstart.networks.normaliser import Normaliser
from headstart.training.actor import make_envs
from headstart.training.phases import Do, Phase
from headstart.training.run import Run

MOST_ENVS = 4


def fit_normalisers(run: Run, *networks: Network, label: str = "fit_normalisers") -> Phase:
    """Fill in the normalisers of networks that play the same tasks."""

    def fill() -> None:
        for index, task in enumerate(networks[0].tasks):
            fitted = cache(partial(_fitted, run, task))
            for network in networks:
                for place, column in enumerate(network.all_columns):
                    if column.spec.scaling == "centre":
                        *earlier, ours = network.normalisers_of(column)[: index + 1]
                        inherited = network.inheritance.normalisers.get(place, [])
                        ours.copy_from(_choose(run, ours, inherited, earlier, fitted))
                        for name in ours.others if inherited else ():  # only the scene may be fitted again
                            ours.of(name).copy_from(inherited[0].of(name))
                        for name in task.formats if inherited else ():
                            if added := inherited[0].of(name).unfitted:
                                ours.of(name).complete_from(fitted().of(name), added)

    return Do("statistics", fill, label)


def input_range(network: Network, weights_learn: bool = True) -> list[InputRange]:
    """For frames that nothing bounds. The tasks of a student share one normaliser there, so all widen together."""
    arrays = network.tasks[0].formats if network.top.spec.scaling == "centre" else ()
    unbounded = [name for name in arrays if not any(task.formats[name].bounds for task in network.tasks)]
    return [InputRange(network.top, name, weights_learn) for name in unbounded]


def _choose(
    run: Run,
    ours: Normaliser,
    inherited: Sequence[Normaliser],
    earlier: Sequence[Normaliser],
    fitted: Callable[[], Normaliser],
) -> Normaliser:
    """`earlier` are a student's for its other tasks. A mean of its own would erase what tells a task from its twin."""
    known = inherited or earlier
    same_task = [each for each in known if each.is_of_same_task(ours)]
    if same_task or (known and not ours.frames.is_image):
        return [*same_task, *known][0]
    if same_scene := [each for each in known if each.looks_like(fitted())]:
        return same_scene[0]
    if inherited:
        run.ledger.warn(
            f"{run.task.name} shows another scene than a source was trained on, so that source's pictures are "
            "normalised with the mean and spread of this one."
        )
    return fitted()


def _fitted(run: Run, task: Task) -> Normaliser:
    """A source that knows the task has done this already."""
    normaliser = Normaliser(task)
    for source in (each for each in run.sources if "network" in each.offers):
        for column in reversed(source.network.all_columns):
            for theirs in column.statistics if column.spec.scaling == "centre" else ():
                if isinstance(theirs, Normaliser) and theirs.is_of_same_task(normaliser):
                    return theirs
    run.ledger.count_samples("statistics", run.settings.statistics_samples)
    seen = _random_frames(run, task)
    for name in task.formats:
        normaliser.of(name).fit(torch.from_numpy(np.concatenate([frames[name] for frames in seen])))
    return normaliser


def _random_frames(run: Run, task: Task) -> list[Observation]:
    count, seed = run.settings.statistics_samples, run.seed("survey")
    rng, frames = np.random.default_rng(seed), []
    with closing(make_envs(run, task, "statistics", min(MOST_ENVS, run.settings.num_envs))) as envs:
        envs.start(seed)
        for played in range(0, count, envs.count):
            indices = range(min(envs.count, count - played))
            step = envs.step(indices, envs.random_actions(len(indices), rng))
            frames.append(step.frames)
            for episode in step.finished:
                envs.restart(episode.env_index)
    return frames
