"""Phases: the pieces that a method strings together.

A phase keeps no state of its own. How far it has come follows from the parts that the run keeps, so a resumed run
needs only those and the number of its phase.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from headstart.learning.learner import Learner
from headstart.training.loop import Loop
from headstart.training.progress import Progress


class Phase(Protocol):
    name: str  # shown as progress, and the account that its time is charged to

    def advance(self) -> bool:
        """Do a little work, or return False if none is left."""

    def progress(self) -> Progress | None: ...


@dataclass
class Do:
    """One act, such as a transfer of weights."""

    name: str
    action: Callable[[], object]

    def advance(self) -> bool:
        self.action()
        return False

    def progress(self) -> None:
        return None


@dataclass
class Play:
    """Run a loop for some steps that are no part of the run's budget, then close its envs."""

    name: str
    loop: Loop
    steps: int
    count_samples: Callable[[str, int], None]

    def advance(self) -> bool:
        if self.loop.steps >= self.steps:
            self.loop.close()
            self.count_samples(self.name, self.steps * len(self.loop.actors))
            return False
        self.loop.advance(self.steps)
        return True

    def progress(self) -> Progress:
        return Progress(self.name, self.loop.steps, self.steps)


@dataclass
class Fit:
    """Update a learner, on data that it already has, until it has made `updates` in all."""

    name: str
    learner: Learner
    updates: int
    learning_rate: float

    def advance(self) -> bool:
        self.learner.update_until(min(self.updates, self.learner.updates + self.learner.group_size), self.learning_rate)
        return self.learner.updates < self.updates

    def progress(self) -> Progress:
        return Progress(self.name, self.learner.updates, self.updates, "updates")
