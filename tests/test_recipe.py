"""The parts of the `fast` recipes, each through the real loop where its right values are known."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from probes import TINY_CNN, TINY_MLP, Counter, Showing, assert_twins, rows, saved_state, weights

import headstart
from headstart.envs.task import open_task
from headstart.methods.configure import task_settings
from headstart.methods.registry import find_method
from headstart.networks.inputs import shifted

FIRST_WEIGHT = "columns.0.layers.dense1.weight"


def test_a_shift_moves_a_whole_stack_and_fills_with_zeros():
    stacks = torch.arange(1, 1 + 9 * 2 * 6 * 7 * 3).view(9, 2, 6, 7, 3)
    offsets = torch.cartesian_prod(torch.arange(3), torch.arange(3))
    moved = shifted(stacks, (offsets + 0.5) / 3).numpy()
    padded = np.pad(stacks, [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)])
    for index, (down, across) in enumerate(offsets):
        np.testing.assert_array_equal(moved[index], padded[index, :, down : down + 6, across : across + 7])


@pytest.mark.parametrize("scaling", ["centre", "unit"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_shift_of_nothing_gives_the_values_that_acting_sees(tmp_path, scaling, dtype):
    run = headstart.train("headstart/Maze8-v0", tmp_path, steps=20, scaling=scaling, frame_stack=2, **TINY_CNN)
    network = headstart.load(run).network
    frames = {"frame": torch.randint(256, (3, 2, 40, 40, 3), generator=torch.Generator().manual_seed(0)).byte()}
    plain, centred, moved = (
        network(frames | shift, dtype=dtype).detach()
        for shift in ({}, {"shift": torch.full((3, 2), 0.5)}, {"shift": torch.zeros(3, 2)})
    )
    assert (centred - plain).abs().max() < 0.1 * (moved - plain).abs().max()


@pytest.mark.parametrize(("share", "gap"), [(0, 1), (0.75, 4)])
def test_the_action_gap_grows_and_the_best_value_stays(tmp_path, share, gap):
    env = partial(Showing, gym.spaces.Discrete(1))  # one step, which pays the action's number
    run = headstart.train(env, tmp_path, steps=3000, action_gap=share, epsilon_end=1, learning_rate=0.01, **TINY_MLP)
    assert headstart.load(run).q_values(0) == pytest.approx([1 - gap, 1], abs=0.1)


@pytest.mark.parametrize(("horizon_steps", "gamma"), [(10**9, 0.97), (200, 0.99)])
def test_values_follow_the_discount_of_the_moment(tmp_path, horizon_steps, gamma):
    env = partial(Counter, lengths=(50,), stride=0)  # it looks the same and pays 1 for ever
    given = {"horizon_steps": horizon_steps, "gamma": 0.99, "n_step": 10, "target_sync_steps": 8, "learning_rate": 0.05}
    run = headstart.train(env, tmp_path, steps=3000, steps_per_update=1, **given | TINY_MLP)
    assert headstart.load(run).q_values(np.zeros(1, np.float32)).max() == pytest.approx(1 / (1 - gamma), rel=0.05)


def test_the_agent_is_the_moving_average_of_the_weights_that_learn(tmp_path):
    given = TINY_MLP | {"target_sync_steps": 20, "average_steps": 80, "warmup_steps": 20, "schedule_steps": 200}
    given |= {"epsilon_steps": 50, "statistics_samples": 200}
    headstart.train("CartPole-v1", tmp_path, steps=100, **given)
    before = weights(tmp_path)[FIRST_WEIGHT]
    headstart.train("CartPole-v1", tmp_path, steps=120)
    online = saved_state(tmp_path)["training"]["network"][FIRST_WEIGHT]
    assert np.abs(online - before).max() > 1e-3
    np.testing.assert_allclose(weights(tmp_path)[FIRST_WEIGHT], 0.75 * before + 0.25 * online, atol=1e-6)


def test_the_novelty_bonus_leaves_no_trace_once_it_has_faded(tmp_path):
    env = partial(Counter, lengths=(1,), starts=range(10**6), stride=1, terminates=True)  # every frame is new
    given = TINY_MLP | {"num_envs": 1, "steps": 1500, "novelty_bonus": 5, "learning_rate": 0.02}
    for steps, value in ((None, 6), (300, 1)):
        run = headstart.train(env, tmp_path / str(steps), novelty_steps=steps, **given)
        assert headstart.load(run).q_values(np.array([700], np.float32)).max() == pytest.approx(value, abs=0.2)


def test_weights_decay_only_once_the_search_for_rewards_is_over(tmp_path):
    def size_of_weights(reward, decay):
        env, out = partial(Counter, reward=reward), tmp_path / f"{reward}-{decay}"
        run = headstart.train(env, out, **TINY_MLP | {"steps": 400, "novelty_bonus": 1, "weight_decay": decay})
        return sum(each.abs().sum().item() for each in headstart.load(run).network.top.layers.parameters())

    assert size_of_weights(reward=0, decay=30) == size_of_weights(reward=0, decay=0)
    assert size_of_weights(reward=1, decay=30) < size_of_weights(reward=1, decay=0) / 2


def test_the_whole_atari_recipe_resumes_exactly(tmp_path):
    given = TINY_CNN | {"average_steps": 64, "target_sync_steps": 16, "horizon_steps": 200, "num_envs": 2}
    straight = headstart.train("ALE/Breakout-v5", tmp_path / "straight", steps=260, **given)
    settings = headstart.load(straight).origin.settings | {"threads": 1, "device": "cpu"}
    assert settings["random_shifts"]
    for steps in (133, 260):
        headstart.train("ALE/Breakout-v5", tmp_path / "split", settings=settings | {"steps": steps})
    assert_twins(straight, tmp_path / "split")


def test_evaluation_plays_a_share_of_the_steps_unless_its_episodes_are_given(tmp_path):
    env, given = partial(Counter, lengths=(50,), terminates=True), {"steps": 2000, "eval_every": 500}
    given |= {name: value for name, value in TINY_MLP.items() if name != "eval_episodes"}
    for name, more, episodes in (("share", {}, 2), ("given", {"eval_episodes": 10}, 10)):
        run = headstart.train(env, tmp_path / name, **given | more)
        assert {row["games"] for row in rows(run, "evaluations.csv")} == {episodes}


class Road(gym.Env):
    """Twelve steps forward in a row end an episode. That pays 1, or with a `toll` only saves further tolls."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(4)

    def __init__(self, width=12, toll=0):
        self.width, self.toll = width, toll

    def reset(self, *, seed=None, options=None):
        self.crossed = self.time = 0
        return 0, {}

    def step(self, action):
        self.crossed, self.time = (self.crossed + 1) * (action == 3), self.time + 1
        arrived = self.crossed == self.width
        return 0, float(-self.toll or arrived), arrived, self.time == 50, {}


