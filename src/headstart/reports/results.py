"""Everything that a report says, as plain records. results.json is these; the page and the CSV are views of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from headstart.reports import aggregates, caveats
from headstart.reports.comparison import Comparison, compare
from headstart.reports.intervals import Estimate, typical
from headstart.reports.measures import SeedMeasures, Yardstick, final_score, measure, yardstick
from headstart.reports.prices import Price
from headstart.reports.runs import Collection, RunRecord
from headstart.reports.targets import Arm, Target


@dataclass(frozen=True)
class MethodResult:
    label: str
    method: str
    runs: int
    recipe: dict[str, Any]  # the settings, preset and kind of sources that its runs have in common
    yardstick: Yardstick | None  # the baseline's, unless this method's runs are shorter
    seeds: list[SeedMeasures]  # of the runs that could be measured
    start_score: Estimate | None  # these three are interquartile means
    final_score: Estimate | None
    area: Estimate | None
    test_score: float | None  # the mean of the final tests, or of the final scores where there were none
    test_score_ratio: float | None  # over the baseline's, where that is positive
    games_cut_short: int
    practice_error: float | None
    price: Price  # the mean over seeds
    comparison: Comparison | None  # None for the baseline


@dataclass(frozen=True)
class TargetResult:
    name: str
    scores_from: str
    random_score: float | None
    yardstick: Yardstick | None  # the baseline's own; a comparison with shorter runs has another
    notes: list[str]
    methods: list[MethodResult]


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
    error: str | None


@dataclass(frozen=True)
class StudyRow:
    name: str
    preset: str
    sources: str
    practice: str


@dataclass(frozen=True)
class Results:
    title: str
    studies: list[StudyRow]
    targets: list[TargetResult]
    overall: list[aggregates.Overall]
    chain: list[aggregates.ChainLink]
    runs: list[RunRow]
    skipped: list[str]


def analyse(collection: Collection, targets: Sequence[Target]) -> Results:
    compared = [(each, arm, compare(each, arm)) for each in targets for arm in each.arms if arm is not each.baseline]
    comparisons = {arm: comparison for _, arm, comparison in compared}
    manifests = [study.manifest for study in collection.studies]
    return Results(
        title=collection.title,
        studies=[StudyRow(each.name, each.preset, each.sources, each.practice) for each in manifests],
        targets=[_target_result(target, comparisons) for target in targets],
        overall=aggregates.overall(compared),
        chain=aggregates.chain(collection.runs, compared),
        runs=[_run_row(run) for run in collection.by_folder.values()],
        skipped=collection.skipped,
    )


def _target_result(target: Target, comparisons: dict[Arm, Comparison]) -> TargetResult:
    has_scores = any(arm.measured for arm in target.arms)
    return TargetResult(
        name=target.name,
        scores_from="evaluations" if target.evaluated else "training games",
        random_score=target.random_score if has_scores else None,
        yardstick=yardstick(target, []) if target.baseline and target.baseline.measured else None,
        notes=caveats.target_notes(target),
        methods=[_method_result(target, arm, comparisons.get(arm)) for arm in target.arms],
    )


def _method_result(target: Target, arm: Arm, comparison: Comparison | None) -> MethodResult:
    stick = yardstick(target, arm.measured) if arm.measured else None
    seeds = [measure(target, seed, stick) for seed in arm.measured if stick]
    starts = [seed.start_score for seed in seeds if seed.start_score is not None]
    test_score = _test_score(arm)
    baseline_score = (_test_score(target.baseline) if target.baseline else None) or 0
    return MethodResult(
        label=arm.label,
        method=arm.method,
        runs=len(arm.seeds),
        recipe=dict(arm.recipe),
        yardstick=stick,
        seeds=seeds,
        start_score=typical(starts) if starts else None,
        final_score=typical([seed.final_score for seed in seeds]) if seeds else None,
        area=typical([seed.area for seed in seeds]) if seeds else None,
        test_score=test_score,
        test_score_ratio=test_score / baseline_score if test_score is not None and baseline_score > 0 else None,
        games_cut_short=int(sum(seed.curve.cut_short.sum() for seed in arm.measured)),
        practice_error=_mean([seed.run.summary.practice_error for seed in arm.seeds]),
        price=_mean_price([seed.price for seed in arm.measured]),
        comparison=comparison,
    )


def _test_score(arm: Arm) -> float | None:
    tests = [seed.run.summary.test_score for seed in arm.measured]
    return _mean([final_score(s.curve, s.curve.steps[-1]) for s in arm.measured] if None in tests else tests)


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _mean_price(prices: Sequence[Price]) -> Price:
    if not prices:
        return Price()
    totals = sum((Counter(price.samples_by_purpose) for price in prices), Counter[str]())
    return Price(
        samples=fmean(price.samples for price in prices),
        seconds=fmean(price.seconds for price in prices),
        samples_by_purpose={purpose: total / len(prices) for purpose, total in totals.items()},
        read_from=tuple(sorted({path for price in prices for path in price.read_from})),
        unknown=tuple(sorted({path for price in prices for path in price.unknown})),
    )


def _run_row(run: RunRecord) -> RunRow:
    done = run.summary
    return RunRow(
        run.name, run.role, run.task, run.label, run.seed, run.status, done.steps, done.seconds, done.score, run.error
    )
