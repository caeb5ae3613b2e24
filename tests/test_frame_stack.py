"""Images are stacked unless play shows that one frame is enough, and sources fit either way."""

import gymnasium as gym
import numpy as np
import pytest
from probes import TINY_CNN

import headstart


class Dot(gym.Env):
    """A dot on a line. With `inertia` it also goes on as it last moved; for `opening` steps it ignores the actions."""

    observation_space = gym.spaces.Box(0, 255, (36, 36, 1), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, inertia=False, opening=0):
        self.inertia, self.opening = inertia, opening

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.speed, self.steps = 4, 0, 0
        return self.picture(), {}

    def step(self, action):
        self.steps += 1
        if self.steps <= self.opening:
            self.place = min(self.steps, 8)
        else:
            move = 2 * int(action) - 1
            self.place, self.speed = np.clip(self.place + move + self.inertia * self.speed, 0, 8), move
        return self.picture(), float(self.place == 8), False, self.steps >= 80, {}

    def picture(self):
        picture = np.zeros((36, 36, 1), np.uint8)
        picture[:, 4 * self.place : 4 * self.place + 4] = 255
        return picture


def sliding():
    return Dot(inertia=True)


def trained(env, out, **more):
    return headstart.load(headstart.train(env, out, **TINY_CNN | {"steps": 64, "eval_episodes": 0} | more), env=env)


@pytest.mark.parametrize(
    ("env", "given", "stack"),
    [
        (Dot, {}, 1),
        (sliding, {}, 4),
        (lambda: Dot(inertia=True, opening=60), {}, 4),
        (Dot, {"frame_stack": 3}, 3),
        (Dot, {"preset": "paper", "warmup_steps": 8}, 4),
    ],
)
def test_the_stack_is_as_deep_as_the_env_needs(tmp_path, env, given, stack):
    assert trained(env, tmp_path, **given).network.stack == stack


@pytest.mark.parametrize("method", ["auto", "finetune", "ewc", "progressive"])
def test_a_source_of_one_frame_plays_the_same_where_there_is_motion_to_see(tmp_path, method):
    source = trained(Dot, tmp_path / "source")
    agent = trained(
        sliding, tmp_path / "new", method=method, sources=[source], learning_rate=0, steps=16, warmup_steps=8
    )
    assert agent.network.top.spec.stack == 4
    for frame in np.random.default_rng(0).integers(0, 256, (5, 36, 36, 1), np.uint8):
        np.testing.assert_allclose(agent.q_values(frame), source.q_values(frame), atol=1e-5)
        agent.act(frame)


@pytest.mark.parametrize("method", ["auto", "finetune", "progressive", "nested", "actor-mimic"])
def test_a_source_with_a_stack_keeps_it_on_a_task_that_needs_none(tmp_path, method):
    source = trained(sliding, tmp_path / "source")
    agent = trained(Dot, tmp_path / "new", method=method, sources=[source], distill_steps=32)
    assert agent.network.top.spec.stack == 4
