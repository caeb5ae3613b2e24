"""Time `headstart report` on 200 synthetic runs of 10M steps: python benchmarks/report_speed.py"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from headstart.envs.task import Task, open_task
from headstart.settings.presets import resolve
from headstart.training import folder

RUNS, STEPS = 200, 10_000_000
METHODS = ("dqn", "actor-mimic", "progressive", "nested")


def write_run(path: Path, task: Task, method: str, seed: int, episode_steps: int, rng: np.random.Generator) -> None:
    settings = resolve("atari", "paper", {"steps": STEPS, "seed": seed})
    half_learned_at = 4e6 * rng.lognormal(-0.2 * METHODS.index(method), 0.2)

    def scores(steps: np.ndarray, noise: float) -> np.ndarray:
        return (400 / (1 + np.exp((half_learned_at - steps) / 8e5)) + rng.normal(0, noise, len(steps))).round(1)

    path.mkdir()
    config = folder.RunConfig(method=method, preset="paper", tasks=(task,), settings=settings.as_dict())
    folder.write_config(path, config)
    folder.write_summary(path, folder.Summary(status="finished", steps=STEPS, random_scores=[0.0]))
    at = np.arange(0, STEPS + 1, settings.eval_every)
    rows = (
        f"{s},{y},{settings.eval_steps // episode_steps},0,{s // episode_steps},0,{s / 700:.3f}\n"
        for s, y in zip(at, scores(at, 15), strict=True)
    )
    (path / folder.EVALUATIONS_FILE).write_text("step,score,games,cut_short,episodes,task,seconds\n" + "".join(rows))
    at = np.arange(episode_steps, STEPS + 1, episode_steps)
    episodes = zip(at.tolist(), scores(at, 60).tolist(), strict=True)
    rows = (f"{step},{score},{episode_steps},0,0,{step / 700:.3f}\n" for step, score in episodes)
    (path / folder.EPISODES_FILE).write_text("step,score,length,cut_short,task,seconds\n" + "".join(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", type=int, default=5, choices=(1, 2, 5, 10))
    parser.add_argument("--episode-steps", type=int, default=200, help="Shorter episodes make longer logs.")
    parser.add_argument("--out", type=Path, help="Keep the report here.")
    arguments = parser.parse_args()
    rng, task = np.random.default_rng(0), open_task("CartPole-v1")
    with tempfile.TemporaryDirectory() as root:
        for index in range(RUNS):
            rest, method = divmod(index, len(METHODS))
            seed, target = divmod(rest, arguments.targets)
            named = task.model_copy(update={"env": f"Game{target}-v0"})
            write_run(Path(root, f"{index:03}"), named, METHODS[method], seed, arguments.episode_steps, rng)
        megabytes = sum(path.stat().st_size for path in Path(root).glob("*/*.csv")) / 1e6
        started = time.perf_counter()
        command = [sys.executable, "-m", "headstart", "report", root, "--out", str(arguments.out or root)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - started
    print(
        f"{RUNS} runs of {STEPS:,} steps on {arguments.targets} targets, {megabytes:,.0f} MB of logs: {seconds:.1f} s"
    )


if __name__ == "__main__":
    main()
