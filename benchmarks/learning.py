"""What the defaults learn: train with only the budget given, then score the saved agent on fresh episodes."""

import argparse
import csv
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import torch

import headstart

RESULTS = Path(__file__).with_suffix(".csv")
COLUMNS = ("case", "seed", "score", "seconds", "evaluation_share", "threads", "device")


class Case(NamedTuple):
    env: str
    steps: int = 100_000
    seeds: int = 5
    episodes: int = 100


GAMES = ("Pong", "Boxing", "Breakout", "Freeway", "Krull", "RoadRunner", "Asterix")
CASES = {
    "LunarLander": Case("LunarLander-v3"),
    "MountainCar": Case("MountainCar-v0", 50_000),
    "FrozenLake8x8": Case("FrozenLake8x8-v1", 50_000, episodes=1_000),
    "Unlock": Case("minigrid:MiniGrid-Unlock-v0"),
    "DoorKey-8x8": Case("minigrid:MiniGrid-DoorKey-8x8-v0", 200_000),
    **{game: Case(f"{game}NoFrameskip-v4", seeds=3, episodes=10) for game in GAMES},
    "Pong-150k": Case("PongNoFrameskip-v4", 150_000, seeds=3, episodes=10),
}


def measure(name: str, seed: int, threads: int | None, out: Path) -> tuple[object, ...]:
    case = CASES[name]
    run = headstart.train(case.env, out / f"{name}-{seed}", steps=case.steps, seed=seed, threads=threads)
    score = headstart.evaluate(run, episodes=case.episodes, seed=seed).mean
    share = run.seconds_by_phase["evaluation"] / run.seconds
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return name, seed, round(score, 3), round(run.seconds), round(share, 3), threads or "default", device


def rows_of(path: Path, name: str) -> dict[int, dict[str, str]]:
    with path.open() as file:
        return {int(row["seed"]): row for row in csv.DictReader(file) if row["case"] == name}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, help="by default, all of a case's")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--out", type=Path, default=Path("runs/learning"), help="for the run folders")
    parser.add_argument("--results", type=Path, default=RESULTS, help="runs that it holds are not repeated")
    arguments = parser.parse_args()
    if not (path := arguments.results).exists():
        path.write_text(",".join(COLUMNS) + "\n")
    for name in arguments.only:
        for seed in arguments.seeds or range(CASES[name].seeds):
            if seed not in rows_of(path, name):
                row = measure(name, seed, arguments.threads, arguments.out)
                with path.open("a") as file:
                    print(*row, sep=",", file=file)
        scores = [float(row["score"]) for _, row in sorted(rows_of(path, name).items())]
        print(f"{name}: mean {fmean(scores):.4g} of {scores}", flush=True)


if __name__ == "__main__":
    main()
