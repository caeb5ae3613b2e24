"""One method against the baseline, and the verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from headstart.reports import caveats
from headstart.reports.intervals import CONFIDENCE, Estimate, Sample, mean_difference, probability_of_improvement
from headstart.reports.measures import SeedMeasures, Yardstick, measure, measure_for_good, yardstick
from headstart.reports.targets import Arm, Target

Verdict = Literal["helped", "hurt", "cannot tell"]
Bound = Literal["at least", "at most", "roughly"]

# A verdict has two chances to be wrong, on steps and on area, so each gets half of the 5% (Bonferroni).
VERDICT_CONFIDENCE = 1 - (1 - CONFIDENCE) / 2
# A ratio needs a cost above 0, and a run can reach the threshold before its first game ends.
LEAST_COST = {"steps": 1, "episodes": 1, "seconds": 1e-3, "total_samples": 1, "total_seconds": 1e-3}


@dataclass(frozen=True)
class Effects:
    """The method's mean against the baseline's."""

    yardstick: Yardstick
    speedups: dict[str, Estimate]  # by kind of cost: how many times less of it to the threshold, if there is one
    speedup_bound: Bound | None  # where some seeds never reached the threshold, or began at it
    speedup_for_good: Estimate | None  # in steps until a seed stays at the threshold
    area_gain: Estimate
    area_ratio: float | None
    jumpstart: Estimate | None
    final_gain: Estimate
    probability_of_improvement: float  # in area
    seeds: list[SeedMeasures]
    baseline_seeds: list[SeedMeasures]


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict
    doubts: list[str]  # each of these alone rules out a confident verdict
    notes: list[str]
    effects: Effects | None  # None until both sides have scores


def compare(target: Target, arm: Arm) -> Comparison:
    doubts, notes = caveats.doubts(target, arm), caveats.notes(target, arm)
    if not (target.baseline and target.baseline.measured and arm.measured):
        return Comparison("cannot tell", doubts, notes, None)
    effects = _effects(target, arm, target.baseline)
    stick = effects.yardstick
    if stick.threshold is None:
        doubts.append(
            f"The baseline never clearly learned in {stick.horizon_steps:,.0f} steps: it did not rise above random "
            "play and its own start, so there is no score to reach. Train for longer."
        )
    elif effects.area_gain.low is None and not doubts:
        doubts.append("The seeds gave identical scores, so they say nothing about chance. Evaluate more often.")
    if effects.final_gain.side_of(0) < 0:
        notes.append("It ends on a lower score than the baseline.")
    verdict, conflicts = decide(effects.speedups.get("steps"), effects.area_gain, bool(doubts))
    return Comparison(verdict, doubts + conflicts, notes, effects)


def decide(speedup: Estimate | None, area_gain: Estimate, in_doubt: bool) -> tuple[Verdict, list[str]]:
    """A verdict needs one of the two intervals wholly on its side, and neither wholly on the other."""
    sides = {speedup.side_of(1) if speedup else 0, area_gain.side_of(0)} - {0}
    if in_doubt or not sides:
        return "cannot tell", []
    if len(sides) > 1:
        return "cannot tell", ["Steps to the threshold and the area under the curve disagree. Look at the curves."]
    return "helped" if sides == {1} else "hurt", []


def speedup(by_task: Sequence[tuple[list[SeedMeasures], list[SeedMeasures]]], cost: str) -> Estimate:
    """The ratio of geometric mean costs, the baseline's over the method's. Give (method, baseline) for each task."""
    pairs = [(_log_costs(baseline, cost), _log_costs(seeds, cost)) for seeds, baseline in by_task]
    return mean_difference(pairs, VERDICT_CONFIDENCE).exp()


def speedup_for_good(target: Target, arm: Arm, baseline_arm: Arm, stick: Yardstick) -> Estimate:
    seeds, baseline = ([measure_for_good(target, s, stick) for s in side.measured] for side in (arm, baseline_arm))
    return speedup([(seeds, baseline)], "steps")


def bound(seeds: Sequence[SeedMeasures], baseline: Sequence[SeedMeasures]) -> Bound | None:
    """Which way the true speed-up lies from the one measured, where some costs are only limits."""

    def missed(side: Sequence[SeedMeasures]) -> bool:
        return any(seed.to_threshold is None for seed in side)

    def began_there(side: Sequence[SeedMeasures]) -> bool:
        return any(seed.to_threshold and not seed.to_threshold.steps for seed in side)

    higher, lower = missed(baseline) or began_there(seeds), missed(seeds) or began_there(baseline)
    return "roughly" if higher and lower else "at least" if higher else "at most" if lower else None


def _effects(target: Target, arm: Arm, baseline_arm: Arm) -> Effects:
    stick = yardstick(target, arm.measured)
    seeds, baseline = ([measure(target, seed, stick) for seed in side.measured] for side in (arm, baseline_arm))

    def gain(name: str, confidence: float = CONFIDENCE) -> Estimate:
        ours, theirs = (Sample([getattr(seed, name) for seed in side]) for side in (seeds, baseline))
        return mean_difference([(ours, theirs)], confidence)

    areas, baseline_areas = [seed.area for seed in seeds], [seed.area for seed in baseline]
    learned = stick.threshold is not None
    return Effects(
        yardstick=stick,
        speedups={cost: speedup([(seeds, baseline)], cost) for cost in LEAST_COST if learned},
        speedup_bound=bound(seeds, baseline) if learned else None,
        speedup_for_good=speedup_for_good(target, arm, baseline_arm, stick) if learned else None,
        area_gain=gain("area", VERDICT_CONFIDENCE),
        area_ratio=fmean(areas) / fmean(baseline_areas) if learned else None,
        jumpstart=gain("start_score") if all(seed.start_score is not None for seed in seeds + baseline) else None,
        final_gain=gain("final_score"),
        probability_of_improvement=probability_of_improvement(areas, baseline_areas),
        seeds=seeds,
        baseline_seeds=baseline,
    )


def _log_costs(seeds: Sequence[SeedMeasures], cost: str) -> Sample:
    logs = [math.log(max(getattr(seed.charged, cost), LEAST_COST[cost])) for seed in seeds]
    # Seeds that cross between the same two evaluations agree no better than that gap: a uniform error within it.
    gaps = [seed.steps_since_evaluation / seed.charged.steps for seed in seeds]
    return Sample(logs, least_variance=0.0 if cost.startswith("total") else fmean(gap**2 / 12 for gap in gaps))
