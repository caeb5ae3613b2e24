"""Ten envs from other people's packages: `score` trains, resumes, evaluates and exports; `speed` races SB3's DQN.

They need `pip install minigrid minatar highway-env popgym flappy-bird-gymnasium gym-anytrading box2d`.
"""

import argparse
import copy
import csv
import tempfile
import time
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from statistics import median
from typing import Any

import gymnasium as gym
import numpy as np
import onnxruntime

import headstart
from benchmarks.sb3_twin import sb3_twin
from benchmarks.trial import STEPS_PER_UPDATE
from headstart.api.results import RunResult
from headstart.envs.spaces import text_features
from headstart.training.folder import EPISODES_FILE, EVALUATIONS_FILE, METRICS_FILE
from headstart.training.progress import Progress

MACHINE = {"device": "cpu", "threads": 1, "env_workers": False}
EPISODES, EXPORT_STEPS = 100, 200
# For equal work, both sides run plain one-step DQN, at one epsilon.
EQUAL_WORK = {"n_step": 1, "double_q": False, "dueling": False, "layer_norm": False, "prioritized": False}
EQUAL_WORK |= {"steps_per_update": 4, "action_gap": 0, "average_steps": 0, "novelty_bonus": 0}
TIMED = {"steps": 10**7, "eval_episodes": 0, "max_episode_steps": 10_000, "statistics_samples": 200}
TIMED |= {"warmup_steps": 256, "replay_size": 20_000, "epsilon_start": 0.1, "epsilon_end": 0.1}
UNTIMED_STEPS = 320


@dataclass(frozen=True)
class Case:
    env: str
    steps: int
    short_steps: int = 4_000  # for the check of resuming
    wrappers: tuple[str, ...] = ()

    def train(self, out: Path, **settings: Any) -> RunResult:
        return headstart.train(self.env, out, wrappers=self.wrappers, **MACHINE, **settings)


CASES = (
    Case("minigrid:MiniGrid-DoorKey-5x5-v0", 50_000, 2_000),
    Case("minigrid:MiniGrid-Fetch-5x5-N2-v0", 50_000, 2_000),
    Case("minigrid:MiniGrid-Empty-Random-6x6-v0", 30_000, 600, ("minigrid.wrappers:RGBImgPartialObsWrapper",)),
    Case("minatar:MinAtar/Breakout-v1", 50_000, 2_000),
    Case("highway_env:highway-fast-v0", 3_000, 400),
    Case("popgym:popgym-MineSweeperEasy-v0", 100_000),
    Case("popgym:popgym-CountRecallEasy-v0", 100_000),
    Case("flappy_bird_gymnasium:FlappyBird-v0", 50_000, 2_000),
    Case("gym_anytrading:stocks-v0", 100_000, 40_000),
    Case("LunarLander-v3", 200_000),
)


