"""Someone else's file imports nothing until this user names the module."""

import os
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from probes import TINY_MLP, Counter

import headstart
from headstart import UsageError
from headstart.envs import modules
from headstart.envs.task import Task, open_task
from headstart.methods.registry import find_method

MODULE = """
import gymnasium as gym
from probes import Counter
from headstart.methods.registry import find_method, method
gym.registry.pop("Theirs-v0", None)
gym.register("Theirs-v0", lambda reward=1: Counter(reward=reward))
method("their_dqn")(find_method("dqn").recipe)
"""
ENV = "their_code:Theirs-v0"


@pytest.fixture
def become(tmp_path, monkeypatch):
    """Start again as a user of that name would in a new process."""

    def become(user):
        sys.modules.pop("their_code", None)
        monkeypatch.setattr(modules, "_named", set())
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / user))
        monkeypatch.setenv(modules.VARIABLE, "")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each])
    Path("their_code.py").write_text(MODULE)
    become("author")
    yield become
    sys.modules.pop("their_code", None)


def test_a_strangers_run_imports_nothing(become):
    headstart.train(ENV, "run", steps=8, **TINY_MLP)
    become("reader")
    for use in (
        lambda: headstart.evaluate("run"),
        lambda: headstart.load("run").make_env(),
        lambda: headstart.export("run", "a.onnx", env_args={"reward": 2}),
        lambda: headstart.distill("run", "student", steps=8),
        lambda: headstart.train(Counter, "nested", method="nested", sources="run", steps=8, **TINY_MLP),
    ):
        with pytest.raises(UsageError, match="put HEADSTART_IMPORT=their_code before the same command"):
            use()
    assert "HEADSTART_IMPORT=their_code" in headstart.inspect("run").notes[0]
    assert headstart.load("run").q_values([0.0]).shape == (2,)
    assert "their_code" not in sys.modules


@pytest.mark.parametrize("way", ["own run", "variable", "env", "import"])
def test_naming_it_once_is_enough(become, monkeypatch, way):
    headstart.train(ENV, "run", env_args={"reward": 2}, steps=8, **TINY_MLP)
    user = "author" if way == "own run" else "reader"
    become(user)
    if way == "variable":
        monkeypatch.setenv("HEADSTART_IMPORT", "other,their_code")
    if way == "import":
        __import__("their_code")
    assert headstart.evaluate("run", ENV if way == "env" else None, episodes=1).mean == 6
    become(user)
    assert headstart.evaluate("run", episodes=1).mean == 6


def test_a_strangers_module_cannot_pass_as_the_users_own(become, monkeypatch, tmp_path):
    task = Task.model_validate(open_task(ENV).model_dump())
    become("author")
    sys.path.remove(str(tmp_path))
    Path("download").mkdir()
    shutil.copy("their_code.py", "download")
    monkeypatch.chdir("download")
    with pytest.raises(UsageError, match=r"download.their_code\.py"):
        task.make_env()
    assert str(Path.cwd()) not in sys.path


def test_a_stored_method_is_guarded_too(become):
    headstart.train(Counter, "run", method="their_code:their_dqn", steps=8, **TINY_MLP)
    become("reader")
    with pytest.raises(UsageError, match="HEADSTART_IMPORT=their_code"):
        headstart.train(Counter, "run", steps=16)
    assert "their_code" not in sys.modules
    assert find_method("their_code:their_dqn").name == "their_dqn"
    assert headstart.train(Counter, "run", steps=16).steps == 16


@pytest.mark.parametrize("path", ["their_code.Counter", "their_code:Counter"])
def test_a_stored_argument_is_no_way_round(become, tmp_path, path):
    def configured(config):
        __import__(config["classes"][0][: -len(".Counter")])
        return Counter()

    gym.registry.pop("Configured-v0", None)
    gym.register("Configured-v0", configured)
    sys.path.append(str(tmp_path))
    headstart.train("Configured-v0", "run", env_args={"config": {"classes": (path, "a.csv")}}, steps=8, **TINY_MLP)
    become("reader")
    for use in (lambda: headstart.evaluate("run"), lambda: headstart.train("Configured-v0", "run", steps=16)):
        with pytest.raises(UsageError, match="HEADSTART_IMPORT=their_code"):
            use()
    assert "their_code" not in sys.modules
    become("author")
    assert headstart.evaluate("run", episodes=1).mean == 3


def test_a_home_that_cannot_be_written_still_lets_child_processes_know(become):
    Path("locked").write_text("a file, where a folder would be made")
    become("locked")
    assert headstart.train(ENV, "run", steps=8, **TINY_MLP).steps == 8
    assert os.environ["HEADSTART_IMPORT"] == "their_code"
