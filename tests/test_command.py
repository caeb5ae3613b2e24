import errno
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import pytest
from probes import Counter
from typer.testing import CliRunner

from headstart.cli.commands import app

USERS_ENV = """
import gymnasium as gym
from probes import Counter

class Chatty(Counter):
    def step(self, action):
        print("a step")
        return super().step(action)

class Broken(Counter):
    def step(self, action):
        return users_mistake

gym.register("Chatty-v0", Chatty)
gym.register("Broken-v0", Broken)
"""


def test_help_does_not_import_torch():
    script = "import sys; import headstart.cli.commands; print({'torch', 'scipy', 'matplotlib'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"


def test_train_then_evaluate_an_env_from_the_current_folder(command):
    (command.folder / "mine.py").write_text(USERS_ENV)
    arguments = ("--out", "my rüns/a b", "--steps", "1e2", "--env-arg", "reward=2.5", "--set", "warmup_steps=0")
    trained = json.loads(command("train", "mine:Chatty-v0", *arguments, "--set", "num_envs=4", "--json").stdout)
    assert (trained["steps"], trained["updates"], trained["resumed_from"]) == (100, 50, 0)
    assert min(trained["seconds"], trained["parameters"]) > 0
    evaluated = json.loads(command("evaluate", "my rüns/a b/best.safetensors", "--episodes", 2, "--json").stdout)
    assert (evaluated["mean"], evaluated["scores"], evaluated["cut_short"]) == (7.5, [7.5, 7.5], 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "gama=1"], "Did you mean 'gamma'"),
        (["--set", "gamma"], "KEY=VALUE"),
        (["--steps", "9", "--set", "steps=8"], "twice"),
    ],
)
def test_a_mistake_is_one_line_and_exit_2(command, arguments, message):
    done = command("train", "CartPole-v1", "--out", "run", *arguments)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert message in done.stderr


@pytest.mark.parametrize("workers", ["false", "true"])
def test_a_fault_in_the_users_env_shows_their_traceback(command, workers):
    (command.folder / "mine.py").write_text(USERS_ENV)
    done = command("train", "mine:Broken-v0", "--out", "run", "--set", f"env_workers={workers}")
    assert done.returncode == 1
    assert "return users_mistake" in done.stderr


def test_ctrl_c_saves_and_says_how_to_continue(command):
    process = command.start("train", "CartPole-v1", "--out", "run", "--steps", "1e7", "--set", "eval_episodes=0")
    log = command.folder / "run/episodes.csv"
    while process.poll() is None and not (log.exists() and log.read_text().count("\n") > 2):
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    _, stderr = process.communicate(timeout=60)
    assert (process.returncode, "run the same command again" in stderr, "Traceback" in stderr) == (130, True, False)
    summary = json.loads((command.folder / "run/summary.json").read_text())
    assert (summary["status"], summary["steps"] > 0) == ("stopped", True)


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """In the current folder, a run that scores 0.0003 in every episode, and a study file."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(gym.registry, "Counting-v0", gym.envs.registration.EnvSpec("Counting-v0", Counter))
    Path("study.toml").write_text(
        'name = "é\\u001b[2J"\nseeds = 1\ntarget = {env = "CartPole-v1", name = "a\\u001b]0;\\u0007"}', "utf-8"
    )
    arguments = ["train", "Counting-v0", "--out", "run\x1b[2J", "--steps", "20", "--env-arg", "reward=1e-4"]
    return CliRunner().invoke(app, arguments, color=True)


def test_a_small_score_is_not_rounded_away(tiny):
    assert "Last evaluation: 0.000300" in tiny.stdout
    evaluated = CliRunner().invoke(app, ["evaluate", "run\x1b[2J", "--episodes", "2"])
    assert "mean 0.000300 +/- 0.000000 over 2 episodes, from 0.000300 to 0.000300" in evaluated.stdout


def test_no_escape_code_reaches_the_terminal(tiny):
    commands = (
        ["train", "Counting-v0", "--out", "run\x1b[2J"],  # it logs that the run has finished
        ["inspect", "run\x1b[2J"],
        ["evaluate", "gone\x1b[2J"],
        ["study", "study.toml", "--out", "out", "--dry-run"],
    )
    for done in (tiny, *(CliRunner().invoke(app, arguments, color=True) for arguments in commands)):
        assert r"\x1b[2J" in done.output
        assert not {"\x1b", "\x07"} & set(done.output)


@pytest.mark.parametrize(
    "arguments",
    [
        ["study", "study.toml", "--out", "out"],
        ["studies", "--copy", "demo"],
        ["inspect", "run\x1b[2J"],
        ["report", "run\x1b[2J"],
        ["train", "CartPole-v1", "--out", "out"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_full_disk_is_one_line(tiny, monkeypatch, arguments):
    def open_on_a_full_disk(path, mode="r", *more, real=Path.open, **options):
        if "w" in mode:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(path, mode, *more, **options)

    monkeypatch.setattr(Path, "open", open_on_a_full_disk)
    done = CliRunner().invoke(app, arguments)
    assert (type(done.exception), bool(done.exit_code)) == (SystemExit, True)
    assert re.match("Error: .*No space left on device", done.stderr.splitlines()[-1])
    assert not Path("demo.toml").exists()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_result_that_cannot_be_printed_is_one_line():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "headstart", "studies"], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert (done.returncode, done.stderr) == (1, "Error: Cannot print the result: No space left on device.\n")


def test_an_accent_under_an_ascii_locale(tiny):
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    line = [sys.executable, "-m", "headstart", "study", "study.toml", "--out", "é", "--dry-run"]
    done = subprocess.run(line, env=ascii_only, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert r"\xe9\x1b[2J: 1 run," in done.stdout
