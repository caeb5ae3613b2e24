"""Which network is evaluated and saved, while the learner has yet to play as well as a source."""

from collections.abc import Collection, Mapping

from headstart.learning.cloning import imitation
from headstart.learning.following import Follower
from headstart.learning.state import Stateful
from headstart.learning.trial import RECENT_EPISODES, Trial
from headstart.networks.network import Network
from headstart.training.actor import Actor
from headstart.training.phases import Session
from headstart.training.run import Run
from headstart.training.training import TRAINING, Training

ROUNDS_BETWEEN_CHECKS = 4
SLOWER = 8  # than the learner's own average


class Gate(Stateful):
    """Learning unsettles good weights, so the agent takes the learner's only while that plays as well as `source`.

    Until then the agent has the weights that it was given in `column`. A source whose weights do not fit there has a
    stand-in: its own network or, if it is among `imitated`, what `column` learns from its advice.

    Scores tell of a slump only episodes later, so a learner is followed slowly unless it is still climbing: it began
    at random, or is well ahead of the source.
    """

    saved_attributes = ("source", "passed", "checked_at", "column", "imitation")

    def __init__(
        self,
        run: Run,
        trial: Trial,
        stand_ins: Mapping[int, Network],
        imitated: Collection[int],
        imitation_steps: int,
    ) -> None:
        training: Training = run.components[TRAINING]
        self.source: int | None = None  # whose skill is kept
        self.passed: int | None = None  # the last source that the learner has been level with
        self.checked_at = 0
        self._learned, self._follower = training.agent, Follower(training.agent.top)
        self.column = self._follower.column
        self._kept, replay = self._learned.with_top(self.column), training.loop.actors[0].replay
        batch_size, rng = run.settings.batch_size, run.rng("imitation")
        self.imitation = imitation(self._kept, replay, batch_size, run.compute, rng) if imitated else None
        self._trial, self._stand_ins, self._imitated = trial, stand_ins, imitated
        self._period, self._imitation_steps = ROUNDS_BETWEEN_CHECKS * run.settings.num_envs, imitation_steps
        self._slow_share = self._period / max(self._period, SLOWER * run.settings.average_steps)

    @property
    def awaits_promotion(self) -> bool:
        return self.source is not None and self.passed != self.source

    @property
    def agent(self) -> Network:
        if self.source is None:
            return self._learned
        return self._kept if self.passed == self.source else self._stand_ins.get(self.source, self._kept)

    @property
    def note(self) -> str | None:
        if not self.awaits_promotion:
            return None
        agent = "an imitation" if self.source in self._imitated else "a copy"
        return f"The learner has yet to prove as good as its source, so the agent is still {agent} of that."

    @property
    def next_step(self) -> int | None:
        return None if self.source is None else self.checked_at + self._period

    def do(self, session: Session, actor: Actor) -> None:
        assert self.source is not None
        loop = session.run.components[TRAINING].loop
        self.checked_at = loop.steps
        if not self.awaits_promotion:
            if self._trial.student_is_level(self.source):
                is_climbing = self._trial.student_is_ahead(self.source) or not self._learned.inheritance.copied
                self._follower.follow(1 if is_climbing else self._slow_share)
        elif self._trial.student_is_surely_level(self.source):
            self._follower.follow()
            self.passed = self.source
        elif self.imitation and self.source in self._imitated:
            self.imitation.update_until(loop.learner.updates)
            # An imitation is never scored, and may fall short of its source by more than the learner does.
            if loop.steps >= self._imitation_steps and self._trial.student_episodes >= RECENT_EPISODES:
                self.source = None
        self._trial.awaits_promotion = self.awaits_promotion
