"""From the learning curves of a whole study to its verdicts."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Literal

import numpy as np

from headstart.statistics import FEWEST_SEEDS
from headstart.statistics.curves import THRESHOLD_SHARE, Curve, Yardstick, choose_yardstick
from headstart.statistics.intervals import CONFIDENCE, Estimate, mean_difference
from headstart.statistics.speedup import LearningTimes, speedup
from headstart.statistics.stepdown import LEVEL, Family, differing

Verdict = Literal["helped", "hurt", "no difference that matters", "cannot tell"]

ENDING_CONFIDENCE = 0.9  # so that each end is a one-sided 95% bound
CUT_SHORT = (
    "Episodes were cut short at a cap, and played to their end they could change the verdict. "
    "Watch one, or raise max_episode_steps."
)


@dataclass(frozen=True, eq=False)
class TaskCurves:
    """One task: the baseline's curves and each method's, in the order of their seeds."""

    baseline: Sequence[Curve]
    methods: Mapping[str, Sequence[Curve]]
    no_skill_score: float
    threshold: float | None = None
    excluded: Collection[str] = ()  # methods that are measured but get no verdict, as when a run is unfinished
    _yardsticks: dict[float, Yardstick] = field(default_factory=dict, init=False)

    def yardstick(self, curves: Sequence[Curve]) -> Yardstick:
        """The yardstick for comparing `curves` with the baseline, over the steps that both have trained for."""
        longest = max(curve.steps[-1] for side in (self.baseline, *self.methods.values()) for curve in side)
        horizon = float(min(longest, *(curve.budget for curve in (*self.baseline, *curves))))
        if horizon not in self._yardsticks:
            methods, floor = list(self.methods.values()), self.no_skill_score
            self._yardsticks[horizon] = choose_yardstick(self.baseline, methods, horizon, floor, self.threshold)
        return self._yardsticks[horizon]


@dataclass
class Finding:
    """One method against the baseline, on one task or over several."""

    method: LearningTimes
    baseline: LearningTimes
    ending: int  # 1 if the method ends clearly higher than the baseline, -1 if clearly lower
    is_tested: bool
    tasks: tuple[int, ...]  # the indices of the tasks that it covers
    yardstick: Yardstick | None = None  # if that is one task
    confidence: float = CONFIDENCE
    verdict: Verdict = "cannot tell"
    doubt: str | None = None  # why there is no verdict, although the two seem to differ
    speedup: Estimate | None = field(init=False)  # None if no seed on either side holds the threshold

    def __post_init__(self) -> None:
        some_seed_holds = min(self.method.missed, self.baseline.missed) < 1
        self.speedup = speedup(self.method, self.baseline, self.confidence) if some_seed_holds else None
        self.is_tested &= bool(self.speedup)

    @property
    def direction(self) -> int:
        """1 if the method is the faster, and -1 if the baseline is."""
        return int(np.sign(self.baseline.penalised.mean() - self.method.penalised.mean()))


Findings = tuple[list[dict[str, Finding]], dict[str, Finding]]


def find_verdicts(tasks: Sequence[TaskCurves], level: float = LEVEL, confidence: float = CONFIDENCE) -> Findings:
    """Each method's finding on each task that has a threshold, and its overall finding if it has several tasks."""
    by_task = [_measure(index, task, confidence) for index, task in enumerate(tasks)]
    labels = dict.fromkeys(label for findings in by_task for label in findings)
    parts = {label: [findings[label] for findings in by_task if label in findings] for label in labels}
    overall = {label: _over_tasks(findings) for label, findings in parts.items() if len(findings) > 1}
    tested = [finding for findings in (*by_task, overall) for finding in findings.values() if finding.is_tested]
    found = differing(_families(tested), level)
    for index, finding in enumerate(tested):
        _decide(finding, index in found, len(tested))
    for task, findings in zip(tasks, by_task, strict=True):
        for label, finding in findings.items():
            if finding.verdict != "cannot tell" and _rests_on_cut_episodes(task, label, finding.direction):
                for each in filter(None, (finding, overall.get(label))):
                    each.verdict, each.doubt = "cannot tell", CUT_SHORT
    return by_task, overall


def _measure(index: int, task: TaskCurves, confidence: float) -> dict[str, Finding]:
    findings, baselines = {}, {}
    for label, curves in task.methods.items():
        yardstick = task.yardstick(curves)
        if task.baseline and yardstick.threshold is not None:
            if yardstick not in baselines:
                baselines[yardstick] = LearningTimes.of(task.baseline, yardstick)
            is_tested = label not in task.excluded and min(len(curves), len(task.baseline)) >= FEWEST_SEEDS
            ending = _ending(curves, task.baseline, yardstick)
            method = LearningTimes.of(curves, yardstick)
            findings[label] = Finding(method, baselines[yardstick], ending, is_tested, (index,), yardstick, confidence)
    return findings


