"""Exploring only where the agent goes in circles."""

import zlib
from collections.abc import Callable

import numpy as np

from headstart.envs.actions import random_actions
from headstart.envs.batch import Episode
from headstart.envs.observations import FRAME, MASK, Observation
from headstart.envs.task import Task
from headstart.learning.policies import Decision, Policy
from headstart.learning.state import Stateful

LONGEST_LOOP = 32  # steps
NO_MOVE = -1


class LoopBreaking(Policy, Stateful):
    """An action that this episode has already taken on the same frame gives way to a random one.

    Where a frame and an action settle what comes next, the repeat would show nothing new. Unlike a high epsilon, this
    leaves good play alone.
    """

    saved_attributes = ("moves",)

    def __init__(self, policy: Policy, task: Task, num_envs: int) -> None:
        self._policy, self._action_count = policy, len(task.actions)
        self.stack, self.extras, self.network = policy.stack, policy.extras, policy.network
        self.moves = np.full((num_envs, LONGEST_LOOP), NO_MOVE)  # each a frame's hash and an action, in one number

    def decide(self, observation: Observation, step: int, rng: np.random.Generator) -> Callable[[], Decision]:
        answer = self._policy.decide(observation, step, rng)
        legal = observation[MASK][:, -1] if MASK in observation else None
        random = random_actions(self._action_count, legal, len(self.moves), rng)
        places = np.array([zlib.crc32(stack[-1].tobytes()) for stack in observation[FRAME]]) * self._action_count

        def decision() -> Decision:
            wanted, exploratory, extras = answer()
            actions = np.where((self.moves == (places + wanted)[:, None]).any(1), random, wanted)
            self.moves = np.column_stack([self.moves[:, 1:], places + actions])
            return Decision(actions, exploratory | (actions != wanted), extras)

        return decision

    def episode_ended(self, episode: Episode, step: int) -> None:
        self.moves[episode.env_index] = NO_MOVE
        self._policy.episode_ended(episode, step)

    def scalars(self, step: int) -> dict[str, float]:
        return self._policy.scalars(step)
