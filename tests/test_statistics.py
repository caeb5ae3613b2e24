"""The statistics on their own: values worked by hand or by SciPy, and error rates on simulated studies."""

from dataclasses import astuple

import numpy as np
import pytest
from scipy import stats

from benchmarks import calibration
from headstart.statistics import intervals, stepdown, verdicts
from headstart.statistics.curves import Curve, Yardstick, steps_to_hold
from headstart.statistics.stepdown import Family, differing


@pytest.mark.parametrize(
    ("scores", "step"),
    [
        ("0 1 1 1 1 1 1 1 1 1 1", 1),
        ("0 0 1 1 1 0 1 1 1 1 1", 2),  # one dip
        ("0 0 1 1 1 1 1 1 1 1 0", 2),
        ("0 1 1 0 0 1 1 1 1 1 1", 5),  # a relapse
        ("1 0 1 0 1 0 1 1 1 1 1", 6),
        ("0 0 0 1 0 0 0 1 1 1 1", 7),  # a fluke
        ("1 1 1 1 1 1 1 1 1 0 0", None),  # a collapse
        ("0 0 0 0 0 0 0 0 0 0 1", 10),
        ("0 0 1 1.1 .85 .85 1.1 .9 1.1 .95 1.1", 2),  # within the noise
        ("0 0 1 1 .85 .85 1 1 1 1 1 1 1 1 1", 6),  # as deep, on a curve with no noise
    ],
)
def test_steps_until_a_seed_holds_the_threshold(scores, step):
    scores = np.array(scores.split(), float)
    curve = Curve(np.arange(len(scores)), scores, len(scores) - 1)
    assert steps_to_hold(curve, Yardstick(curve.budget, 0, 0.9)) == step


@pytest.mark.parametrize(
    ("count", "expected"), [(1, (0, None, None, None)), (3, (1, 0, 2, 0.75)), (10, (4.5, 1, 8, 1 - 22 / 1024))]
)
def test_the_median_comes_with_its_exact_confidence(count, expected):
    assert astuple(intervals.median(np.arange(count)[::-1])) == pytest.approx(expected)


def test_a_difference_of_means_has_welchs_interval():
    first, second = [1, 4, 9, 16, 30], [2, 3, 5]
    expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert astuple(intervals.mean_difference(first, second))[1:3] == pytest.approx(tuple(expected))


def test_one_split_of_three_seeds_counts_alone_but_not_among_methods_that_split_by_luck():
    never, always = np.ones(3), np.zeros(3)
    assert differing([Family(never, {"a": always})]) == {"a"}
    assert differing([Family(never, {"a": always, "b": never, "c": always})]) == {"a", "c"}
    mixed = {name: np.array([0, 1, name % 2]) for name in range(5)}
    assert differing([Family(never, {"a": always, **mixed})]) == set()
    assert differing([Family(never, {"a": always}), Family(never, {"b": always})]) == {"a", "b"}
    assert differing([Family(never, {"a": always}), Family(never, {"b": never})]) == set()


def test_an_erratic_method_does_not_hide_a_steady_gain():
    steady = np.linspace(-0.4, 0.4, 10)
    assert differing([Family(steady, {"gain": steady - 0.7, "erratic": steady * 6})]) == {"gain"}


@pytest.mark.parametrize("shape", calibration.SHAPES)
@pytest.mark.parametrize(("seeds", "methods", "studies"), [(3, 2, 400), (3, 11, 150), (10, 3, 150)])
def test_no_effect_seldom_gives_a_verdict(shape, seeds, methods, studies):
    rates = calibration.simulate(shape, seeds, methods, 1, studies)
    assert round(rates.wrong * studies) <= stats.binom.ppf(0.95, studies, 0.05)
    assert round((1 - rates.covered) * studies) <= stats.binom.ppf(0.95, studies, 0.05)


def test_the_simulation_notices_methods_that_are_each_tested_alone(monkeypatch):
    def each_alone(families, level=stepdown.LEVEL):
        pairs = [Family(f.baseline, {key: f.methods[key]}, f.least_variance) for f in families for key in f.methods]
        return set().union(*(stepdown.differing([pair], level) for pair in pairs))

    monkeypatch.setattr(verdicts, "differing", each_alone)
    assert calibration.simulate(calibration.two_peaked, 3, 11, 1, 150).wrong > 0.1


def test_seeds_that_keep_their_luck_along_a_chain_give_no_verdict():
    rates = calibration.simulate(calibration.bounded, 5, 2, 1, 200, tasks=3)
    assert rates.wrong <= 0.05
    assert rates.covered >= 0.93


def test_a_true_doubling_is_found_and_covered():
    rates = calibration.simulate(calibration.censored, 10, 2, 2, 100)
    assert min(rates.found, rates.covered) >= 0.93
