"""Practice: learning to predict how an action changes the observation."""

import copy

import torch
from torch import Tensor, nn

from headstart.envs.observations import FRAME
from headstart.learning import losses
from headstart.learning.learner import Learner, LossTerm, Outputs
from headstart.learning.replay import Transitions
from headstart.learning.samplers import Batch
from headstart.networks.dynamics import DynamicsHead
from headstart.networks.layers import initialise
from headstart.networks.network import Network

TRAINING_SHARE = 0.9  # the newest tenth of the transitions is held out
HELD_OUT_SAMPLES = 1_000


class DynamicsLoss(LossTerm):
    """It trains its own copy of the Q-network's top column, beside the same frozen columns."""

    saved_attributes = ("model",)

    def __init__(self, q_network: Network, seed: int) -> None:
        self.column, self.head = copy.deepcopy(q_network.top), DynamicsHead(q_network.top.spec)
        initialise(self.head, seed)
        self.model = nn.ModuleDict({"column": self.column, "head": self.head}).to(self.column.value_scale.device)
        self._normaliser = q_network.normaliser(q_network.top)

    def prepare(self, transitions: Transitions) -> Batch:
        before, after = transitions.observation[FRAME][:, -1], transitions.after()[2][FRAME][:, -1]
        return {
            "action": transitions.action,
            "change": self._normaliser.change(before, after, self.column.spec.scaling),
        }

    def __call__(self, batch: Batch, outputs: Outputs) -> tuple[Tensor, Batch]:
        return losses.dynamics_loss(self.head(outputs.features, batch["action"]), batch["change"]), {}


@torch.no_grad()
def held_out_error(learner: Learner) -> float:
    """Relative to predicting that nothing changes: near 1, practice has learned nothing."""
    # The sampler scales its draws by the training share, so those above 1 reach the rest.
    draws = torch.linspace(TRAINING_SHARE, 1, HELD_OUT_SAMPLES + 1, dtype=torch.float64)[:-1] / TRAINING_SHARE
    error = no_change_error = 0.0
    for part in draws.to(learner.samplers[0].replay.device).split(100):
        _, inputs, batch = learner.sample(0, part[None], {})
        error += float(learner.loss([inputs], [batch])[0])
        no_change_error += float(batch["change"].square().mean())
    return error / no_change_error if no_change_error else 1.0
