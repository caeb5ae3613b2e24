import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from probes import TINY_MLP, Counter, fetch, rows

import headstart
from headstart.envs.observations import frame_format
from headstart.learning.replay import Replay, ReplaySpec, Transition

CPU = torch.device("cpu")


def replay_through(states, size=100):
    """Each step pays 1, with a discount of a half."""
    replay = Replay(ReplaySpec(size, 1, 1, {"frame": frame_format(spaces.Box(0, 9, (1,)))}, {}), CPU, novelty_bonus=12)
    replay.begin_episode(0, {"frame": np.zeros(1, np.float32)})
    for state in states:
        one = np.ones(1, int)
        replay.add(Transition(one, one, one / 2, {"frame": np.full((1, 1), state, np.float32)}, np.zeros(1, bool), {}))
    return replay


def test_the_bonus_follows_the_counts_of_now_and_not_of_then():
    returns = fetch(replay_through([5, 7, 5, 5, 3, 7]), torch.arange(6)).returns
    assert returns.tolist() == [1 + 4, 1 + 6, 1 + 4, 1 + 4, 1 + 12, 1 + 6]


def test_each_step_of_a_window_earns_its_bonus_and_none_beyond_the_newest():
    returns = fetch(replay_through([5, 7, 5]), torch.arange(3), n_step=3).returns
    assert returns.tolist() == [7 + 13 / 2 + 7 / 4, 13 + 7 / 2, 7]


def test_visits_outlast_the_transitions_that_made_them():
    assert fetch(replay_through([5] * 11 + [7, 5], size=4), torch.tensor([11, 12])).returns.tolist() == [13, 2]


@pytest.mark.parametrize("bonus", [0, 1000])
def test_scores_never_include_it(tmp_path, bonus):
    headstart.train("CartPole-v1", tmp_path, steps=600, novelty_bonus=bonus, eval_episodes=0)
    assert {row["score"] - row["length"] for row in rows(tmp_path)} == {0}


@pytest.mark.parametrize(("quiet_steps", "value"), [(0, 1), (10**6, 5)])
def test_it_fades_only_once_rewards_have_come(tmp_path, quiet_steps, value):
    def env():
        steps, every_frame_new = (
            itertools.count(),
            Counter(lengths=(1,), starts=range(10**6), stride=1, terminates=True),
        )
        return gym.wrappers.TransformReward(every_frame_new, lambda _: float(next(steps) >= quiet_steps))

    given = TINY_MLP | {"num_envs": 1, "steps": 1500, "novelty_bonus": 5, "novelty_steps": 300, "learning_rate": 0.02}
    agent = headstart.load(headstart.train(env, tmp_path, **given))
    assert agent.q_values(np.array([700], np.float32)).max() == pytest.approx(value, abs=0.2)
