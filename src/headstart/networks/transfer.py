"""Building networks out of other networks. A source that cannot fit is refused before anything changes."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from headstart.envs.observations import FrameFormat
from headstart.envs.task import Task
from headstart.errors import UsageError
from headstart.networks.actions import matching_actions
from headstart.networks.column import OUTPUT_WEIGHTS, Column
from headstart.networks.layers import initialise
from headstart.networks.limits import check_can_train
from headstart.networks.network import Network
from headstart.networks.normaliser import Normaliser
from headstart.networks.spec import HEAD, MOST_COLUMNS, ColumnSpec


class FrozenColumn(NamedTuple):
    column: Column
    normalisers: list[Normaliser]  # what it read its input through, on each task of the sources that it came from


def fresh_network(spec: ColumnSpec, seed: int, frozen: Sequence[FrozenColumn] = ()) -> Network:
    """A randomly initialised column, after the `frozen` ones that it reads."""
    if len(frozen) >= MOST_COLUMNS:
        raise UsageError(
            f"The network would have {len(frozen) + 1} columns, and the limit is {MOST_COLUMNS}. Use fewer sources, "
            "or the method nested, which always has two."
        )
    build = partial(Column, spec, [frozen[index].column.spec for index in spec.reads])
    check_can_train(build)
    initialise(column := build(), seed)
    network = Network([*(each.column for each in frozen), column])
    network.inheritance.normalisers = {index: each.normalisers for index, each in enumerate(frozen) if each.normalisers}
    return network


def frozen_columns(sources: Iterable[Network]) -> list[FrozenColumn]:
    """Copies of every column of the sources. One that two sources share, as along a chain, is kept once."""
    frozen: list[FrozenColumn] = []
    for source in sources:
        places: list[int] = []
        for original in source.all_columns:
            column = copy.deepcopy(original)
            column.spec = column.spec.model_copy(update={"reads": tuple(places[i] for i in column.spec.reads)})
            place = next((i for i, kept in enumerate(frozen) if _same(kept.column, column)), len(frozen))
            if place == len(frozen):
                frozen.append(FrozenColumn(column, []))
            frozen[place].normalisers.extend(source.normalisers_of(original))
            places.append(place)
    return frozen


def weights_for(source: Column, target: Column) -> dict[str, Tensor]:
    """The source's, by name. Where the target reads a deeper stack, the older frames have weights of 0."""
    weights: dict[str, Tensor] = dict(source.named_parameters())
    if (older := target.spec.stack - source.spec.stack) > 0 and not source.spec.user_module:
        first = weights[name := f"layers.{source.spec.layers[0].name}.weight"]
        by_frame = first.view(-1, source.spec.stack, source.spec.input_shape[-1] // source.spec.stack)
        weights[name] = F.pad(by_frame, (0, 0, older, 0)).view(*first.shape[:-1], -1)
    return weights


@torch.no_grad()
def copy_layers(source: Column, target: Column, layers: Iterable[str]) -> None:
    """Copy layers by name, with their adapters. A head keeps the value of each action that matches."""
    theirs, layers = weights_for(source, target), list(layers)
    for ours, constant in zip(target.buffers_of(layers).values(), source.buffers_of(layers).values(), strict=True):
        ours.copy_(constant)
    if HEAD in layers:
        target.value_scale.copy_(source.value_scale)
        target.reward_size.copy_(source.reward_size)
    for name, parameter in target.parameters_of(layers).items():
        if name.startswith(OUTPUT_WEIGHTS):
            _copy_head(theirs[name], source.spec, parameter, target.spec)
        else:
            parameter.copy_(theirs[name])


@torch.no_grad()
def copy_policy(student: Column, target: Column, temperature: float) -> None:
    """A student's logits, times their temperature, stand for advantages. The values of states are yet to be learned."""
    for name, logits in student.parameters_of([HEAD]).items():
        _copy_head(temperature * logits, student.spec, target.get_parameter(name), target.spec)


def check_can_copy(name: str, source: Column, target: Column, layers: Iterable[str]) -> None:
    theirs = weights_for(source, target)
    for key, ours in target.parameters_of(layers).items():
        first_axis = 1 if key.startswith(OUTPUT_WEIGHTS) else 0
        if key not in theirs or theirs[key].shape[first_axis:] != ours.shape[first_axis:]:
            found = f"has shape {tuple(theirs[key].shape)}" if key in theirs else "does not exist"
            raise UsageError(
                f"Cannot copy {key.removeprefix('layers.')}: it {found} in {name}, and has shape {tuple(ours.shape)} "
                "here. Leave that layer out of the setting `copy`, or keep the source's architecture."
            )


def for_task(network: Network, task: Task) -> Network:
    """The same function of an observation, set to play another task."""
    *frozen, top = frozen_columns([network])
    moved = fresh_network(top.column.spec.model_copy(update={"tasks": (task,)}), 0, frozen)
    moved.to(network.top.value_scale.device)
    moved.inheritance.normalisers[len(frozen)] = top.normalisers
    copy_layers(network.top, moved.top, top.column.spec.layer_names)
    # A student has a normaliser for each scene, and the task is most likely to show that of its namesake.
    likeness = [(own.identity == task.identity, own.env == task.env) for own in network.tasks]
    for ours, theirs in zip(moved.all_columns, network.all_columns, strict=True):
        moved.normaliser(ours).copy_from(network.normaliser(theirs, likeness.index(max(likeness))))
    return moved


def check_can_see(name: str, known: Task, task: Task) -> None:
    """Pictures of another size are resized, but channels, vector lengths and the parts of a vector must agree."""
    their_formats, our_formats = known.formats, task.formats

    def kinds(formats: Mapping[str, FrameFormat]) -> list[tuple[object, ...]]:
        return [(key, each.is_picture, each.is_image, each.shape[-1], each.categories) for key, each in formats.items()]

    if kinds(their_formats) != kinds(our_formats):
        reads, gives = (" and ".join(map(str, each.values())) for each in (their_formats, our_formats))
        raise UsageError(f"{name} cannot be used on {task.name}: it reads {reads}, and the task gives {gives}.")
    for theirs, ours in zip(their_formats.values(), our_formats.values(), strict=True):
        has_parts = not ours.is_picture and theirs.space["type"] == ours.space["type"] != "Box"
        if has_parts and (difference := ours.difference_from(theirs)):
            raise UsageError(f"{name} cannot be used on {task.name}. Against the agent's own task, {difference}.")


def check_frozen_laterals(spec: ColumnSpec, sources: Iterable[ColumnSpec]) -> None:
    """These laterals add the sources' pre-activations to ours, so their dense layers must be as wide."""
    for source in sources:
        theirs = source.output_shapes()
        for layer in spec.layers[1:]:
            if layer.kind == "dense" and theirs.get(layer.name) != (layer.width,):
                found = f"{theirs[layer.name][0]} units" if layer.name in theirs else "no such layer"
                raise UsageError(
                    f"With laterals=frozen, {layer.name} must be as wide in each source. It has {layer.width} units "
                    f"here, and the column of {source.tasks[0].name} has {found}. Use --set laterals=adapter."
                )


def _copy_head(theirs: Tensor, source: ColumnSpec, ours: Tensor, target: ColumnSpec) -> None:
    """A new action starts as the mean of the others, so it is never the best until it has been tried."""
    our_rows, their_rows = map(list, zip(*matching_actions(source.actions, target.actions), strict=True))
    theirs = theirs.to(ours.device)
    shared = theirs[their_rows]
    ours[: len(target.actions)] = shared.mean(0)
    ours[our_rows] = shared
    if source.dueling and target.dueling:  # advantages count from their mean, which moves if an action has gone
        ours[-1] = theirs[-1] + (shared.mean(0) - theirs[:-1].mean(0) if len(shared) < len(source.actions) else 0)


def _same(first: Column, second: Column) -> bool:
    if first.spec.model_dump() != second.spec.model_dump():
        return False
    if (
        first.value_scale.is_meta or second.value_scale.is_meta
    ):  # a study is being planned, and there are no weights yet
        return True
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))
