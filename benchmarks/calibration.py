"""How often verdicts are wrong, and intervals miss, on simulated studies: python -m benchmarks.calibration"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from headstart.statistics.curves import Curve
from headstart.statistics.speedup import LearningTimes, speedup
from headstart.statistics.verdicts import TaskCurves, find_verdicts

BUDGET = 20_000
STEPS = np.linspace(0, BUDGET, 21)
SPREAD = 0.3  # of the logarithm of a seed's steps to learn
MANY_SEEDS = 4_000
SEEDS, METHODS = (3, 5, 10), (2, 5, 11)  # dqn is one of the methods

Shape = Callable[[np.random.Generator, float], np.ndarray]  # a seed's scores, given how many times faster it learns


def _progress(rng: np.random.Generator, speed: float, middle: float) -> np.ndarray:
    """From 0 to 1, and halfway near `middle` steps."""
    ratio = (STEPS * speed / (middle * rng.lognormal(0, SPREAD))) ** 6
    return ratio / (1 + ratio)


def bounded(rng: np.random.Generator, speed: float) -> np.ndarray:
    """As on CartPole: noisy scores up to a ceiling, and one evaluation in twenty fails."""
    scores = np.clip(520 * _progress(rng, speed, 6_000) + rng.normal(0, 25, len(STEPS)), 0, 500)
    return scores * np.where(rng.random(len(STEPS)) < 0.05, 0.3, 1)


def two_peaked(rng: np.random.Generator, speed: float) -> np.ndarray:
    """As with a sparse reward: half of the seeds jump to the optimum, and the others never learn."""
    return (_progress(rng, speed, 6_000) > 0.5) * float(rng.random() < 0.5)


def censored(rng: np.random.Generator, speed: float) -> np.ndarray:
    """The budget ends before a third of dqn's seeds have learned."""
    return (_progress(rng, speed, 17_500) > 0.5) + rng.normal(0, 0.02, len(STEPS))


def uneven(rng: np.random.Generator, speed: float) -> np.ndarray:
    """As on Atari: seeds level off at different scores, and evaluations are noisy."""
    return rng.lognormal(0, 0.15) * _progress(rng, speed, 6_000) + rng.normal(0, 0.08, len(STEPS))


SHAPES = (bounded, two_peaked, censored, uneven)


@dataclass(frozen=True)
class Rates:
    wrong: float  # of studies, in which a method that has no effect gets a verdict
    found: float  # of studies, in which the first method is said to have helped
    covered: float  # of the first method's intervals, which hold its true speed-up; an open end holds everything


def draw_study(rng: np.random.Generator, shape: Shape, seeds: int, speeds: list[float], tasks: int) -> list[TaskCurves]:
    """The first speed is dqn's. Several tasks form a chain, along which a seed keeps its luck."""
    luck = np.c_[speeds] * rng.lognormal(0, SPREAD * (tasks > 1), (len(speeds), seeds))
    drawn = [[[Curve(STEPS, shape(rng, speed), BUDGET) for speed in row] for row in luck] for _ in range(tasks)]
    return [TaskCurves(dqn, {str(n): each for n, each in enumerate(others, 1)}, 0.0) for dqn, *others in drawn]


@cache
def true_speedup(shape: Shape, speed: float, tasks: int) -> float:
    """What very many seeds give. It falls short of `speed` where seeds fail, relapse or run out of budget."""
    task = draw_study(np.random.default_rng(0), shape, MANY_SEEDS, [1, speed], tasks)[0]
    yardstick = task.yardstick([])
    return speedup(LearningTimes.of(task.methods["1"], yardstick), LearningTimes.of(task.baseline, yardstick)).value


def simulate(shape: Shape, seeds: int, methods: int, speed: float, studies: int, tasks: int = 1) -> Rates:
    """The first method learns `speed` times as fast as dqn, and the others are dqn again."""
    rng, outcomes = np.random.default_rng([seeds, methods, tasks]), []
    speeds, truth = [1, speed] + [1] * (methods - 2), 1 if speed == 1 else true_speedup(shape, speed, tasks)
    for _ in range(studies):
        by_task, overall = find_verdicts(draw_study(rng, shape, seeds, speeds, tasks))
        verdicts = [label for each in (*by_task, overall) for label in each if each[label].verdict != "cannot tell"]
        first = (overall if tasks > 1 else by_task[0]).get("1")
        missed = first and first.speedup and first.speedup.side_of(truth)
        wrong = any(speeds[int(label)] == 1 for label in verdicts)
        outcomes.append((wrong, bool(first and first.verdict == "helped"), not missed))
    return Rates(*np.mean(outcomes, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1_000, help="For each figure.")
    studies = parser.parse_args().studies
    print("| Results | Seeds | No effect: any verdict | A true 2x: found | Beside it, a false verdict | Coverage |")
    print("|---|---|---|---|---|---|")
    for (shape, tasks), seeds in product([*((shape, 1) for shape in SHAPES), (bounded, 3)], SEEDS):
        counts = METHODS if tasks == 1 else METHODS[:2]
        none, double = ([simulate(shape, seeds, n, speed, studies, tasks) for n in counts] for speed in (1, 2))
        cells = (
            shape.__name__.replace("_", "-") if tasks == 1 else f"a chain of {tasks}",
            str(seeds),
            " / ".join(f"{rates.wrong:.1%}" for rates in none),
            " / ".join(f"{rates.found:.0%}" for rates in double),
            f"{max(rates.wrong for rates in double):.1%}",
            " / ".join(f"{np.mean([rates.covered for rates in each]):.1%}" for each in (none, double)),
        )
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
