"""Learning beside teachers, who are judged by the episodes that they play in training (after Agarwal et al., 2022)."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from statistics import fmean, stdev

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from headstart.envs.actions import random_actions
from headstart.envs.batch import Episode
from headstart.envs.observations import MASK, Observation
from headstart.learning import schedules
from headstart.learning.learner import LossTerm, Outputs
from headstart.learning.policies import TEACHER_LOGITS, Decision, Policy
from headstart.learning.replay import Transitions
from headstart.learning.samplers import Batch
from headstart.learning.state import Stateful
from headstart.settings.schema import Settings
from headstart.text import format_score

# Who plays an episode: a teacher's index, or one of these.
RANDOM, STUDENT = -2, -1
RANDOM_TRIALS = 3
FEWEST_TRIALS = 3  # of each teacher
SHARE_TO_WAIT_FOR = (
    2 / 3
)  # of each player's trials: the first to end are the short ones, and the last may take very long
RECENT_EPISODES = 12
LEAST_LEAD = 0.3  # at first, however well the student plays: its values are not yet ready to stand alone
ERROR_SMOOTHING = 0.01


class Mentored(Policy, Stateful):
    """The first episodes are a trial of each teacher and of random play. The best stays if it beats random play.

    After the trial the student plays, and the teacher only advises.
    """

    saved_attributes = ("players", "trials_begun", "trials", "teacher", "decided_at", "recent")

    def __init__(
        self,
        student: Policy,
        teachers: Mapping[str, Policy],
        settings: Settings,
        action_count: int,
        fade_steps: int,
        tell: Callable[[str], None],
    ) -> None:
        self._student, self._names, self._teachers = student, list(teachers), list(teachers.values())
        self._settings, self._action_count, self._fade_steps, self._tell = settings, action_count, fade_steps, tell
        self.stack, self.extras = max(each.stack for each in (student, *self._teachers)), {TEACHER_LOGITS: action_count}
        count = max(settings.num_envs - RANDOM_TRIALS, FEWEST_TRIALS * len(teachers))
        self._order = [index % len(teachers) for index in range(count)]
        for place in range(RANDOM_TRIALS):
            self._order.insert(3 * place + 1, RANDOM)
        self.trials_begun = settings.num_envs
        self.players = [(player, True) for player in self._order[: settings.num_envs]]  # and whether it is a trial
        self.trials: list[tuple[int, float]] = []  # the player and the score
        self.teacher: int | None = None
        self.decided_at: int | None = None
        self.recent: list[float] = []  # the student's scores

    def lead(self, step: int) -> float:
        """The share of the teacher's gain over random play that the student still lacks."""
        if self.teacher is None:
            return float(self.decided_at is None)
        teacher, random = self._score(self.teacher), self._score(RANDOM)
        if teacher <= random:  # by the trials that ended after it was chosen
            return 0.0
        if len(self.recent) < 2:
            return 1.0
        # Even a slight pull holds the student at the teacher's level, so a lead that may be chance counts as none.
        chance = stdev(self.recent) * math.sqrt(1 / len(self.recent) + 1 / len(self._scores(self.teacher)))
        lacking = (teacher - fmean(self.recent) - chance) / (teacher - random)
        return min(1, max(lacking, schedules.linear(step, LEAST_LEAD, 0, self._fade_steps)))

    def decide(self, observation: Observation, step: int, rng: np.random.Generator) -> Callable[[], Decision]:
        players = np.array([player for player, _ in self.players])
        legal = observation[MASK][:, -1] if MASK in observation else None
        random = random_actions(self._action_count, legal, len(players), rng)
        exploratory = (rng.random(len(players)) < self.scalars(step)["epsilon"]) | (players == RANDOM)
        on_trial = range(len(self._teachers) if self.decided_at is None else 0)
        asked = on_trial if self.teacher is None else [self.teacher]
        student = self._student.decide(observation, step, rng)
        advisers = {index: self._teachers[index].decide(observation, step, rng) for index in asked}

        def decision() -> Decision:
            actions, advice = student().actions, np.zeros((len(players), self._action_count), np.float32)
            for index, adviser in advisers.items():
                answer, advised = adviser(), (players == index) | (len(advisers) == 1)
                advice[advised] = answer.extras[TEACHER_LOGITS][advised]
                actions = np.where(players == index, answer.actions, actions)
            return Decision(np.where(exploratory, random, actions), exploratory, {TEACHER_LOGITS: advice})

        return decision

    def episode_ended(self, episode: Episode, step: int) -> None:
        player, is_trial = self.players[episode.env_index]
        if is_trial:
            self.trials.append((player, episode.score))
            counts = Counter(player for player, _ in self.trials)
            enough = all(counts[each] >= SHARE_TO_WAIT_FOR * begun for each, begun in Counter(self._order).items())
            if enough and self.decided_at is None:
                self._choose(step)
        elif player == STUDENT:
            self.recent = [*self.recent, episode.score][-RECENT_EPISODES:]
        is_trial = self.trials_begun < len(self._order)
        self.players[episode.env_index] = self._order[self.trials_begun] if is_trial else STUDENT, is_trial
        self.trials_begun += is_trial

    def scalars(self, step: int) -> dict[str, float]:
        epsilon = self._settings.epsilon_end
        if self.teacher is None and self.decided_at is not None:
            epsilon = schedules.epsilon(step - self.decided_at, self._settings)
        return {"epsilon": epsilon, "teachers_lead": self.lead(step)}

    def _score(self, player: int) -> float:
        return fmean(self._scores(player))

    def _scores(self, player: int) -> list[float]:
        return [score for each, score in self.trials if each == player]

    def _choose(self, step: int) -> None:
        best = max(range(len(self._teachers)), key=self._score)
        self.decided_at, self.teacher = step, best if self._score(best) > self._score(RANDOM) else None
        scores = ", ".join(f"{name} {format_score(self._score(index))}" for index, name in enumerate(self._names))
        self._tell(
            f"In a trial of {step:,} steps, random play scored {format_score(self._score(RANDOM))}, and {scores}."
        )
        self._tell(
            "No source beat random play, so the run goes on as dqn."
            if self.teacher is None
            else f"{self._names[best]} teaches, for as long as it plays better than the agent."
        )


class AdviceLoss(LossTerm):
    """Cross-entropy to the teacher's advice, in units of the TD error, so that it suits values of any size."""

    saved_attributes = ("error",)

    def __init__(self, weight: Callable[[int], float], device: torch.device) -> None:
        self.error = torch.zeros(2, device=device)  # a moving mean of its size, and that mean's weight
        self._weight = weight

    def before_updates(self, step: int) -> dict[str, float]:
        return {"teacher_weight": self._weight(step)}

    def prepare(self, transitions: Transitions) -> Batch:
        logits = transitions.extra(TEACHER_LOGITS)
        return {"advice": logits.softmax(1) * (logits != 0).any(1, keepdim=True)}

    def __call__(self, batch: Batch, outputs: Outputs) -> tuple[Tensor, Batch]:
        chosen = outputs.values.detach().gather(1, batch["action"][:, None])[:, 0]
        size = (chosen - batch["td_target"]).abs().mean()
        self.error.lerp_(torch.stack([size, torch.ones_like(size)]), ERROR_SMOOTHING)
        unit = (self.error[0] / self.error[1]).clamp(min=1e-6)
        return batch["teacher_weight"] * unit**2 * F.cross_entropy(outputs.values / unit, batch["advice"]), {}
