import json
import signal
import subprocess
import sys
import time

import pytest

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
    assert (trained["steps"], trained["updates"], trained["resumed_from"]) == (100, 25, 0)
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
