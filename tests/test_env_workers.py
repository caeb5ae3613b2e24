"""Envs in worker processes, envs that hang, and how many envs are open."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import psutil
import pytest
import torch
from probes import Counter

import headstart
from headstart import EnvError
from headstart.envs.batch import EnvBatch
from headstart.envs.task import open_task

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked")

OF_THE_MODULE, PYTHONS = np.random.default_rng(0), random.Random(0)
DRAWS = {
    "numpy": np.random.rand,
    "random": random.random,
    "torch": lambda: torch.rand(1).item(),
    "a module's Generator": OF_THE_MODULE.random,
    "a module's Random": PYTHONS.random,
    "a class's space": lambda: Counter.observation_space.sample()[0],
}


def first_rewards(make, count=3):
    with closing(EnvBatch(open_task(make), count, 0, max_steps=9, in_workers=True)) as games:
        games.start()
        return games.step(range(count), [0] * count).rewards.tolist()


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_workers_draw_different_numbers(draw):
    assert len(set(first_rewards(lambda: Counter(reward=draw())))) == 3


class Simulator(Counter):
    def __init__(self):
        super().__init__()
        here, there = multiprocessing.Pipe()
        self.child = multiprocessing.get_context("fork").Process(target=lambda: (there.send(7.0), time.sleep(60)))
        self.child.start()
        self.reward = here.recv()

    def close(self):
        self.child.terminate()
        self.child.join()


def test_a_worker_may_have_children_and_end_them():
    before, began = psutil.Process().children(recursive=True), time.monotonic()
    assert first_rewards(Simulator) == [7, 7, 7]
    assert time.monotonic() - began < 9
    assert set(psutil.Process().children(recursive=True)) <= set(before)


def test_a_worker_that_dies_is_reported():
    parent = os.getpid()
    with pytest.raises(EnvError, match="ended with exit code 3"):
        first_rewards(lambda: Counter() if os.getpid() == parent else os._exit(3))


def test_one_env_is_open_at_a_time(tmp_path):
    class Rig(Counter):
        metadata, render_mode, is_open = {"render_modes": ["rgb_array"]}, "rgb_array", False

        def __init__(self):
            super().__init__()
            assert not Rig.is_open
            Rig.is_open = True

        def render(self):
            return np.zeros((8, 8, 3), np.uint8)

        def close(self):
            Rig.is_open = False

    pytest.importorskip("imageio_ffmpeg")
    run = headstart.train(Rig, tmp_path / "run", steps=8, num_envs=1, eval_episodes=0, encoder="dense:4")
    assert headstart.evaluate(run, episodes=1, video=tmp_path / "a.gif").scores == [3]
    assert not Rig.is_open


# Plays as a run does, without the seconds that torch takes to load.
HANGING = """
import ctypes, os, subprocess, sys, time
from contextlib import closing
import gymnasium as gym
from headstart.envs.batch import EnvBatch
from headstart.envs.task import open_task
from headstart.errors import Stopped
from headstart.training import signals

signals.SECONDS_FOR_ENV_TO_ANSWER, signals.SECONDS_FOR_ENV_TO_LET_GO = 0.5, 1
how, in_workers, armed = sys.argv[1], sys.argv[2] == "True", False

def lock_twice(library):
    mutex = ctypes.create_string_buffer(64)
    library.pthread_mutex_lock(mutex), library.pthread_mutex_lock(mutex)

class Hangs(gym.Wrapper):
    def step(self, action):
        if armed:
            if in_workers:
                subprocess.Popen(["sleep", "600"])
            print("hanging", flush=True)
            if how == "native":
                lock_twice((ctypes.PyDLL if in_workers else ctypes.CDLL)(None))
            time.sleep(0.2 if how == "slow" else 600)
        return self.env.step(action)

    def close(self):
        time.sleep(600 * (armed and how == "closing too"))

task, stop = open_task(lambda: Hangs(gym.make("CartPole-v1"))), signals.StopRequest()
armed = True
try:
    with closing(EnvBatch(task, 5, 0, max_steps=9, in_workers=in_workers)) as games, stop.listening():
        games.start()
        games.step(range(5), [0] * 5)
        print("would save", stop.take())
except Stopped as stopped:
    print("raised", stopped)
    sys.exit(stopped.exit_code)
"""


@pytest.mark.parametrize(
    ("how", "in_workers", "number", "code", "said"),
    [
        ("sleep", False, signal.SIGTERM, 143, "raised Stopped without saving"),
        ("sleep", True, signal.SIGINT, 130, "raised Stopped without saving"),
        ("native", False, signal.SIGTERM, 143, "Stopped without saving"),
        ("closing too", False, signal.SIGINT, 130, "Stopped without saving"),
        ("native", True, signal.SIGKILL, -9, ""),
        ("slow", False, signal.SIGTERM, 0, "would save 15"),
    ],
)
def test_a_hung_env_stops_and_leaves_nothing(how, in_workers, number, code, said):
    line = [sys.executable, "-c", HANGING, how, str(in_workers)]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        family = [psutil.Process(process.pid)]
        try:
            assert process.stdout.readline().startswith("hanging")
            family += family[0].children(recursive=True)
            assert (len(family) > 11) == in_workers
            process.send_signal(number)
            assert process.wait(8) == code
            wait_until(lambda: not any(map(is_running, family)), 5)
            assert said in process.stdout.read()
        finally:
            for each in filter(is_running, family):
                each.kill()
