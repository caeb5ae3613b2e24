"""Count-based exploration, for tasks whose rewards are sparse and whose observations recur."""

import zlib

import numpy as np
import torch
from torch import Tensor

from headstart.envs.observations import Observation
from headstart.learning.schedules import ENOUGH_REWARDS
from headstart.learning.state import Ring, Stateful

BUCKETS = 2**18  # frames that share one share their count


class Novelty(Stateful):
    """A transition earns `bonus` over the number of times that its frame has been reached.

    It is worked out when the transition is sampled, so old transitions do not go on paying for what is now familiar.
    """

    saved_attributes = ("buckets", "visits", "rewards_found", "search_steps")

    def __init__(self, bonus: float, size: int, device: torch.device) -> None:
        self.buckets = Ring(size, (), "int64", device)  # of each transition
        self.visits = torch.zeros(BUCKETS, device=device)
        self.size = torch.tensor(bonus, device=device)  # it may fade, and a recorded update has to see that
        self.rewards_found = 0
        self.search_steps = 0  # that it took to find enough rewards, or has taken so far

    @property
    def is_searching(self) -> bool:
        return self.rewards_found < ENOUGH_REWARDS

    def count(self, frames: Observation, rewards: np.ndarray, left_in_round: int) -> None:
        """`frames` is where the newest transitions led."""
        first = self.buckets.written
        if self.is_searching:
            self.rewards_found += int(np.count_nonzero(rewards))
            self.search_steps = first + len(rewards) + left_in_round
        self.buckets.append(
            np.array(
                [
                    zlib.crc32(b"".join(map(np.ndarray.tobytes, parts))) % BUCKETS
                    for parts in zip(*(each[:, None] for each in frames.values()), strict=True)
                ]
            )
        )
        reached = self.buckets[torch.arange(first, self.buckets.written, device=self.visits.device)]
        self.visits.index_add_(0, reached, self.visits.new_ones(len(reached)))

    def bonus(self, numbers: Tensor) -> Tensor:
        return self.visits[self.buckets[numbers]].reciprocal() * self.size
