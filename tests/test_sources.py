"""Sources that Headstart did not make: functions, objects, ONNX models and Stable-Baselines3's zips."""

import json
import re

import gymnasium as gym
import numpy as np
import pytest
import torch
from probes import TINY_MLP, Corridor, Showing, assert_twins, rows, saved_state, weights
from typer.testing import CliRunner

import headstart
from headstart import UsageError
from headstart.cli.commands import app

CORRIDOR, WAY = "probes:Corridor-v0", Corridor(8).way
ON_CORRIDOR = TINY_MLP | {"env_args": {"length": 8}, "steps": 600, "n_step": 5}  # with no chance in it, that is quicker


def knows(cell):
    return WAY[cell]


def knows_half(cell):
    return WAY[cell] if cell < 4 else WAY[cell] ^ 1


def misleads(cell):
    return WAY[cell] ^ 1


def balances(observation):
    return int(observation[2] + observation[3] > 0)


class Predicts:
    def predict(self, observation, deterministic=False):
        return np.array(knows(observation) if deterministic else 0), None


class LikeScikitLearn:
    n_features_in_ = 1

    def predict(self, table):
        return WAY[table[:, 0]]


def score(source):
    return headstart.evaluate(source, CORRIDOR, env_args={"length": 8}, episodes=2).mean


@pytest.mark.parametrize(
    "source",
    [
        knows,
        "test_sources:knows",
        Predicts(),
        LikeScikitLearn(),
        lambda cell: np.eye(4)[WAY[cell]] - 9,
        lambda cell: torch.eye(4, requires_grad=True)[WAY[cell]][None],
        lambda cell: float(WAY[cell]),
    ],
)
def test_actions_and_scores_are_taken_as_people_give_them(source):
    assert score(source) == 8


def test_a_function_gets_the_envs_own_observation_and_plays_only_legal_actions():
    def right_or_down(observation):
        assert set(observation) == {"image", "direction", "mission"}
        return 1 if observation["image"][3, 5, 0] == 2 else 2  # turn at a wall

    assert headstart.evaluate(right_or_down, "minigrid:MiniGrid-Empty-5x5-v0", episodes=1).mean > 0.9
    assert headstart.evaluate(lambda state: [0, 0, 0, 0, 0, 1], "Taxi-v4", episodes=2).mean == -200  # no fine of 10


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda cell: 4, "gave 4, which is neither an action"),
        (lambda cell: 0.5, "gave 0.5"),
        (lambda cell: None, "gave None"),
        (lambda cell: [0, 1, 2], "gave"),
        (lambda env, cell: 0, "failed on an observation.*missing 1 required"),
        ("test_sources:nothing", "has no nothing"),
        ("test_sources:Predicts", "neither a function nor an object"),
        ("missing.onnx", "Cannot read"),
    ],
)
def test_a_source_that_cannot_play_is_refused_before_anything_is_written(tmp_path, source, message):
    with pytest.raises(UsageError, match=message):
        headstart.train(CORRIDOR, tmp_path / "run", sources=source, **ON_CORRIDOR)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("module", ["code", "time"])
def test_a_file_that_an_installed_module_hides_is_named_as_the_cause(tmp_path, monkeypatch, module):
    monkeypatch.chdir(tmp_path)
    (tmp_path / f"{module}.py").write_text("def act(cell): return 0")
    with pytest.raises(UsageError, match=rf"has no act\. Your {module}\.py is hidden"):
        headstart.train(CORRIDOR, tmp_path / "run", sources=f"{module}:act", **ON_CORRIDOR)


def test_auto_is_the_default_and_learns_from_the_best_source(tmp_path):
    taught = headstart.train(CORRIDOR, tmp_path / "taught", sources=[misleads, knows], **ON_CORRIDOR)
    alone = headstart.train(CORRIDOR, tmp_path / "alone", **ON_CORRIDOR | {"steps": 200})
    early = headstart.train(CORRIDOR, tmp_path / "early", sources=knows, **ON_CORRIDOR | {"steps": 200})
    assert (taught.method, score(taught), score(early)) == ("auto", 8, 8)
    assert score(alone) < 8
    assert taught.notes[1].startswith("test_sources:knows teaches")


def test_a_misleading_source_is_dropped(tmp_path):
    run = headstart.train(CORRIDOR, tmp_path, sources=misleads, **ON_CORRIDOR | {"steps": 4000, "epsilon_end": 0.3})
    assert "goes on as dqn" in run.notes[1]
    assert score(run) >= 6


def test_nothing_of_a_dropped_source_stays_in_the_weights(tmp_path):
    given = ON_CORRIDOR | {"warmup_steps": 0, "sources": misleads}
    trial = int(re.search(r"trial of (\d+) steps", headstart.train(CORRIDOR, tmp_path / "a", **given).notes[0])[1])
    before, after = (headstart.train(CORRIDOR, tmp_path / str(n), **given | {"steps": n}) for n in (trial - 1, trial))
    untrained = headstart.train(CORRIDOR, tmp_path / "b", **given | {"learning_rate": 0})
    head = "columns.0.layers.head.weight"
    assert np.array_equal(weights(after)[head], weights(untrained)[head])
    assert not np.array_equal(saved_state(before)["training"]["network"][head], weights(untrained)[head])


