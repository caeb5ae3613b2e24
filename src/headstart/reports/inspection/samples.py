"""The transitions that every measure is taken on."""

from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from headstart.envs.batch import EnvBatch
from headstart.envs.layouts import Cell
from headstart.envs.maze import MazeEnv
from headstart.envs.observations import FRAME, Observation
from headstart.envs.task import blaming
from headstart.learning.device import Compute
from headstart.learning.policies import EpsilonGreedy, Greedy
from headstart.networks.agent import Agent
from headstart.networks.encoder import Activations, Tensors

ENVS = 2
SAMPLES = 128
STEPS_BETWEEN_SAMPLES = 4
EPSILON = 0.5  # a greedy agent may see only a handful of states


class Samples(NamedTuple):
    stacks: Tensors
    actions: Tensor
    next_frames: Tensor


def open_maze(agent: Agent) -> MazeEnv | None:
    """The agent's maze, unless it has none or a wrapper changes the pictures."""
    if agent.task.kind == "atari" or agent.task.other_frames:
        return None
    with blaming(agent.task.env), closing(agent.make_env()) as env:
        maze, (observation, _) = env.unwrapped, env.reset(seed=0)
    return maze if isinstance(maze, MazeEnv) and np.array_equal(observation, maze.picture(maze.position)) else None


def cells_to_stand_on(maze: MazeEnv) -> list[Cell]:
    layout = maze.layout
    cells = ((row, column) for row in range(layout.height) for column in range(layout.width))
    return [cell for cell in cells if layout.is_free(cell) and cell != layout.goal]


def stack_at(maze: MazeEnv, cell: Cell, agent: Agent, depth: int) -> Observation:
    """As if the agent had stood there all along."""
    return agent.task.read([maze.picture(cell)] * depth)


def maze_samples(maze: MazeEnv, agent: Agent, depth: int) -> Samples:
    """One random move from each cell, or from some of them in a large maze."""
    rng, cells, rows = np.random.default_rng(0), cells_to_stand_on(maze), []
    for index in rng.permutation(len(cells))[:SAMPLES]:
        maze.position, action = cells[index], int(rng.integers(len(agent.action_names)))
        rows.append((stack_at(maze, cells[index], agent, depth), action, agent.task.frames.frame(maze.step(action)[0])))
    return _joined(rows)


def played_samples(agent: Agent, depth: int) -> Samples:
    rng, indices = np.random.default_rng(0), range(ENVS)
    rows: list[tuple[Observation, int, np.ndarray]] = []
    policy = EpsilonGreedy(len(agent.action_names), Greedy(agent.network, Compute(), agent.task_index), EPSILON)
    with closing(EnvBatch(agent.task, ENVS, 0, stack=depth, max_steps=agent.origin.max_episode_steps)) as envs:
        envs.start()
        for moment in range(1, SAMPLES * STEPS_BETWEEN_SAMPLES // ENVS + 1):
            stacks = [{name: each[index].copy() for name, each in envs.stacks.items()} for index in indices]
            step = envs.step(indices, policy.decide(envs.stacks, moment, rng)().actions.tolist())
            if moment % STEPS_BETWEEN_SAMPLES == 0:
                rows += zip(stacks, step.actions, step.frames[FRAME], strict=True)
            for episode in step.finished:
                envs.restart(episode.env_index)
    return _joined(rows)


@torch.no_grad()
def top_activations(agent: Agent, stacks: Tensors) -> Activations:
    return agent.network.activations(stacks, agent.task_index)[-1]


def as_batch(observations: Sequence[Observation]) -> Tensors:
    return {name: torch.from_numpy(np.stack([each[name] for each in observations])) for name in observations[0]}


def _joined(rows: list[tuple[Observation, int, np.ndarray]]) -> Samples:
    stacks, actions, next_frames = zip(*rows, strict=True)
    return Samples(as_batch(stacks), torch.tensor(actions), torch.from_numpy(np.array(next_frames)))
