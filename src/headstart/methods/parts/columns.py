"""A new column beside frozen ones."""

from collections.abc import Mapping
from itertools import takewhile

import torch

from headstart.networks.actions import match_actions
from headstart.networks.layers import initialise
from headstart.networks.network import Network
from headstart.networks.spec import HEAD, column_spec
from headstart.networks.transfer import check_can_see, check_frozen_laterals, fresh_network, frozen_columns, weights_for
from headstart.training.phases import Do, Phase
from headstart.training.run import Run

READING = ("frame_shape", "scaling", "activation", "layer_norm")


def progressive_network(run: Run, sources: Mapping[str, Network]) -> Network:
    """A progressive network whose frozen columns are copies of all the sources' columns."""
    settings = run.settings
    for name, source in sources.items():
        check_can_see(name, source.tasks[0], run.task)
    columns = frozen_columns(sources.values())
    spec = column_spec(run.task, settings)
    spec = spec.model_copy(update={"laterals": settings.laterals, "reads": tuple(range(len(columns)))})
    actions = dict.fromkeys(sources, "not used, as adapters read hidden layers only")
    if settings.laterals == "frozen":
        check_frozen_laterals(spec, [each.column.spec for each in columns])
        actions = {name: match_actions(name, source.top.spec.actions, run.task) for name, source in sources.items()}
    if settings.random_columns:
        for index, (column, normalisers) in enumerate(columns):
            initialise(column, run.seed("random column", index))
            column.forget_tasks()
            normalisers.clear()
    network = fresh_network(spec, run.seed("weights"), columns)
    network.inheritance.actions = actions
    return network


def warm_start(run: Run, network: Network) -> list[Phase]:
    """The new column begins as the last frozen one, as far as their layers agree, with its laterals at 0.

    The papers begin it at random, and it then takes nearly as long as dqn to learn what to read.
    """
    settings, top, last = run.settings, network.top, network.all_columns[-2]
    if not settings.warm_column or settings.random_columns or settings.laterals != "adapter":
        return []
    theirs, ours = weights_for(last, top), dict(top.named_parameters())

    def own_weights(layer: str) -> list[str]:
        return [name for name in top.parameters_of([layer]) if not name.startswith("adapters.")]

    def fits(layer: str) -> bool:
        if layer == HEAD and (last.spec.outputs, last.spec.actions) != ("values", top.spec.actions):
            return False
        return all(name in theirs and theirs[name].shape == ours[name].shape for name in own_weights(layer))

    reads_alike = all(getattr(last.spec, name) == getattr(top.spec, name) for name in READING)
    if top.spec.user_module or not reads_alike or not (copied := list(takewhile(fits, top.spec.layer_names))):
        return []
    inheritance, place = network.inheritance, len(network.columns) - 1
    inheritance.copied, inheritance.normalisers[place] = copied, inheritance.normalisers[place - 1]

    @torch.no_grad()
    def warm_column() -> None:
        trained = weights_for(last, top)
        for name in (name for layer in copied for name in own_weights(layer)):
            top.get_parameter(name).copy_(trained[name])
        for weights in (each for name, each in top.adapters.named_parameters() if ".u." in name):
            weights.zero_()
        if HEAD in copied and settings.scale_rewards:
            top.value_scale.copy_(last.value_scale)
            top.reward_size.copy_(last.reward_size)

    return [Do("start-up", warm_column)]
