"""From the learning curves of a whole study to its verdicts."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Literal

import numpy as np

from headstart.statistics.curves import THRESHOLD_SHARE, Curve, Yardstick, yardstick
from headstart.statistics.intervals import Estimate, mean_difference
from headstart.statistics.speedup import Side, speedup
from headstart.statistics.stepdown import Family, differing

Verdict = Literal["helped", "hurt", "cannot tell"]

FEWEST_SEEDS = 3
ENDING_CONFIDENCE = 0.9  # so that each end is a one-sided 95% bound
CUT_SHORT = (
    "Episodes were cut short at a cap, and played to their end they could change the verdict. "
    "Watch one, or raise max_episode_steps."
)


@dataclass(frozen=True, eq=False)
class Contest:
    """One task: the baseline's curves and each method's, in the order of their seeds."""

    baseline: Sequence[Curve]
    methods: Mapping[str, Sequence[Curve]]
    no_skill_score: float
    threshold: float | None = None
    barred: Collection[str] = ()  # methods that are measured, but whose runs cannot bear a verdict
    _yardsticks: dict[float, Yardstick] = field(default_factory=dict, init=False)

    def yardstick(self, curves: Sequence[Curve]) -> Yardstick:
        """For these seeds beside the baseline's, over the steps that all of them have had."""
        longest = max(curve.steps[-1] for side in (self.baseline, *self.methods.values()) for curve in side)
        horizon = float(min(longest, *(curve.budget for curve in (*self.baseline, *curves))))
        if horizon not in self._yardsticks:
            methods = list(self.methods.values())
            self._yardsticks[horizon] = yardstick(self.baseline, methods, horizon, self.no_skill_score, self.threshold)
        return self._yardsticks[horizon]


@dataclass
class Finding:
    method: Side
    baseline: Side
    ending: int  # 1 if the method ends clearly higher than the baseline, -1 if clearly lower
    is_tested: bool
    tasks: tuple[int, ...]  # the contests that it rests on
    verdict: Verdict = "cannot tell"
    doubt: str | None = None  # why a difference that shows is no verdict
    speedup: Estimate | None = field(init=False)  # None if no seed on either side holds the threshold

    def __post_init__(self) -> None:
        self.speedup = (
            speedup(self.method, self.baseline) if min(self.method.missed, self.baseline.missed) < 1 else None
        )
        self.is_tested &= bool(self.speedup)

    @property
    def direction(self) -> int:
        return int(np.sign(self.baseline.penalised.mean() - self.method.penalised.mean()))


def judge(contests: Sequence[Contest]) -> tuple[list[dict[str, Finding]], dict[str, Finding]]:
    """Each method's finding on each task that has a threshold, and over all of those if they are several."""
    by_task = [_measure(index, contest) for index, contest in enumerate(contests)]
    labels = dict.fromkeys(label for findings in by_task for label in findings)
    parts = {label: [findings[label] for findings in by_task if label in findings] for label in labels}
    overall = {label: _over_tasks(findings) for label, findings in parts.items() if len(findings) > 1}
    tested = [finding for findings in (*by_task, overall) for finding in findings.values() if finding.is_tested]
    found = differing(_families(tested))
    for index, finding in enumerate(tested):
        _decide(finding, index in found, len(tested))
    for contest, findings in zip(contests, by_task, strict=True):
        for label, finding in findings.items():
            if finding.verdict != "cannot tell" and _rests_on_cut_episodes(contest, label, finding.direction):
                for each in filter(None, (finding, overall.get(label))):
                    each.verdict, each.doubt = "cannot tell", CUT_SHORT
    return by_task, overall


def _measure(index: int, contest: Contest) -> dict[str, Finding]:
    findings, baselines = {}, {}
    for label, curves in contest.methods.items():
        stick = contest.yardstick(curves)
        if contest.baseline and stick.threshold is not None:
            if stick not in baselines:
                baselines[stick] = Side.of(contest.baseline, stick)
            is_tested = label not in contest.barred and min(len(curves), len(contest.baseline)) >= FEWEST_SEEDS
            ending = _ending(curves, contest.baseline, stick)
            findings[label] = Finding(Side.of(curves, stick), baselines[stick], ending, is_tested, (index,))
    return findings


def _over_tasks(findings: Sequence[Finding]) -> Finding:
    method, baseline = Side.over_tasks([f.method for f in findings]), Side.over_tasks([f.baseline for f in findings])
    endings = {finding.ending for finding in findings}
    is_tested = all(finding.is_tested for finding in findings if finding.speedup)
    tasks = tuple(finding.tasks[0] for finding in findings)
    return Finding(method, baseline, -1 if -1 in endings else max(endings), is_tested, tasks)


def _ending(curves: Sequence[Curve], baseline: Sequence[Curve], stick: Yardstick) -> int:
    """Clearly means beyond chance, and by more than the threshold forgives."""
    floor, horizon = stick.no_skill_score, stick.horizon_steps
    ours, theirs = ([max(curve.final_score(horizon) - floor, 0) for curve in side] for side in (curves, baseline))
    gain = mean_difference(ours, theirs, confidence=ENDING_CONFIDENCE)
    if abs(gain.value) <= (1 - THRESHOLD_SHARE) * max(fmean(ours), fmean(theirs)):
        return 0
    return gain.side_of(0) if gain.confidence else int(np.sign(gain.value))


def _families(findings: Sequence[Finding]) -> list[Family]:
    """Keyed by their positions in `findings`."""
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
    # Where seeds of the slower side never get there, the test knows more than steps that stop at the budget can show.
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


def _rests_on_cut_episodes(contest: Contest, label: str, direction: int) -> bool:
    """Whether the lead is lost if each episode that was cut short had gone on to favour the slower side."""
    sides = [contest.methods[label], contest.baseline]
    stick, (faster, slower) = contest.yardstick(sides[0]), sides[::direction]
    is_endless = all(any(np.ravel(curve.cut_share)[-1] == 1 for curve in side) for side in sides)
    if is_endless or not any(np.any(curve.cut_share) for side in sides for curve in side):
        return False  # the cap is then simply the task's time limit
    most = max(curve.scores.max() for side in sides for curve in side) - stick.no_skill_score
    # Played on, an episode that shows no skill gains nothing, and only one that is paying costs loses more.
    lowered = Side.of([replace(c, scores=c.scores - most * c.cut_share * (c.scores < 0)) for c in faster], stick)
    skilled = [replace(c, scores=c.scores + most * c.cut_share * (c.scores > stick.no_skill_score)) for c in slower]
    worst = Finding(lowered, Side.of(skilled, stick), 0, True, ())
    return worst.direction < 1 or not differing(_families([worst]))
