"""Studies that train, in real worker processes."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import psutil
import pytest

import headstart
from headstart.api.studies import study
from headstart.errors import UsageError
from headstart.settings import presets
from headstart.studies.job import do
from headstart.studies.manifest import read_manifest
from headstart.studies.plan import make_plan
from headstart.studies.study_file import read_study
from headstart.training.folder import read_config, read_summary

TINY = {
    "encoder": "dense:16,dense:16",
    "num_envs": 2,
    "batch_size": 8,
    "eval_episodes": 2,
    "practice_updates": 10,
    "distill_steps": 60,
    "device": "cpu",
}
COMMAND = [sys.executable, "-P", "-m", "headstart", "study", "study.toml", "--out", "out", "--no-report", "--json"]

# CartPole, except that a run dawdles, raises or dies when a file in the current folder says so.
MOODY_ENVS = """
import os, sys, time
from pathlib import Path
import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv

HOME = Path(__file__).parent

class Moody(CartPoleEnv):
    steps = 0

    def __init__(self, mood):
        super().__init__()
        self.mood = mood

    def step(self, action):
        self.steps += 1
        if self.steps > 20 and (HOME / self.mood).exists():
            if self.mood == "raises":
                raise ZeroDivisionError("in a mood")
            if self.mood == "dies" and sys.argv[0] == "-c":  # in a worker, not while the study is planned
                os._exit(7)
            time.sleep(0.02 * (self.mood == "dawdles"))
        return super().step(action)

for mood in ("dawdles", "raises", "dies"):
    gym.register(f"{mood.title()}-v0", Moody, max_episode_steps=200, kwargs={"mood": mood})
