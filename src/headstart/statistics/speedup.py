"""The lasting speed-up: the baseline's steps until a seed holds the threshold, over the method's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, Self

import numpy as np

from headstart.statistics.curves import Curve, Yardstick, steps_to_hold
from headstart.statistics.intervals import CONFIDENCE, Estimate, mean_difference

Bound = Literal["at least", "at most", "roughly"]

MOST_CENSORED = 0.1  # if a larger share of a method's seeds is censored, one end of the interval is left open
FAILURE_PENALTY = 2  # a seed that never learns counts as this many budgets, as in the PAR2 score of SAT solvers


@dataclass(frozen=True, eq=False)
class LearningTimes:
    """The steps that each seed of one method needs to hold the threshold. Each array has one value per seed."""

    log_steps: np.ndarray  # censored: no sooner than the first evaluation after step 0, and no later than the horizon
    shortfalls: np.ndarray  # how far below the threshold a censored seed ends, from 0 (at it) to 1 (no skill)
    least_variance: float  # a floor on the variance of log_steps, since evaluations are some steps apart
    log_range: float  # the widest range that log_steps can have
    log_of_failure: float  # what a seed with no skill counts as in the verdict's test
    missed: float  # the share of seeds that never hold the threshold
    began: float  # the share that hold it from step 0

    @classmethod
    def of(cls, curves: Sequence[Curve], yardstick: Yardstick) -> Self:
        assert yardstick.threshold is not None
        horizon, height = yardstick.horizon_steps, yardstick.threshold - yardstick.no_skill_score
        held = [steps_to_hold(curve, yardstick) for curve in curves]
        charged = [charged_steps(curve, steps, horizon) for curve, steps in zip(curves, held, strict=True)]
        shortfalls, gaps = np.zeros(len(curves)), np.zeros(len(curves))
        for seed, curve in enumerate(curves):
            if held[seed] is None:
                shortfalls[seed] = (yardstick.threshold - curve.final_score(horizon)) / height if height > 0 else 1
            else:
                gaps[seed] = 1 - curve.steps[curve.steps < charged[seed]].max(initial=0) / charged[seed]
        return cls(
            log_steps=np.log(charged),
            shortfalls=shortfalls.clip(0, 1),
            least_variance=float(np.mean(gaps**2) / 12),
            log_range=math.log(horizon / min(charged_steps(curve, 0, horizon) for curve in curves)),
            log_of_failure=math.log(FAILURE_PENALTY * horizon),
            missed=held.count(None) / len(held),
            began=held.count(0) / len(held),
        )

    @classmethod
    def over_tasks(cls, sides: Sequence[Self]) -> Self:
        """Each seed's mean over the tasks. A seed counts once, since its results along a chain are correlated."""
        count = min(len(side.log_steps) for side in sides)

        def by_seed(name: str) -> np.ndarray:
            return np.mean([[part.mean() for part in np.array_split(getattr(s, name), count)] for s in sides], axis=0)

        names = ("least_variance", "log_range", "log_of_failure", "missed", "began")
        shared = (fmean(getattr(side, name) for side in sides) for name in names)
        return cls(by_seed("log_steps"), by_seed("shortfalls"), *shared)

    @property
    def penalised(self) -> np.ndarray:
        """What the verdict's test compares: a seed that never learns is further behind than one that nearly did."""
        return self.log_steps + math.log(FAILURE_PENALTY) * self.shortfalls


def charged_steps(curve: Curve, held: float | None, horizon: float) -> float:
    return horizon if held is None else min(max(held, float(curve.steps[int(curve.steps[0] == 0)])), horizon)


def speedup(method: LearningTimes, baseline: LearningTimes, confidence: float = CONFIDENCE) -> Estimate:
    """The ratio of geometric means. Censoring pulls it toward 1, so an end that censoring hides is left open."""
    widest, least = max(method.log_range, baseline.log_range), (baseline.least_variance, method.least_variance)
    logs = mean_difference(baseline.log_steps, method.log_steps, widest, least, confidence)
    if logs.low is None or logs.high is None:
        return Estimate(math.exp(logs.value))
    low = None if logs.low <= 0 and max(method.missed, baseline.began) > MOST_CENSORED else math.exp(logs.low)
    high = None if logs.high >= 0 and max(baseline.missed, method.began) > MOST_CENSORED else math.exp(logs.high)
    return Estimate(math.exp(logs.value), low, high, logs.confidence if low or high else None)


def bound(method: LearningTimes, baseline: LearningTimes) -> Bound | None:
    """Which way the speed-up would move if no seed were censored."""
    higher, lower = baseline.missed or method.began, method.missed or baseline.began
    return "roughly" if higher and lower else "at least" if higher else "at most" if lower else None
