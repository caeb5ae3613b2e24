"""The part of a run that its budget counts: a loop whose games are logged and whose network is evaluated."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Protocol

from headstart.learning.state import Stateful
from headstart.networks.network import Network
from headstart.training.evaluation import mean_score
from headstart.training.evaluator import Evaluator
from headstart.training.loop import Loop
from headstart.training.progress import Progress
from headstart.training.run import Run

RECENT_GAMES = 20
STEPS_BETWEEN_SCALARS = 1_000


class Chore(Protocol):
    """Something to do at exact steps."""

    @property
    def next_step(self) -> int | None: ...

    def do(self) -> None: ...


class Training(Stateful):
    saved_attributes = ("network", "loop", "judge", "episodes", "recent_scores")

    def __init__(self, run: Run, network: Network, loop: Loop, chores: Sequence[Chore] = ()) -> None:
        self.network = network
        self.loop = loop
        self.episodes = 0
        self.recent_scores: list[float] = []
        self.judge = Evaluator(run, network)
        self.run = run
        self._chores = chores

    @property
    def steps(self) -> int:
        return self.loop.steps

    @property
    def seconds(self) -> float:
        return self.run.ledger.seconds.get(Train.name, 0.0)

    @property
    def budget_spent(self) -> bool:
        settings, score = self.run.settings, self.judge.score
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
        """Whether an evaluation or a chore comes before the next step."""
        return any(step <= self.steps for step in self._stops())

    def advance(self) -> None:
        run, before = self.run, self.steps
        if (at := self.judge.next_step(before, self.budget_spent)) is not None and at <= before:
            self._evaluate()
            return
        for chore in self._chores:
            if (at := chore.next_step) is not None and at <= before:
                chore.do()
                return
        limit = min([run.settings.steps, *self._stops()])
        for task, games in enumerate(self.loop.advance(limit)):
            for game in games:
                # A game's step is that of its own lane, whether or not its round was played in one piece.
                run.logs.episode(before - before % self.loop.lanes + game.lane + 1, game, task, self.seconds)
                self.episodes += 1
                self.recent_scores = [*self.recent_scores, game.score][-RECENT_GAMES:]
        if self.steps // STEPS_BETWEEN_SCALARS > before // STEPS_BETWEEN_SCALARS:
            self._log_scalars()

    def _stops(self) -> list[int]:
        steps = [self.judge.next_step(self.steps, self.budget_spent), *(chore.next_step for chore in self._chores)]
        return [step for step in steps if step is not None]

    def _evaluate(self) -> None:
        with self.run.ledger.timing("evaluation"):
            for task, games in enumerate(self.judge.evaluate(self.steps, self.budget_spent)):
                self.run.logs.evaluation(self.steps, mean_score(games), games, self.episodes, task, self.seconds)

    def _log_scalars(self) -> None:
        assert self.loop.learner
        scalars = {
            "training/loss": float(self.loop.learner.optimizer.loss),
            "training/epsilon": self.loop.actors[0].behaviour.epsilon(self.steps),
            "training/steps_per_second": self.steps / max(self.seconds, 1e-9),
        }
        if self.recent_scores:
            scalars["training/score"] = fmean(self.recent_scores)
        self.run.logs.scalars(self.steps, scalars)


@dataclass
class Train:
    """Train until some steps or episodes in all have been played, or else until the budget is spent."""

    training: Training
    until_steps: int | None = None
    until_episodes: int | None = None
    name: str = "training"

    def advance(self) -> bool:
        training = self.training
        reached = (self.until_steps is not None and training.steps >= self.until_steps) or (
            self.until_episodes is not None and training.episodes >= self.until_episodes
        )
        if reached and training.loop.between_rounds and not training.is_due:
            return False
        training.advance()
        return True

    def progress(self) -> Progress:
        training = self.training
        score = fmean(training.recent_scores) if training.recent_scores else None
        return Progress(self.name, training.steps, training.run.settings.steps, score=score)
