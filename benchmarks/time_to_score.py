"""Wall time from the start of a process to a good agent: Headstart's defaults beside Stable-Baselines3's tuned ones."""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

PATIENCE = 10  # a peer is stopped at this many times our median
PEERS = ("ppo", "dqn")


class Race(NamedTuple):
    env: str
    score: float
    seeds: int = 5
    steps: int | None = None  # our budget, where the default is too short
    env_args: Mapping[str, float] = {}
    source: str | None = None  # for --from


RACES = {
    "CartPole": Race("CartPole-v1", 475),
    "Acrobot": Race("Acrobot-v1", -100),
    "LunarLander": Race("LunarLander-v3", 200),
    "DoorKey": Race("minigrid:MiniGrid-DoorKey-5x5-v0", 0.9),
    "MinAtar": Race("minatar:MinAtar/Breakout-v1", 10, steps=500_000),
    "Pong": Race("PongNoFrameskip-v4", 15, seeds=3),
}


class Time(NamedTuple):
    seconds: float
    steps: int
    reached: bool


def ours(race: Race, seed: int) -> Time:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "headstart", "train", race.env, "--out", folder, "--json", "--seed", str(seed)]
        command += ["--set", f"stop_score={race.score}", *(["--steps", str(race.steps)] if race.steps else [])]
        command += [f"--env-arg={name}={value}" for name, value in race.env_args.items()]
        command += ["--from", race.source] if race.source else []
        started = time.perf_counter()
        result = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        return Time(time.perf_counter() - started, result["steps"], result["score"] >= race.score)


def peers(race: Race, seed: int, algorithm: str, limit: float, python: str, **more: str) -> Time:
    given = {"algorithm": algorithm, "env": race.env, "env_args": race.env_args, "score": race.score, "seed": seed}
    arguments = json.dumps(given | more | {"started": time.time(), "limit": limit})
    done = subprocess.run([python, "-m", "benchmarks.contenders.zoo", arguments], check=True, stdout=subprocess.PIPE)
    return Time(*json.loads(done.stdout.splitlines()[-1]))


def median_time(times: list[Time]) -> float:
    return median(each.seconds if each.reached else math.inf for each in times)


class Results:
    """Kept in a file as they come, so that a long benchmark can be continued."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def get(self, *key: object) -> Time | None:
        rows = map(json.loads, self._path.read_text().splitlines() if self._path.exists() else [])
        return {tuple(row[:3]): Time(*row[3:]) for row in rows}.get(key)

    def add(self, name: str, contender: str, seed: int, took: Time) -> Time:
        print(name, contender, seed, took, file=sys.stderr, flush=True)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a") as file:
            print(json.dumps([name, contender, seed, *took]), file=file)
        return took


def best_peer(name: str, limit: float, results: Results, python: str) -> tuple[str | None, float]:
    """The peer with the least median, or None and the limit. No run goes on once it cannot change the answer."""
    race, best = RACES[name], None
    for algorithm in PEERS:
        times: list[Time] = []
        for seed in range(race.seeds):
            if sum(not each.reached or each.seconds > limit for each in times) > race.seeds // 2:
                break
            took = results.get(name, algorithm, seed)
            if not took or (not took.reached and took.seconds < limit):
                took = results.add(name, algorithm, seed, peers(race, seed, algorithm, limit, python))
            times.append(took)
        else:
            if median_time(times) <= limit:
                best, limit = algorithm, median_time(times)
    return best, limit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=RACES, default=list(RACES))
    parser.add_argument("--results", type=Path, default=Path("runs/time-to-score.jsonl"), help="continued if it exists")
    parser.add_argument("--most-seconds", type=float, default=math.inf, help="stop a peer here at the latest")
    parser.add_argument("--peers-python", default=sys.executable, help="an interpreter that has the peers")
    arguments = parser.parse_args()
    results, ratios = Results(arguments.results), []
    print("| Task | Score | Headstart, s (least to most) | Better peer, s | Ratio |\n|---|---|---|---|---|")
    for name in arguments.only:
        race = RACES[name]
        times = [
            results.get(name, "headstart", seed) or results.add(name, "headstart", seed, ours(race, seed))
            for seed in range(race.seeds)
        ]
        least, *_, most = sorted(each.seconds if each.reached else math.inf for each in times)
        limit = min(PATIENCE * median(each.seconds for each in times), arguments.most_seconds)
        peer, seconds = best_peer(name, limit, results, arguments.peers_python)
        ratios.append(seconds / median_time(times))
        bound, who = ("", f" ({peer.upper()})") if peer else ("over ", "")
        our_times = f"{median_time(times):.1f} ({least:.1f} to {most:.1f})"
        print(f"| {name} | {race.score} | {our_times} | {bound}{seconds:.1f}{who} | {bound}{ratios[-1]:.1f}x |")
    print(f"Geometric mean: {geometric_mean(ratios) if all(ratios) else 0:.1f}x")


if __name__ == "__main__":
    main()
