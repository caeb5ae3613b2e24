"""Measures of one learning curve (Taylor and Stone, 2009), and the threshold and horizon that they use."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np

FINAL_SHARE = 0.2  # of the steps, over which the final score is taken
THRESHOLD_SHARE = 0.9  # of the baseline's gain; at 100%, half of the baseline's own seeds would miss the threshold
LEAST_BASELINE_SHARE = 0.2  # of the best method's gain; a baseline that gains less has not learned
FALLBACK_SHARE = 0.5  # of the best method's gain, where the baseline has not learned
DEEPEST_NOISE = 0.25  # a dip is put down to noise for at most this share of the way from the threshold to no skill
FEWEST_POINTS_FOR_NOISE = 6


@dataclass(frozen=True, eq=False)
class Curve:
    """One seed's mean scores as training went on."""

    steps: np.ndarray
    scores: np.ndarray
    budget: float  # in steps; a run that stopped early, as on `stop_score`, keeps its last score up to here
    stop_score: float | None = None
    cut_share: np.ndarray | float = 0.0  # for each score, the share of its episodes that were cut short at a cap

    def __len__(self) -> int:
        return len(self.steps)

    def until(self, horizon: float) -> np.ndarray:
        return self.scores[: max(int(self.steps.searchsorted(horizon, side="right")), 1)]

    def final_score(self, horizon: float) -> float:
        """A median, so that one bad evaluation near the end does not decide it."""
        scores = self.until(horizon)
        if self.stop_score is not None and scores[-1] >= self.stop_score:  # the run stopped on reaching this score
            return float(scores[-1])
        first = min(int(self.steps.searchsorted((1 - FINAL_SHARE) * horizon)), len(scores) - 1)
        return median(scores[first:].tolist())


@dataclass(frozen=True)
class Yardstick:
    """The horizon and the threshold that a method and its baseline are both measured against."""

    horizon_steps: float  # everything is measured up to here
    no_skill_score: float  # of random play or of the untrained baseline, whichever is higher
    threshold: float | None  # None where nothing learned
    threshold_from: str | None = None  # "study", "baseline" or "best method"


def choose_yardstick(
    baseline: Sequence[Curve], methods: Sequence[Sequence[Curve]], horizon: float, floor: float, given: float | None
) -> Yardstick:
    """`floor` is the score of random play, and `given` the threshold if the study sets one."""
    starts = [float(curve.scores[0]) for curve in baseline if curve.steps[0] == 0]
    floor = max(floor, median(starts or [floor]))
    if given is not None:
        return Yardstick(horizon, floor, given, "study")
    own, best = _gain(baseline, horizon, floor), max((_gain(each, horizon, floor) for each in methods), default=0)
    if own > LEAST_BASELINE_SHARE * best:
        return Yardstick(horizon, floor, floor + THRESHOLD_SHARE * own, "baseline")
    if best:
        return Yardstick(horizon, floor, floor + FALLBACK_SHARE * best, "best method")
    return Yardstick(horizon, floor, None)


def steps_to_hold(curve: Curve, yardstick: Yardstick) -> float | None:
    """The first evaluation at the threshold that no relapse follows, if the seed also ends there.

    A relapse is two evaluations out of three in a row that lie below the threshold by more than the curve's noise.
    """
    threshold, scores = yardstick.threshold, curve.until(yardstick.horizon_steps)
    if threshold is None or max(scores[-1], curve.final_score(yardstick.horizon_steps)) < threshold:
        return None
    noise = _noise(scores[len(scores) // 2 :], yardstick.no_skill_score)
    low = scores < threshold - min(noise, DEEPEST_NOISE * max(threshold - yardstick.no_skill_score, 0))
    dips = np.flatnonzero(low)
    since = dips[1:][np.diff(dips) <= 2].max(initial=0)
    held = since + np.flatnonzero(scores[since:] >= threshold)
    return float(curve.steps[held[0]]) if len(held) else None


def mean_height(steps: np.ndarray, heights: np.ndarray, horizon: float) -> float:
    at = np.r_[0, steps[steps < horizon], horizon]
    return float(np.trapezoid(np.interp(at, steps, heights), at) / horizon)


def _gain(curves: Sequence[Curve], horizon: float, floor: float) -> float:
    """The median gain over `floor` of the seeds that learned, or 0 if noise could explain the rise."""
    gains = [max(curve.final_score(horizon) - floor, 0) for curve in curves]
    noise = fmean([_noise(curve.until(horizon), floor) for curve in curves] or [0])
    return median(gain for gain in gains if gain > noise) if sum(gains) > noise * len(gains) else 0.0


def _noise(scores: np.ndarray, floor: float) -> float:
    """The median second difference, which ignores a trend. Scores below `floor` are raised to it first."""
    if len(scores) < FEWEST_POINTS_FOR_NOISE:
        return 0.0
    return median(np.abs(np.diff(np.maximum(scores, floor), n=2)).tolist())
