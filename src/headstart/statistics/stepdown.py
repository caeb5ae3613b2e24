"""Which methods differ from their baseline, with the family-wise error rate controlled.

On one task this is Dunnett's step-down test with bootstrap critical values (Westfall and Young's max-T), so it assumes
no shape for the seeds' distribution. A permutation test would not do: with 3 seeds each, its smallest p-value is 0.1.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import false_discovery_control

LEVEL = 0.035  # below the promised 5%, since a bootstrap on so few seeds is only approximate
RESAMPLES = 4_000


@dataclass(frozen=True)
class Family:
    """The methods that share one baseline. Each array has one value per seed."""

    baseline: np.ndarray
    methods: Mapping[Hashable, np.ndarray]
    least_variance: float = 0.0


def differing(families: Sequence[Family], level: float = LEVEL) -> set[Hashable]:
    """Step down: while the null hypothesis is rejected for the remaining methods, remove the most significant one."""
    found: set[Hashable] = set()
    tests = {index: _test(family, found) for index, family in enumerate(families) if family.methods}
    # Simes's test joins the families. It holds under positive dependence, as between the tasks of a chain.
    while tests and false_discovery_control([p for p, _ in tests.values()]).min() <= level:
        index = min(tests, key=lambda index: tests[index][0])
        found.add(tests.pop(index)[1])
        if families[index].methods.keys() - found:
            tests[index] = _test(families[index], found)
    return found


def _test(family: Family, without: set[Hashable]) -> tuple[float, Hashable]:
    """The p-value of the largest |t|, if all seeds came from one distribution, and the method with that |t|."""
    keys = [key for key in family.methods if key not in without]
    samples = [family.baseline, *(family.methods[key] for key in keys)]
    values, counts = np.concatenate(samples), np.array([len(each) for each in samples])
    redrawn = np.random.default_rng(0).choice(np.sort(values), (len(values), RESAMPLES))
    distances = _distances(np.c_[values, redrawn] - values.mean(), counts, family.least_variance)
    largest = distances.max(axis=0)
    return float(np.mean(largest >= largest[0] * (1 - 1e-6))), keys[int(distances[:, 0].argmax())]


def _distances(values: np.ndarray, counts: np.ndarray, least_variance: float) -> np.ndarray:
    """|t| of each method against the baseline. `values` is [seed, resample], with `counts` seeds for each method."""
    groups, counts = np.split(values, counts.cumsum()[:-1]), counts[:, None]
    means = np.array([group.mean(axis=0) for group in groups])
    squares = np.array([((group - mean) ** 2).sum(axis=0) for group, mean in zip(groups, means, strict=True)])
    of_pair = (squares[1:] + squares[0]) / (counts[1:] + counts[0] - 2)
    of_all = squares.sum(axis=0) / (counts - 1).sum()
    # A few seeds may agree by luck, so a pair's variance is raised halfway to the variance pooled over all methods.
    # Using the pooled variance itself would let one erratic method hide the effects of the others.
    of_pair = np.maximum(of_pair, max(least_variance, 1e-9))
    variance = np.sqrt(of_pair * np.maximum(of_all, of_pair))
    return np.abs(means[1:] - means[0]) / np.sqrt(variance * (1 / counts[1:] + 1 / counts[0]))