def resumes_exactly(case: Case, folder: Path) -> str:
    settings = {"steps": case.short_steps, "eval_every": case.short_steps // 4, "eval_episodes": 2}
    unbroken = case.train(folder / "unbroken", **settings)
    case.train(folder / "broken", **settings, callback=lambda event: event.step < case.short_steps // 2)
    resumed = case.train(folder / "broken", **settings)
    assert 0 < resumed.resumed_from < resumed.steps, "the run was not stopped midway"
    if outcome(resumed) == outcome(unbroken):
        return "yes"
    return "no, and says so" if any("not deterministic" in note for note in resumed.notes) else "NO"


def outcome(run: RunResult) -> list[object]:
    """The weights and the logs, without their clocks."""
    logs = [(run.out / name).read_text().splitlines() for name in (EPISODES_FILE, EVALUATIONS_FILE, METRICS_FILE)]
    return [headstart.load(run).digest(), *(row | {"seconds": None} for log in logs for row in csv.DictReader(log))]


def agreeing_actions(run: RunResult, file: Path) -> int:
    """Of the ONNX model and the agent. Every other action that is taken is random, so that the states vary."""
    inputs, agent = headstart.export(run, file).inputs, headstart.load(run)
    session, stack, agreed = onnxruntime.InferenceSession(file), agent.network.stack, 0
    with agent.make_env() as env:
        actions = seeded_actions(env)
        history: list[Any] = []
        for step in range(EXPORT_STEPS):
            if not history:
                history = [env.reset(seed=step)[0]] * stack
                agent.reset()
            parts = {name: np.array([part(name, each) for each in history], inputs[name]["dtype"]) for name in inputs}
            (exported,) = session.run(["action"], {name: x[None] if stack > 1 else x for name, x in parts.items()})
            agreed += np.array_equal(exported[0], action := agent.act(history[-1]))
            observation, _, terminated, truncated, _ = env.step(actions.sample() if step % 2 else action)
            history = [] if terminated or truncated else [*history[1:], observation]
    return agreed


def seeded_actions(env: gym.Env[Any, Any]) -> gym.Space[Any]:
    """A copy, since gym-anytrading seeds its own anew at each reset."""
    actions = copy.deepcopy(env.action_space)
    actions.seed(0)
    return actions


def part(name: str, observation: Any) -> Any:
    value = reduce(lambda whole, key: whole[key], name.split(".")[1:], observation)
    return text_features(value) if isinstance(value, str) else value


def random_scores(run: RunResult) -> list[float]:
    agent, scores = headstart.load(run), []
    with agent.make_env() as env:
        actions = seeded_actions(env)
        for seed in range(EPISODES):
            env.reset(seed=seed)
            total, ended = 0.0, False
            while not ended:
                _, reward, terminated, truncated, _ = env.step(actions.sample())
                total, ended = total + float(reward), terminated or truncated
            scores.append(total)
    return scores


def mean_and_error(scores: list[float]) -> str:
    return f"{np.mean(scores):.2f} ± {np.std(scores, ddof=1) / np.sqrt(len(scores)):.2f}"


def score_row(case: Case, folder: Path) -> list[str]:
    run = case.train(folder / "run", steps=case.steps)
    played = headstart.evaluate(run, episodes=EPISODES, device="cpu")
    scores = map(mean_and_error, (played.scores, random_scores(run)))
    export = f"{agreeing_actions(run, folder / 'agent.onnx')}/{EXPORT_STEPS}"
    return [f"{run.steps:,}", *scores, resumes_exactly(case, folder), export]


def our_speed(case: Case, out: Path, seconds: float, settings: dict[str, Any]) -> float:
    """Timed from the progress reports. The callback stops the run at the end of an episode."""
    marks: list[tuple[int, float]] = []

    def mark(progress: Progress) -> None:
        if progress.phase == "training" and progress.done >= UNTIMED_STEPS:
            marks.append((progress.done, time.perf_counter()))

    def goes_on(_: object) -> bool:
        return not marks or marks[-1][1] - marks[0][1] < seconds

    run = case.train(out, **TIMED, **settings, progress=mark, callback=goes_on)
    check_work(run.steps, run.updates)
    return (marks[-1][0] - marks[0][0]) / (marks[-1][1] - marks[0][1])


def sb3_speed(run: Path, seconds: float) -> float:
    model = sb3_twin(headstart.load(run)).learn(UNTIMED_STEPS, log_interval=None)
    first, started = model.num_timesteps, time.perf_counter()
    model.learn(10**7, lambda *_: time.perf_counter() - started < seconds, None, reset_num_timesteps=False)
    speed = (model.num_timesteps - first) / (time.perf_counter() - started)
    check_work(model.num_timesteps, model._n_updates)
    return speed


def check_work(steps: int, updates: int) -> None:
    missing = (steps - TIMED["warmup_steps"]) / STEPS_PER_UPDATE - updates
    assert abs(missing) <= 12, f"Unequal work: {updates} updates in {steps} steps."  # three rounds of 16 envs


def speed_row(case: Case, folder: Path, seconds: float, repeats: int) -> list[str]:
    speeds = []
    for repeat in range(repeats):
        run = folder / str(repeat)
        speeds.append((our_speed(case, run, seconds, EQUAL_WORK), sb3_speed(run, seconds)))
    ratios = [ours / theirs for ours, theirs in speeds]
    ours, theirs = map(median, zip(*speeds, strict=True))
    usual = our_speed(case, folder / "usual", seconds, {})
    ratio = f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
    return [f"{ours:,.0f}", f"{theirs:,.0f}", ratio, f"{usual:,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=("score", "speed"))
    parser.add_argument("--only", nargs="+", default=[""], help="keep the envs whose id holds one of these")
    parser.add_argument("--seconds", type=float, default=3, help="of each timing")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    is_score = arguments.work == "score"
    score_columns = ["Steps", "Score", "Random", "Exact resume", "ONNX agrees"]
    columns = score_columns if is_score else ["Steps/s", "SB3", "Ratio", "With the default recipe"]
    print("| Env |", " | ".join(columns), "|\n|---|" + "---|" * len(columns))
    for case in (each for each in CASES if any(word in each.env for word in arguments.only)):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            row = score_row(case, folder) if is_score else speed_row(case, folder, arguments.seconds, arguments.repeats)
        print(f"| `{case.env}` |", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
