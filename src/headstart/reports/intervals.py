"""Estimates over a few seeds. Every interval rests on Student's t, since a percentile bootstrap is too narrow here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

CONFIDENCE = 0.95
RESAMPLES = 400


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None = None  # None where the seeds are too few, or do not vary
    high: float | None = None

    def side_of(self, neutral: float) -> int:
        """1 if the whole interval lies above `neutral`, -1 if below, and otherwise 0."""
        if self.low is None or self.high is None:
            return 0
        return (self.low > neutral) - (self.high < neutral)

    def is_apart_from(self, other: "Estimate") -> bool:
        """Whether both have intervals, and those do not meet."""
        if other.low is None or other.high is None:
            return False
        return self.side_of(other.high) > 0 or self.side_of(other.low) < 0

    def exp(self) -> "Estimate":
        if self.low is None or self.high is None:
            return Estimate(math.exp(self.value))
        return Estimate(*(math.exp(min(each, 700)) for each in (self.value, self.low, self.high)))


@dataclass(frozen=True)
class Sample:
    """One value a seed."""

    values: Sequence[float]
    least_variance: float = 0.0  # what the measurement's own coarseness adds, however well the seeds agree


def weighted_sum_of_means(terms: Sequence[tuple[float, Sample]], confidence: float = CONFIDENCE) -> Estimate:
    """With the Welch-Satterthwaite interval. Each sample keeps its own variance, so tasks are strata."""
    value = float(sum(weight * np.mean(sample.values) for weight, sample in terms))
    counts = np.array([len(sample.values) for _, sample in terms])
    if counts.min() < 2:
        return Estimate(value)
    variances = np.array([weight**2 * _variance(sample) for weight, sample in terms]) / counts
    if not variances.any():
        return Estimate(value)
    freedom = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum()
    margin = float(stdtrit(freedom, (1 + confidence) / 2) * math.sqrt(variances.sum()))
    return Estimate(value, value - margin, value + margin)


def mean(values: Sequence[float], confidence: float = CONFIDENCE) -> Estimate:
    return weighted_sum_of_means([(1, Sample(values))], confidence)


def mean_difference(pairs: Sequence[tuple[Sample, Sample]], confidence: float = CONFIDENCE) -> Estimate:
    """The first sample's mean less the second's, averaged over tasks: one pair a task."""
    share = 1 / len(pairs)
    terms = [term for first, second in pairs for term in ((share, first), (-share, second))]
    return weighted_sum_of_means(terms, confidence)


def interquartile_mean(values: ArrayLike) -> np.ndarray:
    """The mean along the first axis, without the lowest and the highest quarter."""
    ordered = np.sort(values, axis=0)
    cut = len(ordered) // 4
    return ordered[cut : len(ordered) - cut].mean(axis=0)


def interquartile_margin(strata: Sequence[np.ndarray]) -> np.ndarray:
    """Half the interval of the pooled interquartile mean: t times its error when each task's seeds are redrawn."""
    rng, count = np.random.default_rng(0), sum(map(len, strata))
    freedom = count - len(strata)
    redrawn = np.concatenate([seeds[rng.integers(len(seeds), size=(len(seeds), RESAMPLES))] for seeds in strata])
    error = interquartile_mean(redrawn).std(axis=0) * math.sqrt(count / freedom)
    return stdtrit(freedom, (1 + CONFIDENCE) / 2) * error


def typical(*strata: Sequence[float]) -> Estimate:
    """The interquartile mean over seeds, given one sequence a task."""
    arrays = [np.asarray(seeds, dtype=float) for seeds in strata]
    value = float(interquartile_mean(np.concatenate(arrays)))
    if min(map(len, arrays)) < 2 or not any(np.ptp(seeds) for seeds in arrays):
        return Estimate(value)
    margin = float(interquartile_margin(arrays))
    return Estimate(value, value - margin, value + margin)


def probability_of_improvement(values: Sequence[float], baseline: Sequence[float]) -> float:
    """The chance that one seed beats one seed of the baseline. A tie counts half."""
    return float((np.sign(np.subtract.outer(values, baseline)).mean() + 1) / 2)


def _variance(sample: Sample) -> float:
    # Equal values can have a variance of 1e-30 by rounding, which would pass for great precision.
    spread = float(np.var(sample.values, ddof=1)) if max(sample.values) > min(sample.values) else 0.0
    return max(spread, sample.least_variance)
