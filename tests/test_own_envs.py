"""Users' envs as they come: trees of observations, masks, joint actions, wrappers and encoders."""

import json
from functools import partial

import gymnasium as gym
import numpy as np
import own_envs
import pytest
import torch
from gymnasium import spaces
from own_envs import Bonus, Dials, Encoder, Errand, Signpost, Tempting
from probes import QUICK, TINY_MLP, Counter, Showing, assert_twins, rows, saved_state, weights
from typer.testing import CliRunner

import headstart
from headstart import UsageError
from headstart.cli.commands import app
from headstart.envs import references
from headstart.envs.actions import ActionSpace, random_actions
from headstart.envs.task import open_task
from headstart.methods.registry import BUILT_IN

ERRAND = "own_envs:Errand-v0"
SHORT = QUICK | {"steps": 120, "batch_size": 4, "num_envs": 2, "statistics_samples": 40, "eval_episodes": 1}
SMALL = SHORT | {"encoder": "conv:4:8:4,conv:4:4:2,dense:16", "frame_stack": 2, "eval_every": 60}
BRIEF_PRACTICE = {"practice_samples": 40, "practice_updates": 4}


def stop_at(step):
    return lambda event: event.step < step


def play(agent, steps=20):
    env = agent.make_env()
    observation, info = env.reset(seed=1)
    for _ in range(steps):
        action = agent.act(observation)
        yield observation, info, action
        observation, _, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            return


@pytest.fixture(scope="module")
def errand(tmp_path_factory):
    return headstart.train(ERRAND, tmp_path_factory.mktemp("errand"), **SMALL)


def test_each_part_is_read_as_what_it_is():
    formats = open_task(ERRAND).formats
    assert {name: (each.shape, each.categories) for name, each in formats.items()} == {
        "frame": ((40, 40, 3), 0),
        "picture2": ((5, 5, 2), 16),
        "vector": ((256 + 3 + 2,), 0),
    }


def test_every_part_reaches_the_values(errand):
    agent, env = headstart.load(errand), Errand()
    first, other = env.reset(seed=0)[0], env.reset(seed=1)[0] | {"mission": "close the box"}
    for key in first:
        assert not np.allclose(agent.q_values(first), agent.q_values(first | {key: other[key]}), atol=1e-7, rtol=0)


def test_replay_stores_each_frame_once(errand):
    frames = saved_state(errand)["training"]["loop"]["actors"][0]["replay"]["frames"]
    episodes = len(rows(errand)) + SMALL["num_envs"]
    assert frames.keys() == {"frame", "picture2", "vector", "action_mask"}
    assert all(ring.spans == [(0, 120 + episodes)] for ring in frames.values())


@pytest.mark.parametrize(
    ("space", "value", "categories"),
    [
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), 10, 16),
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), 200, 0),
        (spaces.Box(-1, 30, (6, 6), int), 3, 32),
        (spaces.Box(0, 1, (6, 6, 2), np.uint8), 1, 0),
        (spaces.Box(0, 9, (6, 6)), 3, 0),
        (spaces.Box(0, 255, (40, 40), np.uint8), 3, 0),
    ],
)
def test_which_grids_hold_categories(space, value, categories):
    assert open_task(partial(Showing, space, np.full(space.shape, value, space.dtype))).frames.categories == categories


def test_text_that_never_changes_is_left_out_with_one_line(tmp_path):
    pytest.importorskip("minigrid")
    arguments = ["train", "minigrid:MiniGrid-Empty-5x5-v0", "--out", str(tmp_path), "--steps", "100"]
    result = CliRunner().invoke(app, [*arguments, "--set", "statistics_samples=20", "--set", "eval_episodes=0"])
    assert (result.exit_code, result.output.count("observation['mission']")) == (0, 1)
    assert list(map(str, headstart.load(tmp_path).task.formats.values())) == [
        "grids of categories of 7x7x3",
        "vectors of 4",
    ]


def test_a_task_that_needs_a_picture_and_a_number_is_solved(tmp_path):
    headstart.train(Signpost, tmp_path, steps=6000, **QUICK)
    assert headstart.evaluate(tmp_path, episodes=5).mean == 10


