"""The one loop: act, store, update. Collecting, distilling and RL differ only in what they give it."""

from collections.abc import Sequence

from headstart.envs.batch import Episode
from headstart.learning.learner import Learner
from headstart.learning.state import Stateful
from headstart.training.actor import Actor


class Loop(Stateful):
    """Steps are counted for each actor, and a round is one step in every env.

    After a round the next actions are chosen before the updates are made. A GPU then learns while the envs step,
    and acting lags learning by exactly one round on every device.
    """

    saved_attributes = ("steps", "actors", "learner")

    def __init__(self, actors: Sequence[Actor], learner: Learner | None = None) -> None:
        self.actors = list(actors)
        self.learner = learner
        self.steps = 0
        self.num_envs = actors[0].envs.count

    @property
    def between_rounds(self) -> bool:
        return self.steps % self.num_envs == 0

    def advance(self, limit: int) -> list[list[Episode]]:
        """Play the rest of this round, or as much as keeps `steps` within `limit`. Gives each actor's episodes."""
        if self.steps == 0:
            for actor in self.actors:
                actor.begin(0)
        first = self.steps % self.num_envs
        indices = range(first, min(self.num_envs, first + limit - self.steps))
        finished = [actor.play(indices) for actor in self.actors]
        self.steps += len(indices)
        if self.between_rounds:
            pending = [actor.decide(self.steps) for actor in self.actors]
            if self.learner:
                self.learner.update_to(self.steps)
            for wait in pending:
                wait()
        return finished
