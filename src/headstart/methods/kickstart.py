"""Kickstarting (Schmitt et al., 2018; Agarwal et al., 2022): DQN that also mimics a teacher, until it has caught up."""

from typing import Annotated

from headstart.learning import schedules
from headstart.learning.mimic import MimicLoss
from headstart.learning.policies import Greedy, Policy, Taught
from headstart.learning.state import Stateful
from headstart.methods.parts import dqn_phases, new_network
from headstart.methods.parts.q_learning import exploring
from headstart.methods.registry import method
from headstart.settings.schema import RL_ONLY, Length, MethodSettings, PositiveCount, Rate
from headstart.training import evaluation
from headstart.training.actor import Actor
from headstart.training.phases import Phase, Prepare, Session
from headstart.training.run import Run

CHECKS = 5
CHECK = evaluation.Protocol(episodes=4, epsilon=0.05)
GUIDED_SHARE = 0.5  # of the exploratory actions, at first; the rest stay random


class KickstartSettings(MethodSettings):
    kickstart_weight: Annotated[Rate, RL_ONLY] = 1.0
    kickstart_steps: Annotated[PositiveCount, Length(0.5), RL_ONLY] = 30_000

    presets = {  # noqa: RUF012
        ("fast", "vector"): {"kickstart_weight": 10.0},  # against an action gap that is ten times as wide
        ("fast", "atari"): {"kickstart_steps": 200_000},
        ("paper", "atari"): {"kickstart_steps": 2_000_000},
    }


@method("kickstart", sources="one", needs="policy", settings=KickstartSettings)
def kickstart(run: Run) -> list[Phase]:
    (source,), own, temperature = run.sources, KickstartSettings.of(run.settings), run.settings.temperature
    network = new_network(run)
    teacher, network.inheritance.actions[source.name] = source.policy(run.task, run.compute, temperature)
    if teacher.network:
        run.keep("teacher", teacher.network)
    lead = run.keep("lead", TeachersLead(teacher, Greedy(network, run.compute), own.kickstart_steps))
    policy = Taught(exploring(run, network), teacher, guidance=lambda step: GUIDED_SHARE * lead.at(step))
    mimic = MimicLoss(temperature, weight=lambda step: own.kickstart_weight * lead.at(step))
    fit, *rest = dqn_phases(run, network, policy, {"mimic": mimic}, periodic=[lead])
    return [fit, Prepare(teacher), *rest]


class TeachersLead(Stateful):
    """The share of the teacher's gain over random play that the student still lacks, checked now and then."""

    saved_attributes = ("checks", "lead", "random_score", "teacher_score")

    def __init__(self, teacher: Policy, student: Policy, steps: int) -> None:
        self.checks = 0
        self.lead = 1.0
        self.random_score = self.teacher_score = 0.0
        self._teacher, self._student, self._steps = teacher, student, steps

    def at(self, step: int) -> float:
        """However the checks go, the teacher is gone by `kickstart_steps`."""
        return min(self.lead, schedules.linear(step, 1.0, 0.0, self._steps))

    @property
    def next_step(self) -> int | None:
        return self.checks * self._steps // CHECKS if self.lead and self.checks < CHECKS else None

    def do(self, session: Session, actor: Actor) -> None:
        run, stack = session.run, max(self._teacher.stack, self._student.stack)
        cap = min(run.settings.max_episode_steps, max(500, self._steps // 100))  # far fewer steps than training takes
        policies, seed = [self._student] if self.checks else [None, self._teacher], run.seed("kickstart", self.checks)
        with run.ledger.timing("kickstart"), actor.lending_envs(CHECK.episodes, stack, cap) as envs:
            results = [evaluation.play(envs, policy, CHECK, seed, session.tick) for policy in policies]
        scores = list(map(evaluation.mean_score, results))
        if not self.checks:
            self.random_score, self.teacher_score = scores
        gain = self.teacher_score - self.random_score
        self.lead = min(self.lead, max(0.0, self.teacher_score - scores[0]) / gain) if gain > 0 else 0.0
        if gain <= 0:
            run.ledger.warn("The teacher plays this task no better than random actions do, so it is not used.")
        self.checks += 1
        run.ledger.count_samples("kickstart", sum(episode.length for episodes in results for episode in episodes))
