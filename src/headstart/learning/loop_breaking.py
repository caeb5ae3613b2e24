"""Exploring only where the agent goes in circles."""

import zlib
from collections.abc import Callable

import numpy as np

from headstart.envs.batch import Episode
from headstart.envs.observations import FRAME, Observation
from headstart.envs.task import Task
from headstart.learning.policies import Decision, Policy, Wrapping, legal_at_random
from headstart.learning.state import Stateful

LONGEST_LOOP = 32  # steps
NO_MOVE = -1


class LoopBreaking(Wrapping, Stateful):
    """An action that this episode has already taken on the same frame gives way to a random one.

    Where a frame and an action settle what comes next, the repeat would show nothing new. Unlike a high epsilon, this
    leaves good play alone.
    """

    saved_attributes = ("moves",)

    def __init__(self, policy: Policy, task: Task, num_envs: int) -> None:
        super().__init__(policy)
        self._action_count = len(task.actions)
        self.moves = np.full((num_envs, LONGEST_LOOP), NO_MOVE)  # each a frame's hash and an action, in one number

    def decide(self, observation: Observation, step: int, rng: np.random.Generator) -> Callable[[], Decision]:
        answer = self._policy.decide(observation, step, rng)
        random = legal_at_random(observation, self._action_count, rng)
        places = np.array([zlib.crc32(stack[-1].tobytes()) for stack in observation[FRAME]]) * self._action_count

        def decision() -> Decision:
            wanted, exploratory, extras = answer()
            actions = np.where((self.moves == (places + wanted)[:, None]).any(1), random, wanted)
            self.moves = np.column_stack([self.moves[:, 1:], places + actions])
            return Decision(actions, exploratory | (actions != wanted), extras)

        return decision

    def episode_ended(self, episode: Episode, step: int) -> None:
        self.moves[episode.env_index] = NO_MOVE
        super().episode_ended(episode, step)
