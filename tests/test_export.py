"""ONNX Runtime against `agent.act`."""

import json
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from typer.testing import CliRunner

import headstart
from headstart import UsageError
from headstart.cli.commands import app
from headstart.envs.task import open_task
from headstart.networks.agent import Agent, Origin
from headstart.networks.spec import column_spec
from headstart.networks.transfer import fresh_network, frozen_columns
from headstart.settings.schema import Settings

pytest.importorskip("onnxscript")
onnxruntime = pytest.importorskip("onnxruntime")

MAZE, LARGE_MAZE = "headstart/Maze8-v0", "headstart/Maze16-v0"
CNN = "conv:4:8:4,conv:4:4:2,dense:16"


class Noise(gym.Env):
    def __init__(self, space):
        self.observation_space, self.action_space = space, spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(0)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


def network_for(env, encoder="dense:16", beside=None, changes=None, **settings):
    spec = column_spec(open_task(env), Settings(encoder=encoder, **settings)).model_copy(update=changes)
    frozen = frozen_columns([beside]) if beside else []
    if beside:
        spec = spec.model_copy(update={"laterals": settings["laterals"], "reads": tuple(range(len(frozen)))})
    network = fresh_network(spec, len(frozen), frozen)
    for statistics in (*network.top.statistics, *network.normalisers):
        statistics.mean.uniform_(0, 100 if statistics.frames.is_picture else 1, generator=torch.Generator())
        statistics.gain.fill_(0.02 if statistics.frames.is_picture else 3)
    return network


def student():
    tasks = (open_task("ALE/Pong-v5"), open_task("ALE/Breakout-v5"))
    changes = {"tasks": tasks, "actions": tasks[0].actions[::-1], "outputs": "logits"}
    return network_for("ALE/Pong-v5", CNN, changes=changes, frame_stack=4)


def noise(space, *arguments, **settings):
    return lambda: network_for(partial(Noise, space), *arguments, **settings)


def agent_of(network):
    return Agent(network, Origin(method="dqn", max_episode_steps=50))


def assert_same_play(agent, file):
    """One batch of observations, and then a batch of one."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, env = onnxruntime.InferenceSession(file, options), agent.make_env()
    depth = 1 if agent.task.kind == "atari" else agent.network.stack  # its env stacks by itself
    history, batch, q_values, actions = [env.reset(seed=0)[0]] * depth, [], [], []
    env.action_space.seed(0)
    for _ in range(8):
        q_values.append(agent.q_values(history[-1]))
        actions.append(agent.act(history[-1]))
        batch.append(history[-depth:])
        history.append(env.step(env.action_space.sample())[0])
    feed = {}
    for each in session.get_inputs():
        stacks = np.array([[part_named(each.name, observation) for observation in stack] for stack in batch])
        dtype = {"tensor(float)": np.float32, "tensor(uint8)": np.uint8, "tensor(int64)": np.int64}[each.type]
        feed[each.name] = (stacks if depth > 1 else stacks[:, 0]).astype(dtype)
    for size in (8, 1):
        their_values, their_actions = session.run(["q_values", "action"], {k: v[:size] for k, v in feed.items()})
        np.testing.assert_allclose(their_values, q_values[:size], atol=1e-4, rtol=0)
        assert their_actions.tolist() == actions[:size]
    assert np.ptp(q_values, axis=0).max() > 1e-3  # so the observations mattered
    return session


def part_named(name, observation):
    for key in name.split(".")[1:]:
        observation = observation[int(key) if key.isdigit() else key]
    return observation


PARTS = spaces.Dict(
    place=spaces.Discrete(4, start=2),
    more=spaces.Tuple([spaces.Box(-1, 1, (2, 2)), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]),
)
NETWORKS = {
    "dueling, on stacked vectors": lambda: network_for("CartPole-v1", dueling=True, frame_stack=3),
    "parts": noise(PARTS, layer_norm=False, scaling="none", changes={"activation": "gelu"}),
    "grid, channels first": noise(spaces.Box(0, 7, (2, 6, 6), np.int64), "small", scaling="unit"),
    "shrunk image": noise(spaces.Box(0, 255, (130, 200, 3), np.uint8), CNN, frame_stack=2),
    "stack of floats": noise(spaces.Box(-1, 1, (2, 40, 44, 3)), CNN),
    "adapters": lambda: network_for(MAZE, CNN, network_for(MAZE, CNN, frame_stack=2), laterals="adapter"),
    "frozen laterals, resized": lambda: network_for(LARGE_MAZE, CNN, network_for(MAZE, CNN), laterals="frozen"),
    "nested": lambda: network_for("ALE/Tennis-v5", CNN, student(), laterals="adapter", frame_stack=4),
}


@pytest.mark.parametrize("kind", NETWORKS)
def test_onnx_runtime_picks_the_same_actions(tmp_path, kind):
    agent = agent_of(NETWORKS[kind]())
    assert_same_play(agent, headstart.export(agent, tmp_path / "agent.onnx").file)


def test_a_student_is_exported_for_one_task(tmp_path):
    agent_of(student()).save(str(tmp_path / "agent.safetensors"))
    command = ["export", str(tmp_path), str(tmp_path / "agent.onnx"), "--json"]
    assert "Choose with --env" in CliRunner().invoke(app, command).stderr
    result = json.loads(CliRunner().invoke(app, [*command, "--env", "ALE/Breakout-v5"]).stdout)
    assert result["inputs"] == {"observation": {"dtype": "uint8", "shape": ["batch", 4, 84, 84]}}
    session = assert_same_play(headstart.load(tmp_path, "ALE/Breakout-v5"), result["file"])
    assert json.loads(session.get_modelmeta().custom_metadata_map["action_names"]) == ["NOOP", "FIRE", "RIGHT", "LEFT"]


def test_only_our_own_file_is_replaced(tmp_path):
    sb3 = pytest.importorskip("stable_baselines3")
    sb3.DQN("MlpPolicy", "FrozenLake-v1", buffer_size=2, seed=0, device="cpu").save(tmp_path / "model.zip")
    imported, file = (
        headstart.import_sb3(tmp_path / "model.zip", "FrozenLake-v1", tmp_path / "out"),
        tmp_path / "a.onnx",
    )
    file.write_text("mine")
    with pytest.raises(UsageError, match="did not write it"):
        headstart.export(imported, file)
    assert file.read_text() == "mine"
    file.unlink()
    headstart.export(agent_of(network_for("CartPole-v1")), file)
    assert_same_play(headstart.load(imported), headstart.export(imported, file).file)
    with pytest.raises(UsageError, match=r"must end in \.onnx"):
        headstart.export(imported, imported.out / "agent.safetensors")


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(UsageError, match=r"\[onnx\]"):
        headstart.export(agent_of(network_for("CartPole-v1")), tmp_path / "agent.onnx")
