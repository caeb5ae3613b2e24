"""Practice and iterative practice (Kancharla and Lee): their Algorithm 1."""

from pathlib import Path

from headstart.errors import UsageError
from headstart.learning.dynamics import DynamicsLearner
from headstart.learning.state import restored
from headstart.learning.td import TDLearner
from headstart.networks.network import Network
from headstart.networks.transfer import copy_layers
from headstart.training.checkpoint import Checkpoints
from headstart.training.folder import CHECKPOINT_FOLDER, PRACTISED_FILE
from headstart.training.loop import Behaviour, Loop
from headstart.training.phases import Do, Fit, Phase, Play
from headstart.training.run import Run
from headstart.training.training import Train, Training

NOTHING_LEARNED_ABOVE = 0.95
PARTS = ("practice", "practice_data")


def practise(run: Run, training: Training, q_learner: TDLearner) -> list[Phase]:
    """Everything before the last stretch of RL."""
    settings, network = run.settings, training.network
    hidden = [layer.name for layer in network.top.spec.layers]
    frozen = network.top.select(settings.freeze)
    encoder = [name for name in hidden if name.startswith("conv")] or hidden
    if set(encoder) <= set(frozen):
        raise UsageError(f"Practice trains {', '.join(encoder)}, which freeze holds still. Use lock_practised instead.")

    actor = run.actor(run.task, "practice", Behaviour(), network.stack, "practice_samples")
    actor.input_range = training.loop.actors[0].input_range
    collector = run.keep("practice_data", Loop([actor]))
    learner = run.keep(
        "practice", DynamicsLearner(network, actor.replay, settings.batch_size, run.compute, run.rng("practice"))
    )
    learner.optimizer.lock(learner.column.parameters_of(frozen).values())

    def to_practice(layers: list[str]) -> Phase:
        return Do("practice", lambda: copy_layers(network.top, learner.column, layers))

    def from_practice(layers: list[str]) -> Phase:
        return Do("practice", lambda: (copy_layers(learner.column, network.top, layers), q_learner.sync_target()))

    def fit(updates: int) -> Phase:
        return Fit("practice", learner, updates, settings.practice_learning_rate)

    def lock_encoder() -> None:
        locked = encoder[:-1] if settings.practice == "iterative" and encoder == hidden else encoder
        learner.optimizer.lock(learner.column.parameters_of(locked).values())
        q_learner.optimizer.lock(network.top.parameters_of(locked).values())

    own_practice = [
        Play("practice", collector, settings.practice_samples, run.ledger.count_samples),
        to_practice(hidden),
        fit(settings.practice_updates),
    ]
    shared = run.config.practice_from
    phases = [
        *([Do("practice", lambda: _take_over(run, run.folder / shared, network, learner))] if shared else own_practice),
        Do("practice", lambda: _review(run, network, learner)),
    ]
    if run.config.practice_only:
        return [*phases, Do("practice", run.end)]
    phases += [from_practice(encoder), *([Do("practice", lock_encoder)] if settings.lock_practised else [])]
    for k in range(1, settings.iterations + 1 if settings.practice == "iterative" else 0):
        episodes = settings.iteration_episodes
        phases += [
            Train(training, until_episodes=k * episodes) if episodes else Train(training, k * settings.iteration_steps),
            to_practice(hidden[-1:]),
            fit(settings.practice_updates + k * settings.iteration_updates),
            from_practice(hidden[-1:]),
        ]
    return [*phases, Do("practice", lambda: run.release(*PARTS))]


def _review(run: Run, network: Network, learner: DynamicsLearner) -> None:
    """Say how much the first practice learned, and keep its network for `inspect`."""
    error = run.ledger.practice_error = round(learner.held_out_error(), 4)
    if error > NOTHING_LEARNED_ABOVE:
        run.ledger.warn(
            f"Practice learned next to nothing: its error on held-out transitions is {error:.2f} times that of "
            "predicting no change. More practice_updates may help."
        )
    learner.column.statistics.load_state_dict(network.top.statistics.state_dict())
    practised = run.agent(Network([*network.all_columns[:-1], learner.column]), steps=0)
    practised.network.normalisers = network.normalisers
    practised.dynamics = learner.head
    practised.save(run.folder / PRACTISED_FILE)


def _take_over(run: Run, other_run: Path, network: Network, learner: DynamicsLearner) -> None:
    """Start where another run's practice ended: its data, weights, normaliser and optimiser."""
    parts = Checkpoints(other_run / CHECKPOINT_FOLDER).load()["parts"]
    restored(run.parts, {name: parts[name] for name in PARTS})
    network.top.statistics.load_state_dict(learner.column.statistics.state_dict())
