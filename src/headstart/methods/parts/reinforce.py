"""DQN on a network, with practice before it or between its stretches if the settings ask for that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from headstart.learning import schedules
from headstart.learning.novelty import Novelty
from headstart.learning.policies import Player, Teacher
from headstart.learning.td import TDLearner
from headstart.methods.parts.normalise import input_range, survey
from headstart.methods.parts.practise import practise
from headstart.networks.network import Network
from headstart.networks.spec import column_spec
from headstart.networks.transfer import fresh_network
from headstart.training.loop import Behaviour, Loop
from headstart.training.phases import Do, Phase
from headstart.training.run import Run
from headstart.training.training import Chore, Train, Training


@dataclass
class Guide:
    """A teacher during RL. The schedules give its weight in the loss and its share of the exploration."""

    teacher: Teacher
    weight: Callable[[int], float]
    guidance: Callable[[int], float]
    chores: Sequence[Chore] = ()


def new_network(run: Run) -> Network:
    """A randomly initialised Q-network for the run's task."""
    return fresh_network(column_spec(run.task, run.settings), run.seed("weights"))


def reinforce(run: Run, network: Network, guide: Guide | None = None) -> list[Phase]:
    """The phases that every method ends with."""
    settings = run.settings
    network.to(run.compute.device)
    behaviour = Behaviour(Player(network, run.compute), partial(schedules.epsilon, settings=settings))
    if guide:
        behaviour.teacher, behaviour.guidance = guide.teacher, guide.guidance
    actor = run.actor(run.task, "training", behaviour, network.stack, "replay_size")
    if settings.novelty_bonus:
        actor.replay.novelty = Novelty(settings.novelty_bonus, actor.replay.links.capacity, actor.replay.device)
    learner = TDLearner(
        network, actor.replay, settings, run.compute, run.rng("replay"), guide.weight if guide else None
    )
    frozen = network.top.select(settings.freeze)
    learner.optimizer.lock(network.top.parameters_of(frozen).values())
    inputs_learn = settings.learning_rate > 0 and network.top.spec.layers[0].name not in frozen
    if inputs_learn or len(network.columns) - 1 not in network.inheritance.normalisers:
        actor.input_range = input_range(network, inputs_learn and not settings.lock_practised)
    actor.reward_scale = learner.reward_scale
    training = run.keep("training", Training(run, network, Loop([actor], learner), guide.chores if guide else ()))
    return [
        survey(run, network, *([guide.teacher.network] if guide else [])),
        Do("start-up", learner.sync_target),
        *(practise(run, training, learner) if settings.practice != "none" else []),
        Train(training),
    ]
