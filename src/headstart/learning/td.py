"""Deep Q-learning."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from headstart.learning import losses, schedules
from headstart.learning.device import Compute
from headstart.learning.learner import Learner, batches
from headstart.learning.optimizers import Adam, CentredRMSProp
from headstart.learning.replay import Priorities, Replay
from headstart.learning.scales import RewardScale
from headstart.networks.network import Network
from headstart.networks.spec import HEAD
from headstart.settings.schema import Settings


class TDLearner(Learner):
    """With a `teacher_weight` schedule, it also mimics the teacher whose logits the replay holds as notes."""

    saved_attributes = (*Learner.saved_attributes, "target", "syncs", "priorities", "reward_scale")

    def __init__(
        self,
        network: Network,
        replay: Replay,
        settings: Settings,
        compute: Compute,
        rng: np.random.Generator,
        teacher_weight: Callable[[int], float] | None = None,
    ) -> None:
        optimizer = (
            Adam(network, settings.max_grad_norm, settings.adam_epsilon)
            if settings.optimizer == "adam"
            else CentredRMSProp(network, settings.batch_size, settings.max_grad_norm)
        )
        super().__init__(network, optimizer, [replay], settings.batch_size, compute, rng)
        self.replay = replay
        self.settings = settings
        self.target = copy.deepcopy(network.top).requires_grad_(False)  # the frozen columns are shared
        for layer in self.target.spec.layers[1:]:  # cast at each sync, rather than at each use
            self.target.layers[layer.name].to(self.dtype)
        self.syncs = 0
        self.priorities = Priorities(replay, settings.priority_exponent) if settings.prioritized else None
        self._teacher_weight = teacher_weight
        has_values = network.inheritance.has_values
        head_learns = settings.learning_rate and HEAD not in network.top.select(settings.freeze)
        scales = settings.scale_rewards and (head_learns or not has_values)
        self.reward_scale = RewardScale(has_values) if scales else None

    def catch_up(self, step: int) -> None:
        """Updates and target syncs happen in the order of their steps, however many envs step at once."""
        while (next_sync := (self.syncs + 1) * self.settings.target_sync_steps) <= step:
            self._update_as_of(next_sync)
            self.sync_target()
            self.syncs += 1
        self._update_as_of(step)

    @torch.no_grad()
    def sync_target(self) -> None:
        for ours, online in zip(self.target.parameters(), self.network.top.parameters(), strict=True):
            ours.copy_(online)
        self.target.value_scale.copy_(self.network.top.value_scale)
        self.target.reward_size.copy_(self.network.top.reward_size)

    def update(self, draws: Tensor, rates: Tensor) -> None:
        learning_rate, importance_exponent, teacher_weight = rates
        count = draws.shape[1]
        numbers, weights = self._choose(draws, importance_exponent)
        batch = self.replay.transitions(numbers, self.settings.n_step, self.network.top.value_scale)
        actions = batch.actions.to(self.device).view(count, -1)
        targets = self._targets(batch.returns, batch.discounts, batch.next_stacks).view(count, -1)
        teacher = self.replay.notes(numbers).to(self.device).chunk(count) if self._teacher_weight else None
        chosen_values = []
        for i, inputs in enumerate(batches(self.prepared(batch.stacks), count)):
            values = self.network.top(inputs)
            chosen = losses.of_actions(values, actions[i])
            loss = losses.td_loss(
                chosen, targets[i], self.settings.huber_delta, None if weights is None else weights[i]
            )
            if teacher:
                loss = loss + teacher_weight * losses.mimic_loss(values / self.settings.temperature, teacher[i])
            self.optimizer.step(loss, learning_rate)
            chosen_values.append(chosen.detach())
        if self.priorities:
            self.priorities.update(numbers, (torch.cat(chosen_values) - targets.flatten()).to(self.replay.device))

    def _choose(self, draws: Tensor, importance_exponent: Tensor) -> tuple[Tensor, Tensor | None]:
        if self.priorities is None:
            return self.replay.choose(draws[0].flatten()), None
        numbers, priorities = self.priorities.choose(*draws.flatten(1))
        return numbers, losses.importance_weights(priorities.to(self.device).view_as(draws[0]), importance_exponent)

    @torch.no_grad()
    def _targets(self, returns: Tensor, discounts: Tensor, next_stacks: Tensor) -> Tensor:
        inputs = self.prepared(next_stacks)
        next_values = self.target(inputs)
        selector = self.network.top(inputs) if self.settings.double_q else next_values
        return losses.td_target(returns.to(self.device), discounts.to(self.device), next_values, selector)

    def _update_as_of(self, step: int) -> None:
        settings = self.settings
        due = int((step - settings.warmup_steps) / settings.steps_per_update)
        if self.reward_scale and due > self.updates:
            self.reward_scale.apply([self.network.top, self.target])
        if self.priorities and due > self.updates:
            self.priorities.catch_up()
        self.update_until(
            due,
            settings.learning_rate * schedules.rate_factor(step, settings, settings.schedule_steps),
            schedules.importance_exponent(step, settings),
            self._teacher_weight(step) if self._teacher_weight else 0.0,
        )
