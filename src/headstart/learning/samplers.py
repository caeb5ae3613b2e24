"""Which transitions an update learns from. Draws are [2, updates, batch], in [0, 1)."""

import math

import torch
from torch import Tensor

from headstart.learning import losses
from headstart.learning.replay import Replay
from headstart.learning.state import Stateful

Batch = dict[str, Tensor]  # named fields, with a row for each transition


class Sampler(Stateful):
    """Uniform, over the oldest `share` of a replay."""

    def __init__(self, replay: Replay, share: float = 1.0) -> None:
        self.replay, self._share = replay, share

    def refresh(self) -> None:
        """Called before updates, when the replay may have changed."""

    def choose(self, draws: Tensor, scalars: dict[str, Tensor]) -> tuple[Tensor, Batch]:
        """Transition numbers, and any fields that go with them."""
        oldest, written = self.replay.span
        return oldest + (draws[0].flatten() * self._share * (written - oldest)).long(), {}

    def feed_back(self, numbers: Tensor, metrics: list[Batch]) -> None:
        """Called with the metrics of each update."""


class PrioritisedSampler(Sampler):
    """Schaul et al. (2016), in two draws: a block of slots, then a slot within it."""

    saved_attributes = ("weights", "largest", "admitted", "evicted")

    def __init__(self, replay: Replay, exponent: float) -> None:
        super().__init__(replay)
        self._exponent = exponent
        side = math.isqrt(replay.links.capacity - 1) + 1
        self.weights = torch.zeros(side, side, device=replay.device)
        self.largest = torch.ones((), device=replay.device)
        self.admitted = self.evicted = 0

    def refresh(self) -> None:
        """Forget the transitions that have gone, and give new ones the largest priority so far."""
        replay = self.replay
        gone = torch.arange(self.evicted, min(replay.oldest, self.admitted), device=replay.device)
        new = torch.arange(max(self.admitted, replay.oldest), replay.links.written, device=replay.device)
        self.weights.view(-1)[gone % replay.links.capacity] = 0
        self.weights.view(-1)[new % replay.links.capacity] = self.largest
        self.evicted, self.admitted = replay.oldest, replay.links.written

    def choose(self, draws: Tensor, scalars: dict[str, Tensor]) -> tuple[Tensor, Batch]:
        block_draws, slot_draws = draws.flatten(1)
        totals = self.weights.sum(1).double().cumsum(0)
        blocks = torch.searchsorted(totals, (1 - block_draws) * totals[-1])
        within = self.weights[blocks].double().cumsum(1)
        places = torch.searchsorted(within, (1 - slot_draws[:, None]) * within[:, -1:])[:, 0]
        oldest, capacity, exponent = self.replay.span[0], self.replay.links.capacity, scalars["importance_exponent"]
        priorities = self.weights[blocks, places].to(exponent.device).view_as(draws[0])
        numbers = oldest + (blocks * len(self.weights) + places - oldest) % capacity
        return numbers, {"importance": losses.importance_weights(priorities, exponent).flatten()}

    def feed_back(self, numbers: Tensor, metrics: list[Batch]) -> None:
        errors = torch.cat([each["td_error"] for each in metrics]).to(self.replay.device)
        priorities = (errors.abs().nan_to_num(1.0, 1.0) + 1e-6) ** self._exponent
        slots = numbers % self.replay.links.capacity
        self.weights.view(-1).scatter_reduce_(0, slots, priorities, "amax", include_self=False)
        torch.maximum(self.largest, priorities.max(), out=self.largest)
