"""The part of a run that its budget counts: a loop whose episodes are logged and whose network is evaluated."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Protocol

from headstart.learning.state import Stateful
from headstart.networks.network import Network
from headstart.training.actor import Actor
from headstart.training.evaluation import mean_info, mean_of_each, mean_score
from headstart.training.evaluator import Evaluator
from headstart.training.events import Event
from headstart.training.loop import Loop
from headstart.training.phases import Session
from headstart.training.progress import Progress
from headstart.training.run import Run

TRAINING = "training"  # its name as a component, a phase and an account of time
RECENT_EPISODES = 20
MOST_STEPS_BETWEEN_METRICS = 1_000


class Periodic(Protocol):
    """Something to do at exact steps."""

    @property
    def next_step(self) -> int | None: ...

    def do(self, session: Session, actor: Actor) -> None: ...


class Keeper(Periodic, Protocol):
    """It decides, as the run goes on, which network is evaluated and saved."""

    @property
    def agent(self) -> Network: ...

    @property
    def note(self) -> str | None:
        """What the user should know about that network."""


class Training(Stateful):
    saved_attributes = ("network", "loop", "evaluator", "episodes", "recent_scores", "recent_infos")

    def __init__(
        self, run: Run, network: Network, loop: Loop, periodic: Sequence[Periodic] = (), agent: Network | None = None
    ) -> None:
        """`agent` is the network to evaluate and save, if that is not the one that learns."""
        self.network, self._agent = network, agent or network
        self.keeper: Keeper | None = None
        self.loop = loop
        self.episodes = 0
        self.recent_scores: list[float] = []
        self.recent_infos: list[list[tuple[str, float]]] = []  # pairs, as a checkpoint gives some keys a meaning
        self.evaluator = Evaluator(run, network.tasks, loop.actors[0].policy.stack)
        self.settings, self._ledger, self._periodic = run.settings, run.ledger, periodic

    @property
    def agent(self) -> Network:
        return self.keeper.agent if self.keeper else self._agent

    @property
    def steps(self) -> int:
        return self.loop.steps

    @property
    def seconds(self) -> float:
        return self._ledger.seconds.get(TRAINING, 0.0)

    @property
    def budget_spent(self) -> bool:
        settings, score = self.settings, self.evaluator.score
        return (
            self.steps >= settings.steps
            or (settings.max_episodes is not None and self.episodes >= settings.max_episodes)
            or (settings.stop_score is not None and score is not None and score >= settings.stop_score)
        )

    @property
    def finished(self) -> bool:
        return self.budget_spent and not self.is_due

    @property
    def is_due(self) -> bool:
        """Whether an evaluation or some periodic work comes before the next step."""
        return any(at is not None and at <= self.steps for at in self._next_steps())

    def advance(self, session: Session) -> None:
        before, limit = self.steps, self.settings.steps
        for at, work in zip(self._next_steps(), (None, *self._work), strict=True):
            if at is not None and at <= before:
                return work.do(session, self.loop.actors[0]) if work else self._evaluate(session)
            limit = limit if at is None else min(limit, at)
        round_began = before - before % self.loop.num_envs
        for task, episodes in enumerate(self.loop.advance(limit)):
            for episode in episodes:
                # An episode's step is that of its own env, whether or not its round was played in one piece.
                session.logs.episode(step := round_began + episode.env_index + 1, episode, task, self.seconds)
                session.events.append(Event("episode", step, episode.score, episode.length, episode.info, task))
                self.episodes += 1
                self.recent_scores = [*self.recent_scores, episode.score][-RECENT_EPISODES:]
                self.recent_infos = [*self.recent_infos, list(episode.info.items())][-RECENT_EPISODES:]
        period = min(MOST_STEPS_BETWEEN_METRICS, max(self.settings.schedule_steps // 20, 1))
        if self.steps // period > before // period:
            session.logs.metrics(self.steps, "training", self._metrics())
            session.logs.scalars(self.steps, {"training/steps_per_second": self.steps / max(self.seconds, 1e-9)})
        return None

    @property
    def _work(self) -> Sequence[Periodic]:
        return [*self._periodic, self.keeper] if self.keeper else self._periodic

    def _next_steps(self) -> list[int | None]:
        return [self.evaluator.next_step(self.steps, self.budget_spent), *(work.next_step for work in self._work)]

    def _evaluate(self, session: Session) -> None:
        with self._ledger.timing("evaluation"):
            results = self.evaluator.evaluate(session, self.agent, self.steps, self.budget_spent)
            for task, played in enumerate(results):
                session.logs.evaluation(self.steps, mean_score(played), played, self.episodes, task, self.seconds)
                length, info = fmean(episode.length for episode in played), mean_info(played)
                group = f"evaluation_{task}" if task else "evaluation"
                session.logs.metrics(self.steps, group, {"length": length})
                session.logs.metrics(self.steps, f"{group}/info", info)
                session.events.append(Event("evaluation", self.steps, mean_score(played), length, info, task))

    def _metrics(self) -> dict[str, float]:
        assert self.loop.learner
        return {
            **self.loop.learner.metrics(),
            **self.loop.actors[0].policy.scalars(self.steps),
            **({"score": fmean(self.recent_scores)} if self.recent_scores else {}),
            **{f"info/{key}": mean for key, mean in mean_of_each(list(map(dict, self.recent_infos))).items()},
        }


@dataclass
class Train:
    """Train until some steps or episodes in all have been played, or else until the budget is spent."""

    training: Training
    until_steps: int | None = None
    until_episodes: int | None = None
    name: str = TRAINING
    label: str = TRAINING

    def advance(self, session: Session) -> bool:
        training = self.training
        reached = (self.until_steps is not None and training.steps >= self.until_steps) or (
            self.until_episodes is not None and training.episodes >= self.until_episodes
        )
        if reached and training.loop.between_rounds and not training.is_due:
            return False
        training.advance(session)
        return True

    def progress(self) -> Progress:
        training = self.training
        score = fmean(training.recent_scores) if training.recent_scores else None
        return Progress(self.name, training.steps, training.settings.steps, score=score)
