"""From grouped runs to a report's results. Every verdict and speed-up comes from `statistics`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields, replace
from functools import partial
from statistics import fmean

import numpy as np

from headstart.reports import caveats
from headstart.reports import results as rows
from headstart.reports.advice import choices_of, outlook_of, repaid_after
from headstart.reports.commands import command_like
from headstart.reports.runs import Collection, RunRecord
from headstart.reports.targets import Arm, Seed, Target, UpfrontCost
from headstart.statistics.curves import Yardstick, mean_height, steps_to_hold
from headstart.statistics.intervals import Estimate, mean_difference, median
from headstart.statistics.sequential import MARGIN, sequential_verdicts
from headstart.statistics.speedup import LearningTimes, bound, charged_steps, speedup
from headstart.statistics.verdicts import Finding, Findings, TaskCurves, find_verdicts

_Outlook = Callable[[Target, Arm, Finding | None], rows.Outlook | None]


def analyse(collection: Collection, targets: Sequence[Target]) -> rows.Results:
    tasks = [curves_of(target) for target in targets]
    manifests = [study.manifest for study in collection.studies]
    margin = min((each.margin for each in manifests if each.margin), default=MARGIN)
    by_task, overall = _findings(targets, tasks, margin)
    outlook = partial(outlook_of, margin=margin, comparisons=sum(map(len, by_task)) + len(overall))
    results = [_target_result(*each, outlook) for each in zip(targets, tasks, by_task, strict=True)]
    return rows.Results(
        title=collection.title,
        studies=[
            rows.StudyRow(m.name, m.preset, m.sources, m.practice, list(m.rounds), [t.model_dump() for t in m.tunings])
            for m in manifests
        ],
        targets=results,
        overall=[_overall(label, finding, targets, tasks) for label, finding in overall.items()],
        chain=list(_chain(collection.runs, results)),
        runs=[_run_row(run) for run in collection.by_folder.values()],
        skipped=collection.skipped,
        margin=margin,
    )


def _findings(targets: Sequence[Target], tasks: Sequence[TaskCurves], margin: float) -> Findings:
    """A study that chose its seeds by its results is judged round by round, and so apart from any other."""
    studies = [target.arms[0].first.study for target in targets]
    families = [study if study and study.manifest.rounds else None for study in studies]
    by_task: list[dict[str, Finding]] = [{} for _ in tasks]
    overall: dict[str, Finding] = {}
    for family in dict.fromkeys(families):
        own = [
            task if each is family else replace(task, methods={}) for task, each in zip(tasks, families, strict=True)
        ]
        on_tasks, overall = sequential_verdicts(own, family.manifest.rounds, margin) if family else find_verdicts(own)
        by_task = [earlier | found for earlier, found in zip(by_task, on_tasks, strict=True)]
    return by_task, overall if len(set(families)) == 1 else {}


def curves_of(target: Target) -> TaskCurves:
    methods = [arm for arm in target.arms if arm.measured and arm is not target.baseline]
    return TaskCurves(
        baseline=target.baseline.curves if target.baseline else [],
        methods={arm.label: arm.curves for arm in methods},
        no_skill_score=target.no_skill_score,
        threshold=target.threshold,
        excluded={arm.label for arm in methods if any(caveats.doubts(target, arm))},
    )


def skill(target: Target, scores: np.ndarray) -> np.ndarray:
    """The score above random play. Every score that shows no skill counts as 0, however low it is."""
    return np.where(scores > target.no_skill_score, scores - target.random_score, 0.0)


def _target_result(
    target: Target, task: TaskCurves, findings: dict[str, Finding], outlook: _Outlook
) -> rows.TargetResult:
    return rows.TargetResult(
        name=target.name,
        scores_from="evaluations" if target.evaluated else "training games",
        random_score=target.random_score if task.baseline or task.methods else None,
        yardstick=task.yardstick([]) if task.baseline else None,
        notes=list(caveats.target_notes(target)),
        methods=[_method_result(target, arm, task, findings.get(arm.label), outlook) for arm in target.arms],
        metric=target.metric,
    )


def _method_result(
    target: Target, arm: Arm, task: TaskCurves, finding: Finding | None, outlook: _Outlook
) -> rows.MethodResult:
    yardstick = finding.yardstick if finding else task.yardstick(arm.curves) if arm.measured else None
    seeds = [_measure(target, seed, yardstick) for seed in arm.measured if yardstick]
    test_score, baseline_score = _test_score(arm), (target.baseline and _test_score(target.baseline)) or 0
    comparison = None if arm is target.baseline else _comparison(target, arm, seeds, yardstick, finding)
    return rows.MethodResult(
        label=arm.label,
        method=arm.first.entry.method,
        runs=len(arm.seeds),
        recipe=dict(arm.recipe),
        yardstick=yardstick,
        seeds=seeds,
        start_score=_median(seed.start_score for seed in seeds),
        final_score=_median(seed.final_score for seed in seeds),
        area=_median(seed.area for seed in seeds),
        test_score=test_score,
        test_score_ratio=test_score / baseline_score if test_score is not None and baseline_score > 0 else None,
        games_cut_short=round(sum(np.sum(curve.cut_share * curve.episodes_per_score) for curve in arm.curves)),
        practice_error=_mean(seed.run.summary.practice_error for seed in arm.seeds),
        price=_mean_upfront_cost([seed.upfront for seed in arm.measured]),
        comparison=comparison and replace(comparison, to_settle=outlook(target, arm, finding)),
        choices=choices_of(arm),
        command=command_like(arm.first),
    )


def _measure(target: Target, seed: Seed, yardstick: Yardstick) -> rows.SeedMeasures:
    curve, upfront, horizon = seed.curve, seed.upfront, yardstick.horizon_steps

    def cost(steps: float) -> rows.Cost:
        episodes, seconds = (float(np.interp(steps, curve.steps, each)) for each in (curve.episodes, curve.seconds))
        return rows.Cost(steps, episodes, seconds, steps + upfront.samples, seconds + upfront.seconds)

    held = steps_to_hold(curve, yardstick)
    return rows.SeedMeasures(
        run=seed.run.name,
        seed=seed.run.entry.seed,
        start_score=float(curve.scores[0]) if curve.steps[0] == 0 else None,
        final_score=curve.final_score(horizon),
        area=mean_height(curve.steps, skill(target, curve.scores), horizon),
        to_threshold=None if held is None else cost(held),
        charged=cost(charged_steps(curve, held, horizon)),
    )


def _comparison(
    target: Target, arm: Arm, seeds: list[rows.SeedMeasures], yardstick: Yardstick | None, finding: Finding | None
) -> rows.Comparison:
    doubts, notes = list(caveats.doubts(target, arm)), list(caveats.notes(target, arm))
    if not (yardstick and target.baseline and target.baseline.measured):
        return rows.Comparison("cannot tell", doubts, notes, None)
    baseline = [_measure(target, seed, yardstick) for seed in target.baseline.measured]
    if finding:  # one that an early round settled rests on the seeds of that round
        seeds, baseline = seeds[: len(finding.method.log_steps)], baseline[: len(finding.baseline.log_steps)]
    if not finding:
        steps = yardstick.horizon_steps
        doubts.append(f"Nothing learned in {steps:,.0f} steps, so there is no threshold. Train longer.")
    elif not finding.speedup:
        doubts.append("No seed on either side holds the threshold. Train longer, or lower it.")
    elif finding.doubt:
        doubts.append(finding.doubt)
    if finding and finding.ending:
        ends = "higher" if finding.ending > 0 else "lower"
        notes.append(f"It ends clearly {ends} than the baseline (one-sided 95%).")
    scores = np.concatenate([curve.scores for curve in (*arm.curves, *target.baseline.curves)])

    def gain(name: str, widest: float = float(np.ptp(scores))) -> Estimate:
        ours, theirs = ([getattr(seed, name) for seed in side] for side in (seeds, baseline))
        return mean_difference(ours, theirs, widest)

    areas, baseline_areas = (np.array([seed.area for seed in side]) for side in (seeds, baseline))
    speedups = _speedups(finding, seeds, baseline) if finding else {}
    effects = rows.Effects(
        yardstick=yardstick,
        speedups=speedups,
        speedup_bound=bound(finding.method, finding.baseline) if finding and speedups else None,
        speedup_for_good=speedups.get("steps"),
        area_gain=gain("area", float(skill(target, scores).max())),
        area_ratio=float(areas.mean() / baseline_areas.mean()) if speedups and baseline_areas.any() else None,
        jumpstart=gain("start_score") if all(seed.start_score is not None for seed in seeds + baseline) else None,
        final_gain=gain("final_score"),
        probability_of_improvement=float(np.sign(np.subtract.outer(areas, baseline_areas)).mean() + 1) / 2,
        seeds=seeds,
        baseline_seeds=baseline,
        repaid_after=repaid_after(_mean_upfront_cost([seed.upfront for seed in arm.measured]), seeds, baseline),
    )
    return rows.Comparison(finding.verdict if finding else "cannot tell", doubts, notes, effects)


def _speedups(finding: Finding, ours: list[rows.SeedMeasures], theirs: list[rows.SeedMeasures]) -> dict[str, Estimate]:
    def in_units(side: LearningTimes, seeds: list[rows.SeedMeasures], cost: str) -> LearningTimes:
        least = 1e-3 if "seconds" in cost else 1  # a run can hold the threshold before its first episode ends
        logs = np.log([max(getattr(seed.charged, cost), least) for seed in seeds])
        return replace(side, log_steps=logs, log_range=100, least_variance=side.least_variance * ("total" not in cost))

    if not finding.speedup:
        return {}
    return {"steps": finding.speedup} | {
        cost.name: speedup(in_units(finding.method, ours, cost.name), in_units(finding.baseline, theirs, cost.name))
        for cost in fields(rows.Cost)[1:]
    }


def _overall(label: str, finding: Finding, targets: Sequence[Target], tasks: Sequence[TaskCurves]) -> rows.Overall:
    doubts = [f"No verdict can be given on {targets[i].name}." for i in finding.tasks if label in tasks[i].excluded]
    return rows.Overall(
        label=label,
        targets=[targets[index].name for index in finding.tasks],
        verdict=finding.verdict,
        doubts=[*doubts, *filter(None, [finding.doubt])],
        speedup=finding.speedup,
        speedup_bound=bound(finding.method, finding.baseline),
    )


def _chain(runs: Sequence[RunRecord], targets: Sequence[rows.TargetResult]) -> Iterator[rows.ChainLink]:
    compared = [(m, e) for t in targets for m in t.methods if m.comparison and (e := m.comparison.effects)]
    ratios = {(method.label, seed.run): effects.area_ratio for method, effects in compared for seed in method.seeds}
    links: dict[tuple[str, int, str], list[RunRecord]] = defaultdict(list)
    for run in runs:
        if run.entry.chain_position is not None and run.entry.role in ("target", "expert"):
            links[run.entry.label, run.entry.chain_position, run.entry.task].append(run)
    for (label, position, task), seeds in sorted(links.items()):
        lost = _median(
            own - last for own, last in map(_own_and_last_score, seeds) if own is not None and last is not None
        )
        ratio = ratios.get((label, seeds[0].name))
        if lost or ratio is not None:
            yield rows.ChainLink(label, position, task, None if ratio is None else ratio - 1, lost)


def _own_and_last_score(run: RunRecord) -> tuple[float | None, float | None]:
    """On its task, after its own training and at the chain's end."""
    entry, scores = run.entry, run.history.evaluations.scores
    if not entry.metric:
        return run.summary.score, entry.score_at_chain_end
    own = float(scores[-1]) if len(scores) and run.status == "finished" else None
    return own, own if entry.chain_end == entry.folder else entry.score_at_chain_end


