"""Kickstarting (Schmitt et al., 2018; Agarwal et al., 2022): DQN that also mimics a teacher, until it has caught up."""

from headstart.envs.batch import EnvBatch, Episode
from headstart.learning import schedules
from headstart.learning.policies import Player, Teacher
from headstart.learning.state import Stateful
from headstart.methods.parts.inherit import report
from headstart.methods.parts.reinforce import Guide, new_network, reinforce
from headstart.methods.registry import method
from headstart.networks.actions import match_actions
from headstart.networks.network import Network
from headstart.networks.transfer import check_can_see, for_task
from headstart.training import evaluation
from headstart.training.phases import Phase
from headstart.training.run import Run
from headstart.training.stalls import handles_stalls

CHECKS = 5
GAMES_PER_CHECK = 4
CHECK_EPSILON = 0.05
GUIDED_SHARE = 0.5  # of the exploratory actions, at first; the rest stay random


@method("kickstart", sources="one")
def kickstart(run: Run) -> list[Phase]:
    (source,) = run.sources
    check_can_see(source.name, source.network, run.task)
    matched = match_actions(source.name, source.network.top.spec.actions, run.task)
    network = new_network(run)
    run.transfer = report(run, network, {source.name: matched})
    teacher_network = run.keep("teacher", for_task(source.network, run.task))
    lead = run.keep("lead", TeachersLead(run, teacher_network, network))
    guide = Guide(
        Teacher(teacher_network, run.compute, 0, run.settings.temperature, features=False),
        weight=lambda step: run.settings.kickstart_weight * lead.at(step),
        guidance=lambda step: GUIDED_SHARE * lead.at(step),
        chores=[lead],
    )
    return reinforce(run, network, guide)


class TeachersLead(Stateful):
    """The share of the teacher's gain over random play that the student still lacks, checked now and then."""

    saved_attributes = ("checks", "lead", "random_score", "teacher_score")

    def __init__(self, run: Run, teacher: Network, student: Network) -> None:
        self.checks = 0
        self.lead = 1.0
        self.random_score = self.teacher_score = 0.0
        self._run = run
        self._teacher, self._student = Player(teacher, run.compute), Player(student, run.compute)
        self._stack = max(teacher.stack, student.stack)

    def at(self, step: int) -> float:
        """However the checks go, the teacher is gone by `kickstart_steps`."""
        return min(self.lead, schedules.linear(step, 1.0, 0.0, self._run.settings.kickstart_steps))

    @property
    def next_step(self) -> int | None:
        return (
            self.checks * self._run.settings.kickstart_steps // CHECKS if self.lead and self.checks < CHECKS else None
        )

    def do(self) -> None:
        settings, (actor,) = self._run.settings, self._run.parts["training"].loop.actors
        # So that checks take far fewer steps than training.
        cap = min(settings.max_episode_steps, max(500, settings.kickstart_steps // 100))
        with self._run.ledger.timing("kickstart"), actor.lending_envs(GAMES_PER_CHECK, self._stack, cap) as games:
            players = [self._student] if self.checks else [None, self._teacher]
            results = [self._play(games, player) for player in players]
        scores = [evaluation.mean_score(games) for games in results]
        if not self.checks:
            self.random_score, self.teacher_score = scores
        gain = self.teacher_score - self.random_score
        self.lead = min(self.lead, max(0.0, self.teacher_score - scores[0]) / gain) if gain > 0 else 0.0
        if gain <= 0:
            self._run.ledger.warn("The teacher plays this task no better than random actions do, so it is not used.")
        self.checks += 1
        self._run.ledger.count_samples("kickstart", sum(game.length for games in results for game in games))

    def _play(self, games: EnvBatch, player: Player | None) -> list[Episode]:
        protocol = evaluation.Protocol(
            GAMES_PER_CHECK, CHECK_EPSILON, 0, handles_stalls(self._run.task, self._run.config.preset)
        )
        return evaluation.play(games, player, protocol, self._run.seed("kickstart", self.checks), self._run.tick)
