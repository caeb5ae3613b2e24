"""Evaluation during a run."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from headstart.envs.batch import Episode
from headstart.envs.task import Task
from headstart.learning.policies import Greedy, Policy
from headstart.learning.state import Stateful
from headstart.networks.agent import Agent
from headstart.networks.network import Network
from headstart.training import evaluation
from headstart.training.actor import make_envs
from headstart.training.folder import BEST_FILE
from headstart.training.phases import Session
from headstart.training.run import Run, as_agent

RANDOM_EPISODES = 20
FEWEST_RANDOM_EPISODES = 3
ENVS_FOR_TIMED_EVALUATION = 4
MOST_FINAL_EPISODES = 200
FINAL_EPISODES_IF_ALL_ALIKE = 30
MOST_HALVINGS = 4  # of the gap between early evaluations
LUCK = 3  # standard errors

Results = list[list[Episode]]  # for each task


class Evaluator(Stateful):
    """Periodic evaluation. It has its own envs and generators, so it never changes what the agent learns."""

    saved_attributes = (
        "evaluated_at",
        "score",
        "score_error",
        "score_episodes",
        "best_score",
        "test_score",
        "random_scores",
        "episodes",
    )

    def __init__(self, run: Run, tasks: Sequence[Task], stack: int) -> None:
        self.evaluated_at: int | None = None
        self.score: float | None = None
        self.score_error: float | None = None
        self.score_episodes: int | None = None
        self.best_score: float | None = None
        self.test_score: float | None = None
        self.random_scores: list[float] = []
        self.episodes: int | None = None  # in the next evaluation
        self._settings, self._task = run.settings, run.task
        self._compute = replace(run.compute, precision="float32")  # so that scores are those of the agent file
        settings = run.settings
        self._protocol = evaluation.Protocol(settings.eval_episodes, settings.eval_epsilon, settings.eval_steps)
        count = min(settings.eval_episodes, evaluation.MOST_ENVS)
        count = ENVS_FOR_TIMED_EVALUATION if settings.eval_steps else count
        self._envs = [make_envs(run, task.for_evaluation, "evaluation", count, stack) for task in tasks]
        self._network: Network | None = None
        self._policies: list[Policy] = []

    def next_step(self, step: int, budget_spent: bool) -> int | None:
        settings = self._settings
        if not settings.eval_episodes:
            return None
        if self.evaluated_at is None or (budget_spent and self.evaluated_at < step):
            return step
        regular = (self.evaluated_at // settings.eval_every + 1) * settings.eval_every
        gap = settings.eval_every
        for _ in range(MOST_HALVINGS if settings.eval_growth else 0):
            gap = -(-gap // 2) if gap > (settings.eval_growth or 0) * self.evaluated_at else gap
        return min(regular, self.evaluated_at + gap) if regular - self.evaluated_at > 1.5 * gap else regular

    def evaluate(self, session: Session, network: Network, step: int, budget_spent: bool) -> Results:
        """Gives the episodes for the log. Nothing changes until all are played, so it can be interrupted."""
        run, stop_score = session.run, self._settings.stop_score
        if network is not self._network:
            self._network, self._policies = network, self._policies_of(network)
        random = [] if self.random_scores else self._random_play(session)
        episodes = self._affordable(random, self._protocol.episodes) if random else self.episodes
        protocol = replace(self._protocol, episodes=episodes or self._protocol.episodes)
        logged = results = self._play(session, self._policies, protocol, "evaluation", step)
        if stop_score is not None and _score(results) >= stop_score and not budget_spent:  # it may have been luck
            logged = results = self._thorough(session, self._policies, protocol, "confirmation", step, bar=stop_score)
        is_last = budget_spent or (stop_score is not None and _score(results) >= stop_score)
        if budget_spent:
            results = self._thorough(session, self._policies, protocol, "evaluation", step, results)
        best_score = self.best_score
        if is_last and best_score is not None and (run.folder / BEST_FILE).exists():
            # The best agent so far was picked for its luck too. It plays again if luck cannot explain its lead.
            noise = (_error(results) or 0) * math.sqrt(len(results[0]) / protocol.episodes)
            if best_score > _score(results) + LUCK * noise:
                best = self._policies_of(Agent.load(run.folder / BEST_FILE).network)
                name = "evaluation" if budget_spent else "confirmation"
                best_score = _score(self._thorough(session, best, protocol, name, step))
            else:
                best_score = None
        test = replace(self._protocol, episodes=run.settings.test_episodes, steps=0)
        self.test_score = (
            _score(self._play(session, self._policies, test, "test", step)) if is_last and test.episodes else None
        )

        self.evaluated_at, self.episodes = step, self._affordable(logged, self._protocol.episodes)
        if random:
            session.logs.metrics(step, "random/info", evaluation.mean_info(random[0]))
        self.random_scores = self.random_scores or list(map(evaluation.mean_score, random))
        self.score, self.score_error, self.score_episodes = _score(results), _error(results), sum(map(len, results))
        self.best_score = self.score if best_score is None else max(best_score, self.score)
        if self.best_score == self.score:
            as_agent(run, network, step).save(run.folder / BEST_FILE)
        return logged

    def _thorough(
        self,
        session: Session,
        policies: list[Policy],
        protocol: evaluation.Protocol,
        name: str,
        step: int,
        first: Results | None = None,
        bar: float = -math.inf,
    ) -> Results:
        """One evaluation, then as many more episodes as the run's length warrants, unless it is clearly below `bar`."""
        results = first or self._play(session, policies, protocol, name, step)
        if protocol.steps or self._mostly_capped(results):
            return results
        # Small networks act far faster than they learn, and so can afford more.
        length = step if bar == -math.inf else max(step, self._settings.eval_every)  # an early stop needs as much proof
        budget = length // 10 if self._task.frames.is_image else min(length, max(length // 4, 5_000))
        if share := self._settings.eval_share:
            budget = min(budget, int(share * max(length / 2, 25_000)))
        while _score(results) + LUCK * (_error(results) or 0) >= bar:
            count, played = len(results[0]), [episode for each in results for episode in each]
            all_alike = all(len({(episode.score, episode.length) for episode in each}) == 1 for each in results)
            most = FINAL_EPISODES_IF_ALL_ALIKE if all_alike else MOST_FINAL_EPISODES
            # A few at a time, since the first episodes may be far shorter than the rest.
            more = min(most, int(budget / fmean(episode.length for episode in played)), 3 * count + 10) - count
            if more <= 0:
                break
            rest = self._play(session, policies, replace(protocol, episodes=more), name, step, "more", count)
            results = [some + others for some, others in zip(results, rest, strict=True)]
        return results

    def _mostly_capped(self, results: Results) -> bool:
        cap = self._settings.max_episode_steps
        return fmean(episode.length >= cap and episode.cut_short for each in results for episode in each) > 0.5

    def _affordable(self, results: Results, most: int) -> int:
        """How many episodes like these fit in an evaluation, up to `most`."""
        share = self._settings.eval_share or (1 if self._mostly_capped(results) else None)
        length = fmean(episode.length for each in results for episode in each)
        return min(most, max(1, int(share * self._settings.eval_every / length))) if share else most

    def _random_play(self, session: Session) -> Results:
        """One episode comes first where they may be long: on an endless env, each of them runs to the cap."""
        is_atari = self._task.kind == "atari"
        protocol = evaluation.Protocol(self._protocol.episodes if is_atari else RANDOM_EPISODES, epsilon=1.0)
        if not is_atari and (self._task.time_limit is None or self._settings.eval_share):
            pilot = self._play(session, self._policies, replace(protocol, episodes=1), "random")
            fewest = 1 if self._mostly_capped(pilot) else FEWEST_RANDOM_EPISODES
            protocol = replace(protocol, episodes=max(fewest, self._affordable(pilot, protocol.episodes)))
            if protocol.episodes == 1:
                return pilot
        return self._play(session, self._policies, protocol, "random")

    def _policies_of(self, network: Network) -> list[Policy]:
        return [Greedy(network, self._compute, task) for task in range(len(network.tasks))]

    def _play(self, session: Session, policies: list[Policy], protocol: evaluation.Protocol, *names: object) -> Results:
        return [
            evaluation.play(envs, policy, protocol, session.run.seed(*names, task), session.tick)
            for task, (envs, policy) in enumerate(zip(self._envs, policies, strict=True))
        ]


def _score(results: Results) -> float:
    return fmean(map(evaluation.mean_score, results))


def _error(results: Results) -> float | None:
    errors = [error for error in map(evaluation.standard_error, results) if error is not None]
    return math.hypot(*errors) / len(errors) if len(errors) == len(results) else None
