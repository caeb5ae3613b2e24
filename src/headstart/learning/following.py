"""Copies of a column that follow it as it learns: the target net, and the moving average that becomes the agent."""

import copy

import torch
from torch import Tensor

from headstart.learning.state import Stateful
from headstart.networks.column import Column
from headstart.networks.network import Network


class Follower:
    def __init__(self, leader: Column) -> None:
        self.column = copy.deepcopy(leader).requires_grad_(False)
        self._weights: tuple[list[Tensor], list[Tensor]] = list(self.column.parameters()), list(leader.parameters())
        ours, theirs = ([each.value_scale, each.reward_size, *each.layers.buffers()] for each in (self.column, leader))
        self._buffers = ours, theirs

    @torch.no_grad()
    def follow(self, share: float = 1) -> None:
        """Go that share of the way to the leader's weights. By default, become an exact copy."""
        torch._foreach_copy_(*self._buffers)
        if share >= 1:
            torch._foreach_copy_(*self._weights)
        else:
            torch._foreach_lerp_(*self._weights, share)


class Average(Follower, Stateful):
    """A moving average of the weights over about `steps` steps. It plays better than they do, without their noise."""

    saved_attributes = ("column",)

    def __init__(self, network: Network, steps: int) -> None:
        super().__init__(network.top)
        self.network = network.with_top(self.column)
        self._steps = steps

    @torch.no_grad()
    def add(self, steps: int) -> None:
        """Count the weights as they are now for that many steps."""
        if steps >= self._steps:
            self.follow()
        else:
            torch._foreach_lerp_(*self._weights, steps / self._steps)