@pytest.mark.parametrize("method", BUILT_IN)
def test_every_method_takes_a_tree_under_masks_and_resumes_exactly(tmp_path, errand, method):
    has_sources = method != "dqn" and "practice" not in method
    settings = SMALL | (BRIEF_PRACTICE if "practice" in method else {})
    train = partial(headstart.train, ERRAND, method=method, sources=[errand] * has_sources, seed=1, **settings)
    assert train(tmp_path / "broken", callback=stop_at(50)).status == "stopped"
    assert_twins(train(tmp_path / "broken"), train(tmp_path / "whole"))
    assert len(list(play(headstart.load(tmp_path / "whole")))) == 7


def test_a_student_keeps_to_the_masks(tmp_path, errand):
    headstart.distill([errand], tmp_path, steps=60, **QUICK)
    assert len(headstart.evaluate(tmp_path, episodes=3).scores) == 3


def test_a_tree_is_transferred_whole(tmp_path, errand):
    headstart.train(ERRAND, tmp_path, method="finetune", sources=errand, **SMALL | {"learning_rate": 0})
    observation = Errand().reset(seed=0)[0]
    np.testing.assert_allclose(*(headstart.load(each).q_values(observation) for each in (tmp_path, errand)), atol=1e-5)


def test_a_tree_is_inspected(tmp_path, errand):
    headstart.inspect(errand, out=tmp_path / "page.html")
    assert "conv1" in (tmp_path / "page.html").read_text()


def test_a_tree_is_exported_with_its_mask_and_actions(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    agent = headstart.load(headstart.train(ERRAND, tmp_path / "run", **SMALL | {"frame_stack": 1}))
    session = runtime.InferenceSession(headstart.export(agent, tmp_path / "agent.onnx"))
    for observation, info, action in play(agent):
        given = {
            "observation.camera": observation["camera"],
            "observation.grid": observation["grid"],
            "observation.mission": headstart.text_features(observation["mission"]),
            "observation.more.0": observation["more"][0],
            "observation.more.1": observation["more"][1],
            "action_mask": np.outer(*info["action_mask"]).ravel() > 0,
        }
        values, actions = session.run(None, {name: np.array([each]) for name, each in given.items()})
        np.testing.assert_allclose(values[0], agent.q_values(observation, info), atol=1e-4)
        assert actions[0].tolist() == action.tolist()


def test_the_bootstrap_target_keeps_to_the_mask(tmp_path):
    settings = TINY_MLP | {"gamma": 0.5, "n_step": 1, "epsilon_end": 1, "steps_per_update": 2, "target_sync_steps": 50}
    headstart.train(Tempting, tmp_path, steps=3000, **settings)
    # A legal action is worth v = 0.4 * 0.5 * v = 0. If the illegal one were bootstrapped from, these would be 4 and 20.
    np.testing.assert_allclose(headstart.load(tmp_path).q_values(0), [0, 0, 10], atol=0.7)


def test_acting_needs_the_mask(errand):
    agent, (observation, info) = headstart.load(errand), Errand().reset(seed=0)
    with pytest.raises(UsageError, match=r"agent.act\(observation, info\)"):
        agent.act(observation)
    for index, mask in enumerate(np.eye(6)):
        assert agent.act(observation, mask).tolist() == [index // 3, index % 3 - 1]
    assert info["action_mask"][1][agent.act(observation, info)[1] + 1]
    with pytest.raises(UsageError, match="allows no action"):
        agent.act(observation, np.zeros(6))


@pytest.mark.parametrize(("mask", "message"), [((0, 0, 0), "allows no action"), ((1, 1), "2 entries, where 3")])
def test_a_bad_mask_in_mid_episode_is_a_clear_error(tmp_path, mask, message):
    with pytest.raises(headstart.HeadstartError, match=message):
        headstart.train(partial(Tempting, second_mask=mask), tmp_path, steps=100, **TINY_MLP)


@pytest.mark.parametrize("workers", [False, True])
def test_taxi_never_takes_a_masked_action(tmp_path, workers):
    taxi = gym.spec(max(each for each in gym.registry if each.startswith("Taxi-v")))
    settings = TINY_MLP | {"eval_episodes": 1, "env_workers": workers}
    assert headstart.train(taxi.id, tmp_path, steps=1000, wrappers=[own_envs.Strict], **settings).steps == 1000


def test_random_actions_are_uniform_over_the_legal_ones():
    actions = random_actions(4, np.tile([1, 0, 1, 1], (3000, 1)), 3000, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(actions) / 3000, [1 / 3, 0, 1 / 3, 1 / 3], atol=0.03)


@pytest.mark.parametrize(
    "space", [spaces.MultiDiscrete([[2, 3]], start=[[-1, 5]], dtype=np.int8), spaces.MultiBinary((2, 2))], ids=str
)
def test_joint_actions_are_each_offered_once(space):
    joint = ActionSpace.of(space)
    offered = list(map(joint.action, range(joint.count)))
    assert all(map(space.contains, offered))
    assert len(set(map(str, offered))) == (6 if isinstance(space, spaces.MultiDiscrete) else 16)


@pytest.mark.parametrize("actions", [spaces.MultiDiscrete([3, 2]), spaces.MultiBinary(3)], ids=str)
def test_a_task_with_joint_actions_is_solved(tmp_path, actions):
    headstart.train(partial(Dials, actions), tmp_path, steps=2000, statistics_samples=50, **TINY_MLP)
    assert headstart.evaluate(tmp_path, episodes=30).mean == 1


def test_wrappers_apply_in_order_and_stay_with_the_run(tmp_path):
    wrappers = ["own_envs:Bonus(2)", "own_envs:Bonus(0, times=3)", "gymnasium.wrappers:TimeLimit(max_episode_steps=4)"]
    command = ["train", "CartPole-v1", "--out", str(tmp_path), "--set", "eval_episodes=0", "--steps"]
    assert CliRunner().invoke(app, [*command, "100", *(f"--wrapper={each}" for each in wrappers)]).exit_code == 0
    assert CliRunner().invoke(app, [*command, "200"]).exit_code == 0
    assert {row["score"] for row in rows(tmp_path)} == {4 * 9}
    assert headstart.evaluate(tmp_path, episodes=1).mean == 4 * 9
    assert headstart.evaluate(tmp_path, episodes=1, wrappers=wrappers[1:]).mean == 4 * 3
    with pytest.raises(UsageError, match="it had wrappers="):
        headstart.train("CartPole-v1", tmp_path, wrappers=wrappers[1:], steps=300)


def test_a_wrapper_may_be_given_as_a_class_or_a_partial():
    task = open_task(Counter, wrappers=[Bonus, partial(Bonus, times=2)])
    assert task.wrappers == ("own_envs:Bonus", "own_envs:Bonus(times=2)")
    env = task.make_env()
    env.reset()
    assert env.step(0)[1] == 5


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        ("Bonus", "Write module:Name"),
        ("own_envs:Bonus(print(1))", "plain values"),
        ("own_envs:Bonsu", "has no Bonsu"),
        ("own_envs:Bonus(size=1)", "failed with TypeError"),
        ("no_such_module:Bonus", "No module 'no_such_module'"),
        (lambda env: env, "no name to be stored by"),
    ],
)
def test_a_bad_wrapper_is_refused(tmp_path, wrapper, message):
    with pytest.raises(UsageError, match=message):
        headstart.train("CartPole-v1", tmp_path / "run", wrappers=[wrapper])
    assert not (tmp_path / "run").exists()


