"""Phases: the pieces that a method strings together.

A phase keeps no state of its own. How far it has come follows from the components that the run keeps, so a resumed run
needs only those and the label of its phase.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from headstart.learning.learner import Learner
from headstart.learning.policies import Policy
from headstart.training.events import Event
from headstart.training.logs import Logs
from headstart.training.loop import Loop
from headstart.training.progress import Progress
from headstart.training.run import Run


class Session(NamedTuple):
    """What a phase has to hand while it runs."""

    run: Run
    logs: Logs
    tick: Callable[..., None]  # long work that changes nothing until it ends calls it often, so that the run can stop
    events: list[Event]  # for the callback, which gets them when the phase's step is done


class Phase(Protocol):
    name: str  # shown as progress, and the account that its time is charged to
    label: str  # what a checkpoint calls it, so it is part of the stored format

    def advance(self, session: Session) -> bool:
        """Do a little work, or return False if none is left."""

    def progress(self) -> Progress | None: ...


@dataclass
class Do:
    """One act, such as a transfer of weights. By default its label is its function's name."""

    name: str
    action: Callable[[], object]
    label: str = ""

    def __post_init__(self) -> None:
        self.label = self.label or getattr(self.action, "__name__", self.name)

    def advance(self, session: Session) -> bool:
        self.action()
        return False

    def progress(self) -> None:
        return None


@dataclass
class Prepare:
    """Let a source's policy get ready, as the clone of a dataset has to."""

    policy: Policy
    name: str = "cloning"
    label: str = "prepare_teacher"

    def advance(self, session: Session) -> bool:
        self.policy.prepare(session.tick)
        return False

    def progress(self) -> None:
        return None


@dataclass
class Play:
    """Run a loop for some steps that are no part of the run's budget, then close its envs."""

    name: str
    loop: Loop
    steps: int
    label: str

    def advance(self, session: Session) -> bool:
        if self.loop.steps < self.steps:
            self.loop.advance(self.steps)
            return True
        for actor in self.loop.actors:
            actor.envs.close()
        session.run.ledger.count_samples(self.name, self.steps * len(self.loop.actors))
        return False

    def progress(self) -> Progress:
        return Progress(self.name, self.loop.steps, self.steps)


@dataclass
class Fit:
    """Update a learner, on data that it already has, until it has made `updates` in all."""

    name: str
    learner: Learner
    updates: int
    label: str

    def advance(self, session: Session) -> bool:
        self.learner.update_until(min(self.updates, self.learner.updates + self.learner.group_size))
        return self.learner.updates < self.updates

    def progress(self) -> Progress:
        return Progress(self.name, self.learner.updates, self.updates, "updates")
