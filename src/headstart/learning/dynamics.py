"""Practice: learning to predict how an action changes the observation."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from headstart.learning import losses
from headstart.learning.device import Compute
from headstart.learning.learner import Learner, batches
from headstart.learning.optimizers import Adam
from headstart.learning.replay import Replay
from headstart.networks.dynamics import DynamicsHead
from headstart.networks.inputs import Inputs, change_of_frame
from headstart.networks.layers import initialise
from headstart.networks.network import Network
from headstart.networks.spec import HEAD

TRAINING_SHARE = 0.9  # the newest tenth of the transitions is held out
HELD_OUT_SAMPLES = 1_000


class DynamicsLearner(Learner):
    """Trains its own copy of the Q-network's top column, beside the same frozen columns."""

    saved_attributes = (*Learner.saved_attributes, "model")

    def __init__(
        self, q_network: Network, replay: Replay, batch_size: int, compute: Compute, rng: np.random.Generator
    ) -> None:
        self.column = copy.deepcopy(q_network.top)
        self.head = DynamicsHead(self.column.spec)
        initialise(self.head, int(rng.integers(2**31)))
        self.model = nn.ModuleDict({"column": self.column, "head": self.head}).to(compute.device)
        optimizer = Adam(self.model)
        optimizer.lock(self.column.parameters_of([HEAD]).values())
        super().__init__(q_network, optimizer, [replay], batch_size, compute, rng)

    def update(self, draws: Tensor, rates: Tensor) -> None:
        count = draws.shape[1]
        inputs, actions, changes = self._examples(draws[0].flatten() * TRAINING_SHARE)
        for batch, action, change in zip(
            batches(inputs, count), actions.chunk(count), changes.chunk(count), strict=True
        ):
            self.optimizer.step(losses.dynamics_loss(self._predict(batch, action), change), rates[0])

    @torch.no_grad()
    def held_out_error(self) -> float:
        """Relative to predicting that nothing changes: near 1, practice has learned nothing."""
        draws = torch.linspace(TRAINING_SHARE, 1, HELD_OUT_SAMPLES + 1, dtype=torch.float64)[:-1]
        error = no_change_error = 0.0
        for part in draws.to(self.replays[0].device).split(100):
            inputs, actions, changes = self._examples(part)
            error += float(losses.dynamics_loss(self._predict(inputs, actions), changes))
            no_change_error += float(losses.dynamics_loss(torch.zeros_like(changes), changes))
        return error / no_change_error if no_change_error else 1.0

    def _predict(self, inputs: Inputs, actions: Tensor) -> Tensor:
        return self.head(self.column.trace(inputs).features, actions)

    def _examples(self, draws: Tensor) -> tuple[Inputs, Tensor, Tensor]:
        replay, top = self.replays[0], self.network.top
        batch = replay.transitions(replay.choose(draws))
        before, after = batch.stacks[:, -1].to(self.device), batch.next_stacks[:, -1].to(self.device)
        changes = change_of_frame(before, after, top.spec, self.network.statistics(top))
        return self.prepared(batch.stacks), batch.actions.to(self.device), changes
