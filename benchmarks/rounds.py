"""How often `--until-clear` is wrong, and what it spends, on simulated studies: python -m benchmarks.rounds"""

import argparse
import math
from dataclasses import dataclass

import numpy as np

from benchmarks.calibration import Shape, bounded, censored, draw_study, true_speedup, two_peaked
from headstart.statistics.sequential import MARGIN, next_round, sequential_verdicts
from headstart.statistics.verdicts import TaskCurves, find_verdicts
from headstart.studies.study_file import USUAL_MAX_SEEDS

FIRST_ROUND = 5
POWER = 0.8
MOST_FIXED_SEEDS = 1_000


@dataclass(frozen=True)
class Outcome:
    wrong: float  # of studies, with any verdict that is false
    helped: float  # of studies, in which the first method is said to have helped
    alike: float  # likewise, to have made no difference that matters
    seeds: float  # of the first method, on average


def now_and_then_fails(rng: np.random.Generator, speed: float) -> np.ndarray:
    """For an effect that a few seeds can miss: below a speed of 1, that share of seeds learns as dqn, and no other."""
    return bounded(rng, 1) * (rng.random() < speed)


def in_rounds(task: TaskCurves, most: int) -> dict[str, tuple[str, int]]:
    """Each method's verdict and seeds, as a study would come to them."""
    rounds, seeds = [FIRST_ROUND], dict.fromkeys(task.methods, FIRST_ROUND)
    while True:
        methods = {label: curves[: seeds[label]] for label, curves in task.methods.items()}
        (found,), _ = sequential_verdicts([TaskCurves(task.baseline[: rounds[-1]], methods, 0.0)], rounds, MARGIN)
        still_open = [label for label, each in found.items() if each.verdict == "cannot tell" and each.speedup]
        if not still_open or rounds[-1] == most:
            return {label: (found[label].verdict if label in found else "cannot tell", seeds[label]) for label in seeds}
        rounds.append(next_round(rounds[-1], most))
        seeds |= dict.fromkeys(still_open, rounds[-1])


def simulate(shape: Shape, speeds: list[float], studies: int, most: int = USUAL_MAX_SEEDS) -> Outcome:
    """Each of `speeds` is a method's, beside dqn's of 1."""
    rng, outcomes = np.random.default_rng([len(speeds), most]), []
    effects = [0 if speed == 1 else math.log(true_speedup(shape, speed, 1)) for speed in speeds]
    for _ in range(studies):
        ends = list(in_rounds(draw_study(rng, shape, most, [1, *speeds], 1)[0], most).values())
        wrong = any(map(_is_false, (verdict for verdict, _ in ends), effects))
        outcomes.append((wrong, ends[0][0] == "helped", ends[0][0].startswith("no difference"), ends[0][1]))
    return Outcome(*np.mean(outcomes, axis=0))


def fixed_power(shape: Shape, speed: float, seeds: int, studies: int) -> float:
    rng = np.random.default_rng(seeds)
    found = (find_verdicts(draw_study(rng, shape, seeds, [1, speed], 1))[0][0].get("1") for _ in range(studies))
    return float(np.mean([bool(each and each.verdict == "helped") for each in found]))


def fixed_design(shape: Shape, studies: int) -> int:
    """The seeds with which a study of one round finds a method that learns 1.5 times as fast, four times in five."""
    seeds = 3
    while seeds < MOST_FIXED_SEEDS and fixed_power(shape, MARGIN, seeds, studies) < POWER:
        seeds = max(seeds + 1, int(seeds * 1.2))
    return seeds


def _is_false(verdict: str, effect: float) -> bool:
    is_false = {"helped": effect <= 0, "hurt": effect >= 0, "cannot tell": False}
    return is_false.get(verdict, abs(effect) >= math.log(MARGIN))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=500, help="For each figure.")
    studies = parser.parse_args().studies
    print("| Results | No effect: false verdict | Found alike | A true 3x: found | Its seeds | Fixed design's |")
    print("|---|---|---|---|---|---|")
    for shape in (bounded, two_peaked, censored):
        one, three, triple = (simulate(shape, speeds, studies) for speeds in ([1], [1, 1, 1], [3]))
        name, fixed = shape.__name__.replace("_", "-"), fixed_design(shape, studies // 5)
        cells = (f"{one.wrong:.1%} / {three.wrong:.1%}", f"{one.alike:.0%}", f"{triple.helped:.0%}")
        print(f"| {name} | {' | '.join(cells)} | {triple.seeds:.1f} | {fixed} |", flush=True)
        if fixed > USUAL_MAX_SEEDS:
            longer = simulate(shape, [3], studies // 5, most=fixed)
            print(f"| With as high a max_seeds | | | {longer.helped:.0%} | {longer.seeds:.1f} | {fixed} |", flush=True)
    for shape, speed in ((bounded, 1 / 1.6), (now_and_then_fails, 0.5), (now_and_then_fails, 0.8)):
        truth, outcome = true_speedup(shape, speed, 1), simulate(shape, [speed], studies)
        print(f"{shape.__name__}, a true {truth:.2f}x: {outcome.alike:.1%} are said to make no difference", flush=True)


if __name__ == "__main__":
    main()
