"""The transitions that every measure is taken on."""

from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from headstart.envs.batch import EnvBatch
from headstart.envs.layouts import Cell
from headstart.envs.maze import MazeEnv
from headstart.envs.task import blaming
from headstart.learning.device import CPU, Compute
from headstart.learning.policies import Player, epsilon_greedy
from headstart.networks.agent import Agent
from headstart.networks.column import Trace

LANES = 2
SAMPLES = 128
STEPS_BETWEEN_SAMPLES = 4
EPSILON = 0.5  # a greedy agent may see only a handful of states


class Samples(NamedTuple):
    stacks: Tensor
    actions: Tensor
    next_frames: Tensor


def open_maze(agent: Agent) -> MazeEnv | None:
    """The agent's maze, unless it has none or a wrapper changes the pictures."""
    if agent.task.kind == "atari":
        return None
    with blaming(agent.task.env), closing(agent.make_env()) as env:
        maze, (observation, _) = env.unwrapped, env.reset(seed=0)
    return maze if isinstance(maze, MazeEnv) and np.array_equal(observation, maze.picture(maze.position)) else None


def cells_to_stand_on(maze: MazeEnv) -> list[Cell]:
    layout = maze.layout
    cells = ((row, column) for row in range(layout.height) for column in range(layout.width))
    return [cell for cell in cells if layout.is_free(cell) and cell != layout.goal]


def stack_at(maze: MazeEnv, cell: Cell, agent: Agent, depth: int) -> np.ndarray:
    """As if the agent had stood there all along."""
    return np.stack([agent.task.frames.frame(maze.picture(cell))] * depth)


def maze_samples(maze: MazeEnv, agent: Agent, depth: int) -> Samples:
    """One random move from each cell, or from some of them in a large maze."""
    rng, cells, rows = np.random.default_rng(0), cells_to_stand_on(maze), []
    for index in rng.permutation(len(cells))[:SAMPLES]:
        maze.position, action = cells[index], int(rng.integers(len(agent.action_names)))
        rows.append((stack_at(maze, cells[index], agent, depth), action, agent.task.frames.frame(maze.step(action)[0])))
    return _joined(rows)


def played_samples(agent: Agent, depth: int) -> Samples:
    rng, lanes, rows = np.random.default_rng(0), range(LANES), []
    player = Player(agent.network, Compute(CPU, "float32"), agent.task_index)
    with closing(EnvBatch(agent.task, LANES, 0, stack=depth, max_steps=agent.origin.max_episode_steps)) as games:
        games.start()
        for moment in range(1, SAMPLES * STEPS_BETWEEN_SAMPLES // LANES + 1):
            stacks = games.stacks.copy()
            actions, _ = epsilon_greedy(player, stacks, len(agent.action_names), EPSILON, rng)
            step = games.step(lanes, actions.tolist())
            if moment % STEPS_BETWEEN_SAMPLES == 0:
                rows += [(stacks[lane], int(actions[lane]), step.frames[lane]) for lane in lanes]
            for game in step.finished:
                games.restart(game.lane)
    return _joined(rows)


@torch.no_grad()
def top_trace(agent: Agent, stacks: Tensor) -> Trace:
    return agent.network.top.trace(agent.network.prepare(stacks, agent.task_index))


def _joined(rows: list[tuple[np.ndarray, int, np.ndarray]]) -> Samples:
    return Samples(*(torch.from_numpy(np.array(part)) for part in zip(*rows, strict=True)))