def test_a_dropped_source_does_not_set_the_reward_unit(tmp_path):
    class Fined(gym.Wrapper):  # action 0 always costs 50; the others cost 1
        def step(self, action):
            observation, _, *rest = self.env.step(action)
            return observation, -1.0 if action else -50.0, *rest

    def env():
        return Fined(Showing(gym.spaces.Discrete(1), actions=gym.spaces.Discrete(4)))

    given = TINY_MLP | {"num_envs": 64, "steps": 400, "warmup_steps": 32}
    run = headstart.train(env, tmp_path, sources=lambda observation: 0, **given)
    assert headstart.load(run).network.top.value_scale == 1


def test_the_student_passes_a_mediocre_teacher(tmp_path):
    run = headstart.train(CORRIDOR, tmp_path, sources=knows_half, **ON_CORRIDOR | {"steps": 4000, "epsilon_end": 0.3})
    assert "teaches" in run.notes[1]
    assert score(run) > score(knows_half) == 4


@pytest.mark.parametrize("source", [balances, lambda observation: 0])
def test_auto_resumes_exactly_within_its_trial_and_after_it(tmp_path, source):
    straight = headstart.train("CartPole-v1", tmp_path / "straight", sources=source, steps=2500, **TINY_MLP)
    settings = headstart.load(straight).origin.settings | {"threads": 1, "device": "cpu"}
    for steps in (303, 1001, 2500):
        split = headstart.train("CartPole-v1", tmp_path / "split", sources=source, settings=settings | {"steps": steps})
    assert_twins(straight, split)
    assert split.notes == straight.notes != []


def test_code_is_never_taken_from_a_stored_run_and_must_stay_the_same(tmp_path):
    headstart.train(CORRIDOR, tmp_path, sources="test_sources:knows", **ON_CORRIDOR | {"steps": 100})
    with pytest.raises(UsageError, match=r"not stored\. Give it again"):
        headstart.train(CORRIDOR, tmp_path, steps=200)
    with pytest.raises(UsageError, match="differs from the one"):
        headstart.train(CORRIDOR, tmp_path, sources=misleads, steps=200)
    assert headstart.train(CORRIDOR, tmp_path, sources=knows, steps=200).resumed_from == 100


def test_an_agent_and_its_export_play_alike_and_both_teach(tmp_path):
    pytest.importorskip("onnxruntime")
    agent = headstart.train(CORRIDOR, tmp_path / "agent", sources=knows, **ON_CORRIDOR)
    model = headstart.export(agent, tmp_path / "model.onnx")
    assert score(model) == 8
    for name, source in (("a", agent), ("b", model)):
        assert score(headstart.train(CORRIDOR, tmp_path / name, sources=source, **ON_CORRIDOR | {"steps": 200})) == 8


@pytest.mark.parametrize("algorithm", ["PPO", "A2C", "QRDQN"])
@pytest.mark.parametrize(("env", "policy"), [("Acrobot-v1", "MlpPolicy"), ("headstart/Maze8-v0", "CnnPolicy")])
def test_a_zip_gives_the_models_own_outputs(tmp_path, algorithm, env, policy):
    library = pytest.importorskip("sb3_contrib" if algorithm == "QRDQN" else "stable_baselines3")
    more = {"buffer_size": 2, "policy_kwargs": {"n_quantiles": 7}} if algorithm == "QRDQN" else {}
    model = getattr(library, algorithm)(policy, env, seed=0, device="cpu", **more)
    model.save(tmp_path / "model.zip")
    agent = headstart.load(headstart.import_sb3(tmp_path / "model.zip", env, tmp_path / "agent"))
    observation, _ = gym.make(env).reset(seed=0)
    tensor, ours = model.policy.obs_to_tensor(observation)[0], torch.tensor(agent.q_values(observation))
    with torch.no_grad():
        if algorithm == "QRDQN":
            theirs = model.quantile_net(tensor).mean(1)
        else:
            theirs, ours = model.policy.get_distribution(tensor).distribution.logits, ours.log_softmax(0)
    np.testing.assert_allclose(ours, theirs[0], atol=1e-6)


def test_a_zip_needs_no_import_and_one_under_vecnormalize_says_what_to_do(tmp_path):
    sb3 = pytest.importorskip("stable_baselines3")
    model = sb3.PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu")
    model.save(zip_file := tmp_path / "model.zip")
    as_zip, as_object = (headstart.evaluate(each, "CartPole-v1", episodes=5).scores for each in (zip_file, model))
    assert as_zip == as_object
    headstart.train("CartPole-v1", tmp_path / "run", sources=zip_file, steps=100, **TINY_MLP)

    envs = sb3.common.vec_env.VecNormalize(sb3.common.env_util.make_vec_env("CartPole-v1"))
    sb3.PPO("MlpPolicy", envs, n_steps=64, device="cpu").learn(64).save(zip_file)
    with pytest.raises(UsageError, match=r"VecNormalize.*normalize_obs"):
        headstart.evaluate(zip_file, "CartPole-v1")
    zip_file.unlink()
    assert headstart.train("CartPole-v1", tmp_path / "run", steps=200).resumed_from == 100


def test_the_command_and_a_study_take_a_function(tmp_path):
    command = ["evaluate", "test_sources:balances", "--env", "CartPole-v1", "--episodes", "2", "--json"]
    assert json.loads(CliRunner().invoke(app, command).stdout)["mean"] > 100
    study = {"target": CORRIDOR, "env_args": {"length": 8}, "methods": ["auto"], "sources": ["test_sources:knows"]}
    study |= {"seeds": 1, "steps": 200, "settings": TINY_MLP | {"eval_episodes": 1, "n_step": 5}}
    headstart.study(study, tmp_path)
    (run,) = tmp_path.glob("runs/*auto*")
    assert rows(run, "evaluations.csv")[-1]["score"] == 8
