"""Everything that a report says, as plain records. results.json is these; the text, page and CSV are views of them."""

from dataclasses import dataclass
from typing import Any

from headstart.reports.targets import UpfrontCost
from headstart.statistics.curves import Yardstick
from headstart.statistics.intervals import Estimate
from headstart.statistics.speedup import Bound
from headstart.statistics.verdicts import Verdict


@dataclass(frozen=True)
class Cost:
    steps: float
    episodes: float
    seconds: float
    total_samples: float  # with the upfront cost
    total_seconds: float


@dataclass(frozen=True)
class SeedMeasures:
    run: str
    seed: int
    start_score: float | None
    final_score: float
    area: float  # the mean height of the curve above random play
    to_threshold: Cost | None  # until it holds the threshold; None if it never does
    charged: Cost  # the same, but no sooner than the first evaluation after step 0, and no later than the horizon


@dataclass(frozen=True)
class Effects:
    """The method against the baseline."""

    yardstick: Yardstick
    speedups: dict[str, Estimate]  # by field of Cost, with "steps" the headline; empty if no seed holds the threshold
    speedup_bound: Bound | None
    speedup_for_good: Estimate | None  # the same as speedups["steps"]
    area_gain: Estimate
    area_ratio: float | None
    jumpstart: Estimate | None
    final_gain: Estimate
    probability_of_improvement: float  # the share of pairs of seeds in which the method's has the larger area
    seeds: list[SeedMeasures]
    baseline_seeds: list[SeedMeasures]
    # Targets like this one, until their savings equal the sources' cost, in "samples" and in "seconds". None is never.
    repaid_after: dict[str, int | None]


@dataclass(frozen=True)
class Outlook:
    """What would settle a comparison, if its effect and spread are as they seem."""

    seeds: int  # of each side, in all
    seconds: float  # of one core, for the runs that are missing
    seconds_a_seed: float


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict
    doubts: list[str]  # each of these alone rules out a verdict
    notes: list[str]
    effects: Effects | None  # None until both sides have scores
    to_settle: Outlook | None = None  # None if it has a verdict, or if seeds are not what it lacks


@dataclass(frozen=True)
class MethodResult:
    label: str
    method: str
    runs: int
    recipe: dict[str, Any]
    yardstick: Yardstick | None  # the baseline's, unless this method's runs are shorter
    seeds: list[SeedMeasures]  # of the runs that could be measured
    start_score: Estimate | None  # these three are medians
    final_score: Estimate | None
    area: Estimate | None
    test_score: float | None  # the mean of the final tests, or of the final scores where there were none
    test_score_ratio: float | None  # over the baseline's, where that is positive
    games_cut_short: int  # the number of episodes that were cut short at a cap
    practice_error: float | None
    price: UpfrontCost  # the upfront cost, as a mean over seeds
    comparison: Comparison | None  # None for the baseline
    choices: dict[str, int]  # how many seeds made each choice, for a method that chooses how to use its sources
    command: str | None  # that trains as its first run did


@dataclass(frozen=True)
class TargetResult:
    name: str
    scores_from: str
    random_score: float | None
    yardstick: Yardstick | None  # the baseline's own; a comparison with shorter runs has another
    notes: list[str]
    methods: list[MethodResult]
    metric: str | None = None  # the key of the env's last `info` that stands for the score


@dataclass(frozen=True)
class Overall:
    label: str
    targets: list[str]  # those that have a threshold
    verdict: Verdict
    doubts: list[str]
    speedup: Estimate | None
    speedup_bound: Bound | None


@dataclass(frozen=True)
class ChainLink:
    label: str
    position: int
    task: str
    forward_transfer: float | None  # the area gained over the baseline, as a share of the baseline's
    forgetting: Estimate | None  # the score after its own training, less the score at the chain's end


@dataclass(frozen=True)
class RunRow:
    run: str
    role: str
    task: str
    label: str
    seed: int
    status: str
    steps: int
    seconds: float
    score: float | None
    score_error: float | None
    error: str | None


@dataclass(frozen=True)
class StudyRow:
    name: str
    preset: str
    sources: str
    practice: str
    rounds: list[int]  # if it added seeds until its verdicts were clear
    tunings: list[dict[str, Any]]


@dataclass(frozen=True)
class Results:
    title: str
    studies: list[StudyRow]
    targets: list[TargetResult]
    overall: list[Overall]
    chain: list[ChainLink]
    runs: list[RunRow]
    skipped: list[str]
    margin: float  # a speed-up or slow-down below this does not matter
