"""Estimates over a few seeds, each with its interval and that interval's real confidence."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None = None  # None leaves that end open
    high: float | None = None
    confidence: float | None = None  # None where there is no interval

    def side_of(self, neutral: float) -> int:
        """1 if the whole interval lies above `neutral`, -1 if below, and otherwise 0."""
        return (self.low is not None and self.low > neutral) - (self.high is not None and self.high < neutral)


def median_band(values: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The median along the first axis, the two order statistics that bound it, and their confidence level.

    The confidence is exact for any distribution (the sign test). With under six seeds, it is below 95%.
    """
    ordered = np.sort(values, axis=0)
    count = len(ordered)
    chances = 1 - 2 * special.bdtr(np.arange(count), count, 0.5)
    outside = max(int(np.sum(chances >= CONFIDENCE)) - 1, 0)
    return np.median(ordered, axis=0), ordered[outside], ordered[-1 - outside], float(chances[outside])


def median(values: ArrayLike) -> Estimate:
    middle, low, high, confidence = median_band(values)
    return Estimate(float(middle), float(low), float(high), confidence) if confidence else Estimate(float(middle))


def mean_difference(
    first: ArrayLike,
    second: ArrayLike,
    widest: float = math.inf,
    least_variances: tuple[float, float] = (0, 0),
    confidence: float = CONFIDENCE,
) -> Estimate:
    """The first mean less the second, with Welch's interval, cut to the `widest` difference that is possible.

    `least_variances` are lower limits on the two variances, for measurements too coarse to tell seeds apart.
    """
    samples = [np.asarray(first, float), np.asarray(second, float)]
    value, counts = float(samples[0].mean() - samples[1].mean()), np.array([len(each) for each in samples])
    if counts.min() < 2:
        return Estimate(value)
    # Equal values can have a variance of 1e-30 by rounding, which would pass for great precision.
    variances = np.maximum([(each - each[0]).var(ddof=1) for each in samples], least_variances) / counts
    if not (total := variances.sum()):
        return Estimate(value)
    freedom = 1 / ((variances / total) ** 2 / (counts - 1)).sum()
    margin = float(special.stdtrit(freedom, (1 + confidence) / 2) * math.sqrt(total))
    return Estimate(value, max(value - margin, -widest), min(value + margin, widest), confidence)
