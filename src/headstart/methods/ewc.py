"""Elastic weight consolidation (Kirkpatrick et al., 2017): fine-tuning that holds on to the weights that mattered."""

import copy
from typing import Annotated

import torch
from torch import Tensor

from headstart.learning.learner import LossTerm, Outputs
from headstart.learning.policies import EpsilonGreedy, Greedy
from headstart.learning.replay import Replay, Transitions
from headstart.learning.samplers import Batch
from headstart.methods.parts import architecture_of, dqn_phases, inherit
from headstart.methods.registry import method
from headstart.networks.column import Column
from headstart.networks.network import Network
from headstart.networks.transfer import copy_layers
from headstart.settings.schema import RL_ONLY, Length, MethodSettings, PositiveCount, Rate
from headstart.training.actor import Actor
from headstart.training.loop import Loop
from headstart.training.phases import Do, Phase, Play
from headstart.training.run import Run

EPSILON = 0.05  # of the source, as it plays its own task


class EwcSettings(MethodSettings):
    ewc_weight: Annotated[Rate, RL_ONLY] = 100.0
    ewc_samples: Annotated[PositiveCount, Length(0.25, least=100), RL_ONLY] = 1_000


@method("ewc", sources="one", defaults=architecture_of, settings=EwcSettings)
def ewc(run: Run) -> list[Phase]:
    (source,), own = run.sources, EwcSettings.of(run.settings)
    network, copy_weights = inherit(run, source.name, source.network)
    source.check_can_play_own_task()
    old_task = source.network.tasks[0]
    old_task.check_can_make()
    policy = EpsilonGreedy(len(old_task.actions), Greedy(source.network, run.compute), EPSILON)
    actor = Actor(run, old_task, "ewc", policy, source.network.stack, "ewc_samples")
    penalty = Consolidation(network.to(run.compute.device), own.ewc_weight)

    def estimate_fisher() -> None:
        penalty.take_fisher(fisher_diagonal(source.network, actor.replay))
        run.release("ewc_data")

    return [
        copy_weights,
        Play("ewc", run.keep("ewc_data", Loop([actor])), own.ewc_samples, "play_old_task"),
        Do("ewc", estimate_fisher),
        *dqn_phases(run, network, terms={"ewc": penalty}),
    ]


class Consolidation(LossTerm):
    """The paper's Eq. 3: weight / 2 times the sum of F (theta - theta*)^2."""

    saved_attributes = ("fisher", "anchors", "is_anchored")
    logged = ("ewc_drift",)

    def __init__(self, network: Network, weight: float) -> None:
        self._network, self._weight = network, weight
        self._parameters = network.top.parameters_of(network.inheritance.copied)
        self.fisher = {name: torch.zeros_like(each) for name, each in self._parameters.items()}
        self.anchors = {name: torch.zeros_like(each) for name, each in self._parameters.items()}
        self.is_anchored = False

    def take_fisher(self, source: Column) -> None:
        """The Fisher information follows the weights that were copied, so a head's rows go by action name."""
        ours = _zeros_like(self._network)
        copy_layers(source, ours, self._network.inheritance.copied)
        for name, fisher in self.fisher.items():
            fisher.copy_(ours.get_parameter(name))

    def before_updates(self, step: int) -> dict[str, float]:
        if not self.is_anchored:  # not sooner, as choosing the reward unit may rescale the head
            for name, anchor in self.anchors.items():
                anchor.copy_(self._parameters[name].detach())
            self.is_anchored = True
        return {}

    def __call__(self, batch: Batch, outputs: Outputs) -> tuple[Tensor, Batch]:
        drifts = [
            (self.fisher[name] * (each - self.anchors[name]) ** 2).sum() for name, each in self._parameters.items()
        ]
        drift = sum(drifts, outputs.values.new_zeros(()))
        return self._weight / 2 * drift, {"ewc_drift": drift.detach()}


def fisher_diagonal(network: Network, replay: Replay) -> Column:
    """Laid out as the top column's weights. Under a squared error, F is the mean squared gradient of Q(s, a).

    The actions take turns. With only those that were played, the others' values could rise and change the policy.
    """
    fisher, parameters = _zeros_like(network), list(network.top.requires_grad_().parameters())
    for number in range(replay.oldest, replay.links.written):
        transition = Transitions(replay, torch.tensor([number], device=replay.device), parameters[0].device)
        (values,) = network(transition.observation, masked=False) / network.top.value_scale
        gradients = torch.autograd.grad(values[number % len(values)], parameters, materialize_grads=True)
        for total, gradient in zip(fisher.parameters(), gradients, strict=True):
            total.add_(gradient.square() / len(replay))
    return fisher


def _zeros_like(network: Network) -> Column:
    zeros = copy.deepcopy(network.top).requires_grad_(False)
    for parameter in zeros.parameters():
        parameter.zero_()
    return zeros
