"""Behaviour cloning (Pomerleau, 1991): from logged episodes, or from advice in a replay, to a network."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from headstart.envs.observations import SHIFT, Observation
from headstart.learning import schedules
from headstart.learning.calls import DeviceCall
from headstart.learning.device import Compute
from headstart.learning.learner import Learner, LossTerm, Outputs
from headstart.learning.mentoring import advice_in
from headstart.learning.optimizers import Adam
from headstart.learning.policies import Teacher
from headstart.learning.replay import Replay, Transitions
from headstart.learning.samplers import Batch, Sampler
from headstart.networks.network import Network

BATCH_SIZE = 64
EPOCHS = 20
FEWEST_UPDATES, MOST_UPDATES = 1_000, 10_000
LEARNING_RATE, LEARNING_RATE_ON_IMAGES = 1e-2, 5e-4
STEADY_LEARNING_RATE = 2e-3  # for a network that plays while it learns
WEIGHT_DECAY = 1.0
MOST_STATISTICS_SAMPLES = 2_000
GOOD_QUANTILE = 0.9  # of the episodes' scores


class Demonstrations(NamedTuple):
    """Episodes end to end, with a row for each step."""

    observations: Observation  # frames, as the task reads them
    actions: np.ndarray
    episodes: np.ndarray  # the number of each row's
    rewards: np.ndarray | None

    def rows_worth_cloning(self) -> np.ndarray:
        """A log holds failures too: episodes that are far from a good one, and nearer to the worst."""
        if self.rewards is None:
            return np.arange(len(self.actions))
        scores = np.bincount(self.episodes, self.rewards)
        good = np.quantile(scores, GOOD_QUANTILE, method="higher")
        return np.flatnonzero((good - scores <= max((good - scores.min()) / 2, abs(good) / 4))[self.episodes])


class Clone(Teacher):
    def __init__(self, network: Network, demonstrations: Demonstrations, compute: Compute, seed: int) -> None:
        super().__init__(network, compute, 0, temperature=1.0, features=False)
        self._demonstrations, self._compute, self._seed = demonstrations, compute, seed

    def prepare(self, tick: Callable[[], None]) -> None:
        """A copy learns, so that nothing has changed if this is interrupted."""
        data, rng, network = self._demonstrations, np.random.default_rng(self._seed), copy.deepcopy(self.network)
        rows, first_rows = data.rows_worth_cloning(), data.episodes.searchsorted(data.episodes)
        sample = rng.permutation(rows)[:MOST_STATISTICS_SAMPLES]
        for name, frames in data.observations.items():
            if not (normaliser := network.normaliser(network.top).of(name)).is_fitted:
                normaliser.fit(torch.from_numpy(frames[sample]))
            elif not normaliser.frames.bounds:
                normaliser.widen(frames[sample])
        optimizer, call = Adam(network, decay=WEIGHT_DECAY), DeviceCall(self._compute.device, self._compute.graphs)

        def update(actions: Tensor, rate: Tensor, shifts: Tensor, *stacks: Tensor) -> None:
            observation = dict(zip(data.observations, stacks, strict=True)) | {SHIFT: shifts}
            optimizer.step(F.cross_entropy(network(observation, dtype=self._dtype), actions), rate[0])

        updates = int(np.clip(EPOCHS * len(rows) // BATCH_SIZE, FEWEST_UPDATES, MOST_UPDATES))
        first_rate = LEARNING_RATE_ON_IMAGES if network.tasks[0].frames.is_image else LEARNING_RATE
        for done in range(updates):
            chosen = rng.choice(rows, BATCH_SIZE)
            stacked = np.maximum(chosen[:, None] + np.arange(1 - self.stack, 1), first_rows[chosen, None])
            rate = np.array([schedules.linear(done, first_rate, 0, updates)], np.float32)
            stacks = [frames[stacked] for frames in data.observations.values()]
            call(update, data.actions[chosen], rate, rng.random((BATCH_SIZE, 2)), *stacks)
            tick()
        self.network.load_state_dict(network.state_dict())


class ImitationLoss(LossTerm):
    def prepare(self, transitions: Transitions) -> Batch:
        return {"advice": advice_in(transitions)}

    def __call__(self, batch: Batch, outputs: Outputs) -> tuple[Tensor, Batch]:
        return F.cross_entropy(outputs.values, batch["advice"]), {}


def imitation(network: Network, replay: Replay, batch_size: int, compute: Compute, rng: np.random.Generator) -> Learner:
    """The replay has a teacher's advice on the learner's mistakes too, as in DAgger (Ross et al., 2011)."""
    rate = LEARNING_RATE_ON_IMAGES if network.tasks[0].frames.is_image else STEADY_LEARNING_RATE
    optimizer, terms = Adam(network.top.requires_grad_()), {"imitation": ImitationLoss()}
    return Learner(
        network, optimizer, [Sampler(replay)], terms, batch_size, compute, rng, lambda step: {"learning_rate": rate}
    )
