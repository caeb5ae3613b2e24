"""An agent is one function of its observation, wherever it is used."""

from functools import partial

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from probes import TINY_CNN, TINY_MLP, Showing, saved_state

import headstart
from headstart import EnvError, UsageError, storage
from headstart.networks.agent import Agent
from headstart.networks.transfer import for_task

BRIEF = TINY_MLP | {"steps": 200}


class Dials(gym.Env):
    """Two numbers under the keys `order`, drawn from `low` up."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, low=0, order="ab"):
        parts = {"a": gym.spaces.Box(0, 100, (1,)), "b": gym.spaces.Box(0, 100, (2,)), "c": gym.spaces.Box(0, 9, (2,))}
        self.low, self.observation_space = low, gym.spaces.Dict([(key, parts[key]) for key in order])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        seen = {key: self.np_random.uniform(self.low, 100, part.shape) for key, part in self.observation_space.items()}
        return seen, 3.0 * action, self.np_random.random() < 0.2, False, {}


SEEN = {"a": np.float32([70]), "b": np.float32([10, 95])}
OTHERS = [partial(Dials, low=60), partial(Dials, order="ba")]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return headstart.train(Dials, tmp_path_factory.mktemp("source"), frame_stack=2, **BRIEF)


def assert_same(ours, theirs, observation=SEEN, atol=1e-5):
    np.testing.assert_allclose(ours, headstart.load(theirs).q_values(observation), atol=atol)


@pytest.mark.parametrize("env", OTHERS)
def test_a_loaded_exported_or_finetuned_agent_is_its_source(tmp_path, source, env):
    assert_same(headstart.load(source, env).q_values(SEEN), source)
    tuned = headstart.train(env, tmp_path / "a", method="finetune", sources=source, learning_rate=0, **BRIEF)
    assert_same(headstart.load(tuned).q_values(SEEN), source)
    assert not [note for note in tuned.notes if "features" in note or "normalised" in note]


def test_an_export_for_another_env_is_the_same_function(tmp_path, source):
    model = onnxruntime.InferenceSession(str(headstart.export(source, tmp_path / "a.onnx", env=OTHERS[0]).file))
    assert_same(model.run(None, {f"observation.{k}": np.array([[v, v]]) for k, v in SEEN.items()})[0][0], source)


@pytest.mark.parametrize("env", OTHERS)
def test_a_frozen_column_and_a_teacher_are_their_source(tmp_path, source, env):
    agent = headstart.load(headstart.train(env, tmp_path / "a", method="progressive", sources=source, **BRIEF))
    trace, _ = agent.network.activations({"frame": torch.from_numpy(agent.stack_with(SEEN)["frame"])[None]})
    assert_same((trace.before["head"][0] * agent.network.columns[0].value_scale).numpy(), source)

    taught = headstart.train(env, tmp_path / "b", method="kickstart", sources=source, **BRIEF)
    teacher = Agent(for_task(headstart.load(source).network, agent.task), agent.origin)
    teacher.network.load_state_dict({k: torch.tensor(v) for k, v in saved_state(taught)["teacher"].items()})
    assert_same(teacher.q_values(SEEN), source)


def test_a_student_is_one_function_over_its_tasks(tmp_path, source):
    others = [headstart.train(env, tmp_path / str(i), **BRIEF) for i, env in enumerate(OTHERS)]
    student = headstart.distill([source, *others], tmp_path / "student", **BRIEF)
    for env in OTHERS:
        assert_same(headstart.load(student, env).q_values(SEEN), student)


def test_a_grid_is_read_the_same_under_wider_bounds(tmp_path):
    grid = np.arange(16, dtype=np.uint8).reshape(4, 4) % 4
    narrow, wide = (partial(Showing, gym.spaces.Box(0, high, (4, 4), np.uint8), grid) for high in (3, 15))
    run = headstart.train(narrow, tmp_path, **BRIEF)
    assert_same(headstart.load(run, wide).q_values(grid.T), run, grid.T)


def test_only_a_transfer_to_another_scene_is_refitted_and_that_is_reported(tmp_path):
    given = TINY_CNN | {"steps": 40, "statistics_samples": 40}
    maze = headstart.train("headstart/Maze8-v0", tmp_path / "source", **given)
    picture = gym.make("headstart/Maze8-v0").reset()[0]
    assert_same(headstart.load(maze, "headstart/Maze8Colours-v0").q_values(picture), maze, picture)
    given |= {"method": "finetune", "sources": maze, "learning_rate": 0}
    near, far = (headstart.train(f"headstart/Maze8{name}-v0", tmp_path / name, **given) for name in ("Goal", "Colours"))
    assert_same(headstart.load(near).q_values(picture), maze, picture)
    assert (near.notes, "another scene" in far.notes[0]) == ([], True)
    assert not np.allclose(*(headstart.load(run).q_values(picture) for run in (maze, far)))


class Strays(Showing):
    """Its fifth step shows `stray`."""

    def __init__(self, space, usual, stray):
        super().__init__(space, usual)
        self.stray, self.steps = stray, 0

    def step(self, action):
        self.steps += 1
        return self.stray if self.steps == 5 else self.observation, 0.0, False, self.steps % 9 == 0, {}


@pytest.mark.parametrize(
    ("space", "usual", "stray", "message"),
    [
        (gym.spaces.Discrete(5), 0, -1, r"is -1, which its space, Discrete\(5\), excludes"),
        (gym.spaces.Discrete(5, start=1), 1, 0, r"is 0, .*Discrete\(5, start=1\)"),
        (gym.spaces.Discrete(5), 0, 1.5, "is 1.5"),
        (gym.spaces.MultiDiscrete([2, 3]), [0, 0], [2, 0], r"is \[2, 0\], .*MultiDiscrete\(\[2, 3\]\)"),
        (gym.spaces.Dict(cell=gym.spaces.Discrete(3)), {"cell": 0}, {"cell": 3}, r"observation\['cell'\] is 3"),
        (gym.spaces.Dict(cell=gym.spaces.Discrete(3)), {"cell": 0}, {"room": 0}, r"observation\['cell'\], which"),
        (gym.spaces.Box(0, 200, (4, 4), int), np.zeros((4, 4), int), np.full((4, 4), 201), "201.*0 to 200"),
        (gym.spaces.Box(0, 255, (36, 36)), np.zeros((36, 36)), np.full((36, 36), 0.4), "lie in 0..1"),
    ],
)
def test_a_value_that_would_be_read_as_another_is_an_error_at_any_step(tmp_path, space, usual, stray, message):
    with pytest.raises((EnvError, UsageError), match=message):
        headstart.train(partial(Strays, space, usual, stray), tmp_path, **BRIEF)


def test_an_agent_file_holds_no_path(tmp_path, source):
    run = headstart.train(Dials, tmp_path, method="finetune", sources=source, **BRIEF)
    assert str(tmp_path.parent).encode() not in (run.out / "agent.safetensors").read_bytes()
    assert list(headstart.load(run).origin.transfer.actions) == ["source-1"]


def test_a_source_of_the_wrong_type_is_refused(tmp_path):
    with pytest.raises(UsageError, match="not a int"):
        headstart.train(Dials, tmp_path, method="finetune", sources=7)


@pytest.mark.parametrize(
    ("env", "given", "message"),
    [
        ("CartPole-v1", {"encoder": "dense:99999,dense:99999"}, "weights, and the limit is 400,000,000"),
        ("CartPole-v1", {"encoder": ["dense:1"] * 101}, "101 layers, and the limit is 100"),
        ("headstart/Maze8-v0", {"encoder": "conv:99999:1:1,conv:1:40:1,dense:1"}, "numbers of one input"),
        (partial(Showing, gym.spaces.Discrete(10**9)), {}, "1,000,000,000 numbers.*limit is 10,000,000"),
    ],
)
def test_a_huge_network_or_observation_is_refused(tmp_path, env, given, message):
    with pytest.raises(UsageError, match=message):
        headstart.train(env, tmp_path, **given)


def test_too_many_columns_are_refused(tmp_path, source, monkeypatch):
    monkeypatch.setattr("headstart.networks.transfer.MOST_COLUMNS", 1)
    with pytest.raises(UsageError, match="2 columns, and the limit is 1"):
        headstart.train(Dials, tmp_path, method="progressive", sources=source)


def test_a_small_file_that_claims_a_large_network_is_refused(tmp_path, source):
    arrays, document = storage.read_arrays(source.out / "agent.safetensors", "agent")
    for layer in document["columns"][0]["layers"]:
        layer["width"] = 99_999
    storage.write_arrays(tmp_path / "agent.safetensors", "agent", arrays, document)
    with pytest.raises(UsageError, match=r"describes 10,000,\d+,\d+ weights"):
        headstart.load(tmp_path)
