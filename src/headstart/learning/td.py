"""Deep Q-learning: the TD loss with its target net, and the learner that keeps that net in step."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from headstart.learning import losses, schedules
from headstart.learning.calls import upload
from headstart.learning.device import Compute
from headstart.learning.following import Average, Follower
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

    def __init__(self, network: Network, settings: Settings, compute: Compute, replay: Replay) -> None:
        self._network, self._settings, self._dtype = network, settings, compute.dtype(network)
        self._follower = Follower(network.top)
        self.target = self._follower.column  # the frozen columns are shared
        self.columns = [network.top, self.target]  # whose values are to be in one unit
        self.syncs = 0
        self._horizon = torch.ones(2, device=replay.device) if settings.horizon_steps else None
        self._longest_return, self._novelty = schedules.horizon(0, settings)[0], replay.novelty
        self.novelty_bonus: Callable[[int], float] = partial(schedules.novelty_bonus, settings=settings)
        self.horizon: Callable[[int], tuple[int, float]] = partial(schedules.horizon, settings=settings)
        has_values = network.inheritance.has_values
        head_learns = settings.learning_rate and HEAD not in network.top.select(settings.freeze)
        scales = settings.scale_rewards and (head_learns or not has_values)
        self.reward_scale = RewardScale(has_values) if scales else None

    def sync_target(self) -> None:
        self._follower.follow()

    def before_updates(self, step: int) -> dict[str, float]:
        if self.reward_scale:
            self.reward_scale.apply(self.columns)
        if self._novelty:
            self._novelty.size.fill_(self.novelty_bonus(max(0, step - self._novelty.search_steps)))
        if self._horizon is not None:
            n_step, gamma = self.horizon(step)
            upload(np.array([n_step, gamma / (self._settings.gamma or 1)], np.float32), self._horizon)
        return {}

    def prepare(self, transitions: Transitions) -> Batch:
        online = self._network.top
        returns, discounts, next_observation = transitions.after(
            self._longest_return, online.value_scale, self._horizon
        )
        inputs = self._network.prepare(next_observation, dtype=self._dtype)
        next_values = self.target(inputs)
        selector = online(inputs) if self._settings.double_q else next_values
        targets = losses.td_target(returns, discounts, next_values, only_legal(selector, next_observation))
        return {"action": transitions.action, "td_target": targets}

    def __call__(self, batch: Batch, outputs: Outputs) -> tuple[Tensor, Batch]:
        chosen = losses.of_actions(outputs.values, batch["action"])
        targets = batch["td_target"]
        if gap := self._settings.action_gap:
            targets = losses.widen_gap(targets, outputs.values.detach(), chosen.detach(), batch.get("action_gap", gap))
        loss = losses.td_loss(chosen, targets, self._settings.huber_delta, batch.get("importance"))
        return loss, {"q_value": chosen.detach(), "td_error": chosen.detach() - targets}


class QLearner(Learner):
    """Minimises the TD loss, and any `more_terms`.

    Transitions that were in the replay before step 0 count as the steps before it, and get their share of updates.
    """

    saved_attributes = (*Learner.saved_attributes, "steps_before")

    def __init__(
        self,
        network: Network,
        replay: Replay,
        settings: Settings,
        compute: Compute,
        rng: np.random.Generator,
        more_terms: Mapping[str, LossTerm],
    ) -> None:
        self.td, self._settings = TDLoss(network, settings, compute, replay), settings
        self.steps_before = 0
        self.average = Average(network, settings.average_steps) if settings.average_steps else None
        self.td.columns += [self.average.column] if self.average else []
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
            random_shifts=settings.random_shifts,
        )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict({"steps_before": 0} | state)  # format 1 has none

    def sync_target(self) -> None:
        """For when the network has been given other weights. Its average starts again too."""
        self.td.sync_target()
        if self.average:
            self.average.follow()

    def update_to(self, step: int) -> None:
        """Updates and target syncs happen in the order of their steps, however many envs step at once."""
        while self.next_sync <= step:
            self._catch_up(self.next_sync)
            self.td.sync_target()
            self.td.syncs += 1
            if self.average:
                self.average.add(self._settings.target_sync_steps)
        self._catch_up(step)

    def _catch_up(self, step: int) -> None:
        assert self.updates_due
        # Decay would wipe out the small differences in value by which novelty leads the search for rewards.
        novelty = self.samplers[0].replay.novelty
        self.optimizer.decay = 0.0 if novelty and novelty.is_searching else self._settings.weight_decay
        self.update_until(self.updates_due(step + self.steps_before), max(0, step))

    @property
    def next_sync(self) -> int:
        return (self.td.syncs + 1) * self._settings.target_sync_steps - self.steps_before
