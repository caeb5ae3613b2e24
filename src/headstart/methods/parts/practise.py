"""Practice and iterative practice (Kancharla and Lee): their Algorithm 1."""

from collections.abc import Sequence
from functools import partial

from headstart.errors import UsageError
from headstart.learning.dynamics import TRAINING_SHARE, DynamicsLoss, held_out_error
from headstart.learning.learner import Learner
from headstart.learning.optimizers import Adam
from headstart.learning.policies import EpsilonGreedy, Policy
from headstart.learning.samplers import Sampler
from headstart.learning.state import restored
from headstart.learning.td import QLearner
from headstart.methods.parts.stages import Errors, InStages, LearnOffline
from headstart.networks.network import Network
from headstart.networks.spec import HEAD
from headstart.networks.transfer import copy_layers
from headstart.training.actor import Actor, Observer
from headstart.training.checkpoint import Checkpoints
from headstart.training.folder import CHECKPOINT_FOLDER, PRACTISED_FILE
from headstart.training.loop import Loop
from headstart.training.phases import Do, Fit, Phase, Play, Prepare
from headstart.training.run import Run, as_agent
from headstart.training.training import Train, Training

NOTHING_LEARNED_ABOVE = 0.95
PLAYERS_EPSILON = 0.25  # so that the samples show what the other actions do too
COMPONENTS = ("practice", "practice_data")


def practice_phases(
    run: Run, training: Training, q_learner: QLearner, observers: Sequence[Observer], player: Policy | None = None
) -> list[Phase]:
    """Everything before the last stretch of RL. Without a `player`, the samples are of random play."""
    settings, network, rng = run.settings, training.network, run.rng("practice")
    hidden = [layer.name for layer in network.top.spec.layers]
    frozen = network.top.select(settings.freeze)
    encoder = [name for name in hidden if name.startswith("conv")] or hidden
    if set(encoder) <= set(frozen):
        raise UsageError(f"Practice trains {', '.join(encoder)}, which freeze holds still. Use lock_practised instead.")

    policy = EpsilonGreedy(len(run.task.actions), player, PLAYERS_EPSILON)
    actor = Actor(run, run.task, "practice", policy, network.stack, "practice_samples")
    actor.observers += observers
    collector = run.keep("practice_data", Loop([actor]))
    dynamics = DynamicsLoss(network, int(rng.integers(2**31)))
    column, samplers = dynamics.column, [Sampler(actor.replay, TRAINING_SHARE)]
    learner = Learner(
        network,
        Adam(dynamics.model),
        samplers,
        {"dynamics": dynamics},
        settings.batch_size,
        run.compute,
        rng,
        lambda step: {"learning_rate": settings.practice_learning_rate},
        column=column,
    )
    run.keep("practice", learner).optimizer.lock(column.parameters_of([HEAD, *frozen]).values())

    def to_practice(layers: list[str]) -> Do:
        return Do("practice", partial(copy_layers, network.top, column, layers), "to_practice")

    def from_practice(layers: list[str]) -> Phase:
        def hand_over() -> None:
            copy_layers(column, network.top, layers)
            q_learner.sync_target()

        return Do("practice", hand_over, "from_practice")

    def fit(iteration: int) -> Phase:
        return Fit("practice", learner, settings.practice_updates + iteration * settings.iteration_updates, "practice")

    def take_over() -> None:
        """Start where another run's practice ended: its data, weights, normaliser and optimiser."""
        saved = Checkpoints(run.folder / str(run.config.practice_from) / CHECKPOINT_FOLDER).load()["components"]
        restored(run.components, {name: saved[name] for name in COMPONENTS})
        network.top.statistics.load_state_dict(column.statistics.state_dict())

    def lock_encoder() -> None:
        locked = encoder[:-1] if settings.practice == "iterative" and encoder == hidden else encoder
        learner.optimizer.lock(column.parameters_of(locked).values())
        q_learner.optimizer.lock(network.top.parameters_of(locked).values())

    def feed_rl() -> None:
        if actor.replay.rewards().any():
            replay = training.loop.actors[0].replay
            replay.absorb(actor.replay)
            q_learner.steps_before = len(replay)
            if scale := q_learner.td.reward_scale:
                scale.see({}, replay.rewards())

    phases: list[Phase]
    if run.config.practice_from:
        phases = [Do("practice", take_over)]
    elif settings.practice_adapts:
        phases = [InStages(collector, learner, run.keep("practice_errors", Errors()), to_practice(hidden).action)]
    else:
        phases = [Play("practice", collector, settings.practice_samples, "collect"), to_practice(hidden), fit(0)]
    phases = [Prepare(player), *phases] if player else phases
    phases.append(Do("practice", partial(_review, run, learner, dynamics), "review_practice"))
    if run.config.practice_only:
        return [*phases, Do("practice", run.ledger.end)]
    phases += [from_practice(encoder), *([Do("practice", lock_encoder)] if settings.lock_practised else [])]
    if settings.practice_feeds_rl and not training.loop.actors[0].policy.extras:  # no teacher was asked about them
        phases += [Do("practice", feed_rl), LearnOffline(q_learner)]
    for k in range(1, settings.iterations + 1 if settings.practice == "iterative" else 0):
        episodes = k * (settings.iteration_episodes or 0) or None
        train = Train(training, None if episodes else k * settings.iteration_steps, episodes, label="iteration")
        phases += [train, to_practice(hidden[-1:]), fit(k), from_practice(hidden[-1:])]
    return [*phases, Do("practice", partial(run.release, *COMPONENTS), "release_practice")]


def _review(run: Run, learner: Learner, dynamics: DynamicsLoss) -> None:
    """Say how much the first practice learned, and keep its network for `inspect`."""
    error = run.ledger.practice_error = round(held_out_error(learner), 4)
    if error > NOTHING_LEARNED_ABOVE:
        run.ledger.warn(
            f"Practice learned next to nothing: its error on held-out transitions is {error:.2f} times that of "
            "predicting no change. Either the task has little to predict, or it needs more practice_updates."
        )
    q_network = learner.network
    dynamics.column.statistics.load_state_dict(q_network.top.statistics.state_dict())
    network = Network([*q_network.all_columns[:-1], dynamics.column])
    network.normalisers, network.inheritance = q_network.normalisers, q_network.inheritance
    practised = as_agent(run, network, steps=0)
    practised.dynamics = dynamics.head
    practised.save(run.folder / PRACTISED_FILE)
