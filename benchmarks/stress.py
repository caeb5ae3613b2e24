"""Kill runs with SIGKILL at random moments, and check that each ends equal to its unbroken twin."""

import argparse
import csv
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import headstart
from headstart.machine import usable_cores
from headstart.training.folder import CONFIG_FILE, read_summary

WITHOUT_SOURCES = ("dqn", "practice", "iterative-practice")
METHODS = (*WITHOUT_SOURCES, "finetune", "actor-mimic", "progressive", "nested", "kickstart")
# Replay wraps round, episodes end, and checkpoints are so frequent that many kills land inside one.
COMMON = {"threads": 1, "device": "cpu", "checkpoint_seconds": 0.1, "eval_episodes": 1, "replay_size": 500}
ENVS = {
    "CartPole-v1": {"steps": 2_000, "practice_updates": 300},
    "headstart/Maze8-v0": {"steps": 800, "num_envs": 4, "max_episode_steps": 60, "practice_updates": 100},
    "ALE/Pong-v5": {
        "steps": 1_000,
        "num_envs": 2,
        "max_episode_steps": 150,
        "eval_every": 400,
        "batch_size": 8,
        "steps_per_update": 8,
        "practice_updates": 60,
        "iteration_updates": 5,
        "distill_steps": 400,
        "statistics_samples": 200,
        "checkpoint_seconds": 0.3,
    },
}


@dataclass(frozen=True)
class Case:
    env: str
    method: str
    kills: int
    folder: Path

    def start(self, name: str) -> subprocess.Popen[bytes]:
        """Returns once the run has begun work, since killing an import would prove nothing."""
        out = self.folder / name
        line = ["train", self.env, "--method", self.method, "--out", out]
        line += [] if self.method in WITHOUT_SOURCES else ["--from", source_folder(self.folder.parent, self.env)]
        line += [f"--set={key}={value}" for key, value in (COMMON | ENVS[self.env]).items()]
        before = _written_at(out / CONFIG_FILE)
        process = subprocess.Popen(
            [sys.executable, "-m", "headstart", *map(str, line)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        while process.poll() is None and _written_at(out / CONFIG_FILE) == before:
            time.sleep(0.01)
        return process

    def kills_survived(self, rng: random.Random) -> int:
        """Raises if a twin differs. A run that finishes before all its kills is followed by another."""
        assert self.start("unbroken").wait() == 0
        seconds = read_summary(self.folder / "unbroken").seconds
        kills = attempt = 0
        while kills < self.kills:
            name, attempt = f"killed {attempt}", attempt + 1
            while (process := self.start(name)).returncode is None and kills < self.kills:
                try:
                    process.wait(timeout=rng.uniform(0, 1.5 * seconds / self.kills))
                    break
                except subprocess.TimeoutExpired:
                    process.kill()
                    kills += process.wait() < 0
            assert process.wait() == 0, f"{self} did not finish"
            assert outcome(self.folder / name) == outcome(self.folder / "unbroken"), f"{self} differs from its twin"
        return kills


def outcome(run: Path) -> tuple[object, ...]:
    """The weights, and both logs but for their seconds."""
    logs = [csv.reader((run / name).read_text().splitlines()) for name in ("episodes.csv", "evaluations.csv")]
    return headstart.load(run).digest(), *([row[:-1] for row in log] for log in logs)


def source_folder(root: Path, env: str) -> Path:
    return root / f"source {env.replace('/', ' ')}"


def stress(root: Path, envs: Sequence[str], methods: Sequence[str], kills: int, seed: int = 0) -> int:
    """Spread `kills` over every env and method, and give the number that landed."""
    for env in envs:
        headstart.train(env, source_folder(root, env), seed=1, settings=COMMON | ENVS[env])
    pairs = [(env, method) for env in envs for method in methods]
    cases = [Case(*pair, len(range(i, kills, len(pairs))), root / str(i)) for i, pair in enumerate(pairs)]
    with ThreadPoolExecutor(usable_cores()) as pool:
        return sum(pool.map(lambda case: case.kills_survived(random.Random(f"{seed} {case.folder.name}")), cases))


def _written_at(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        landed = stress(Path(scratch), list(ENVS), METHODS, arguments.kills, arguments.seed)
    print(f"{landed} kills over {len(ENVS)} envs and {len(METHODS)} methods: every run equals its unbroken twin.")
