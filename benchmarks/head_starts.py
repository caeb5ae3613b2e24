"""`train --from` beside what a user of Stable-Baselines3 would do: `load` and `learn`, or cloning and then PPO."""

import argparse
import math
import sys
from pathlib import Path
from statistics import median

import headstart
from benchmarks.time_to_score import Race, Results, Time, median_time, ours, peers
from headstart.studies.catalogue import find_study

LANDER, RULE = "LunarLander-v3", "headstart.studies.suite:land"
WIND = {"enable_wind": True, "wind_power": 15, "gravity": -8}
CASES = ("rule", "episodes", "wind")
EPISODES = 30


def prepared(case: str, folder: Path, python: str) -> tuple[Race, Path, int]:
    """Our race, what the peer starts from, and the steps on the target that making that took. None of it is timed."""
    if case == "rule":
        played = headstart.record(RULE, LANDER, out=(log := folder / "rule.npz"), episodes=EPISODES)
        return Race(LANDER, 200, steps=150_000, source=RULE), log, sum(played.lengths)
    if case == "episodes":
        log = find_study("suite-doorkey").with_suffix(".good.npz")
        return Race("minigrid:MiniGrid-DoorKey-8x8-v0", 0.9, steps=400_000, source=str(log)), log, 0
    if not (model := folder / "calm.zip").exists():
        peers(Race(LANDER, 250), 0, "ppo", math.inf, python, save=str(model))
    calm = headstart.train(LANDER, folder / "calm")
    return Race(LANDER, 200, steps=200_000, env_args=WIND, source=str(calm.out)), model, 0


def cells(times: list[Time], upfront: int = 0) -> str:
    steps = median(each.steps + upfront if each.reached else math.inf for each in times)
    return f"{steps:,.0f} | {median_time(times):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--out", type=Path, default=Path("runs/head-starts"), help="continued if it exists")
    parser.add_argument("--most-seconds", type=float, default=300, help="stop a peer here")
    parser.add_argument("--peers-python", default=sys.executable, help="an interpreter that has the peers")
    arguments = parser.parse_args()
    results, python = Results(arguments.out / "times.jsonl"), arguments.peers_python
    arguments.out.mkdir(parents=True, exist_ok=True)
    print("| Case | Headstart, steps | s | PPO, steps | s |\n|---|---|---|---|---|")
    for case in arguments.only:
        (race, start, upfront), our_times, their_times = prepared(case, arguments.out, python), [], []
        for seed in range(race.seeds):
            key = case, "headstart", seed
            our_times.append(results.get(*key) or results.add(*key, ours(race, seed)))
            key = case, "ppo", seed
            their_times.append(
                results.get(*key)
                or results.add(*key, peers(race, seed, "ppo", arguments.most_seconds, python, start=str(start)))
            )
        print(f"| {case} | {cells(our_times)} | {cells(their_times, upfront)} |")


if __name__ == "__main__":
    main()