def test_a_stored_wrapper_cannot_be_any_function(tmp_path):
    headstart.train("CartPole-v1", tmp_path, wrappers=[Bonus], steps=100, **TINY_MLP)
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace("own_envs:Bonus", "builtins:print"))
    with pytest.raises(UsageError, match="not a Wrapper class"):
        headstart.train("CartPole-v1", tmp_path, steps=200)


@pytest.mark.parametrize(
    ("env", "encoder"), [("CartPole-v1", "own_envs:Encoder(width=8)"), ("own_envs:Signpost-v0", own_envs.TreeEncoder)]
)
def test_the_users_encoder_learns_resumes_transfers_and_is_inspected(tmp_path, monkeypatch, env, encoder):
    train = partial(headstart.train, env, **SHORT | {"eval_every": 60})
    generator = torch.get_rng_state()
    train(tmp_path / "broken", encoder=encoder, callback=stop_at(50))
    early = weights(tmp_path / "broken")
    monkeypatch.setattr(references, "KNOWN", {})  # as in a new process
    assert_twins(train(tmp_path / "broken"), source := train(tmp_path / "whole", encoder=encoder))
    assert torch.equal(generator, torch.get_rng_state())
    own = [name for name in early if ".module." in name]
    assert own
    assert all((early[name] != weights(source)[name]).any() for name in own)

    tuned = train(tmp_path / "tuned", method="finetune", sources=source, learning_rate=0)
    assert all((weights(tuned)[name] == weights(source)[name]).all() for name in own)
    for method in ("progressive", "actor-mimic"):
        assert train(tmp_path / method, method=method, sources=source).steps == 120
    assert train(tmp_path / "practice", method="practice", encoder=encoder, **BRIEF_PRACTICE).practice_error > 0
    headstart.inspect(source, out=tmp_path / "page.html")
    assert "own_envs:" in (tmp_path / "page.html").read_text()


