"""Envs, wrappers and encoders as users write them. Stored fixtures name some of these, so keep how they play."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import nn


class Signpost(gym.Env):
    """The right action is the lit corner of a picture, moved on by a number. Neither alone says anything of it."""

    action_space = spaces.Discrete(4)

    def __init__(self, side=40):
        self.side = side
        picture = spaces.Box(0, 255, (side, side, 3), np.uint8)
        self.observation_space = spaces.Dict(picture=picture, number=spaces.Box(0, 3, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        reward = float(action == self.answer)
        return self.observe(), reward, self.time == 10, False, {}

    def observe(self):
        corner, number = self.np_random.integers(4, size=2)
        self.answer, half = (corner + number) % 4, self.side // 2
        picture = np.zeros((self.side, self.side, 3), np.uint8)
        picture[corner // 2 * half :, corner % 2 * half :][:half, :half] = 200
        return {"picture": picture, "number": np.float32([number])}


class Dials(gym.Env):
    """Set each dial to what is shown. Only all of them together pay."""

    def __init__(self, actions=None):
        self.action_space = actions or spaces.MultiDiscrete([3, 4, 2])
        self.observation_space = self.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.shown = self.observation_space.sample()
        return self.shown, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.shown, float(np.array_equal(action, self.shown)), True, False, {}


class Errand(gym.Env):
    """Has a part of every kind, actions of two entries, and a mask that it enforces."""

    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (3, 40, 40), np.uint8),
        grid=spaces.Box(0, 255, (5, 5, 2), np.uint8),
        more=spaces.Tuple([spaces.Discrete(3), spaces.Box(-9, 9, (2,))]),
        mission=spaces.Text(20, charset="abcdefghijklmnopqrstuvwxyz "),
    )
    action_space = spaces.MultiDiscrete([2, 3], start=[0, -1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.mission = 0, str(self.np_random.choice(["fetch the key", "open a door"]))
        return self.observe(), {"action_mask": self.mask}

    def step(self, action):
        assert self.mask[0][action[0]]
        assert self.mask[1][action[1] + 1]
        self.time += 1
        return self.observe(), float(action.sum()), self.time == 7, False, {"action_mask": self.mask}

    def observe(self):
        rng = self.np_random
        self.mask = (np.ones(2, np.int8), np.int8(np.arange(3) != rng.integers(3)))
        return {
            "camera": rng.integers(256, size=(3, 40, 40), dtype=np.uint8),
            "grid": rng.integers(6, size=(5, 5, 2), dtype=np.uint8),
            "more": (int(rng.integers(3)), rng.normal(size=2).astype(np.float32)),
            "mission": self.mission,
        }


class Tempting(gym.Env):
    """Two steps. Action 2 pays 10 at the first, and is illegal at the second, which looks the same."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(3)

    def __init__(self, last_mask=(0, 0, 0), second_mask=(1, 1, 0)):
        self.masks = [(1, 1, 1), second_mask, last_mask]

    def action_masks(self):
        return np.array(self.masks[self.time], bool)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        assert self.action_masks()[action]
        self.time += 1
        return 0, 10.0 * (action == 2), self.time == 2, False, {}


class Bonus(gym.RewardWrapper):
    def __init__(self, env, amount=1, times=1):
        super().__init__(env)
        self.amount, self.times = amount, times

    def reward(self, reward):
        return self.times * reward + self.amount


class Strict(gym.Wrapper):
    """Fails at any action that the env's mask forbids."""

    def reset(self, **arguments):
        observation, self.info = self.env.reset(**arguments)
        return observation, self.info

    def step(self, action):
        assert self.info["action_mask"][action]
        *result, self.info = self.env.step(action)
        return *result, self.info


class Encoder(nn.Module):
    def __init__(self, space, width=24):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Flatten(), nn.Linear(int(np.prod(space.shape)), width), nn.Dropout(), nn.LayerNorm(width), nn.Tanh()
        )

    def forward(self, observations):
        return self.layers(observations)


class TreeEncoder(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.conv, self.out = nn.Conv2d(space["frame"].shape[0], 4, 8, 8), nn.LazyLinear(16)

    def forward(self, parts):
        return self.out(torch.cat([self.conv(parts["frame"]).relu().flatten(1), parts["vector"]], 1)).relu()


class Unflattened(nn.Identity):
    def forward(self, observations):
        return observations[:, None]


for each in (Signpost, Dials, Errand, Tempting):
    gym.register(f"{each.__name__}-v0", each)
