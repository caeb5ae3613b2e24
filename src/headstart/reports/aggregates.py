"""Measures over several targets: each method overall, and along a chain of tasks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from headstart.reports.comparison import VERDICT_CONFIDENCE, Bound, Comparison, Verdict, bound, decide, speedup
from headstart.reports.intervals import Estimate, Sample, mean, mean_difference, typical
from headstart.reports.measures import SeedMeasures
from headstart.reports.runs import RunRecord
from headstart.reports.targets import Arm, Target

Compared = tuple[Target, Arm, Comparison]


@dataclass(frozen=True)
class Overall:
    """Scores are scaled so that on each target random play is 0 and the baseline's mean is 1."""

    label: str
    targets: list[str]  # those where the baseline learned, since only they can be scaled
    verdict: Verdict
    doubts: list[str]
    speedup: Estimate
    speedup_bound: Bound | None
    area_gain: Estimate
    area: Estimate
    final_score: Estimate | None
    probability_of_improvement: float


@dataclass(frozen=True)
class ChainLink:
    label: str
    position: int
    task: str
    forward_transfer: float | None  # the area gained over the baseline, as a share of the baseline's
    forgetting: Estimate | None  # the score after its own training, less the score at the chain's end


def overall(compared: Sequence[Compared]) -> list[Overall]:
    by_label: dict[str, list[Compared]] = defaultdict(list)
    for each in compared:
        by_label[each[1].label].append(each)
    return [result for label, group in by_label.items() if (result := _overall(label, group))]


def chain(runs: Sequence[RunRecord], compared: Sequence[Compared]) -> list[ChainLink]:
    ratios = {seed.run: each.effects.area_ratio for _, arm, each in compared if each.effects for seed in arm.seeds}
    links: dict[tuple[str, int, str], list[RunRecord]] = defaultdict(list)
    for run in runs:
        if run.entry and run.entry.chain_position is not None and run.role in ("target", "expert"):
            links[run.label, run.entry.chain_position, run.task].append(run)
    result = []
    for (label, position, task), seeds in sorted(links.items(), key=lambda link: link[0][:2]):
        lost = [
            run.summary.score - run.entry.score_at_chain_end
            for run in seeds
            if run.entry and run.entry.score_at_chain_end is not None and run.summary.score is not None
        ]
        ratio = ratios.get(seeds[0])
        result.append(
            ChainLink(label, position, task, None if ratio is None else ratio - 1, mean(lost) if lost else None)
        )
    return [link for link in result if link.forward_transfer is not None or link.forgetting]


def _overall(label: str, group: Sequence[Compared]) -> Overall | None:
    usable = [(target, each.effects) for target, _, each in group if each.effects and each.effects.speedups]
    if len(usable) < 2:
        return None
    sides = [(effects.seeds, effects.baseline_seeds) for _, effects in usable]
    areas = [(_scaled_areas(seeds, baseline), _scaled_areas(baseline, baseline)) for seeds, baseline in sides]
    finals = [_scaled_finals(target, effects.seeds, effects.baseline_seeds) for target, effects in usable]
    faster = speedup(sides, "steps")
    area_gain = mean_difference([(Sample(ours), Sample(theirs)) for ours, theirs in areas], VERDICT_CONFIDENCE)
    doubts = [f"No verdict could be given on {target.name}." for target, _, each in group if each.doubts]
    runs = [seed.run for target, arm, _ in group for each in (arm, target.arms[0]) for seed in each.measured]
    fingerprints = [(run.task, run.history.fingerprint) for run in runs if run.history.fingerprint]
    if len(set(fingerprints)) < len(fingerprints):
        doubts.append("Identical seeds: the same runs appear under several targets, so they are not independent.")
    verdict, conflicts = decide(faster, area_gain, bool(doubts))
    return Overall(
        label=label,
        targets=[target.name for target, _ in usable],
        verdict=verdict,
        doubts=doubts + conflicts,
        speedup=faster,
        speedup_bound=bound([s for seeds, _ in sides for s in seeds], [s for _, seeds in sides for s in seeds]),
        area_gain=area_gain,
        area=typical(*(ours for ours, _ in areas)),
        final_score=typical(*finals) if all(finals) else None,
        probability_of_improvement=fmean(effects.probability_of_improvement for _, effects in usable),
    )


def _scaled_areas(seeds: list[SeedMeasures], baseline: list[SeedMeasures]) -> list[float]:
    unit = fmean(seed.area for seed in baseline)
    return [seed.area / unit for seed in seeds]


def _scaled_finals(target: Target, seeds: list[SeedMeasures], baseline: list[SeedMeasures]) -> list[float]:
    unit = fmean(seed.final_score for seed in baseline) - target.random_score
    return [(seed.final_score - target.random_score) / unit for seed in seeds] if unit > 0 else []
