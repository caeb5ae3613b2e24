"""`inspect`: its measures worked by hand, and its page."""

import json
import math
import re

import gymnasium as gym
import pytest
import torch
from typer.testing import CliRunner

import headstart
from headstart import UsageError
from headstart.cli.commands import app
from headstart.envs.task import open_task
from headstart.networks.agent import Agent, Origin
from headstart.networks.network import Network
from headstart.networks.spec import ColumnSpec
from headstart.networks.transfer import fresh_network
from headstart.reports.inspection.measures import column_shares, fisher_sensitivities, linear_cka
from headstart.settings.layers import parse_encoder

MAZE = "headstart/Maze8-v0"
TINY = {"steps": 24, "eval_episodes": 0, "threads": 1, "num_envs": 2, "batch_size": 4, "replay_size": 100}


def spec_of(task, encoder, **more):
    layers, shape = parse_encoder(encoder), task.frames.shape
    return ColumnSpec(
        tasks=(task,), frame_shape=shape, stack=1, scaling="unit", layers=layers, actions=task.actions, **more
    )


def save(network, file):
    Agent(network, Origin(method="dqn", max_episode_steps=50)).save(file)
    return file


def test_cka_worked_by_hand():
    # Centred, X is [[1, 0], [-1, 0], [0, 2], [0, -2]] and y is [1, -1, 1, -1]: X'y = (2, 4), X'X = diag(2, 8), y'y = 4.
    x = torch.tensor([[1.0, 0], [-1, 0], [0, 2], [0, -2]]) + 5
    y = torch.tensor([[1.0], [-1], [1], [-1]]) - 3
    assert linear_cka(x, y) == pytest.approx(20 / (math.sqrt(68) * 4))
    assert linear_cka(x, 7 * x @ torch.tensor([[0.6, 0.8], [-0.8, 0.6]])) == pytest.approx(1)
    assert linear_cka(x, torch.tensor([[1.0], [1], [-1], [-1]])) == pytest.approx(0)
    assert linear_cka(x, torch.ones(4, 3)) is None


def test_fisher_sensitivity_worked_by_hand():
    # With outputs (w h, 0), the Fisher information of h is w^2 p (1 - p). Here p is 1/2 and 3/4, and h's variance 1.
    hidden, unused = torch.tensor([[0.0], [2.0]], requires_grad=True), torch.tensor([[0.0], [2.0]], requires_grad=True)
    w = math.log(3) / 2
    outputs = torch.cat([w * hidden, torch.zeros(2, 1)], 1)
    assert fisher_sensitivities(outputs, [hidden, unused]) == pytest.approx([w**2 * (1 / 4 + 3 / 16) / 2, 0])


@pytest.mark.parametrize("laterals", ["adapter", "frozen"])
def test_column_shares_worked_by_hand(laterals):
    # The frozen unit is 6x and adds half of that to an output; the new one is x and adds itself. So 3^2 against 1^2.
    plain = spec_of(open_task("CartPole-v1"), "dense:1")
    network = Network.from_specs([plain, plain.model_copy(update={"laterals": laterals, "reads": (0,)})])
    frozen, new = network.all_columns
    with torch.no_grad():
        frozen.layers.dense1.weight[0, 0], frozen.layers.head.weight[0, 0] = 6, 0.5
        new.layers.dense1.weight[0, 0], new.layers.head.weight[0, 0] = 1, 1
        if laterals == "adapter":
            new.adapters.head.v.weight[0, 0], new.adapters.head.u.weight[0, 0] = 1, 0.5
    stacks = torch.tensor([[[0.1, 0, 0, 0]], [[0.5, 0, 0, 0]]])
    assert column_shares(network, {"frame": stacks}) == {"dense1": pytest.approx([0.9, 0.1])}


