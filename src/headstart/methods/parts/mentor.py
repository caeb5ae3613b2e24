"""DQN beside sources: they are tried on the task, and the best gives its weights, teaches or guides."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, NamedTuple, cast

import numpy as np

from headstart.learning import schedules
from headstart.learning.following import Follower
from headstart.learning.mentoring import AdviceLoss, Mentored
from headstart.learning.policies import Greedy, Policy
from headstart.learning.scales import InputRange
from headstart.learning.state import Stateful
from headstart.learning.td import QLearner
from headstart.learning.trial import RANDOM, Trial
from headstart.methods.parts.gate import Gate
from headstart.methods.parts.q_learning import dqn_phases
from headstart.networks.network import Network
from headstart.settings.presets import MOST_STATES
from headstart.settings.schema import RL_ONLY, Length, MethodSettings, PositiveCount, Rate, Settings
from headstart.text import format_score
from headstart.training.actor import Actor
from headstart.training.phases import Do, Phase, Prepare, Session
from headstart.training.run import Run
from headstart.training.training import TRAINING

TRIAL_SHARE = 0.01  # of the run's steps, after which no new round of the trial begins
RATE_OF_SKILLED_WEIGHTS = 1 / 3  # of the usual one, which is chosen to learn from nothing
TAUGHT_ACTION_GAP = 0.9  # where there is one at all. A wide gap slows exploration, which a teacher makes up for
RAMP_SHARE = 1 / 6  # of `teacher_steps`


class TeacherSettings(MethodSettings):
    teacher_weight: Annotated[Rate, RL_ONLY] = 5.0
    teacher_steps: Annotated[PositiveCount, Length(0.3), RL_ONLY] = 30_000


class SkillSettings(TeacherSettings):
    keep_skill: Annotated[bool, RL_ONLY] = False

    # A trial would take most of a maze's budget. On Atari it is dear too, and a source of another game would lose it.
    presets = {("fast", kind): {"keep_skill": True} for kind in ("vector", "grid", "image")}  # noqa: RUF012


class Start(NamedTuple):
    """Weights to begin with. A clone plays well but has no values, so the learner does not take its weights."""

    agent: Network
    learner: Network


# By the index of a source; under None, those for when no source has any that are worth keeping.
Starts = Mapping[int | None, Start]


def mentored_phases(
    run: Run, network: Network, teachers: list[Policy], starts: Starts, names: Sequence[str] = ()
) -> list[Phase]:
    """`network` has the first of `starts` until the trial is over. They are all of its shape.

    `names` are for teachers that are not the run's sources.
    """
    settings, own = run.settings, TeacherSettings.of(run.settings)
    involved = [*(each for start in starts.values() for each in start), *(each.network for each in teachers)]
    others = [each for each in dict.fromkeys(involved) if each and each is not network]
    kept = [run.keep(f"beside {index}", each) for index, each in enumerate(others)]
    trial = Trial(len(teachers), settings.num_envs, int(TRIAL_SHARE * settings.schedule_steps))
    policy = Mentored(Greedy(network, run.compute), teachers, trial, run.task, settings, own.teacher_steps)
    advice = AdviceLoss(lambda step: own.teacher_weight * policy.lead(step), network, run.compute.device)
    names = names or [each.name for each in run.sources]
    # A few states all recur in the replay, so none is forgotten, and a low rate would only keep a source's mistakes.
    taught_rate = 1 if run.task.frames.state_count <= MOST_STATES else RATE_OF_SKILLED_WEIGHTS
    choice = run.keep("choice", Choice(trial, network, starts, settings, names, taught_rate))
    run.keep("mentoring", policy)
    fit, *rest = dqn_phases(run, network, policy, {"advice": advice}, [choice], kept)
    unfit = {index: teacher.network for index, teacher in enumerate(teachers) if index not in starts}
    stand_ins = {index: each for index, each in unfit.items() if each}
    training = run.components[TRAINING]
    choice.gate = Gate(run, trial, stand_ins, unfit.keys() - stand_ins.keys(), own.teacher_steps)
    training.keeper, choice.gate.source, learner = choice.gate, choice.start or 0, training.loop.learner
    learner.schedule, learner.td.horizon = choice.schedule, choice.horizon
    # Novelty is for finding rewards. Once a teacher shows where they are, it only pays for straying.
    learner.td.novelty_bonus = lambda step: 0 if trial.beats_random else schedules.novelty_bonus(step, settings)
    begin = Do("start-up", lambda: choice.take_weights(run, np.zeros(0, np.float32)), "take_weights")
    return [fit, *map(Prepare, teachers), begin, *rest]


def skill_keeping_phases(run: Run, network: Network, teacher: Policy, name: str) -> list[Phase]:
    """For a network that begins with its teacher's skill. Its top column is still at random when this is called.

    If the teacher loses to random play, a column that can read frozen ones goes back to those random weights.
    """
    fallback = network
    if len(network.columns) > 1:
        fallback = network.with_top(Follower(network.to(run.compute.device).top).column)
        fallback.inheritance = replace(network.inheritance, copied=())
    return mentored_phases(
        run, network, [teacher], {0: Start(network, network), None: Start(fallback, fallback)}, [name]
    )


class Choice(Stateful):
    """Acts on the trial's result."""

    saved_attributes = ("start", "is_told", "is_made", "gate")
    gate: Gate  # it needs the training, of which this is a part

    def __init__(
        self,
        trial: Trial,
        network: Network,
        starts: Starts,
        settings: Settings,
        names: Sequence[str],
        taught_rate: float,
    ) -> None:
        self.start = next(iter(starts))
        self.is_told = self.is_made = False
        self._trial, self._starts, self._taught_rate = trial, starts, taught_rate
        self._warmup_steps = math.ceil(settings.warmup_steps / settings.num_envs) * settings.num_envs
        self._network, self._settings, self._names = network, settings, names
        self._ramp_steps = int(RAMP_SHARE * TeacherSettings.of(settings).teacher_steps)
        self._note_inheritance()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._note_inheritance()

    def schedule(self, step: int) -> dict[str, float]:
        usual, gap = schedules.q_learning(step, self._settings), self._settings.action_gap
        # A source's weights begin at a low rate, as a replay of a few episodes would make them forget the rest.
        top = self._taught_rate if self._trial.may_teach else 1
        ramp = schedules.linear(step, 0, top, self._ramp_steps) if self._network.inheritance.copied else 1
        return usual | {
            "learning_rate": ramp * usual["learning_rate"],
            "action_gap": max(gap, TAUGHT_ACTION_GAP) if self._trial.may_teach else gap,
        }

    def horizon(self, step: int) -> tuple[int, float]:
        """A source's values are those of the final horizon already."""
        step = self._settings.horizon_steps if self._network.inheritance.copied else step
        return schedules.horizon(step, self._settings)

    @property
    def next_step(self) -> int | None:
        """Where every source has failed, a warm-up like dqn's comes between telling and starting again."""
        if self.is_made or self._trial.ended_at is None:
            return None
        return self._trial.ended_at + (self._warmup_steps if self.is_told and self._trial.best is None else 0)

    def do(self, session: Session, actor: Actor) -> None:
        run, trial = session.run, self._trial
        start = self._best_start()
        if not self.is_told:
            self._tell(run, start)
            self.is_told = True
            return
        self.is_made, earlier, self.start = True, self.start, start
        has_stand_in = trial.beats_random and trial.best not in self._starts
        self.gate.source = trial.best if has_stand_in else start
        if start != earlier or (start is None and not trial.beats_random):
            # Bad play's rewards and errors can be so large that they set the reward unit, and crowd out the rest.
            kept = max(self._warmup_steps, actor.envs.count) if trial.best is None else len(actor.replay)
            self.take_weights(run, actor.replay.keep_newest(kept))
            trial.student_scores = []

    def take_weights(self, run: Run, rewards: np.ndarray) -> None:
        """Learn on as if from the beginning. `rewards` are those in the replay."""
        start, loop = self._starts[self.start], run.components[TRAINING].loop
        learner = cast(QLearner, loop.learner)
        learner.network.top.load_state_dict(start.learner.top.state_dict())
        self.gate.column.load_state_dict(start.agent.top.state_dict())  # the two share the agent's normalisers
        self.gate.passed = None
        self._note_inheritance()
        learner.optimizer.forget()
        for observer in loop.actors[0].observers:
            if isinstance(observer, InputRange):
                observer.look_again()
        if scale := learner.td.reward_scale:
            scale.start_again(rewards, has_values=start.learner.inheritance.has_values)
        learner.sync_target()

    def _best_start(self) -> int | None:
        """An agent's features are worth having even if it only guides. A clone has nothing but its play."""
        trial, offered = self._trial, [source for source in self._starts if source is not None]
        if trial.best is None or not offered:
            return None
        if (source := max(offered, key=trial.score)) != trial.best:
            return source if trial.score(source) > trial.score(RANDOM) else None
        return source if trial.beats_random or self._starts[source].learner is self._starts[source].agent else None

    def _note_inheritance(self) -> None:
        self._network.inheritance.copied = self._starts[self.start].learner.inheritance.copied

    def _tell(self, run: Run, start: int | None) -> None:
        trial, names = self._trial, self._names
        scores = ", ".join(f"{name} {format_score(trial.score(index))}" for index, name in enumerate(names))
        random = format_score(trial.score(RANDOM))
        run.ledger.warn(f"In a trial of {trial.ended_at:,} steps, random play scored {random}, and {scores}.")
        if trial.best is None:
            afresh = "as dqn" if len(self._network.columns) == 1 else "with a column that begins at random"
            goes_on = "with no teacher" if self._starts[None].learner.inheritance.copied else afresh
            choice = f"Random play beat every source, so the run goes on {goes_on}."
        elif start is not None and not trial.beats_random:
            choice = (
                f"{names[start]} gives the agent its weights. No source is clearly above random play, so none teaches."
            )
        else:
            gives = "" if start is None else f"{names[start]} gives the agent its weights, and "
            who = "" if start == trial.best else f"{names[trial.best]} "
            teaches = "teaches for as long as it plays better than the learner"
            guides = (
                "guides the start of some episodes until the learner beats random play, as it is only level with that"
            )
            choice = f"{gives}{who}{teaches if trial.beats_random else guides}."
        run.ledger.warn(choice)
        run.ledger.choice = choice
