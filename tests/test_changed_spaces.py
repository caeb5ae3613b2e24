"""A source whose task had other features or actions starts as the same function of what the two share."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from probes import TINY_MLP

import headstart
from headstart import UsageError

STILL = TINY_MLP | {"steps": 200, "learning_rate": 0, "dueling": True}


class Noise(gym.Env):
    def __init__(self, space, actions):
        self.observation_space, self.action_space = space, Discrete(actions)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0 + action, True, False, {}


def box(size, low=-1):
    return Box(low, low + 2, (size,))


def trained(folder, space, actions, **more):
    return headstart.train(lambda: Noise(space(), actions), folder, **STILL | more)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("source"), lambda: box(3), 3, learning_rate=1e-3)


def values(run, observation):
    return headstart.load(run).q_values(np.float32(observation) if isinstance(observation, list) else observation)


@pytest.mark.parametrize("method", ["auto", "finetune"])
def test_new_features_change_nothing_and_a_new_action_is_not_the_best(source, tmp_path, method):
    run = trained(tmp_path, lambda: box(5), 4, sources=source, method=method)
    before, after = values(source, [0.1, 0.2, 0.3]), values(run, [0.1, 0.2, 0.3, 0.9, -0.9])
    np.testing.assert_allclose(after, [*before, before.mean()], rtol=1e-5)
    assert "matched by position (3 shared, 2 new, 0 gone)" in run.notes[0]
    assert "the first 3; it has 3, and the task has 4" in str(run.transfer)


def test_a_feature_that_is_gone_counts_as_typical_and_the_actions_left_keep_their_values(source, tmp_path):
    run = trained(tmp_path, lambda: box(2), 2, sources=source, method="finetune")
    typical = float(headstart.load(source).network.top.statistics[0].mean[2])
    np.testing.assert_allclose(values(run, [0.1, 0.2]), values(source, [0.1, 0.2, typical])[:2], rtol=1e-5)


def test_keys_match_by_name_and_a_new_one_is_normalised_for_the_task(tmp_path):
    old = trained(tmp_path / "old", lambda: Dict(b=box(2), c=Discrete(2, start=1), d=box(1)), 2, learning_rate=1e-3)
    space = {"a": box(1, low=1000), "b": box(2), "c": Discrete(3), "e": box(1)}
    new = trained(tmp_path / "new", lambda: Dict(space), 2, sources=old, method="finetune", feature_map="e:d")
    assert "3 shared, 4 new, 2 gone" in new.notes[0]
    normaliser = headstart.load(new).network.top.statistics[0]
    assert (float(normaliser.mean[0]), float(normaliser.gain[0])) == pytest.approx((1001, 1.7), abs=0.3)
    plain = trained(tmp_path / "plain", lambda: Dict(space | {"d": box(1)}), 2, sources=old, method="finetune")
    seen = {"b": np.float32([0.5, -0.5]), "c": 2, "d": np.float32([0.3]), "a": np.float32([1002]), "e": np.float32([1])}
    np.testing.assert_allclose(values(plain, seen), values(old, seen), rtol=1e-5)


@pytest.mark.parametrize("method", ["auto", "finetune"])
def test_the_user_can_say_what_matches(source, tmp_path, method):
    maps = {"feature_map": "1-2:0-1, 0:2", "action_map": "3:2,0:1,1:0"}
    run = trained(tmp_path, lambda: box(4), 4, sources=source, method=method, **maps)
    np.testing.assert_allclose(values(run, [0.3, 0.1, 0.2, 1])[[1, 0, 3]], values(source, [0.1, 0.2, 0.3]), rtol=1e-5)
    assert list(run.transfer["actions"].values()) == ["matched as given (3 of 4: 0, 1, 3)"]


@pytest.mark.parametrize(
    ("maps", "message"),
    [
        ({"feature_map": "0"}, "OURS:THEIRS"),
        ({"feature_map": "0:3"}, "the source's places run from 0 to 2"),
        ({"feature_map": "0-1:0"}, "matches 2 places to 1"),
        ({"action_map": "0:1,0:2"}, "twice"),
        ({"action_map": "LEFT:0"}, "LEFT"),
    ],
)
def test_a_bad_map_is_refused(source, tmp_path, maps, message):
    with pytest.raises(UsageError, match=message):
        trained(tmp_path / "run", lambda: box(4), 4, sources=source, **maps)
    assert not (tmp_path / "run").exists()


def test_an_old_agent_plays_the_new_env_and_says_how(source, caplog):
    agent = headstart.load(source, lambda: Noise(box(4), 4))
    np.testing.assert_allclose(
        agent.q_values(np.float32([0.1, 0.2, 0.3, 1]))[:3], values(source, [0.1, 0.2, 0.3]), 1e-5
    )
    assert caplog.text.count("matched by position") == 2


@pytest.mark.parametrize("method", ["kickstart", "progressive", "actor-mimic", "nested", "ewc"])
def test_only_methods_that_replay_the_old_env_refuse_other_features(source, tmp_path, method):
    if method in ("kickstart", "progressive"):
        assert values(trained(tmp_path, lambda: box(4), 4, sources=source, method=method), [0] * 4).shape == (4,)
        return
    with pytest.raises(UsageError, match="other features"):
        trained(tmp_path, lambda: box(4), 4, sources=source, method=method)


@pytest.mark.parametrize("settings", [{}, {"feature_map": "2-5:0-3", "action_map": "2:1"}])
def test_a_study_plans_with_changed_spaces(tmp_path, settings):
    study = {"target": "Acrobot-v1", "sources": ["CartPole-v1"], "methods": ["auto", "finetune", "progressive"]}
    assert len(headstart.study(study | {"settings": settings}, tmp_path, seeds=1, dry_run=True).runs) == 5
