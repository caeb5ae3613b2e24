"""The default with sources: try each on the target, and learn from the best for as long as it leads."""

import math
from typing import Annotated

from headstart.learning.mentoring import AdviceLoss, Mentored
from headstart.learning.policies import Greedy
from headstart.learning.scales import InputRange
from headstart.learning.state import Stateful
from headstart.methods.parts import dqn_phases, new_network
from headstart.methods.parts.normalise import fit_normalisers
from headstart.methods.registry import method
from headstart.settings.schema import RL_ONLY, Length, MethodSettings, PositiveCount, Rate, Settings
from headstart.training.actor import Actor
from headstart.training.phases import Phase, Session
from headstart.training.run import Run
from headstart.training.training import TRAINING


class AutoSettings(MethodSettings):
    teacher_weight: Annotated[Rate, RL_ONLY] = 5.0
    teacher_steps: Annotated[PositiveCount, Length(0.3), RL_ONLY] = 30_000


@method("auto", sources="some", needs="policy", settings=AutoSettings)
def auto(run: Run) -> list[Phase]:
    own, network, teachers, phases = AutoSettings.of(run.settings), new_network(run), {}, []
    for index, source in enumerate(run.sources):
        teacher, network.inheritance.actions[source.name] = source.policy(
            run.task, run.compute, run.settings.temperature
        )
        teachers[source.name] = teacher
        if teacher.network:
            phases.append(fit_normalisers(run, run.keep(f"teacher {index}", teacher.network), label="fit_teacher"))
    student = Greedy(network, run.compute)
    policy = Mentored(student, teachers, run.settings, len(run.task.actions), own.teacher_steps, run.ledger.warn)
    advice = AdviceLoss(lambda step: own.teacher_weight * policy.lead(step), run.compute.device)
    fresh_start = run.keep("fresh start", FreshStart(policy, run.settings))
    return [*phases, *dqn_phases(run, network, run.keep("mentoring", policy), {"advice": advice}, [fresh_start])]


class FreshStart(Stateful):
    """The agent imitates its teachers during their trial. If they all fail it, nothing of them may stay.

    It starts again after a warm-up like dqn's. The rewards and errors of bad play can be so large that they would set
    the reward unit, and crowd out the rest of every batch.
    """

    saved_attributes = ("done",)

    def __init__(self, policy: Mentored, settings: Settings) -> None:
        self.done = False
        self._policy = policy
        self._warmup_steps = math.ceil(settings.warmup_steps / settings.num_envs) * settings.num_envs

    @property
    def next_step(self) -> int | None:
        policy = self._policy
        if self.done or policy.decided_at is None or policy.teacher is not None:
            return None
        return policy.decided_at + self._warmup_steps

    def do(self, session: Session, actor: Actor) -> None:
        learner = session.run.components[TRAINING].loop.learner
        top, fresh = learner.network.top, new_network(session.run).top
        for ours, initial in zip(top.parameters(), fresh.parameters(), strict=True):
            ours.detach().copy_(initial)
        learner.optimizer.forget()
        for observer in actor.observers:
            if isinstance(observer, InputRange):
                observer.look_again()
        rewards = actor.replay.keep_newest(max(self._warmup_steps, actor.envs.count))
        if scale := learner.td.reward_scale:
            scale.start_again(rewards, top)
        learner.sync_target()
        self.done = True
