"""A new Q-network that starts from another network's weights."""

from collections.abc import Sequence
from typing import Any

from headstart.errors import UsageError
from headstart.networks.actions import match_actions
from headstart.networks.network import Network
from headstart.networks.spec import HEAD, column_spec
from headstart.networks.transfer import check_can_copy, check_can_see, copy_layers, fresh_network, frozen_columns
from headstart.settings.layers import describe_encoder
from headstart.training.phases import Do, Phase
from headstart.training.run import Run
from headstart.training.sources import Source


def architecture_of(sources: Sequence[Source]) -> dict[str, Any]:
    """The settings that rebuild the first source's top column."""
    spec = sources[0].network.top.spec
    head = {"dueling": spec.dueling} if spec.outputs == "values" else {}  # a student's head is never copied
    return head | {
        "encoder": describe_encoder(spec.layers),
        "frame_stack": spec.stack,
        "scaling": spec.scaling,
        "layer_norm": spec.layer_norm,
    }


def inherit(run: Run, name: str, source: Network) -> tuple[Network, Phase]:
    """A network like `source`, and the phase that copies the layers named by the setting `copy` into it."""
    check_can_see(name, source.tasks[0], run.task)
    theirs, ours = source.top.spec, column_spec(run.task, run.settings)
    kept = ["activation", "laterals", "reads", *(["frame_shape", "margin"] if theirs.layers == ours.layers else [])]
    spec = ours.model_copy(update={field: getattr(theirs, field) for field in kept})
    network = fresh_network(spec, run.seed("weights"), frozen_columns([source])[:-1])

    copied = network.top.select(run.settings.copy_layers)
    if theirs.outputs == "logits":  # they are no Q-values
        copied = [layer for layer in copied if layer != HEAD]
    try:
        given = bool(run.settings.action_map)
        actions = {name: match_actions(name, theirs.actions, run.task, given)} if HEAD in copied else {}
    except UsageError as error:
        hidden = ",".join(layer for layer in copied if layer != HEAD)
        raise UsageError(f"{error} To start with a fresh head, give --set copy={hidden}.") from None
    check_can_copy(name, source.top, network.top, copied)
    network.inheritance.copied, network.inheritance.actions = (
        copied,
        actions or {name: "not used, as the head is fresh"},
    )
    if spec.layers[0].name in copied and spec.scaling == theirs.scaling:
        network.inheritance.normalisers[len(network.columns) - 1] = source.normalisers_of(source.top)

    def copy_weights() -> None:
        copy_layers(source.top, network.top, copied)
        if not run.settings.scale_rewards:
            network.top.rescale(1)
            network.top.reward_size.zero_()

    return network, Do("start-up", copy_weights)
