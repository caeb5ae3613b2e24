"""What a run will need. Its recipe is tried on the meta device, which refuses bad input and allocates nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from headstart.learning.device import META
from headstart.methods.configure import Request, config_for, method_of
from headstart.networks.limits import BYTES_PER_WEIGHT
from headstart.settings.schema import Settings
from headstart.sources.opening import open_source
from headstart.training.run import Run, as_agent
from headstart.training.sources import Source
from headstart.training.training import TRAINING

PROCESS_BYTES = 600_000_000  # Python, torch and the envs


@dataclass(frozen=True)
class ResourceEstimate:
    settings: Settings
    agent: Source  # with no weights, to stand in as a source when later runs are planned
    memory: int  # bytes
    env_steps: int
    effort: float  # in proportion to the time that it takes, roughly


def estimate_resources(request: Request, given: Sequence[Source]) -> ResourceEstimate:
    sources = [open_source(source) for source in given]
    weights = sum(source.network.to(META).parameter_count for source in sources if "network" in source.offers)
    run = Run(request.out, config_for(request, sources), sources, META)
    with META:
        method_of(request, run.config.method).recipe(run)
    settings, network = run.settings, run.components[TRAINING].network
    weights += network.parameter_count
    steps = settings.practice_samples if request.practice_only else settings.steps * len(run.config.tasks)
    updates = settings.practice_updates if request.practice_only else settings.steps / settings.steps_per_update
    memory = PROCESS_BYTES + run.resources.replay_bytes + BYTES_PER_WEIGHT * weights
    return ResourceEstimate(
        settings, open_source(as_agent(run, network, 0)), memory, steps, updates * settings.batch_size * weights
    )
