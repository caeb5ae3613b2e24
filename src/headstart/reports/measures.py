"""What is measured on one seed's curve (Taylor and Stone, 2009), and the yardstick that the baseline sets for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from headstart.reports.curves import Curve
from headstart.reports.intervals import interquartile_mean, mean
from headstart.reports.targets import Seed, Target

FINAL_SHARE = 0.2  # of the steps, over which the final score is taken
THRESHOLD_SHARE = 0.9  # of the way from random to the baseline's final score, which half its own seeds end below
CONFIRMING_EVALUATIONS = 2
FEWEST_POINTS_FOR_NOISE = 8


@dataclass(frozen=True)
class Cost:
    steps: float
    episodes: float
    seconds: float
    total_samples: float  # with the price of the head start
    total_seconds: float


@dataclass(frozen=True)
class Yardstick:
    horizon_steps: float  # everything is measured up to here
    threshold: float | None  # None where no baseline learned


@dataclass(frozen=True)
class SeedMeasures:
    run: str
    seed: int
    start_score: float | None
    final_score: float
    area: float  # the mean height of the curve above random play
    to_threshold: Cost | None  # None: not reached
    # What ratios use: the same, but never sooner than the first evaluation after step 0, nor later than the horizon.
    charged: Cost
    steps_since_evaluation: float  # before `charged`: the threshold was crossed somewhere in these


def yardstick(target: Target, compared: Sequence[Seed]) -> Yardstick:
    """For the baseline and `compared`, over the steps that all of them have had."""
    baseline = target.baseline.measured if target.baseline else []
    seeds = [*baseline, *compared]
    # A finished run may have stopped early, on its count of episodes or at its stop_score. Its last score stands.
    lengths = [seed.run.budget if seed.run.status == "finished" else seed.curve.steps[-1] for seed in seeds]
    horizon = float(min(*lengths, max(seed.curve.steps[-1] for seed in seeds)))
    if not baseline or not _learned(target, [seed.curve for seed in baseline], horizon):
        return Yardstick(horizon, None)
    gains = [skill(target, final_score(seed.curve, horizon)) for seed in baseline]
    threshold = target.random_score + THRESHOLD_SHARE * float(interquartile_mean(gains))
    if threshold <= target.no_skill_score:  # most seeds failed; those that learned set the mark
        threshold = target.random_score + THRESHOLD_SHARE * float(np.mean([gain for gain in gains if gain]))
    return Yardstick(horizon, threshold)


def measure(target: Target, seed: Seed, stick: Yardstick) -> SeedMeasures:
    curve, horizon = seed.curve, stick.horizon_steps
    count = _points_within(curve, horizon)
    reached = None if stick.threshold is None else first_held(curve.scores[:count], stick.threshold)
    first_after_start = int(curve.steps[0] == 0)
    charged = horizon if reached is None else min(curve.steps[max(reached, first_after_start)], horizon)
    return SeedMeasures(
        run=seed.run.name,
        seed=seed.run.seed,
        start_score=float(curve.scores[0]) if first_after_start else None,
        final_score=final_score(curve, horizon),
        area=mean_height(curve.steps, skill(target, curve.scores), horizon),
        to_threshold=None if reached is None else _cost(seed, curve.steps[reached]),
        charged=_cost(seed, charged),
        steps_since_evaluation=float(charged - curve.steps[curve.steps < charged].max(initial=0)),
    )


def measure_for_good(target: Target, seed: Seed, stick: Yardstick) -> SeedMeasures:
    """Of the lowest score that is still to come: the threshold then counts only once the seed stays there."""
    scores, count = seed.curve.scores.copy(), _points_within(seed.curve, stick.horizon_steps)
    scores[:count] = np.minimum.accumulate(scores[:count][::-1])[::-1]
    return measure(target, replace(seed, curve=replace(seed.curve, scores=scores)), stick)


def skill(target: Target, scores: np.ndarray | float) -> np.ndarray:
    """The score above random play. One way of failing is no worse than another, so all of them are 0."""
    return np.where(np.greater(scores, target.no_skill_score), np.subtract(scores, target.random_score), 0.0)


def final_score(curve: Curve, horizon: float) -> float:
    """A median, so that one bad evaluation near the end does not decide it."""
    count = _points_within(curve, horizon)
    steps, scores = curve.steps[:count], curve.scores[:count]
    if curve.stop_score is not None and scores[-1] >= curve.stop_score:  # all before it are lower, by design
        return float(scores[-1])
    return float(np.median(scores[steps >= min((1 - FINAL_SHARE) * horizon, steps[-1])]))


def mean_height(steps: np.ndarray, heights: np.ndarray, horizon: float) -> float:
    at = np.r_[0, steps[steps < horizon], horizon]
    return float(np.trapezoid(np.interp(at, steps, heights), at) / horizon)


def first_held(scores: np.ndarray, threshold: float) -> int | None:
    """The first evaluation at the threshold that is no fluke: one of the next two is there too, or it is the last."""
    above = scores >= threshold
    for index in np.flatnonzero(above):
        following = above[index + 1 : index + 1 + CONFIRMING_EVALUATIONS]
        if following.any() or not len(following):
            return int(index)
    return None


def _learned(target: Target, curves: Sequence[Curve], horizon: float) -> bool:
    """Whether the seeds end above random play and their own start, by more than chance and their jitter explain."""
    starts = [curve.scores[0] if target.evaluated else target.random_score for curve in curves]
    rises = (
        skill(target, np.array([final_score(c, horizon) for c in curves])) - skill(target, np.array(starts))
    ).tolist()
    long_enough = [curve for curve in curves if len(curve) >= FEWEST_POINTS_FOR_NOISE]
    jitter = [np.median(np.abs(np.diff(skill(target, curve.scores), n=2))) for curve in long_enough]
    rise = mean(rises, confidence=0.9)  # so that its lower end is a one-sided 95% bound
    return bool(rise.value > np.mean(jitter or [0])) and (rise.low is None or rise.low > 0)


def _points_within(curve: Curve, horizon: float) -> int:
    return max(int(np.searchsorted(curve.steps, horizon, side="right")), 1)


def _cost(seed: Seed, steps: float) -> Cost:
    curve, price = seed.curve, seed.price
    episodes, seconds = (float(np.interp(steps, curve.steps, each)) for each in (curve.episodes, curve.seconds))
    return Cost(float(steps), episodes, seconds, float(steps + price.samples), seconds + price.seconds)
