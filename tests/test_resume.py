"""Stopping changes nothing."""

import errno
import json
import os
import random
import shutil
import signal
from functools import partial
from pathlib import Path

import filelock
import numpy as np
import pytest
from probes import TINY_CNN, TINY_MLP, Counter, assert_twins, rows, saved_state
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import headstart
from headstart import EnvError, RunError, Stopped, UsageError, storage
from headstart.training import runner

CARTPOLE = TINY_MLP | {"steps": 240, "eval_episodes": 2, "eval_every": 80, "replay_size": 100, "frame_stack": 2}
CARTPOLE |= {"practice_samples": 60, "practice_updates": 70, "iteration_updates": 40, "distill_steps": 60}
METHODS = ["dqn", "practice", "iterative-practice", "finetune", "actor-mimic", "progressive", "nested", "kickstart"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return headstart.train(
        "CartPole-v1", tmp_path_factory.mktemp("source"), **TINY_MLP | {"steps": 1500, "frame_stack": 2}
    )


@pytest.fixture
def at_ticks(monkeypatch):
    """Arrange for something to happen at some of the moments when a run may stop."""

    def arrange(happens, act):
        ticks, tick = iter(range(10**9)), runner.Runner._tick

        def ticking(self, logs, *_):
            if happens(next(ticks)):
                act(self)
            tick(self, logs)

        monkeypatch.setattr(runner.Runner, "_tick", ticking)

    return arrange


def until_done(work, interruption):
    for interruptions in range(200):
        try:
            return work(), interruptions
        except interruption:
            pass
    raise AssertionError("the run never finished")


@pytest.mark.parametrize("method", [*METHODS, "distill"])
def test_signals_in_every_phase_change_nothing(tmp_path, source, at_ticks, method):
    given = {"method": method, "sources": [source] if method in METHODS[3:] else [], "prioritized": method == "dqn"}
    work = partial(headstart.train, "CartPole-v1", **CARTPOLE, **given)
    work = partial(headstart.distill, [source], **CARTPOLE) if method == "distill" else work
    straight = work(tmp_path / "straight")
    moments = set(np.cumsum(np.arange(1, 40) ** 1.5).astype(int))
    at_ticks(moments.__contains__, lambda _: signal.raise_signal(signal.SIGTERM))
    broken, interruptions = until_done(partial(work, tmp_path / "broken"), Stopped)
    assert interruptions > 8
    assert_twins(straight, broken)
    assert (straight.samples, straight.updates, straight.best_score) == (
        broken.samples,
        broken.updates,
        broken.best_score,
    )
    np.testing.assert_equal(*(saved_state(run)["training"]["loop"]["learner"] for run in (straight, broken)))


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("headstart/Maze8-v0", {"lock_practised": True, "max_episode_steps": 30, "num_envs": 4}),
        ("ALE/Breakout-v5", {"num_envs": 2, "steps": 1000, "steps_per_update": 40, "statistics_samples": 8}),
    ],
)
def test_iterative_practice_split_in_two_equals_a_straight_run(tmp_path, monkeypatch, env, settings):
    monkeypatch.setattr("headstart.envs.batch.ATARI_STEPS_BETWEEN_SEEDS", 250)
    settings = (
        TINY_CNN | {"steps": 200, "practice_samples": 40, "practice_updates": 4, "iteration_updates": 2} | settings
    )
    straight = headstart.train(env, tmp_path / "straight", method="iterative-practice", **settings)
    fixed = headstart.load(straight).origin.settings | {"threads": 1, "device": "cpu"}
    for steps in (straight.steps * 2 // 5 + 1, straight.steps):
        split = headstart.train(env, tmp_path / "split", method="iterative-practice", **fixed | {"steps": steps})
    assert split.resumed_from == straight.steps * 2 // 5 + 1
    assert rows(split)
    assert_twins(straight, split)


def test_a_crash_at_any_write_loses_nothing_and_doubles_no_row(tmp_path, source, monkeypatch):
    class Crash(BaseException):
        pass

    work = partial(headstart.train, "CartPole-v1", method="nested", sources=[source], **CARTPOLE | {"eval_episodes": 0})
    straight = work(tmp_path / "straight")
    rng, fsync = random.Random(0), os.fsync

    def crashing(descriptor):
        if rng.random() < 0.03:
            raise Crash
        return fsync

    monkeypatch.setattr(os, "fsync", crashing)
    broken, crashes = until_done(partial(work, tmp_path / "broken", checkpoint_seconds=1e-9), Crash)
    assert crashes > 10
    assert_twins(straight, broken)


def test_a_full_disk_ends_the_run_with_its_checkpoint_intact(tmp_path, at_ticks, monkeypatch):
    work = partial(headstart.train, "CartPole-v1", **CARTPOLE | {"eval_episodes": 0})
    straight = work(tmp_path / "straight")

    def no_space(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as full:
        at_ticks(lambda tick: tick == 30, lambda _: full.setattr(Path, "replace", no_space))
        with pytest.raises(RunError, match=r"No space left.*checkpoint is intact"):
            work(tmp_path / "broken", checkpoint_seconds=1e-9)
    resumed = work(tmp_path / "broken")
    assert resumed.resumed_from > 0
    assert_twins(straight, resumed)


def test_checkpoints_write_only_new_replay_and_drop_what_has_gone(tmp_path):
    def segments(steps):
        headstart.train(Counter, tmp_path, steps=steps, replay_size=100, **TINY_MLP)
        return {path.name.split(".")[-2]: path.stat().st_ino for path in tmp_path.glob("checkpoint/*.links.*.zst")}

    first, second, third = segments(40), segments(80), segments(160)
    assert (set(second), set(third)) == ({"0-40", "40-80"}, {"40-80", "80-160"})
    assert (first["0-40"], second["40-80"]) == (second["0-40"], third["40-80"])


def test_an_env_that_is_not_deterministic_goes_on_with_new_episodes(tmp_path):
    def env():
        return Counter(lengths=(7,), starts=(random.random(),))

    headstart.train(env, tmp_path, steps=40, **TINY_MLP)
    result = headstart.train(env, tmp_path, steps=80, **TINY_MLP)
    assert (result.resumed_from, result.steps, {row["length"] for row in rows(tmp_path)}) == (40, 80, {7})
    assert "not deterministic" in result.notes[0]


def test_a_finished_run_does_no_work_and_an_extension_keeps_its_schedules(tmp_path):
    first = headstart.train("CartPole-v1", tmp_path, steps=1000, **TINY_MLP)
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.*") if "lock" not in path.name}
    again = headstart.train("CartPole-v1", tmp_path, threads=2)
    assert (again.resumed_from, again.seconds) == (1000, first.seconds)
    assert written == {path: path.stat().st_mtime_ns for path in written}
    headstart.train("CartPole-v1", tmp_path, steps=2000)
    settings = json.loads((tmp_path / "config.json").read_text())["settings"]
    assert (settings["steps"], settings["schedule_steps"], settings["epsilon_steps"]) == (2000, 1000, 500)
    epsilons = EventAccumulator(str(tmp_path)).Reload().Scalars("training/epsilon")
    assert {round(event.value, 6) for event in epsilons if event.step >= 500} == {0.1}
    assert epsilons[-1].step == 2000


@pytest.fixture(scope="module")
def finished(tmp_path_factory, source):
    return headstart.train(
        "CartPole-v1", tmp_path_factory.mktemp("run"), method="finetune", sources=[source], **CARTPOLE
    )


@pytest.fixture
def folder(tmp_path, finished):
    return shutil.copytree(finished, tmp_path / "a rün")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and "lock" not in path.name}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"gamma": 0.5}, "gamma=0.995, and you gave 0.5"),
        ({"seed": 1, "steps": 999}, "seed=0"),
        ({"steps": 200}, "steps=240"),
        ({"method": "dqn"}, "method=finetune"),
        ({"preset": "paper"}, "preset=fast"),
        ({"env": "Acrobot-v1"}, "env=CartPole-v1"),
        ({"env_args": {"sutton_barto_reward": True}}, "env_args"),
    ],
)
def test_a_differing_setting_is_refused_by_name(folder, given, message):
    before = contents(folder)
    with pytest.raises(UsageError, match=message):
        headstart.train(**{"env": "CartPole-v1", "out": folder} | given)
    assert contents(folder) == before


