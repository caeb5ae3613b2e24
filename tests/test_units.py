"""Learning does not depend on the units of rewards or features."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from probes import TINY_CNN, TINY_MLP, Corridor, Counter, weights

import headstart
from headstart.learning.scales import RewardScale

BRIEF = TINY_MLP | {"steps": 300}
POWER = 2.0**-14  # scaling by it does not round


def paying(env, unit, **arguments):
    return lambda: gym.wrappers.TransformReward(gym.make(env, **arguments), lambda reward: reward * unit)


def assert_same_but_for_the_unit(plain, scaled, unit):
    plain, scaled = headstart.load(plain), headstart.load(scaled)
    observation = plain.make_env().reset(seed=0)[0]
    np.testing.assert_allclose(scaled.q_values(observation), unit * plain.q_values(observation), rtol=1e-6)


@pytest.mark.parametrize(
    ("env", "given"),
    [("CartPole-v1", BRIEF), ("headstart/Maze8-v0", TINY_CNN | {"steps": 200, "statistics_samples": 40})],
)
def test_rewards_in_another_unit_give_the_same_agent_with_values_in_that_unit(tmp_path, env, given):
    plain, small, large = (headstart.train(paying(env, u), tmp_path / str(u), **given) for u in (1, POWER, 1 / POWER))
    assert_same_but_for_the_unit(plain, small, POWER)
    assert_same_but_for_the_unit(plain, large, 1 / POWER)


@pytest.mark.parametrize("method", ["finetune", "kickstart", "actor-mimic", "progressive"])
@pytest.mark.parametrize("source_unit", [1, POWER])
def test_a_transfer_depends_on_the_unit_of_neither_task(tmp_path, method, source_unit):
    def transfer(folder, theirs, ours):
        source = headstart.train(paying("Corridor-v0", theirs, length=2), folder / "source", **BRIEF)
        return headstart.train(
            paying("Corridor-v0", ours, length=2), folder / "run", method=method, sources=source, **BRIEF
        )

    plain, scaled = transfer(tmp_path / "plain", 1, 1), transfer(tmp_path / "scaled", source_unit, POWER)
    assert_same_but_for_the_unit(plain, scaled, POWER)


def test_paper_learns_from_the_rewards_as_they_are(tmp_path):
    run = headstart.train(partial(Counter, reward=50.0), tmp_path, preset="paper", warmup_steps=20, **BRIEF)
    assert weights(run)["columns.0.value_scale"] == 1


def test_the_scale_follows_a_far_larger_reward_and_keeps_the_values(tmp_path):
    agent = headstart.load(headstart.train(Corridor, tmp_path, scale_rewards=False, **BRIEF))
    before, column, scale = agent.q_values(0), agent.network.top, RewardScale(has_values=True)
    for rewards, expected in (([0, 0], 1), ([0, -0.5, -0.5, 4], 0.5), ([100], 0.5), ([-3000], 30)):
        scale.see({}, np.float32(rewards))
        scale.apply([column])
        assert column.value_scale == expected
        np.testing.assert_allclose(agent.q_values(0), before, rtol=1e-5)


class Gauge(gym.Env):
    """Action 1 is right if the first feature is above `offset`. A second moves only after twelve right in a row."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, offset=0.0, jitter=0.0, jump=0.0):
        self.offset, self.jitter, self.jump = offset, jitter, jump

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.right = 0
        return self.observe(), {}

    def observe(self):
        self.level = self.np_random.choice([-1.0, 1.0])
        late = self.jump * (self.right >= 12) + self.jitter * self.np_random.normal()
        return np.array([self.offset + self.level, late])

    def step(self, action):
        is_right = action == (self.level > 0)
        self.right += is_right
        return self.observe(), float(is_right), not is_right or self.right == 20, False, {}


@pytest.mark.parametrize("arguments", [{"jump": 1e6}, {"jump": 1, "jitter": 1e-6}, {"offset": 1.7e9}])
def test_a_feature_that_random_play_never_moves_or_that_is_far_from_zero_does_no_harm(tmp_path, arguments):
    settings = TINY_MLP | {
        "steps": 2500,
        "gamma": 0.5,
        "epsilon_steps": 300,
        "learning_rate": 3e-3,
        "steps_per_update": 2,
    }
    run = headstart.train(partial(Gauge, **arguments), tmp_path, statistics_samples=200, **settings)
    assert headstart.evaluate(run).mean == 20


def test_the_unit_of_a_maze_is_a_step_however_often_the_first_policy_bumps(tmp_path):
    brief = {"steps": 200, "schedule_steps": 4000, "epsilon_steps": 2000, "eval_episodes": 0, "threads": 1}
    runs = [headstart.train("headstart/Maze8Goal-v0", tmp_path / str(seed), seed=seed, **brief) for seed in (3, 5)]
    assert [float(headstart.load(run).network.top.value_scale) for run in runs] == [1, 1]
