"""The phases that `fast` adds to practice: it stops when there is no more to learn, and RL learns from its samples."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from headstart.learning.dynamics import held_out_error
from headstart.learning.learner import Learner
from headstart.learning.state import Stateful
from headstart.learning.td import QLearner
from headstart.training.loop import Loop
from headstart.training.phases import Fit, Play, Session
from headstart.training.progress import Progress

SHARES = (1 / 8, 1 / 4, 1 / 2, 1)  # of the most samples and updates, that each stage ends on
FEWEST_SAMPLES = 100  # in a stage, so that ten are held out
ALL_LEARNED_BELOW = 0.02
LEAST_GAIN = 0.1  # the share of the error that a stage must take off for another to follow


class Errors(Stateful):
    """The held-out error after each stage so far."""

    saved_attributes = ("by_stage",)

    def __init__(self) -> None:
        self.by_stage: list[float] = []

    @property
    def are_settled(self) -> bool:
        earlier, last = [math.inf, *self.by_stage][-2:]
        return len(self.by_stage) == len(SHARES) or last < ALL_LEARNED_BELOW or last > (1 - LEAST_GAIN) * earlier


@dataclass
class InStages:
    """Collect and practise, doubling both, for as long as the held-out error falls."""

    collector: Loop
    learner: Learner
    errors: Errors
    begin: Callable[[], object]  # called before the first update
    name: str = "practice"
    label: str = "practice_in_stages"

    def advance(self, session: Session) -> bool:
        settings, share = session.run.settings, SHARES[len(self.errors.by_stage)]
        samples = min(max(int(share * settings.practice_samples), FEWEST_SAMPLES), settings.practice_samples)
        updates = math.ceil(share * settings.practice_updates)
        if self.collector.steps < samples:
            self.collector.advance(samples)
        elif self.learner.updates < updates:
            if not self.learner.updates:
                self.begin()
            Fit(self.name, self.learner, updates, self.label).advance(session)
        else:
            self.errors.by_stage.append(held_out_error(self.learner))
            if self.errors.are_settled:
                self.learner.updates = settings.practice_updates  # later practices count on from there
                return Play(self.name, self.collector, samples, self.label).advance(session)
        return True

    def progress(self) -> Progress:
        return Progress(self.name, len(self.errors.by_stage), len(SHARES), "stages")


@dataclass
class LearnOffline:
    """The updates that DQN would have made while it played the transitions that it was given."""

    learner: QLearner
    name: str = "practice"
    label: str = "learn_offline"

    def advance(self, session: Session) -> bool:
        self.learner.update_to(min(0, self.learner.next_sync))
        return self.learner.next_sync <= 0

    def progress(self) -> Progress:
        before = self.learner.steps_before
        return Progress(self.name, before + min(0, self.learner.next_sync), before)