"""


def write_study(folder, text, **settings):
    lines = [f"{name} = {json.dumps(value)}" for name, value in (TINY | settings).items()]
    (folder / "moody_envs.py").write_text(MOODY_ENVS)
    (folder / "study.toml").write_text("\n".join(["steps = 200", text, "[settings]", *lines]))
    return folder / "study.toml"


def digests(out):
    return {run.folder: headstart.load(out / run.folder).digest() for run in read_manifest(out).runs}


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def test_a_study_equals_its_runs_done_alone_and_redoes_nothing(tmp_path):
    folder = tmp_path / "my études"
    folder.mkdir()
    teacher = headstart.train("CartPole-v1", folder / "teacher", steps=100, settings=TINY)
    text = """target = "CartPole-v1"
        sources = ["CartPole-v1"]
        methods = ["practice", "iterative-practice", "actor-mimic", "nested"]
        variants.kickstart.sources = ["teacher"]"""
    path, out, seen = write_study(folder, text), folder / "out", []
    result = study(path, out, seeds=1, progress=seen.append)
    assert not result.errors
    assert result.report.page.exists()
    assert seen[-1].done == seen[-1].total
    runs = {run.label: run for run in read_manifest(out).runs}
    assert runs["kickstart"].supplied == (str(Path("..", "teacher")),)
    first = digests(out)
    for method in ("dqn", "iterative-practice"):
        alone = headstart.train("CartPole-v1", tmp_path / method, method=method, steps=200, settings=TINY)
        assert headstart.load(alone).digest() == first[runs[method].folder]

    written = {path: path.stat().st_mtime_ns for path in out.glob("runs/*/[!.]*")}
    study(path, out, seeds=2, report=False)
    assert len(digests(out)) == 2 * len(first)
    assert written == {path: path.stat().st_mtime_ns for path in written}
    with pytest.raises(UsageError, match="not a Headstart study"):
        study(path, teacher.out)

    def targets(out):
        with chdir(out):  # its commands give paths from here
            return headstart.report(out).as_dict()["targets"]

    before, moved = targets(out), tmp_path / "moved"
    folder.rename(moved)
    assert all(run["finished"] for run in study(moved / "study.toml", moved / "out", seeds=2, dry_run=True).runs)
    assert targets(moved / "out") == before


def test_a_seed_added_after_an_extension_is_like_the_others(tmp_path):
    path, out = write_study(tmp_path, 'target = "CartPole-v1"'), tmp_path / "out"
    study(path, out, seeds=1, report=False)
    study(path, out, seeds=2, steps=300, jobs=1, report=False)
    folders = list((out / "runs").iterdir())
    assert [(read_summary(each).steps, read_config(each).settings["schedule_steps"]) for each in folders] == [
        (300, 200)
    ] * 2


def stop_a_run_past(out, steps):
    """A progress callback that is Ctrl-C once some run has saved itself beyond `steps`."""

    def progress(_):
        if any(read_summary(run).steps > steps for run in out.glob("runs/*")):
            raise KeyboardInterrupt

    return progress


def test_an_extension_stays_only_once_it_has_finished(tmp_path):
    path, out = write_study(tmp_path, 'seeds = 2\ntarget = "CartPole-v1"', checkpoint_seconds=0.1), tmp_path / "out"

    def files():
        return {path: path.read_bytes() for path in out.glob("runs/*/**/[!.]*.*")}

    first, written = study(path, out, jobs=1).report.as_dict(), files()
    with pytest.raises(headstart.Stopped):
        study(path, out, steps="6M", jobs=1, progress=stop_a_run_past(out, 400))
    assert all(run["finished"] for run in study(path, out, dry_run=True).runs)
    assert study(path, out).report.as_dict() == first
    assert files() == written

    # The steps that were meant are fewer than the typo had reached, and its runs are like those with no typo.
    study(path, out, steps=300, jobs=1, report=False)
    alone = [headstart.train("CartPole-v1", tmp_path / "alone", steps=steps, settings=TINY) for steps in (200, 300)]
    assert headstart.load(alone[-1]).digest() in digests(out).values()
    assert [
        (read_summary(out / run["folder"]).steps, run["finished"]) for run in study(path, out, dry_run=True).runs
    ] == [(300, True)] * 2
    (kept,) = out.glob("set-aside/*/*")
    assert (kept.name, read_summary(kept).steps > 400) == ("6000000", True)


def test_a_changed_env_is_refused_before_any_work_and_loses_nothing(tmp_path, monkeypatch):
    def pay(factor):
        def make():
            return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: factor * reward)

        monkeypatch.setitem(gym.registry, "Paying-v0", gym.envs.registration.EnvSpec("Paying-v0", make))

    path, out = write_study(tmp_path, 'seeds = 1\ntarget = "Paying-v0"'), tmp_path / "out"
    pay(1)
    study(path, out, report=False)
    written = {path: path.read_bytes() for path in out.rglob("*.*")}
    pay(1.3)
    write_study(tmp_path, 'seeds = 1\ntarget = "Paying-v0"\nmethods = ["practice"]')
    for options in ({}, {"dry_run": True}, {"seeds": 2}, {"steps": 300}):
        with pytest.raises(UsageError, match=r"Paying-v0 has changed: .*reward"):
            study(path, out, **options)
    assert {path: path.read_bytes() for path in out.rglob("*.*")} == written

    # An edit made while a study is running fails the runs that have not begun.
    job = next(iter(make_plan(read_study(path), tmp_path, tmp_path / "other", None).jobs.values()))
    pay(1)
    ended = do(replace(job, env_specs=()), {}, print)
    assert (ended.kind, "is not the task that it was" in ended.text, job.request.out.exists()) == (
        "failed",
        True,
        False,
    )
    assert [run["finished"] for run in study(path, out, dry_run=True).runs] == [True, False, False]


def test_a_student_is_the_same_run_as_under_train(tmp_path, monkeypatch):
    # As on Atari, the preset gives students a batch size and a pace of their own.
    monkeypatch.setitem(presets._FAST, "vector", {"distill_batch_size": 16, "distill_steps_per_update": 2})
    settings = TINY | {"steps_per_update": 8, "learning_rate": 0.01, "eval_episodes": 0}
    teacher = headstart.train("CartPole-v1", tmp_path / "teacher", steps=100, settings=TINY)
    path = write_study(
        tmp_path, 'seeds = [3]\ntarget = "CartPole-v1"\nsources = ["teacher"]\nmethods = ["nested"]', **settings
    )
    jobs = make_plan(read_study(path), tmp_path, tmp_path / "out", None).jobs.values()
    _, student, nested = jobs
    assert [do(job, {}, print).kind for job in (student, nested)] == ["finished"] * 2
    alone = headstart.train(
        "CartPole-v1", tmp_path / "alone", method="nested", sources=teacher, steps=200, seed=3, settings=settings
    )
    assert headstart.load(student.request.out).digest() == headstart.load(alone.out / "student.safetensors").digest()
    assert headstart.load(nested.request.out).digest() == headstart.load(alone).digest()


def test_what_is_added_under_other_defaults_is_like_the_runs_that_are_there(tmp_path, monkeypatch):
    def plan(text):
        path = write_study(tmp_path, f'target = "CartPole-v1"\n{text}', eval_episodes=0)
        return make_plan(read_study(path), tmp_path, tmp_path / "out", None)

    (first,) = plan("seeds = 1").jobs.values()
    do(first, {}, print)
    monkeypatch.setitem(presets._FAST, "vector", {"gamma": 0.5})
    later = plan('seeds = 2\nmethods = ["practice"]\nvariants.own = {method = "dqn", settings = {gamma = 0.5}}')
    assert {do(job, {}, print).kind for job in later.jobs.values()} == {"finished"}
    gammas = {(run.label, read_config(later.out / run.folder).settings["gamma"]) for run in later.manifest.runs}
    assert gammas == {("dqn", 0.995), ("practice", 0.995), ("own", 0.5)}


def test_a_chain_records_each_tasks_score_at_its_end(tmp_path):
    text = """chain = [{env = "CartPole-v1", env_args = {sutton_barto_reward = true}}, "CartPole-v1"]
        methods = ["nested", "finetune", "progressive"]"""
    out = tmp_path / "out"
    result = study(write_study(tmp_path, text), out, seeds=1)
    assert not result.errors
    first_links = {link["label"] for link in result.as_dict()["chain"] if link["position"] == 0}
    assert first_links >= {"nested", "finetune", "progressive"}  # one run, reported under each label
    runs = {(run.label, run.chain_position): run for run in read_manifest(out).runs}
    assert runs["dqn", 0].score_at_chain_end is None
    assert runs["progressive", 1].score_at_chain_end == read_summary(out / runs["progressive", 1].folder).score
    assert runs["finetune", 0].score_at_chain_end == -1  # the first task pays -1 for a fall, and the second 1 a step
    student = out / runs["nested", 1].chain_end
    assert len(headstart.load(student).network.tasks) == 2
    assert runs["nested", 0].score_at_chain_end == -1
    assert runs["nested", 1].score_at_chain_end == headstart.evaluate(student, "CartPole-v1", episodes=2).mean


def test_a_failure_stops_only_what_needs_it_and_can_be_mended(tmp_path):
    text = """seeds = 1
        target = "CartPole-v1"
        variants.finetune.sources = ["moody_envs:Raises-v0"]
        variants.nested.sources = ["moody_envs:Dies-v0"]"""
    write_study(tmp_path, text)
    for mood in ("raises", "dies"):
        (tmp_path / mood).touch()
    done = subprocess.run([*COMMAND, "--jobs", "1"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert 'raise ZeroDivisionError("in a mood")' in done.stderr
    assert len(json.loads(done.stdout)["errors"]) == 5
    errors = {(run.label, run.task): run.error for run in read_manifest(tmp_path / "out").runs}
    assert errors["dqn", "CartPole-v1"] is None
    assert "in a mood" in errors["expert", "moody_envs:Raises-v0"]
    assert "exited with code 7" in errors["expert", "moody_envs:Dies-v0"]
    assert "Not started, since expert of moody_envs:Dies-v0" in errors["nested", "CartPole-v1"]

    for mood in ("raises", "dies"):
        (tmp_path / mood).unlink()
    done = subprocess.run([*COMMAND, "--jobs", "1"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0
    assert "6 runs, 5 of them still to do" in done.stderr
    assert not any(run.error for run in read_manifest(tmp_path / "out").runs)


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
def test_ctrl_c_sigterm_and_kill_lose_nothing_and_leave_nothing_running(tmp_path, monkeypatch):
    text = 'seeds = 1\ntarget = "moody_envs:Dawdles-v0"'
    path, out = write_study(tmp_path, text, eval_episodes=0, checkpoint_seconds=0.2), tmp_path / "out"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "dawdles").touch()

    def steps():
        return sum(read_summary(run).steps for run in out.glob("runs/*"))

    for send, number in ((os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.kill, signal.SIGKILL)):
        before = steps()
        with subprocess.Popen(COMMAND, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
            wait_for(lambda before=before: steps() > before)
            workers = psutil.Process(process.pid).children()
            send(process.pid, number)
            said = process.stderr.read()  # it ends when the workers have gone too
        assert len(workers) == 1
        assert "Traceback" not in said
        assert [read_summary(run).status for run in out.glob("runs/*")] == ["stopped"]
        if number != signal.SIGKILL:
            assert process.returncode == 128 + number
            assert "run the same command again" in said

    (tmp_path / "dawdles").unlink()
    study(path, out, report=False)
    straight = headstart.train("moody_envs:Dawdles-v0", "straight", steps=200, settings=TINY, eval_every=200)
    assert list(digests(out).values()) == [headstart.load(straight).digest()]


def test_a_script_with_no_main_guard_can_study_its_own_env_and_method(tmp_path):
    write_study(tmp_path, 'seeds = 1\ntarget = "Mine-v0"\nmethods = ["mine"]')
    Path(tmp_path / "script.py").write_text("""
import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv
import headstart
from headstart.methods.dqn import dqn
from headstart.methods.registry import method

class Mine(CartPoleEnv):
    def step(self, action):
        print("chatter")
        return super().step(action)

@method("mine", defaults={"gamma": 0.5})
def mine(run):
    return dqn(run)

gym.register("Mine-v0", Mine)
print("started")
assert not headstart.study("study.toml", "out", jobs=1, report=False).errors
""")
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    assert (done.stdout + done.stderr).count("started") == 1
    (run,) = (tmp_path / "out").glob("runs/*mine*")
    assert (read_summary(run).status, read_config(run).settings["gamma"]) == ("finished", 0.5)
