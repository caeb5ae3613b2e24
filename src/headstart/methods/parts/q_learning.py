"""DQN on a network, with practice before it or between its stretches if the settings ask for that."""

from collections.abc import Mapping, Sequence
from functools import partial

from headstart.learning import schedules
from headstart.learning.holding import Holding
from headstart.learning.learner import LossTerm
from headstart.learning.loop_breaking import LoopBreaking
from headstart.learning.policies import EpsilonGreedy, Greedy, Policy
from headstart.learning.td import QLearner
from headstart.methods.parts.normalise import fit_normalisers, input_range
from headstart.methods.parts.practise import practice_phases
from headstart.networks.network import Network
from headstart.networks.spec import column_spec
from headstart.networks.transfer import fresh_network
from headstart.training.actor import Actor
from headstart.training.loop import Loop
from headstart.training.phases import Do, Phase
from headstart.training.run import Run
from headstart.training.training import TRAINING, Periodic, Train, Training


def new_network(run: Run) -> Network:
    """A randomly initialised Q-network for the run's task."""
    return fresh_network(column_spec(run.task, run.settings), run.seed("weights"))


def exploring(run: Run, network: Network) -> Policy:
    """DQN's own behaviour: epsilon-greedy, on the run's schedule."""
    epsilon = partial(schedules.epsilon, settings=run.settings)
    return EpsilonGreedy(len(run.task.actions), Greedy(network, run.compute), epsilon)


def dqn_phases(
    run: Run,
    network: Network,
    policy: Policy | None = None,
    terms: Mapping[str, LossTerm] | None = None,
    periodic: Sequence[Periodic] = (),
    others: Sequence[Network] = (),
    practice_player: Policy | None = None,
) -> list[Phase]:
    """The phases that every method ends with. `terms` are added to the TD loss, and `others` get normalisers too."""
    settings, top = run.settings, network.to(run.compute.device).top
    policy = policy or exploring(run, network)
    holds = settings.hold_steps and not run.task.masked
    holding = run.keep("holding", Holding(policy, run.task, settings)) if holds else None
    policy = holding or policy
    if settings.break_loops:
        policy = run.keep("loop_breaking", LoopBreaking(policy, run.task, settings.num_envs))
    actor = Actor(run, run.task, TRAINING, policy, network.stack, "replay_size", settings.novelty_bonus)
    learner = QLearner(network, actor.replay, settings, run.compute, run.rng("replay"), terms or {})
    frozen = top.select(settings.freeze)
    learner.optimizer.lock(top.parameters_of(frozen).values())
    inputs_learn = settings.learning_rate > 0 and top.spec.layers[0].name not in frozen
    may_widen = inputs_learn or len(network.columns) - 1 not in network.inheritance.normalisers
    widening = input_range(network, inputs_learn and not settings.lock_practised) if may_widen else []
    actor.observers += [*widening, *(each for each in (learner.td.reward_scale, holding) if each)]
    agent = run.keep("average", learner.average).network if learner.average else network
    training = run.keep(TRAINING, Training(run, network, Loop([actor], learner), periodic, agent))
    if practice_player and practice_player.network:
        others = [*others, run.keep("practice_player", practice_player.network)]
    return [
        fit_normalisers(run, network, *others, *filter(None, [policy.network])),
        Do("start-up", learner.sync_target),
        *(practice_phases(run, training, learner, widening, practice_player) if settings.practice != "none" else []),
        Train(training),
    ]
