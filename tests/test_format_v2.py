"""What format version 2 stored must open, whole, in every later release. Never write these fixtures again."""

import shutil
from pathlib import Path

import numpy as np
import own_envs
import pytest
from probes import rows

import headstart


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).parent / "fixtures/v2", tmp_path / "v2")


def test_an_agent_with_a_branch_gives_the_same_values(stored):
    values = headstart.load(stored / "agent.safetensors").q_values(own_envs.Signpost(4).reset(seed=0)[0])
    np.testing.assert_allclose(values, [-0.5904488, 0.1884741, -0.1380785, 0.2441426], atol=1e-5)


def test_a_run_that_was_stopped_halfway_goes_on(stored):
    """It is nested, with iterative practice, masks, a wrapper, and a source that has the user's encoder."""
    episodes = rows(run := stored / "run")
    result = headstart.train("own_envs:Tempting-v0", run, device="cpu")
    assert (result.resumed_from, result.steps, result.updates) == (100, 200, 45)
    assert rows(run)[: len(episodes)] == episodes
    np.testing.assert_allclose(headstart.load(run).q_values(0), [0.7357759, 1.8533461, 1.3020141], atol=0.02)
