"""Building a run without starting it, to refuse bad input before any work and to learn what the run will need."""

from contextlib import closing
from dataclasses import dataclass
from typing import ClassVar, Self
from weakref import WeakValueDictionary

import torch
from torch import nn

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
class ResourceEstimate:
    settings: Settings
    agent: Agent  # untrained, to stand in as a source when later runs are rehearsed
    memory: int  # bytes
    env_steps: int
    effort: float  # in proportion to the time that it takes, roughly


def estimate_resources(request: Request) -> ResourceEstimate:
    config, sources = new_config(request)
    settings = validate(config.settings)
    tiny = dict.fromkeys(("replay_size", "distill_replay_size", "practice_samples"), 20 + smallest_replay(settings))
    config = config.model_copy(update={"settings": config.settings | tiny | {"device": "cpu", "cpu_graphs": False}})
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
    agent = run.agent(_with_stand_ins(network), 0)
    return ResourceEstimate(settings, agent, memory, steps, updates * settings.batch_size * weights)


class _StandIn(nn.Parameter):
    """A weight whose values do not matter, so that all of one shape share their memory, copies included."""

    _by_shape: ClassVar[WeakValueDictionary[torch.Size, "_StandIn"]] = WeakValueDictionary()

    @classmethod
    def like(cls, weight: nn.Parameter) -> Self:
        stand_in = cls(cls._by_shape.get(weight.shape, weight).data, weight.requires_grad)
        cls._by_shape.setdefault(weight.shape, stand_in)
        return stand_in

    def __deepcopy__(self, memo: object) -> Self:
        return self.like(self)


def _with_stand_ins(network: Network) -> Network:
    """A plan holds a network for every run, and along a chain each has copies of all those before it."""
    for module in network.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            module.register_parameter(name, _StandIn.like(weight))
    return network
