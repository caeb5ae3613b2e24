"""Evaluation during a run."""

from dataclasses import replace
from statistics import fmean
from typing import TYPE_CHECKING

from headstart.envs.games import Game
from headstart.learning.policies import Player
from headstart.learning.state import Stateful
from headstart.training import evaluation
from headstart.training.folder import BEST_FILE
from headstart.training.run import Run

if TYPE_CHECKING:
    from headstart.training.training import Training

RANDOM_GAMES = 20
LANES_FOR_TIMED_EVALUATION = 4


class Judge(Stateful):
    """Periodic evaluation. It has its own envs and generators, so it never changes what the agent learns."""

    remembered = ("evaluated_at", "score", "best_score", "test_score", "random_scores")

    def __init__(self, run: Run, training: "Training") -> None:
        self.evaluated_at: int | None = None
        self.score: float | None = None
        self.best_score: float | None = None
        self.test_score: float | None = None
        self.random_scores: list[float] = []
        self._run, self._training = run, training
        settings, network = run.settings, training.network
        self._protocol = evaluation.Protocol(settings.eval_episodes, settings.eval_epsilon, settings.eval_steps)
        lanes = min(settings.eval_episodes, evaluation.MOST_LANES)
        lanes = LANES_FOR_TIMED_EVALUATION if settings.eval_steps else lanes
        self._games = [run.games(task, "evaluation", lanes, network.stack) for task in network.tasks]
        as_saved = replace(run.compute, precision="float32")  # so that scores are those of the agent file
        self._players = [Player(network, as_saved, task) for task in range(len(network.tasks))]

    @property
    def next_step(self) -> int | None:
        settings, step = self._run.settings, self._training.steps
        if not settings.eval_episodes:
            return None
        if self.evaluated_at is None or (self._training.budget_spent and self.evaluated_at < step):
            return step
        return (self.evaluated_at // settings.eval_every + 1) * settings.eval_every

    def do(self) -> None:
        run, training, step = self._run, self._training, self._training.steps
        with run.ledger.timing("evaluation"):
            random_scores = self.random_scores or [self._random_score(task) for task in range(len(self._games))]
            results = [self._play(task, self._protocol, "evaluation", step) for task in range(len(self._games))]
            score = fmean(map(evaluation.mean_score, results))
            is_last = training.budget_spent or (
                run.settings.stop_score is not None and score >= run.settings.stop_score
            )
            test_score = self._test_score(step) if is_last and run.settings.test_episodes else None
            # Nothing has changed up to here, so an evaluation that is interrupted simply runs again.
            self.evaluated_at, self.score, self.test_score, self.random_scores = step, score, test_score, random_scores
            for task, games in enumerate(results):
                run.logs.evaluation(
                    step, evaluation.mean_score(games), games, training.episodes, task, training.seconds
                )
            if self.best_score is None or score >= self.best_score:
                self.best_score = score
                run.agent(training.network, step).save(run.folder / BEST_FILE)

    def _play(self, task: int, protocol: evaluation.Protocol, *names: object) -> list[Game]:
        seed = self._run.seed(*names, task)
        return evaluation.play(self._games[task], self._players[task], protocol, seed, self._run.tick)

    def _random_score(self, task: int) -> float:
        episodes = self._protocol.episodes if self._games[task].task.kind == "atari" else RANDOM_GAMES
        return evaluation.mean_score(self._play(task, evaluation.Protocol(episodes, epsilon=1.0), "random"))

    def _test_score(self, step: int) -> float:
        protocol = evaluation.Protocol(self._run.settings.test_episodes, self._protocol.epsilon)
        return fmean(
            evaluation.mean_score(self._play(task, protocol, "test", step)) for task in range(len(self._games))
        )
