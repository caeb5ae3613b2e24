"""Sources: whatever a run starts from. Each has a digest and a cost, and offers a policy, a network or transitions."""

import os
from pathlib import Path
from typing import Literal, Self

from headstart.envs.task import Task
from headstart.errors import UsageError
from headstart.learning.cloning import Demonstrations
from headstart.learning.device import Compute
from headstart.learning.policies import Policy, Teacher
from headstart.networks.actions import match_actions
from headstart.networks.adapting import reading_vectors_of, with_actions_of
from headstart.networks.agent import Agent
from headstart.networks.network import Network
from headstart.networks.transfer import check_can_see, for_task
from headstart.settings.schema import Settings
from headstart.storage import PathLike
from headstart.training.costs import completed
from headstart.training.folder import SourceRecord

Offer = Literal["policy", "network", "transitions"]


class Source:
    """A method says which offer it needs, and is given only sources that make it."""

    name: str
    offers: tuple[Offer, ...]
    network: Network
    transitions: Demonstrations
    features_matched: str | None = None  # how, if `fitted_to` had to
    is_random_play = False  # whether it is known, before any trial, to have nothing to teach
    task: Task  # the one that it was made for

    def digest(self) -> str:
        raise NotImplementedError

    def policy(self, task: Task, compute: Compute, temperature: float) -> tuple[Policy, str]:
        """One whose extras hold TEACHER_LOGITS, and a few words on how its actions were matched to the task's."""
        raise NotImplementedError

    def record(self) -> SourceRecord:
        """What a run stores about it: its digest, and its upfront cost where that is known."""
        return completed(SourceRecord(path=self.name, digest=self.digest()), Path())

    def fitted_to(self, task: Task, settings: Settings) -> Self:
        """The same function, ready for the task's observations."""
        return self

    def check_can_play_own_task(self) -> None:
        """A source that is set to read other features cannot read that task's."""
        if self.features_matched:
            raise UsageError(
                f"{self.name} cannot be used here: it would have to play {self.task.name}, whose observations have "
                "other features. The methods auto, finetune, kickstart and progressive can take it."
            )

    def save(self, path: Path) -> None:
        """Keep a copy, if that can be done, so that a run can go on after the original is gone."""


class AgentSource(Agent, Source):  # type: ignore[override]  # an agent's task is its network's
    offers = ("policy", "network")
    _has_action_map = False

    def policy(self, task: Task, compute: Compute, temperature: float) -> tuple[Policy, str]:
        check_can_see(self.name, self.task, task)
        matched = match_actions(self.name, self.network.top.spec.actions, task, self._has_action_map)
        return Teacher(for_task(self.network, task), compute, 0, temperature, features=False), matched

    def fitted_to(self, task: Task, settings: Settings) -> Self:
        network, how = reading_vectors_of(task, self.network, settings.feature_map)
        network = with_actions_of(task, network, settings.action_map) if settings.action_map else network
        fitted = type(self)(network, self.origin, self.name)
        fitted.features_matched, fitted._has_action_map = how, bool(settings.action_map)
        return fitted


AgentLike = PathLike | Agent


def open_agent(given: AgentLike) -> Agent:
    """A copy, which may be moved to a device."""
    if not isinstance(given, str | os.PathLike | Agent):
        raise UsageError(f"Give a run folder, an agent file or a loaded agent, not a {type(given).__name__}.")
    return given.copy() if isinstance(given, Agent) else Agent.load(given)


def as_source(agent: Agent) -> AgentSource:
    return AgentSource(agent.network, agent.origin, agent.name)
