"""Exploring by holding a random action for a while (after Dabney et al., 2021)."""

from collections.abc import Callable

import numpy as np

from headstart.envs.actions import random_actions
from headstart.envs.batch import Episode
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
    """A new random action at each step goes nowhere. If the warm-up finds nothing, half of the envs hold theirs.

    They do so until there are enough finds to learn from. A find is a reward unlike the first. Where every step costs
    the same, the goal shows only as a shorter episode, so a score above the lowest is one too.
    """

    saved_attributes = ("usual_reward", "lowest_score", "finds_wanted", "actions", "steps_left")

    def __init__(self, policy: Policy, task: Task, settings: Settings) -> None:
        super().__init__(policy)
        self._action_count, self._settings = len(task.actions), settings
        self.usual_reward: float | None = None
        self.lowest_score: float | None = None
        self.finds_wanted: int | None = None  # None until the warm-up has shown whether any are
        self.actions, self.steps_left = np.zeros((2, (settings.num_envs + 1) // 2), int)

    def see(self, observation: Observation, rewards: np.ndarray) -> None:
        if self.usual_reward is None and len(rewards):
            self.usual_reward = float(rewards[0])
        if self.finds_wanted != 0:
            self._found(int(np.count_nonzero(rewards != self.usual_reward)))

    def episode_ended(self, episode: Episode, step: int) -> None:
        if self.lowest_score is None or episode.score <= self.lowest_score:
            self.lowest_score = episode.score
        elif self.usual_reward:
            self._found(1)
        super().episode_ended(episode, step)

    def _found(self, count: int) -> None:
        if count:
            self.finds_wanted = max(0, (self.finds_wanted or 0) - count)

    def decide(self, observation: Observation, step: int, rng: np.random.Generator) -> Callable[[], Decision]:
        answer, count = self._policy.decide(observation, step, rng), len(self.actions)
        if self.finds_wanted is None and step >= self._settings.warmup_steps:
            self.finds_wanted = ENOUGH_REWARDS
        if not self.finds_wanted or self._policy.is_taught:
            return answer
        goes_on, lengths = self.steps_left > 0, burst_lengths(self._settings.hold_steps, count, rng)
        self.actions = np.where(goes_on, self.actions, random_actions(self._action_count, None, count, rng))
        self.steps_left = np.where(goes_on, self.steps_left, lengths) - 1

        def decision() -> Decision:
            actions, exploratory, extras = answer()
            return Decision(np.r_[self.actions, actions[count:]], np.r_[[True] * count, exploratory[count:]], extras)

        return decision