def test_the_users_encoder_follows_the_seed_and_is_exported(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    runs = [
        headstart.train("CartPole-v1", tmp_path / str(seed), encoder=Encoder, seed=seed, learning_rate=0, **SHORT)
        for seed in (0, 1)
    ]
    name = next(name for name in weights(runs[0]) if ".module." in name)
    assert (weights(runs[0])[name] != weights(runs[1])[name]).all()
    assert json.loads((runs[0].out / "config.json").read_text())["settings"]["encoder"] == "own_envs:Encoder"
    session = runtime.InferenceSession(headstart.export(runs[0], tmp_path / "agent.onnx"))
    observation = np.float32([0.1, 0.2, 0, -0.3])
    values = session.run(None, {"observation": observation[None]})[0][0]
    np.testing.assert_allclose(values, headstart.load(runs[0]).q_values(observation), atol=1e-5)


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        ("own_envs:Unflattened", r"gives \[2, 1, 4\]"),
        ("own_envs:TreeEncoder", r"a batch of \[4\] to \[batch, features"),
    ],
)
def test_an_encoder_that_does_not_fit_is_refused(tmp_path, encoder, message):
    with pytest.raises(UsageError, match=message):
        headstart.train("CartPole-v1", tmp_path / "run", encoder=encoder)


def test_a_package_that_registers_its_ids_as_a_plugin(tmp_path, monkeypatch):
    (tmp_path / "plugged.py").write_text(
        "import gymnasium\ndef register(): gymnasium.register('Plugged-v0', 'own_envs:Dials')"
    )
    (metadata := tmp_path / "plugged-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: plugged\nVersion: 1")
    (metadata / "entry_points.txt").write_text("[gymnasium.envs]\nPlugged = plugged:register")
    monkeypatch.syspath_prepend(tmp_path)
    assert len(open_task("plugged:Plugged-v0").actions) == 24


class Told(gym.Env):
    def __init__(self, keys, missions):
        parts = {
            "grid": spaces.Box(0, 5, (4, 4), np.uint8),
            "told": spaces.Text(9),
            "where": spaces.Box(0, 1, (2,)),
        }
        self.observation_space = spaces.Dict({key: parts[key] for key in (*keys, "told")})
        self.action_space, self.missions = spaces.Discrete(3), missions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return dict(self.observation_space.sample(), told=str(self.np_random.choice(self.missions))), {}

    def step(self, action):
        return self.reset()[0], float(action), True, False, {}


@pytest.mark.parametrize("keys", [("grid", "where"), ("grid",), ("where",)], ids=str)
@pytest.mark.parametrize("source_reads_text", [False, True])
def test_transfer_between_a_task_whose_text_varies_and_one_whose_does_not(tmp_path, keys, source_reads_text):
    envs = [partial(Told, keys, missions) for missions in (["go"], ["left", "right"])]
    first, second = envs[::-1] if source_reads_text else envs
    settings = SHORT | {"frame_stack": 2, "steps": 60}
    source = headstart.train(first, tmp_path / "source", **settings)
    copy = headstart.train(second, tmp_path / "copy", method="finetune", sources=source, learning_rate=0, **settings)
    observation = second().reset(seed=0)[0]
    expected = headstart.load(source).q_values(observation)
    for agent in (headstart.load(copy), headstart.load(source, second)):
        np.testing.assert_allclose(agent.q_values(observation), expected, atol=1e-5)
    settings |= {"keep_skill": False}  # or so short a run may end as its source
    for method in ("finetune", "progressive", "nested"):
        agent = headstart.load(headstart.train(second, tmp_path / method, method=method, sources=source, **settings))
        left, right = (agent.q_values(observation | {"told": told}) for told in ("left", "right"))
        assert (left != right).any()
