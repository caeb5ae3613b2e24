"""Keeping inputs and values at a size that a network can learn, whatever units the env has."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from headstart.envs.observations import Observation
from headstart.learning.state import Stateful
from headstart.networks.column import Column
from headstart.networks.normaliser import Normaliser

TYPICAL_QUANTILE = 0.25  # of the rewards that are not 0, by size: a task's cost of one step, if it has one
FEW_SIZES = 4
LARGEST_REWARD = 100  # in units of the value scale
SLACK = 3  # how far a reward may pass that before the scale follows
SAME_UNIT = 10  # a source whose typical reward is within this factor of the target's has the same unit


class RewardScale(Stateful):
    """Chooses a column's `value_scale`. The learner divides rewards by it, so it never sees the env's unit."""

    saved_attributes = ("first_sizes", "largest", "scale")

    def __init__(self, has_values: bool) -> None:
        """`has_values` says that the column's head is a source's, so that its outputs already mean something."""
        self.first_sizes = np.zeros(0, np.float32)  # of the rewards until the first update
        self.largest = 0.0
        self.scale: float | None = None
        self._has_values = has_values

    def see(self, observation: Observation, rewards: np.ndarray) -> None:
        sizes = np.abs(rewards)
        self.largest = max(self.largest, float(sizes.max(initial=0)))
        if self.scale is None:
            self.first_sizes = np.concatenate([self.first_sizes, sizes[sizes > 0]])

    def start_again(self, rewards: np.ndarray, has_values: bool) -> None:
        """For a column that has been given other weights: choose its scale anew, as if these were the first rewards."""
        self.first_sizes, self.largest, self.scale, self._has_values = self.first_sizes[:0], 0.0, None, has_values
        self.see({}, rewards)

    def apply(self, columns: Sequence[Column]) -> None:
        """Call it before updates, with the online column and those that follow it."""
        if self.scale is None and self.largest:
            typical = _typical(self.first_sizes)
            for column in columns:
                self._choose_first(column, typical)
            self.scale, self.first_sizes = float(columns[0].value_scale), self.first_sizes[:0]
        if self.scale is not None and self.largest > SLACK * LARGEST_REWARD * self.scale:
            self.scale = self.largest / LARGEST_REWARD
            for column in columns:
                column.rescale(self.scale)

    def _choose_first(self, column: Column, typical: float) -> None:
        scale = max(typical, self.largest / LARGEST_REWARD)
        if known := float(column.reward_size):
            if 1 / SAME_UNIT <= typical / known <= SAME_UNIT:
                return
            column.value_scale.mul_(typical / known)  # the source's policy, with its values in the new unit
        elif self._has_values:
            column.rescale(scale)
        else:
            column.value_scale.fill_(scale)
        column.reward_size.fill_(typical)


def _typical(sizes: np.ndarray) -> float:
    """Among a few sizes, such as a step's and a bump's, a quantile would jump with the luck of the first policy."""
    quantile = 0 if len(np.unique(sizes)) <= FEW_SIZES else TYPICAL_QUANTILE
    return float(np.quantile(sizes, quantile, method="lower"))


class InputRange:
    """Widens a column's normalisers when play reaches values that random play never came near."""

    def __init__(self, column: Column, array: str, weights_learn: bool) -> None:
        self._column, self._array, self._weights_learn = column, array, weights_learn and not column.spec.user_module
        self._limits: tuple[np.ndarray, np.ndarray] | None = None  # not known until the normalisers are fitted

    def look_again(self) -> None:
        """For a column with fresh weights, which has yet to have those of its still features set to 0."""
        self._limits = None

    def see(self, observation: Observation, rewards: np.ndarray) -> None:
        frames = observation[self._array]
        if self._limits is not None and not ((frames < self._limits[0]) | (frames > self._limits[1])).any():
            return
        first, *_ = normalisers = [cast(Normaliser, each).of(self._array) for each in self._column.statistics]
        was_new = first.new_features & (first.gain > 0)
        for normaliser in normalisers:
            normaliser.widen(frames)
        if self._weights_learn and not first.frames.is_picture:
            # A feature that has just begun to move starts with weights of 0, so that the policy stays as it is.
            weights = self._column.input_layer(self._array).weight.detach()
            weights.view(-1, len(was_new)).mul_(was_new | ~first.new_features)
        self._limits = first.limits()
