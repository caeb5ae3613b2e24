"""Tiny envs whose right values are known, and helpers for tests."""

import csv
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np

import headstart
from headstart.learning.replay import Transitions
from headstart.training.checkpoint import Checkpoints

QUICK = {"eval_episodes": 0, "threads": 1, "device": "cpu"}
TINY_MLP = QUICK | {"encoder": "dense:32,dense:32", "batch_size": 16, "num_envs": 4, "dueling": False}
TINY_CNN = QUICK | {"encoder": "conv:8:8:4,conv:8:3:2,dense:32", "batch_size": 8, "steps_per_update": 4}


class Counter(gym.Env):
    """Counts up from `starts[episode]`, paying `reward` a step, and ends after `lengths[episode]` steps."""

    observation_space = gym.spaces.Box(-1e6, 1e6, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, lengths=(3,), starts=(0,), terminates=False, truncates=True, reward=1.0, stride=1):
        self.lengths, self.starts, self.reward, self.stride = lengths, starts, reward, stride
        self.terminates, self.truncates = terminates, truncates
        self.episode = -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode += 1
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        over = self.time == self.lengths[self.episode % len(self.lengths)]
        return self.observe(), self.reward, over and self.terminates, over and self.truncates, {}

    def observe(self):
        return np.array([self.starts[self.episode % len(self.starts)] + self.stride * self.time], np.float32)


class Corridor(gym.Env):
    """Each cell has one action that leads on; any other ends the game. The score is the cells passed."""

    def __init__(self, length=12, names=("A", "B", "C", "D"), key=0):
        self.names = names
        self.way = np.random.default_rng(key).integers(len(names), size=length)
        self.observation_space = gym.spaces.Discrete(length + 1)
        self.action_space = gym.spaces.Discrete(len(names))

    def get_action_meanings(self):
        return list(self.names)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return self.cell, {}

    def step(self, action):
        right = action == self.way[self.cell]
        self.cell += int(right)
        return self.cell, float(right), not right or self.cell == len(self.way), False, {}


def through_the_corridor(cell):
    return Corridor().way[min(cell, 11)]


class Riddle(gym.Env):
    """Twenty questions a game. Answers depend on products of the numbers shown, so good features are all it takes."""

    observation_space = gym.spaces.Box(-1, 1, (8,), np.float32)
    action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.asked = 0
        return self.ask(), {}

    def step(self, action):
        x = self.numbers
        reward = float(action == 2 * (x[0] * x[1] > 0) + (x[2] * x[3] > 0))
        return self.ask(), reward, self.asked > 20, False, {}

    def ask(self):
        self.asked += 1
        self.numbers = self.np_random.uniform(-1, 1, 8).astype(np.float32)
        return self.numbers


class Showing(gym.Env):
    """Always shows the same observation."""

    def __init__(self, space, observation=None, actions=None):
        space.seed(0)
        self.observation_space, self.action_space = space, actions or gym.spaces.Discrete(2)
        self.observation = space.sample() if observation is None else observation

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observation, float(action), True, False, {}


gym.register("Corridor-v0", Corridor)


def fetch(replay, numbers, n_step=1):
    transitions = Transitions(replay, numbers, replay.device)
    returns, discounts, following = transitions.after(n_step)
    stacks, actions = transitions.observation["frame"], transitions.action
    return SimpleNamespace(
        stacks=stacks, actions=actions, returns=returns, discounts=discounts, next_stacks=following["frame"]
    )


def rows(folder, name="episodes.csv"):
    """A log without its seconds, which no two runs share."""
    with (Path(folder) / name).open() as file:
        return [{key: float(value) for key, value in row.items() if key != "seconds"} for row in csv.DictReader(file)]


def weights(source):
    return {name: tensor.numpy() for name, tensor in headstart.load(source).network.state_dict().items()}


def saved_state(folder):
    return Checkpoints(Path(folder) / "checkpoint").load()["components"]


def assert_twins(first, second):
    assert headstart.load(first).digest() == headstart.load(second).digest()
    for name in ("episodes.csv", "evaluations.csv"):
        assert rows(first, name) == rows(second, name)
