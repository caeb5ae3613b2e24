"""Running an agent on samples, to see what it has learned."""

import numpy as np
import torch
from torch import Tensor

from headstart.envs.layouts import MOVES, Cell
from headstart.envs.maze import MazeEnv
from headstart.envs.observations import FRAME
from headstart.learning.losses import dynamics_loss
from headstart.networks.agent import Agent
from headstart.networks.encoder import Tensors
from headstart.reports.inspection import pictures
from headstart.reports.inspection.findings import LayerComparison, MazePolicy, Practice, Prediction
from headstart.reports.inspection.measures import linear_cka
from headstart.reports.inspection.samples import Samples, as_batch, cells_to_stand_on, stack_at, top_activations

SHOWN_CHANNELS = 8
SHOWN_PREDICTIONS = 4
SHOWN_FEATURES = 12


def compare_layers(agent: Agent, other: Agent | None, stacks: Tensors) -> tuple[LayerComparison, ...]:
    """The hidden layers of the top columns, paired by name. The maps are of the last sample."""
    theirs = top_activations(other, stacks).after if other else {}
    comparisons = []
    for name, layer in top_activations(agent, stacks).after.items():
        channels, twin = _liveliest_channels(layer), theirs.get(name)
        if twin is None:
            comparisons.append(LayerComparison(name=name, cka=None, ours=_maps(layer, channels), theirs=None))
            continue
        their_channels = channels if twin.shape[-1] == layer.shape[-1] else _liveliest_channels(twin)
        ours, others = _maps(layer, channels), _maps(twin, their_channels)
        comparisons.append(LayerComparison(name=name, cka=linear_cka(layer, twin), ours=ours, theirs=others))
    return tuple(comparisons)


@torch.no_grad()
def review_practice(practised: Agent, samples: Samples) -> Practice:
    assert practised.dynamics
    network, before = practised.network, samples.stacks[FRAME][:, -1]
    true = network.normaliser(network.top).change(before, samples.next_frames, network.top.spec.scaling)
    predicted = practised.dynamics(top_activations(practised, samples.stacks).features, samples.actions)
    no_change_error = float(dynamics_loss(torch.zeros_like(true), true))
    changed = true.flatten(1).any(1).nonzero()[:, 0].tolist() or [0]
    examples = tuple(
        _prediction(practised, before[i].numpy(), int(samples.actions[i]), true[i].numpy(), predicted[i].numpy())
        for i in changed[:: max(1, len(changed) // SHOWN_PREDICTIONS)][:SHOWN_PREDICTIONS]
    )
    error = float(dynamics_loss(predicted, true)) / no_change_error if no_change_error else None
    return Practice(error=error, examples=examples)


@torch.no_grad()
def maze_policy(agent: Agent, maze: MazeEnv) -> MazePolicy:
    layout, network = maze.layout, agent.network
    values: dict[Cell, float] = {}
    actions: dict[Cell, str] = {}
    for cell in cells_to_stand_on(maze):
        outputs = network(as_batch([stack_at(maze, cell, agent, network.stack)]), agent.task_index)[0]
        values[cell], actions[cell] = float(outputs.max()), agent.action_names[int(outputs.argmax())]
    path = [layout.start]
    while path[-1] in actions:
        (row, column), (down, right) = path[-1], MOVES[actions[path[-1]]]
        if not layout.is_free(following := (row + down, column + right)) or following in path:
            break
        path.append(following)
    rows = [[(row, column) for column in range(layout.width)] for row in range(layout.height)]
    return MazePolicy(
        actions=[list(map(actions.get, row)) for row in rows],
        values=[list(map(values.get, row)) for row in rows],
        start=layout.start,
        goal=layout.goal,
        path=path,
        shortest_path=layout.shortest_path(),
    )


def _liveliest_channels(layer: Tensor) -> Tensor:
    return layer.var(0, correction=0).reshape(-1, layer.shape[-1]).sum(0).argsort(descending=True)[:SHOWN_CHANNELS]


def _maps(layer: Tensor, channels: Tensor) -> str:
    if layer.ndim == 2:
        return pictures.units_picture(layer[-1].numpy())
    return pictures.maps_picture(layer[-1][:, :, channels].numpy())


def _prediction(agent: Agent, frame: np.ndarray, action: int, true: np.ndarray, predicted: np.ndarray) -> Prediction:
    name = agent.action_names[action]
    if not agent.task.frames.is_picture:
        return Prediction(
            action=name, true=true[:SHOWN_FEATURES].tolist(), predicted=predicted[:SHOWN_FEATURES].tolist()
        )
    scale = float(np.abs(true).max())
    return Prediction(
        action=name,
        frame=pictures.frame_picture(frame, agent.task.frames),
        true=pictures.change_picture(true, scale),
        predicted=pictures.change_picture(predicted, scale),
    )
