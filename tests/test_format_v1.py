"""What format version 1 stored must open, whole, in every later release. Never write these fixtures again."""

import shutil
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from probes import QUICK, Showing, rows, saved_state, weights

import headstart


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).parent / "fixtures/v1", tmp_path / "v1")


def test_an_agent_gives_the_same_values_and_serves_as_a_source(stored):
    agent = headstart.load(stored / "agent.safetensors")
    values = agent.q_values(agent.make_env().reset()[0])
    np.testing.assert_allclose(values, [0.56533718, 0.14296448, 0.95000994, 0.56967700], atol=1e-5)
    chained = headstart.train("headstart/Maze8Walls-v0", stored / "next", method="nested", sources=[agent], steps=20)
    assert chained.transfer["frozen_columns"] == ["headstart/Maze8-v0 + headstart/Maze8Goal-v0"]


def test_a_run_that_was_stopped_halfway_goes_on(stored):
    """It is nested, with iterative practice and prioritised replay, and its source's folder is gone."""
    run = stored / "run"
    episodes, student = rows(run), {k: v for k, v in weights(run).items() if k.startswith("columns.0")}
    result = headstart.train("CartPole-v1", run, device="cpu")
    assert (result.resumed_from, result.steps, result.updates, result.notes) == (100, 200, 45, [])
    assert rows(run)[: len(episodes)] == episodes
    assert all(np.array_equal(weights(run)[name], value) for name, value in student.items())
    assert saved_state(run)["training"]["loop"]["learner"]["optimizer"]["count"] == 45


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_study_is_reported_and_takes_another_seed(tmp_path, version):
    stored = shutil.copytree(Path(__file__).parent / "fixtures" / version, tmp_path / version)
    agents = {path: path.read_bytes() for path in stored.glob("study/runs/*/agent.safetensors")}
    assert "practice" in headstart.report(stored / "study").text
    assert not headstart.study(stored / "study.toml", stored / "study", seeds=2, jobs=1, device="cpu").errors
    assert (len(agents), len(list(stored.glob("study/runs/*")))) == (3, 6)
    assert all(path.read_bytes() == content for path, content in agents.items())
    added = [headstart.load(run).origin.settings for run in stored.glob("study/runs/*seed1*")]
    assert {(each["action_gap"], each["average_steps"], each["gamma"]) for each in added} == {(0, 0, 0.99)}


def test_a_run_on_a_grid_keeps_its_margin_and_its_reading(stored):
    env = partial(Showing, gym.spaces.Box(0, 5, (4, 4), np.uint8))
    spec = headstart.load(headstart.train(env, stored / "grid", steps=60)).network.top.spec
    assert (spec.margin, spec.categories) == ((1, 1), 0)


@pytest.mark.parametrize("method", ["finetune", "kickstart"])
def test_a_source_that_reads_a_grid_otherwise_leaves_the_horizon_as_dqn_has_it(stored, method):
    train = partial(headstart.train, partial(Showing, gym.spaces.Box(0, 5, (4, 4), np.uint8)), steps=20, **QUICK)
    runs = train(stored / "dqn"), train(stored / method, method=method, sources=stored / "grid")
    assert [headstart.load(run).origin.settings["gamma"] for run in runs] == [0.95, 0.95]