def _over_tasks(findings: Sequence[Finding]) -> Finding:
    method = LearningTimes.over_tasks([finding.method for finding in findings])
    baseline = LearningTimes.over_tasks([finding.baseline for finding in findings])
    endings = {finding.ending for finding in findings}
    is_tested = all(finding.is_tested for finding in findings if finding.speedup)
    tasks = tuple(finding.tasks[0] for finding in findings)
    return Finding(
        method, baseline, -1 if -1 in endings else max(endings), is_tested, tasks, None, findings[0].confidence
    )


def _ending(curves: Sequence[Curve], baseline: Sequence[Curve], yardstick: Yardstick) -> int:
    """The sign of the gain in final score, or 0 if that gain is not significant or is under a tenth."""
    floor, horizon = yardstick.no_skill_score, yardstick.horizon_steps
    ours, theirs = ([max(curve.final_score(horizon) - floor, 0) for curve in side] for side in (curves, baseline))
    gain = mean_difference(ours, theirs, confidence=ENDING_CONFIDENCE)
    if abs(gain.value) <= (1 - THRESHOLD_SHARE) * max(fmean(ours), fmean(theirs)):
        return 0
    return gain.side_of(0) if gain.confidence else int(np.sign(gain.value))


def _families(findings: Sequence[Finding]) -> list[Family]:
    """Group the findings by task and baseline. A method's key is its position in `findings`."""
    groups: dict[Hashable, dict[Hashable, Finding]] = defaultdict(dict)
    for index, finding in enumerate(findings):
        groups[finding.tasks, finding.baseline.penalised.tobytes()][index] = finding
    return [
        Family(
            baseline=next(iter(group.values())).baseline.penalised,
            methods={index: finding.method.penalised for index, finding in group.items()},
            least_variance=fmean(side.least_variance for f in group.values() for side in (f.method, f.baseline)),
        )
        for group in groups.values()
    ]


def _decide(finding: Finding, differs: bool, comparisons: int) -> None:
    estimate, direction = finding.speedup, finding.direction
    assert estimate
    slower = finding.baseline if direction > 0 else finding.method
    # Censored seeds understate the speed-up, so if the slower side has any, its interval need not exclude 1.
    shows = estimate.side_of(1) == direction or (slower.missed and direction * (estimate.value - 1) >= 0)
    if differs and shows and finding.ending == -direction:
        sooner, ends = ("sooner", "lower") if direction > 0 else ("later", "higher")
        finding.doubt = f"It holds the threshold {sooner} than the baseline, but ends clearly {ends}."
    elif differs and shows:
        finding.verdict = "helped" if direction > 0 else "hurt"
        if not estimate.side_of(1):
            finding.speedup = replace(estimate, low=1.0) if direction > 0 else replace(estimate, high=1.0)
    elif estimate.side_of(1):
        among = f" among {comparisons} comparisons" if comparisons > 1 else ""
        finding.doubt = f"Its interval leaves out 1, but so few seeds can do that by luck{among}. Add seeds."


def _rests_on_cut_episodes(task: TaskCurves, label: str, direction: int) -> bool:
    """Whether the verdict would be lost if every episode that was cut short had gone on to favour the slower side."""
    sides = [task.methods[label], task.baseline]
    yardstick, (faster, slower) = task.yardstick(sides[0]), sides[::direction]
    is_endless = all(any(np.ravel(curve.cut_share)[-1] == 1 for curve in side) for side in sides)
    if is_endless or not any(np.any(curve.cut_share) for side in sides for curve in side):
        return False  # the cap is then simply the task's time limit
    most = max(curve.scores.max() for side in sides for curve in side) - yardstick.no_skill_score
    # If it went on, only an episode that shows skill could gain, and only one with a negative score could lose more.
    lowered = [replace(c, scores=c.scores - most * c.cut_share * (c.scores < 0)) for c in faster]
    raised = [replace(c, scores=c.scores + most * c.cut_share * (c.scores > yardstick.no_skill_score)) for c in slower]
    worst = Finding(LearningTimes.of(lowered, yardstick), LearningTimes.of(raised, yardstick), 0, True, ())
    return worst.direction < 1 or not differing(_families([worst]))
