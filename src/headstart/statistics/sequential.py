"""Verdicts from rounds of seeds: a group-sequential design, in which each round spends a share of the error rate.

The shares sum to 1 however many rounds there are (Slud and Wei, 1982), so a study may stop, or go on, at any of them.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from scipy import special

from headstart.statistics.intervals import CONFIDENCE, mean_difference
from headstart.statistics.verdicts import Finding, Findings, TaskCurves, find_verdicts

ERROR_RATE = 1 - CONFIDENCE
SHARE_SPENT = 0.2  # by each round, of the error rate that is left
GROWTH = 1.5  # of the seeds, from one round to the next
MARGIN = 1.5  # by default, a speed-up or slow-down below this does not matter
POWER = 0.8  # of the seeds that are said to settle a comparison
USUAL_ROUND = 2
FEWEST_SEEDS_TO_SUGGEST = 5


def level_of(round_index: int) -> float:
    return ERROR_RATE * SHARE_SPENT * (1 - SHARE_SPENT) ** round_index


def next_round(seeds: int, most: int) -> int:
    """A last round of a few more seeds would spend its share for little, so the one before takes them."""
    grown = math.ceil(seeds * GROWTH)
    return most if grown * math.sqrt(GROWTH) > most else grown


def sequential_verdicts(tasks: Sequence[TaskCurves], rounds: Sequence[int], margin: float) -> Findings:
    """Each comparison as the round that settled it saw it, or else as its last did. `rounds` are counts of seeds."""
    by_task: list[dict[str, Finding]] = [{} for _ in tasks]
    overall: dict[str, Finding] = {}
    for index, seeds in enumerate(rounds):
        level = level_of(index)
        seen = [_as_in_round(task, seeds, least=seeds if index else 0) for task in tasks]
        on_tasks, over_tasks = find_verdicts(seen, level, 1 - level)
        comparisons = max(1, sum(map(len, (*on_tasks, over_tasks))))
        for kept, found in zip((*by_task, overall), (*on_tasks, over_tasks), strict=True):
            for label, finding in found.items():
                earlier = kept.get(label, finding)
                if earlier is finding or (earlier.verdict == "cannot tell" and earlier.tasks == finding.tasks):
                    kept[label] = finding
                    if finding.verdict == "cannot tell" and _is_within(finding, margin, level, comparisons):
                        finding.verdict, finding.doubt = "no difference that matters", None
    return by_task, overall


def seeds_to_settle(finding: Finding, margin: float, comparisons: int) -> int:
    """About how many each side needs for some verdict, if the effect and the spread are as they seem now."""
    sides, seeds = (finding.method, finding.baseline), len(finding.method.log_steps)
    if min(len(side.log_steps) for side in sides) < 2:
        return max(FEWEST_SEEDS_TO_SUGGEST, seeds)
    variance = sum(max(side.penalised.var(ddof=1), side.least_variance) for side in sides)
    effect = abs(finding.method.penalised.mean() - finding.baseline.penalised.mean())
    critical = special.ndtri(1 - level_of(USUAL_ROUND) / 2 / comparisons)

    def to_show(distance: float) -> float:
        return (critical + special.ndtri(POWER)) ** 2 * variance / max(distance, 1e-3) ** 2 + critical**2 / 4

    within = max(to_show(math.log(margin) - effect), _seeds_to_see_outliers(finding, margin, comparisons))
    return max(math.ceil(min(to_show(effect), within)), math.ceil(seeds * GROWTH), FEWEST_SEEDS_TO_SUGGEST)


def _as_in_round(task: TaskCurves, seeds: int, least: int) -> TaskCurves:
    """A method with fewer than `least` seeds took no part in it."""
    baseline = task.baseline[:seeds]
    methods = {label: each[:seeds] for label, each in task.methods.items() if min(len(each), len(baseline)) >= least}
    return replace(task, baseline=baseline, methods=methods)


def _is_within(finding: Finding, margin: float, level: float, comparisons: int) -> bool:
    """Two one-sided tests (Schuirmann, 1987). An interval that censoring leaves open is never within the margin."""
    shown, sides = finding.speedup, (finding.baseline, finding.method)
    if not (finding.is_tested and shown and shown.low and shown.high) or finding.ending:
        return False
    least = (finding.baseline.least_variance, finding.method.least_variance)
    tested = mean_difference(sides[0].penalised, sides[1].penalised, math.inf, least, 1 - 2 * level / comparisons)
    ends = (math.log(shown.low), math.log(shown.high), tested.low, tested.high)
    is_narrow = all(end is not None and abs(end) < math.log(margin) for end in ends)
    return is_narrow and len(finding.method.log_steps) >= _seeds_to_see_outliers(finding, margin, comparisons)


def _seeds_to_see_outliers(finding: Finding, margin: float, comparisons: int) -> float:
    """Seeds that agree say nothing of rarer ones that never learn. Any share of those that matters must show."""
    sides = (finding.method, finding.baseline)
    loss = max(side.log_of_failure - side.penalised.mean() for side in sides)
    share = math.log(margin) / max(loss, 1e-9)
    return math.log(ERROR_RATE / comparisons) / math.log1p(-share) if share < 1 else 0