def test_held_actions_find_a_reward_that_single_ones_miss_and_change_nothing_elsewhere(tmp_path):
    def run(width, hold_steps):
        given = TINY_MLP | {"steps": 2000, "epsilon_end": 1, "hold_steps": hold_steps}
        return headstart.train(lambda: Road(width), tmp_path / f"{width}-{hold_steps}", **given)

    assert [any(row["score"] for row in rows(run(12, hold_steps))) for hold_steps in (0, 32)] == [False, True]
    assert_twins(run(1, 0), run(1, 32))


def test_held_actions_find_a_goal_that_only_ends_the_tolls_and_stop_once_it_is_known(tmp_path):
    run = headstart.train(lambda: Road(toll=1), tmp_path, **TINY_MLP | {"steps": 20_000, "epsilon_end": 1})
    arrivals = [row["step"] for row in rows(run) if row["score"] > -50]
    assert 30 <= len(arrivals) <= 32  # single random actions never get there
    assert arrivals[-1] < 15_000


def test_held_actions_resume_exactly(tmp_path):
    given = TINY_MLP | {"steps": 900, "schedule_steps": 900}
    straight = headstart.train(lambda: Road(toll=1), tmp_path / "straight", **given)
    assert 0 < saved_state(straight.out)["holding"]["finds_wanted"] < 30
    headstart.train(lambda: Road(toll=1), tmp_path / "split", callback=lambda event: event.step < 400, **given)
    headstart.train(lambda: Road(toll=1), tmp_path / "split", **given)
    assert_twins(straight, tmp_path / "split")


def test_no_action_is_held_over_a_source_that_is_on_trial_or_teaches(tmp_path):
    given = TINY_MLP | {"steps": 400, "warmup_steps": 8, "epsilon_end": 0}
    run = headstart.train(lambda: Road(toll=1), tmp_path, sources=lambda observation: 3, **given)
    assert {score for player, score in saved_state(run.out)["mentoring"]["trial"]["results"] if player == 0} == {-12}


@pytest.mark.parametrize(
    ("space", "has_few"),
    [
        (gym.spaces.Discrete(64), True),
        (gym.spaces.Tuple([gym.spaces.Discrete(100), gym.spaces.MultiDiscrete([[10], [10]])]), True),
        (gym.spaces.Tuple([gym.spaces.Discrete(100), gym.spaces.MultiDiscrete([[10], [11]])]), False),
        (gym.spaces.MultiDiscrete([3] * 1000), False),  # more than a float can count
        (gym.spaces.Tuple([gym.spaces.Discrete(2), gym.spaces.Box(0, 1, (1,))]), False),
    ],
)
def test_states_are_counted_only_where_there_are_few(space, has_few):
    task = open_task(partial(Showing, space))
    for preset, bonus in (("fast", 0.3 * has_few), ("paper", 0)):
        assert task_settings(task, preset, {}, find_method("dqn")).novelty_bonus == bonus
