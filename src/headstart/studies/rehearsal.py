"""Building a run without starting it, to refuse bad input before any work and to learn what the run will need."""

from contextlib import closing
from dataclasses import dataclass

from headstart.learning.replay import Replay
from headstart.methods.configure import Request, method_of, new_config
from headstart.networks.agent import Agent
from headstart.networks.limits import BYTES_PER_WEIGHT
from headstart.networks.network import Network
from headstart.settings.schema import Settings, validate
from headstart.studies.budget import smallest_replay
from headstart.training.run import Run

PROCESS_BYTES = 600_000_000  # Python, torch and the envs


@dataclass(frozen=True)
class Rehearsal:
    settings: Settings
    agent: Agent  # untrained, to stand in as a source when later runs are rehearsed
    memory: int  # bytes
    env_steps: int
    effort: float  # in proportion to the time that it takes, roughly


def rehearse(request: Request) -> Rehearsal:
    config, sources = new_config(request)
    settings = validate(config.settings)
    tiny = dict.fromkeys(("replay_size", "distill_replay_size", "practice_samples"), 20 + smallest_replay(settings))
    config = config.model_copy(update={"settings": config.settings | tiny | {"device": "cpu"}})
    with closing(Run(request.out, config, sources)) as run:
        method_of(request, config.method).recipe(run)
        network = run.parts["training"].network

    practises = settings.practice != "none"
    if request.practice_only:
        rows, steps, updates = 0, settings.practice_samples, float(settings.practice_updates)
    else:
        rows = settings.replay_size if request.env else settings.distill_replay_size
        steps, updates = settings.steps * len(config.tasks), settings.steps / settings.steps_per_update
        updates += settings.practice_updates if practises and not request.practice_from else 0
        updates += settings.iterations * settings.iteration_updates if settings.practice == "iterative" else 0
    rows += settings.practice_samples if practises else 0
    replay = sum(Replay.bytes_needed(rows, network.stack, task.frames, len(task.actions)) for task in config.tasks)
    weights = network.parameter_count + sum(source.network.parameter_count for source in sources)
    memory = PROCESS_BYTES + replay + BYTES_PER_WEIGHT * weights
    return Rehearsal(settings, run.agent(_hollow(network), 0), memory, steps, updates * settings.batch_size * weights)


def _hollow(network: Network) -> Network:
    """Each weight keeps its shape and one value, since a plan holds such a network for every run."""
    for parameter in network.parameters():
        parameter.data = parameter.data.flatten()[0].clone().expand(parameter.shape)
    return network