def _test_score(arm: Arm) -> float | None:
    tests = [None if seed.run.entry.metric else seed.run.summary.test_score for seed in arm.measured]
    return _mean([curve.final_score(curve.steps[-1]) for curve in arm.curves] if None in tests else tests)


def _mean(values: Iterable[float | None]) -> float | None:
    return fmean(known) if (known := [value for value in values if value is not None]) else None


def _median(values: Iterable[float | None]) -> Estimate | None:
    return median(known) if (known := [value for value in values if value is not None]) else None


def _mean_upfront_cost(costs: Sequence[UpfrontCost]) -> UpfrontCost:
    totals = sum((Counter(cost.samples_by_purpose) for cost in costs), Counter[str]())
    return UpfrontCost(
        samples=_mean(cost.samples for cost in costs) or 0,
        seconds=_mean(cost.seconds for cost in costs) or 0,
        samples_by_purpose={purpose: total / len(costs) for purpose, total in totals.items()},
        unknown=tuple(sorted({path for cost in costs for path in cost.unknown})),
        source_samples=_mean(cost.source_samples for cost in costs) or 0,
        source_seconds=_mean(cost.source_seconds for cost in costs) or 0,
    )


def _run_row(run: RunRecord) -> rows.RunRow:
    entry, done = run.entry, run.summary
    named = (run.name, entry.role, entry.task, entry.label, entry.seed, run.status)
    return rows.RunRow(*named, done.steps, done.seconds, done.score, done.score_error, run.error)