def test_a_differing_source_is_refused(folder, tmp_path_factory):
    other = headstart.train("CartPole-v1", tmp_path_factory.mktemp("other"), steps=50, seed=9, **TINY_MLP)
    with pytest.raises(UsageError, match="differs from the one"):
        headstart.train("CartPole-v1", folder, sources=[other])


@pytest.mark.parametrize("damage", ["cut", "flipped", "removed"])
@pytest.mark.parametrize("pattern", ["checkpoint/state.safetensors", "checkpoint/*.frames.*.zst", "episodes.csv"])
def test_a_damaged_file_is_named_and_nothing_is_lost(folder, pattern, damage):
    path = next(folder.glob(pattern))
    content = bytearray(path.read_bytes())
    content[-20] ^= 1
    path.unlink() if damage == "removed" else path.write_bytes(content if damage == "flipped" else content[:-30])
    before = contents(folder)
    with pytest.raises(UsageError, match=path.name):
        headstart.train("CartPole-v1", folder, steps=300)
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["config.json", "summary.json", "agent.safetensors"])
def test_a_cut_or_newer_file_is_named(folder, name):
    content = (folder / name).read_bytes()
    newer = content.replace(b'version": 2', b'version": 3').replace(b'version\\": 2', b'version\\": 3')
    for changed, message in ((content[:-30], "is damaged"), (newer, "has format version 3")):
        (folder / name).write_bytes(changed)
        with pytest.raises(UsageError, match=f"{name} {message}"):
            headstart.train("CartPole-v1", folder)


