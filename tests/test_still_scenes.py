"""Images in which nothing moves but the agent: they are not stacked, sources fit either way, and loops are broken."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from probes import TINY_CNN, assert_twins, saved_state

import headstart
from headstart.envs.task import open_task
from headstart.learning.loop_breaking import LoopBreaking
from headstart.learning.policies import Decision, Policy


class Dot(gym.Env):
    """A dot on a line. With `inertia` it also goes on as it last moved, once the first `steady` steps are over.

    For `opening` steps it ignores the actions.
    """

    observation_space = gym.spaces.Box(0, 255, (36, 36, 1), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, inertia=False, opening=0, steady=0):
        self.inertia, self.opening, self.steady = inertia, opening, steady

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
            slide = self.speed if self.inertia and self.steps > self.steady else 0
            self.place, self.speed = np.clip(self.place + move + slide, 0, 8), move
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
        (lambda: Dot(inertia=True, steady=60), {}, 4),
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


def test_only_a_move_that_the_episode_has_made_gives_way():
    class Left(Policy):
        def decide(self, observation, step, rng):
            return lambda: Decision(np.zeros(200, int), np.zeros(200, bool), {})

    policy, rng = LoopBreaking(Left(), open_task(Dot), 200), np.random.default_rng(0)

    def share_that_strays(frame):
        actions, exploratory, _ = policy.decide({"frame": np.full((200, 1, 2), frame)}, 0, rng)()
        assert exploratory.tolist() == (actions != 0).tolist()
        return actions.mean()

    assert [share_that_strays(frame) for frame in (1, 2, 1)] == [0, 0, pytest.approx(0.5, abs=0.1)]
    for index in range(200):
        policy.episode_ended(SimpleNamespace(env_index=index), 0)
    assert share_that_strays(2) == 0


def test_a_run_that_breaks_loops_resumes_exactly(tmp_path):
    given = TINY_CNN | {"steps": 200, "epsilon_start": 0, "epsilon_end": 0}
    straight = headstart.train(Dot, tmp_path / "straight", **given)
    headstart.train(Dot, tmp_path / "resumed", callback=lambda event: event.step < 100, **given)
    assert_twins(straight, headstart.train(Dot, tmp_path / "resumed"))
    assert "loop_breaking" in saved_state(straight)
