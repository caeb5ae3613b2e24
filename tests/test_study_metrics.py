"""The study keys `metric` and `wrappers`."""

import shutil
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from probes import TINY_MLP

import headstart
from headstart.training.folder import read_config, read_summary

SETTINGS = TINY_MLP | {"eval_episodes": 2, "eval_every": 100, "warmup_steps": 20, "test_episodes": 2}


class Bribe(gym.Env):
    """One action pays, and the other succeeds. So the score and the metric go opposite ways."""

    observation_space = gym.spaces.Box(-1, 1, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), {}

    def step(self, action):
        info = {"is_success": action == 0, "paid": action, "name": "text"}
        return np.zeros(1, np.float32), 5.0 * action, True, False, info


class Times(gym.RewardWrapper):
    def __init__(self, env, factor):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


gym.register("Bribe-v0", Bribe)
STUDY = {"target": "Bribe-v0", "seeds": 1, "steps": 400, "settings": SETTINGS}


def test_a_metric_takes_the_place_of_the_score_and_changing_it_retrains_nothing(tmp_path):
    early = {"env": "Bribe-v0", "name": "early", "metric": "paid", "settings": {"stop_score": 5}}
    wrapped = {"env": "Bribe-v0", "wrappers": [partial(Times, factor=-1)]}
    study = STUDY | {"target": ["Bribe-v0", wrapped, early]}
    plain = [
        read_summary(tmp_path / run["folder"]) for run in headstart.study(study, tmp_path, jobs=1, report=False).runs
    ]
    assert [each.score for each in plain] == [5, 0, 5]
    agents = {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/*/agent.safetensors")}

    result = headstart.study(study, tmp_path, metric="is_success", threshold=0.9)
    judged = result.as_dict()["targets"]
    assert [each["metric"] for each in judged] == ["is_success", "is_success", "paid"]
    methods = [each["methods"][0] for each in judged]
    assert [each["final_score"]["value"] for each in methods] == [each["test_score"] for each in methods] == [0, 1, 1]
    assert [bool(each["seeds"][0]["to_threshold"]) for each in methods] == [False, True, True]
    assert judged[0]["random_score"] == pytest.approx(1 - plain[0].random_scores[0] / 5)
    assert "Final is_success" in result.text
    assert "is_success against steps" in Path(result.report.page).read_text()
    assert agents == {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/*/agent.safetensors")}


def test_forgetting_is_in_the_metric_too(tmp_path):
    """The first task teaches the agent to succeed, and the second to take the money."""
    chain = [{"env": "Bribe-v0", "wrappers": partial(Times, factor=-1)}, "Bribe-v0"]
    study = STUDY | {"target": [], "chain": chain, "methods": ["finetune"], "steps": 800}
    headstart.study(study, tmp_path, metric="paid", jobs=1, report=False)  # its scores must not be kept
    links = headstart.study(study, tmp_path, metric="is_success").as_dict()["chain"]
    assert [link["forgetting"]["value"] for link in links if link["label"] == "finetune"] == [1, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"metric": "is_sucess"}, "Bribe-v0: Unknown metric 'is_sucess'. Did you mean 'is_success'"),
        ({"metric": "name"}, "must be a number or a bool"),
        ({"metric": "is_success", "target": "CartPole-v1"}, "none of 50 random episodes"),
        ({"metric": "paid", "variants": {"blind": {"method": "dqn", "settings": {"eval_episodes": 0}}}}, "cannot be 0"),
        ({"wrappers": "gymnasium.wrappers:TimeLimt"}, "has no TimeLimt"),
        ({"target": Bribe}, "gymnasium.register"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, change, message):
    with pytest.raises(headstart.UsageError, match=message):
        headstart.study(STUDY | change, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_wrappers_in_a_file_reach_every_run_and_are_part_of_the_task(tmp_path):
    def run(limit, **options):
        (file := tmp_path / "study.toml").write_text(
            f'target = "CartPole-v1"\nwrappers = ["gymnasium.wrappers:TimeLimit(max_episode_steps={limit})"]\n'
            'sources = ["CartPole-v1"]\nmethods = ["finetune"]\nseeds = 1\n'
        )
        return headstart.study(file, tmp_path / "out", steps=50, jobs=1, report=False, **options)

    first = run(3)
    assert not first.errors
    folders = list(tmp_path.glob("out/runs/*"))
    assert [read_config(each).tasks[0].time_limit for each in folders] == [3, 3, 3]
    assert {length for each in folders for length in headstart.evaluate(each, episodes=2).lengths} == {3}
    same, other = ({each["folder"] for each in run(limit, dry_run=True).runs} for limit in (" 3", 4))
    assert same == {each["folder"] for each in first.runs}
    assert not other & same


def test_runs_that_never_logged_their_info_are_not_read_as_zeros(tmp_path):
    stored = shutil.copytree(Path(__file__).parent / "fixtures/v1/study", tmp_path / "study")
    manifest = stored / "study.json"
    manifest.write_text(manifest.read_text().replace('"role": "target"', '"role": "target", "metric": "is_success"'))
    assert "did not log the env's info" in " ".join(headstart.report(stored).text.split())
