"""Learning beside teachers, who are judged by the episodes that they play in training (after Agarwal et al., 2022)."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from headstart.envs.batch import Episode
from headstart.envs.observations import Observation
from headstart.envs.task import Task
from headstart.learning import losses, schedules
from headstart.learning.holding import burst_lengths
from headstart.learning.learner import LossTerm, Outputs
from headstart.learning.policies import TEACHER_LOGITS, Decision, Greedy, Policy, legal_at_random
from headstart.learning.replay import Transitions
from headstart.learning.samplers import Batch
from headstart.learning.state import Stateful
from headstart.learning.trial import RANDOM, Trial
from headstart.networks.network import Network
from headstart.settings.schema import Settings

LEAST_LEAD = 0.3  # at first, however well the student plays: its values are not yet ready to stand alone
VARIED_EPISODES = 200  # a source's values are ready once the replay has so many, and a pull then only holds them back
ERROR_SMOOTHING = 0.01
LARGEST_UNIT = 0.25  # of the root mean square of the rewards
GUIDED_SHARE = 0.5  # of the episodes, at first. It falls to 0 halfway through the run


class Mentored(Policy, Stateful):
    """The sources play in their trial. After it the student plays, and the best of them teaches or guides.

    A teacher has beaten random play, and is asked about every step. A guide has only not lost to it, as happens when it
    knows the first part of the way to a rare reward. It plays the start of some episodes (Uchendu et al., 2023),
    unless the student has a source's weights, or has found the reward.
    """

    saved_attributes = ("trial", "guided_steps")

    def __init__(
        self, student: Greedy, sources: Sequence[Policy], trial: Trial, task: Task, settings: Settings, fade_steps: int
    ) -> None:
        self.trial, self._student, self._sources = trial, student, sources
        self._settings, self._action_count, self._fade_steps = settings, len(task.actions), fade_steps
        self._longest_episode = min(task.time_limit or math.inf, settings.max_episode_steps)
        self.stack, self.extras = max(each.stack for each in (student, *sources)), {TEACHER_LOGITS: len(task.actions)}
        self.guided_steps = np.zeros(settings.num_envs, int)  # that are left in each env; -1 where they are to be drawn

    @property
    def is_taught(self) -> bool:
        return self.trial.may_teach

    def lead(self, step: int) -> float:
        """How strongly the student is pulled towards the advice, from 0 to 1."""
        if not self.trial.may_teach:
            return 0.0
        inheritance = self._student.network.inheritance
        if (lead := self.trial.lead()) is None:  # a student that has a source's weights is known to be level with it
            lead = 0.0 if inheritance.copied else 1.0
        least = schedules.linear(step, LEAST_LEAD, 0, self._fade_steps)
        if inheritance.has_values:
            least = min(least, schedules.linear(self.trial.student_episodes, LEAST_LEAD, 0, VARIED_EPISODES))
        return max(lead, least)

    def decide(self, observation: Observation, step: int, rng: np.random.Generator) -> Callable[[], Decision]:
        players = np.where(self._guided(step, rng), self.trial.best or 0, self.trial.players)
        random = legal_at_random(observation, self._action_count, rng)
        exploratory = (rng.random(len(players)) < self.scalars(step)["epsilon"]) | (players == RANDOM)
        teacher = self._teacher(step)
        asked = sorted({*players[players >= 0].tolist(), *([] if teacher is None else [teacher])})
        student = self._student.decide(observation, step, rng)
        advisers = {index: self._sources[index].decide(observation, step, rng) for index in asked}

        def decision() -> Decision:
            actions, advice = student().actions, np.zeros((len(players), self._action_count), np.float32)
            for index, adviser in advisers.items():
                answer, advised = adviser(), (players == index if teacher is None else index == teacher)
                advice[advised] = answer.extras[TEACHER_LOGITS][advised]
                actions = np.where(players == index, answer.actions, actions)
            return Decision(np.where(exploratory, random, actions), exploratory, {TEACHER_LOGITS: advice})

        return decision

    def episode_ended(self, episode: Episode, step: int) -> None:
        self.trial.note(episode.env_index, episode.score, step)
        self.guided_steps[episode.env_index] = -1

    def scalars(self, step: int) -> dict[str, float]:
        epsilon = self._settings.epsilon_end if (tail := self._settings.epsilon_tail) is None else tail
        if not self.trial.may_teach:
            epsilon = schedules.epsilon(step - (self.trial.ended_at or 0), self._settings)
        return {"epsilon": epsilon, "teachers_lead": self.lead(step)}

    def _teacher(self, step: int) -> int | None:
        """The source to ask about every step. One that the student has caught up with costs no more time."""
        if self.trial.ended_at is None:
            return 0 if len(self._sources) == 1 else None
        return self.trial.best if self.lead(step) else None

    def _guided(self, step: int, rng: np.random.Generator) -> np.ndarray:
        """The envs in which the guide plays this step."""
        trial, count = self.trial, len(self.guided_steps)
        share = schedules.linear(step, GUIDED_SHARE, 0, self._settings.schedule_steps // 2)
        # Its steps would crowd out the student's own, which are short once they lead to rewards.
        is_needed = trial.best is not None and not (trial.beats_random or trial.student_beats_random)
        if not (is_needed and share) or self._student.network.inheritance.copied:
            return np.zeros(count, bool)
        lengths = burst_lengths(int(self._longest_episode), count, rng) * (rng.random(count) < share)
        left = np.where(self.guided_steps < 0, lengths, self.guided_steps)
        self.guided_steps = np.maximum(left - 1, 0)
        return left > 0


def advice_in(transitions: Transitions) -> Tensor:
    """The teacher's chance of each action, or all 0 where it was not asked."""
    logits = transitions.extra(TEACHER_LOGITS)
    return logits.softmax(1) * (logits != 0).any(1, keepdim=True)


class AdviceLoss(LossTerm):
    """Cross-entropy to the teacher's advice, in units of the TD error, so that it suits values of any size.

    The pull adds to that error in its turn, so the unit has a bound that depends on the rewards alone.
    """

    saved_attributes = ("means",)

    def __init__(self, weight: Callable[[int], float], network: Network, device: torch.device) -> None:
        self.means = torch.zeros(3, device=device)  # of the error's size, of the reward's square, and of 1
        self._weight, self._network = weight, network

    def before_updates(self, step: int) -> dict[str, float]:
        return {"teacher_weight": self._weight(step)}

    def prepare(self, transitions: Transitions) -> Batch:
        reward = transitions.extra("reward")[:, 0] / self._network.top.value_scale
        return {"advice": advice_in(transitions), "reward_squared": reward.square().mean()}

    def __call__(self, batch: Batch, outputs: Outputs) -> tuple[Tensor, Batch]:
        error = (losses.of_actions(outputs.values.detach(), batch["action"]) - batch["td_target"]).abs().mean()
        self.means.lerp_(torch.stack([error, batch["reward_squared"], torch.ones_like(error)]), ERROR_SMOOTHING)
        error, reward_squared, _ = self.means / self.means[2]
        unit = error.minimum(LARGEST_UNIT * reward_squared.sqrt()).clamp(min=1e-6)
        return batch["teacher_weight"] * unit**2 * F.cross_entropy(outputs.values / unit, batch["advice"]), {}
