"""The speed of each method, of evaluation, of start-up and of other kinds of task."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import gymnasium as gym

import headstart
from benchmarks.floor import emulator_steps_per_second
from benchmarks.trial import GAME
from headstart.methods.launch import RunResult

ATARI = {"steps": 3_200, "warmup_steps": 0, "statistics_samples": 100, "distill_steps": 160, "epsilon_start": 0.1}
ATARI |= {"practice_samples": 160, "practice_updates": 500, "eval_episodes": 0, "device": "cpu"}
SLOW_STEP_SECONDS = 0.005


class Slow(gym.Wrapper[Any, Any, Any, Any]):
    def step(self, action: Any) -> Any:
        time.sleep(SLOW_STEP_SECONDS)
        return super().step(action)


def rate(result: RunResult) -> float:
    return result.steps / result.seconds_by_phase["training"]


def methods(root: Path) -> RunResult:
    dqn = headstart.train(GAME, root / "dqn", **ATARI)
    print(f"dqn on Pong: {rate(dqn):,.0f} steps/s")
    for method in ("finetune", "actor-mimic", "progressive", "nested", "kickstart"):
        result = headstart.train(GAME, root / method, method=method, sources=[dqn], **ATARI)
        print(f"{method}: {rate(result) / rate(dqn):.2f}x dqn's steps/s")
    # With one step in each env between many updates, the time is that of the updates alone.
    only_updates = ATARI | {"steps": 64, "steps_per_update": 0.125, "num_envs": 2, "practice_samples": 20}
    result = headstart.train(GAME, root / "practice", method="practice", **only_updates)
    practice, td = result.seconds_by_phase["practice"] / 500, result.seconds_by_phase["training"] / result.updates
    print(f"A practice update: {1e3 * practice:.1f} ms, {practice / td:.2f}x a DQN update")
    return dqn


def evaluation(agent: RunResult) -> None:
    marks: list[float] = []
    for episodes in (10, 64):
        marks.clear()
        result = headstart.evaluate(
            agent, episodes=episodes, device="cpu", progress=lambda _: marks.append(time.perf_counter())
        )
        speed = sum(result.lengths) / (marks[-1] - marks[0])
        share = speed / emulator_steps_per_second()
        print(f"Evaluation of {episodes} episodes: {speed:,.0f} steps/s, {share:.0%} of the bare emulator's")


def other_tasks(root: Path) -> None:
    for index, env in enumerate(("headstart/Maze8-v0", "headstart/Maze16-v0", "CartPole-v1", "Acrobot-v1", "Taxi")):
        result = headstart.train(env, root / str(index), steps=4_000, eval_episodes=0, device="cpu")
        print(f"{env}: {rate(result):,.0f} steps/s")
    for workers in (False, None):
        settings = {"steps": 800, "statistics_samples": 16, "eval_episodes": 0, "env_workers": workers, "device": "cpu"}
        result = headstart.train(lambda: Slow(gym.make("CartPole-v1")), root / str(workers), **settings)
        print(f"An env that waits 5 ms a step, env_workers={workers}: {rate(result):,.0f} steps/s")


def start_up(root: Path) -> None:
    def wall_seconds(*arguments: object) -> float:
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "headstart", *map(str, arguments)], check=True, capture_output=True)
        return time.perf_counter() - started

    print(f"headstart --help: {median(wall_seconds('--help') for _ in range(5)):.2f} s")
    for index, env in enumerate(("CartPole-v1", GAME)):
        line = (
            "--steps",
            1,
            "--set=eval_episodes=0",
            "--set=statistics_samples=2000",
            "--out",
            root / f"start {index}",
        )
        print(f"A run of one step on {env}, start to exit: {wall_seconds('train', env, *line):.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        evaluation(methods(Path(scratch)))
        other_tasks(Path(scratch))
        start_up(Path(scratch))
