"""Deep Q-learning: the TD loss with its target net, and the learner that keeps that net in step."""

import copy
from collections.abc import Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor

from headstart.learning import losses, schedules
from headstart.learning.device import Compute
from headstart.learning.learner import Learner, LossTerm, Outputs
from headstart.learning.optimizers import Adam, CentredRMSProp
from headstart.learning.replay import Replay, Transitions
from headstart.learning.samplers import Batch, PrioritisedSampler, Sampler
from headstart.learning.scales import RewardScale
from headstart.networks.network import Network, only_legal
from headstart.networks.spec import HEAD
from headstart.settings.schema import Settings


class TDLoss(LossTerm):
    saved_attributes = ("target", "syncs", "reward_scale")
    logged = ("q_value", "td_error")

    def __init__(self, network: Network, settings: Settings, compute: Compute) -> None:
        self._network, self._settings, self._dtype = network, settings, compute.dtype(network)
        self.target = copy.deepcopy(network.top).requires_grad_(False)  # the frozen columns are shared
        for layer in self.target.spec.layers[1:]:  # cast at each sync, rather than at each use
            self.target.layers[layer.name].to(self._dtype)
        self.syncs = 0
        has_values = HEAD in network.inheritance.copied
        head_learns = settings.learning_rate and HEAD not in network.top.select(settings.freeze)
        scales = settings.scale_rewards and (head_learns or not has_values)
        self.reward_scale = RewardScale(has_values) if scales else None

    @torch.no_grad()
    def sync_target(self) -> None:
        online = self._network.top
        tensors = ([*column.parameters(), *column.layers.buffers()] for column in (self.target, online))
        for ours, theirs in zip(*tensors, strict=True):
            ours.copy_(theirs)
        self.target.value_scale.copy_(online.value_scale)
        self.target.reward_size.copy_(online.reward_size)

    def before_updates(self, step: int) -> dict[str, float]:
        if self.reward_scale:
            self.reward_scale.apply([self._network.top, self.target])
        return {}

    def prepare(self, transitions: Transitions) -> Batch:
        online = self._network.top
        returns, discounts, next_observation = transitions.after(self._settings.n_step, online.value_scale)
        inputs = self._network.prepare(next_observation, dtype=self._dtype)
        next_values = self.target(inputs)
        selector = online(inputs) if self._settings.double_q else next_values
        targets = losses.td_target(returns, discounts, next_values, only_legal(selector, next_observation))
        return {"action": transitions.action, "td_target": targets}

    def __call__(self, batch: Batch, outputs: Outputs) -> tuple[Tensor, Batch]:
        chosen = losses.of_actions(outputs.values, batch["action"])
        loss = losses.td_loss(chosen, batch["td_target"], self._settings.huber_delta, batch.get("importance"))
        return loss, {"q_value": chosen.detach(), "td_error": chosen.detach() - batch["td_target"]}


class QLearner(Learner):
    """Minimises the TD loss, and any `more_terms`."""

    def __init__(
        self,
        network: Network,
        replay: Replay,
        settings: Settings,
        compute: Compute,
        rng: np.random.Generator,
        more_terms: Mapping[str, LossTerm],
    ) -> None:
        self.td, self._sync_steps = TDLoss(network, settings, compute), settings.target_sync_steps
        super().__init__(
            network,
            Adam(network, settings.max_grad_norm, settings.adam_epsilon)
            if settings.optimizer == "adam"
            else CentredRMSProp(network, settings.batch_size, settings.max_grad_norm),
            [PrioritisedSampler(replay, settings.priority_exponent) if settings.prioritized else Sampler(replay)],
            {"td": self.td, **more_terms},
            settings.batch_size,
            compute,
            rng,
            partial(schedules.q_learning, settings=settings),
            lambda step: int((step - settings.warmup_steps) / settings.steps_per_update),
        )

    def update_to(self, step: int) -> None:
        """Updates and target syncs happen in the order of their steps, however many envs step at once."""
        while (next_sync := (self.td.syncs + 1) * self._sync_steps) <= step:
            super().update_to(next_sync)
            self.td.sync_target()
            self.td.syncs += 1
        super().update_to(step)