@pytest.mark.parametrize("env", [MAZE, "CartPole-v1"])
def test_a_practice_run_is_compared_with_its_practice(tmp_path, env):
    settings = TINY | {"lock_practised": True, "learning_rate": 0.01}
    # The two errors are measured on different transitions, so they agree only once practice has converged.
    settings |= {"practice_samples": 500, "practice_updates": 500} if env != MAZE else {}
    run = headstart.train(env, tmp_path / "run", method="practice", **settings)
    found = json.loads(CliRunner().invoke(app, ["inspect", str(run.out), "--json"]).stdout)
    assert found["against"] == str(run.out / "practised.safetensors")
    assert found["origin"]["settings"]["learning_rate"] == 0.01
    assert sum(layer["parameters"] for layer in found["columns"][0]["layers"]) == found["parameters"] == run.parameters
    *locked, last = (layer["cka"] for layer in found["layers"])
    assert locked == pytest.approx([1] * len(locked))
    assert (last < 0.999) == (env == MAZE)  # an MLP's encoder is all its hidden layers
    assert found["practice"]["error"] == pytest.approx(run.practice_error, abs=0.1)
    page = (run.out / "inspect.html").read_text()
    assert "Predicted" in page
    assert f"CKA {last:.3f}" in page
    assert {source[:5] for source in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:"}


def test_the_maze_policy_is_the_agents(tmp_path):
    drawing = {"drawing": "S..G\n.#.."}
    network = fresh_network(spec_of(open_task("headstart/Maze-v0", drawing), "dense:8"), seed=0)
    with torch.no_grad():
        network.top.layers.head.bias[1] = 50
    file = save(network, tmp_path / "right.safetensors")
    found, agent = headstart.inspect(file), headstart.load(file)
    assert found.maze.actions == [["RIGHT", "RIGHT", "RIGHT", None], ["RIGHT", None, "RIGHT", "RIGHT"]]
    assert found.maze.values[1][2] == agent.q_values(agent.make_env().unwrapped.picture((1, 2))).max()
    assert "reaches the goal in 3 moves" in str(found)
    assert found.page == tmp_path / "right-inspect.html"
    assert "not reach" in str(headstart.inspect(file, env_args={"goal": (1, 3)}))


def test_a_progressive_agent_against_another_architecture(tmp_path):
    source = headstart.train(MAZE, tmp_path / "source", encoder="conv:4:4:4,dense:8", frame_stack=2, **TINY)
    run = headstart.train(
        "headstart/Maze16-v0",
        tmp_path / "run",
        method="progressive",
        sources=source,
        encoder="conv:2:4:4,conv:2:2:2,dense:8",
        **TINY,
    )
    found = headstart.inspect(run, source)
    assert [layer.cka is None for layer in found.layers] == [False, True, False]
    assert found.column_shares["conv2"] == [None, 1]
    assert 0 < found.column_shares["dense1"][0] < 1
    assert f"frozen columns: {MAZE}" in str(found)
    assert "Each column's share" in found.page.read_text()


def test_names_stay_text_and_other_files_stay(tmp_path):
    file = save(fresh_network(spec_of(open_task("CartPole-v1"), "dense:4"), 0), tmp_path / '"><i>{{7*7}}.safetensors')
    for _ in range(2):
        page = headstart.inspect(file, file).page.read_text()
    assert "<i>" not in page
    assert "&#34;&gt;&lt;i&gt;{{7*7}}" in page
    (tmp_path / "mine.html").write_text("mine")
    with pytest.raises(UsageError, match="did not write it"):
        headstart.inspect(file, out=tmp_path / "mine.html")
    assert (tmp_path / "mine.html").read_text() == "mine"
    maze_agent = save(fresh_network(spec_of(open_task(MAZE), "dense:4"), 0), tmp_path / "maze.safetensors")
    with pytest.raises(UsageError, match="reads pictures"):
        headstart.inspect(file, maze_agent)


def test_without_its_env_an_agent_is_still_described(tmp_path):
    task = open_task(lambda: gym.make("CartPole-v1")).model_copy(update={"factory": None})
    file = save(fresh_network(spec_of(task, "dense:5"), 0), tmp_path / "agent.safetensors")
    found = headstart.inspect(file)
    assert (found.parameters, found.samples) == (37, 0)
    assert "Give the env again" in found.page.read_text()
    assert headstart.inspect(file, env="CartPole-v1").samples
