"""Building networks out of other networks. A source that cannot fit is refused before anything changes."""

import copy
from collections.abc import Iterable, Sequence

import torch

from headstart.envs.task import Task
from headstart.errors import UsageError
from headstart.networks.actions import matching_actions
from headstart.networks.column import Column
from headstart.networks.layers import initialise
from headstart.networks.network import Network
from headstart.networks.spec import HEAD, ColumnSpec

_ROWS_ARE_ACTIONS = (f"layers.{HEAD}.", f"adapters.{HEAD}.u.")


def fresh_network(spec: ColumnSpec, seed: int, frozen: Sequence[Column] = ()) -> Network:
    """A randomly initialised column, after the `frozen` ones that it reads."""
    column = Column(spec, [frozen[index].spec for index in spec.reads])
    initialise(column, seed)
    return Network([*frozen, column])


def frozen_columns(sources: Iterable[Network]) -> list[Column]:
    """Copies of every column of the sources. One that two sources share, as along a chain, is kept once."""
    columns: list[Column] = []
    for source in sources:
        places: list[int] = []
        for original in source.all_columns:
            column = copy.deepcopy(original)
            column.spec = column.spec.model_copy(update={"reads": tuple(places[i] for i in column.spec.reads)})
            place = next((i for i, kept in enumerate(columns) if _same(kept, column)), len(columns))
            columns[place : place + 1] = [column]
            places.append(place)
    return columns


@torch.no_grad()
def copy_layers(source: Column, target: Column, layers: Iterable[str]) -> None:
    """Copy layers by name, with their adapters. Of a head, only the rows whose actions match."""
    theirs = dict(source.named_parameters())
    for name, parameter in target.parameters_of(layers).items():
        if name.startswith(_ROWS_ARE_ACTIONS):
            for our_row, their_row in _matching_rows(source.spec, target.spec):
                parameter[our_row] = theirs[name][their_row]
        else:
            parameter.copy_(theirs[name])


def check_can_copy(name: str, source: Column, target: Column, layers: Iterable[str]) -> None:
    theirs = dict(source.named_parameters())
    for key, ours in target.parameters_of(layers).items():
        first_axis = 1 if key.startswith(_ROWS_ARE_ACTIONS) else 0
        if key not in theirs or theirs[key].shape[first_axis:] != ours.shape[first_axis:]:
            found = f"has shape {tuple(theirs[key].shape)}" if key in theirs else "does not exist"
            raise UsageError(
                f"Cannot copy {key.removeprefix('layers.')}: it {found} in {name}, and has shape {tuple(ours.shape)} "
                "here. Leave that layer out of the setting `copy`, or keep the source's architecture."
            )


def for_task(network: Network, task: Task) -> Network:
    """The same weights, set to play another task. Its input statistics are still to be filled in."""
    spec = network.top.spec.model_copy(update={"tasks": (task,)})
    moved = fresh_network(spec, 0, copy.deepcopy(network.all_columns[:-1]))
    copy_layers(network.top, moved.top, spec.layer_names)
    return moved


def check_can_see(name: str, network: Network, task: Task) -> None:
    """Pictures of another size are resized, but channels and vector lengths must agree."""
    theirs, ours = network.tasks[0].frames, task.frames
    alike = (theirs.is_picture, theirs.is_image, theirs.shape[-1]) == (ours.is_picture, ours.is_image, ours.shape[-1])
    if not alike:
        raise UsageError(f"{name} cannot be used on {task.name}: it reads {theirs}, and the task gives {ours}.")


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


def _matching_rows(source: ColumnSpec, target: ColumnSpec) -> list[tuple[int, int]]:
    pairs = matching_actions(source.actions, target.actions)
    return [*pairs, (-1, -1)] if source.dueling and target.dueling else pairs


def _same(first: Column, second: Column) -> bool:
    if first.spec.model_dump() != second.spec.model_dump():
        return False
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))
