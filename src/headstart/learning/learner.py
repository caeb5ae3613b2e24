"""What all learners share: updates in groups, from draws and rates that the host supplies."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from headstart.learning.calls import DeviceCall
from headstart.learning.device import Compute
from headstart.learning.optimizers import Optimizer
from headstart.learning.replay import Replay
from headstart.learning.state import Stateful
from headstart.networks.inputs import Inputs
from headstart.networks.network import Network

# A group's batches are sampled and scaled together, which costs less than one at a time.
SAMPLES_PER_GROUP = 512


class Learner(Stateful):
    saved_attributes: ClassVar[tuple[str, ...]] = ("optimizer", "updates", "rng")

    def __init__(
        self,
        network: Network,
        optimizer: Optimizer,
        replays: Sequence[Replay],
        batch_size: int,
        compute: Compute,
        rng: np.random.Generator,
    ) -> None:
        self.network = network
        self.optimizer = optimizer
        self.replays = replays
        self.batch_size = batch_size
        self.device = compute.device
        self.dtype = compute.dtype(network)
        self.rng = rng
        self.updates = 0
        self.group_size = max(1, SAMPLES_PER_GROUP // batch_size)
        replay_device = replays[0].device
        self._call = DeviceCall(replay_device, compute.graphs and replay_device == compute.device)

    def catch_up(self, step: int) -> None:
        """Make the updates that are due at this step of the loop."""
        raise NotImplementedError

    def update(self, draws: Tensor, rates: Tensor) -> None:
        """One update for each row of `draws`, [2, updates, batch] in [0, 1). The learning rate is `rates[0]`."""
        raise NotImplementedError

    def update_until(self, total: int, *rates: float) -> None:
        while self.updates < total:
            count = min(self.group_size, total - self.updates)
            draws = self.rng.random((2, count, self.batch_size))
            self._call(self._update, draws, np.array(rates, np.float32), variant=len(self.optimizer.locked))
            self.updates += count

    def prepared(self, stacks: Tensor, task: int = 0) -> Inputs:
        with torch.no_grad():
            return self.network.prepare(stacks.to(self.device), task, self.dtype)

    def _update(self, draws: Tensor, rates: Tensor) -> None:
        self.update(draws, rates.to(self.device))


def batches(inputs: Inputs, count: int) -> Iterator[Inputs]:
    """Split what was prepared for a group of updates."""
    for parts in zip(*(each.chunk(count) if each.ndim else [each] * count for each in inputs.values()), strict=True):
        yield dict(zip(inputs, parts, strict=True))
