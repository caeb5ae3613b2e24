"""Exploring by holding a random action for a while (after Dabney et al., 2021)."""

from collections.abc import Callable

import numpy as np

from headstart.envs.actions import random_actions
from headstart.envs.observations import Observation
from headstart.envs.task import Task
from headstart.learning.policies import Decision, Policy, Wrapping
from headstart.learning.schedules import ENOUGH_REWARDS
from headstart.learning.state import Stateful
from headstart.settings.schema import Settings


def burst_lengths(longest: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Uniform in their logarithm, since the right scale is not known."""
    return ((longest + 1) ** rng.random(count)).astype(int)


class Holding(Wrapping, Stateful):
    """A new random action at each step goes nowhere. If the warm-up earns no reward, half of the envs hold theirs.

    They do so until there are enough rewards to learn from.
    """

    saved_attributes = ("rewards_wanted", "actions", "steps_left")

    def __init__(self, policy: Policy, task: Task, settings: Settings) -> None:
        super().__init__(policy)
        self._action_count, self._settings = len(task.actions), settings
        self.rewards_wanted: int | None = None  # None until the warm-up has shown whether any are
        self.actions, self.steps_left = np.zeros((2, (settings.num_envs + 1) // 2), int)

    def see(self, observation: Observation, rewards: np.ndarray) -> None:
        if count := int(np.count_nonzero(rewards)):
            self.rewards_wanted = max(0, (self.rewards_wanted or 0) - count)

    def decide(self, observation: Observation, step: int, rng: np.random.Generator) -> Callable[[], Decision]:
        answer, count = self._policy.decide(observation, step, rng), len(self.actions)
        if self.rewards_wanted is None and step >= self._settings.warmup_steps:
            self.rewards_wanted = ENOUGH_REWARDS
        if not self.rewards_wanted:
            return answer
        goes_on, lengths = self.steps_left > 0, burst_lengths(self._settings.hold_steps, count, rng)
        self.actions = np.where(goes_on, self.actions, random_actions(self._action_count, None, count, rng))
        self.steps_left = np.where(goes_on, self.steps_left, lengths) - 1

        def decision() -> Decision:
            actions, exploratory, extras = answer()
            return Decision(np.r_[self.actions, actions[count:]], np.r_[[True] * count, exploratory[count:]], extras)

        return decision
