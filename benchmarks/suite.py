"""Run the head-start suite's studies, and print each case's lasting speed-up in steps and in seconds."""

import argparse
import math
import sys
from contextlib import chdir
from pathlib import Path

import headstart
from benchmarks.time_to_score import Race, peers
from headstart.reports import wording

MINATAR = "minatar:MinAtar/Breakout-v1"
SHARE_OF_PPOS_SCORE = 0.9


def minatar_threshold(folder: Path, python: str) -> float:
    """Train the PPO that is at hand, for the Zoo's default of 1M steps."""
    if not (model := folder / "ppo-breakout.zip").exists():
        peers(Race(MINATAR, math.inf), 0, "ppo", math.inf, python, save=str(model))
    return SHARE_OF_PPOS_SCORE * headstart.evaluate(model, MINATAR, episodes=100).mean


def main() -> None:
    names = [name for name in headstart.bundled_studies() if name.startswith("suite-")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--out", type=Path, default=Path("runs"), help="its studies are continued")
    parser.add_argument("--peers-python", default=sys.executable, help="an interpreter that has the peers")
    arguments = parser.parse_args()
    (out := arguments.out.absolute()).mkdir(parents=True, exist_ok=True)
    print("| Study | Case | In steps | In seconds |\n|---|---|---|---|")
    for name in arguments.only:
        threshold = minatar_threshold(out, arguments.peers_python) if name == "suite-minatar" else None
        with chdir(out):
            (target,) = headstart.study(name, name, threshold=threshold).report.results.targets
        for method in (each for each in target.methods if each.comparison):
            figures = [
                wording.speedup_figure(method.comparison.effects.speedups.get(cost)) for cost in ("steps", "seconds")
            ]
            print(f"| {name} | {method.label} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