def test_a_pickle_is_never_executed(tmp_path):
    (tmp_path / "agent.safetensors").write_bytes(f"cos\nmkdir\n(V{tmp_path / 'ran'}\ntR.".encode())
    with pytest.raises(UsageError, match="not a Headstart file"):
        headstart.load(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["thesis.txt", "config.json"])
def test_a_folder_of_the_users_is_refused(tmp_path, name):
    (tmp_path / name).write_text("{}")
    for out in (tmp_path, tmp_path / name):
        with pytest.raises(UsageError, match=r"not a Headstart run|is a file"):
            headstart.train("CartPole-v1", out, **CARTPOLE)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert (tmp_path / name).read_text() == "{}"


def test_a_second_process_is_refused(folder, command):
    with filelock.FileLock(folder / storage.LOCK_NAME):
        done = command("train", "CartPole-v1", "--out", folder, "--steps", 999)
    assert (done.returncode, "Another process" in done.stderr) == (2, True)


class Failing(Counter):
    healthy = True

    def __init__(self, fault):
        super().__init__(lengths=(10**6,))
        self.fault = fault

    def step(self, action):
        observation, reward, *rest = super().step(action)
        is_probed = self.np_random_seed < 1000  # a run's own seeds are far larger
        return (
            (observation, reward, *rest)
            if self.healthy or is_probed or self.time < 15
            else (*self.fault(observation), *rest)
        )


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (lambda _: 1 / 0, EnvError, "Failing failed with ZeroDivisionError"),
        (lambda observation: (observation * np.nan, 0), EnvError, "observation with NaN"),
        (lambda observation: (observation, np.nan), EnvError, "reward of nan"),
        (lambda _: (np.zeros(2), 0), EnvError, r"shape \(2,\)"),
        (lambda observation: (observation, 3e38), RunError, "loss stopped being finite"),
    ],
)
def test_a_fault_ends_the_run_with_its_cause_and_a_good_checkpoint(tmp_path, monkeypatch, fault, error, message):
    work = partial(headstart.train, partial(Failing, fault), scale_rewards=False, **TINY_MLP)
    for name in ("straight", "broken"):
        work(tmp_path / name, steps=40)
    monkeypatch.setattr(Failing, "healthy", False)
    with pytest.raises(error, match=f"{message}.*checkpoint is intact"):
        work(tmp_path / "broken", steps=200)
    assert json.loads((tmp_path / "broken/summary.json").read_text())["status"] == "failed"
    monkeypatch.setattr(Failing, "healthy", True)
    assert_twins(work(tmp_path / "straight", steps=200), work(tmp_path / "broken"))


@pytest.mark.parametrize(
    "more",
    [
        {"replay_size": 60},
        {"replay_size": 60, "frame_stack": 3},
        {"novelty_bonus": 1, "novelty_steps": 100},
    ],
    ids=["eviction", "eviction of stacks", "novelty"],
)
def test_rounds_that_are_played_in_pieces_end_in_the_same_weights(tmp_path, more):
    env = partial(Counter, lengths=(1, 2, 7, 3), starts=range(50), terminates=True)
    given = TINY_MLP | {"steps": 200, "eval_episodes": 1, "threads": 1} | more
    whole, in_pieces = (headstart.train(env, tmp_path / str(every), eval_every=every, **given) for every in (100, 5))
    assert headstart.load(whole).digest() == headstart.load(in_pieces).digest()
