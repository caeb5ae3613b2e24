"""What a reader needs to decide the next step: what would settle a comparison, and what a method chose and cost."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from headstart.reports import caveats
from headstart.reports.results import Outlook, SeedMeasures
from headstart.reports.targets import Arm, Seed, Target, UpfrontCost
from headstart.statistics.sequential import seeds_to_settle
from headstart.statistics.verdicts import Finding


def outlook_of(target: Target, arm: Arm, finding: Finding | None, margin: float, comparisons: int) -> Outlook | None:
    if not (finding and finding.speedup and finding.verdict == "cannot tell") or any(caveats.faults(target, arm)):
        return None
    assert target.baseline
    seeds = seeds_to_settle(finding, margin, comparisons)
    costs = {side: fmean(map(_seconds, side.measured)) for side in (arm, target.baseline)}
    missing = sum(cost * max(0, seeds - len(side.measured)) for side, cost in costs.items())
    return Outlook(seeds, missing, sum(costs.values()))


def choices_of(arm: Arm) -> dict[str, int]:
    """The commonest first. Sources go by their kind, which seeds have in common even where each has its own."""
    choices = Counter[str]()
    for run in (seed.run for seed in arm.distinct):
        if run.config and (choice := run.summary.choice):
            for source in sorted(run.config.sources, key=lambda source: -len(source.path)):
                is_trained = source.kind and Path(source.path).name in (Path(need).name for need in run.entry.needs)
                choice = choice.replace(source.path, str(source.kind) if is_trained else Path(source.path).name)
            choices[choice] += 1
    return dict(choices.most_common())


def repaid_after(
    price: UpfrontCost, ours: Sequence[SeedMeasures], theirs: Sequence[SeedMeasures]
) -> dict[str, int | None]:
    """Empty unless there are sources, and their cost is known."""
    if price.unknown or not price.source_samples:
        return {}

    def targets(total: str, cost: float) -> int | None:
        spent, usual = (fmean(getattr(seed.charged, total) for seed in side) for side in (ours, theirs))
        return max(1, math.ceil(cost / saved)) if (saved := usual - (spent - cost)) > 0 else None

    return {
        "samples": targets("total_samples", price.source_samples),
        "seconds": targets("total_seconds", price.source_seconds),
    }


def _seconds(seed: Seed) -> float:
    """A new seed may need sources of its own."""
    has_own_sources = seed.run.study and seed.run.study.manifest.sources == "per-seed"
    return seed.run.summary.seconds + (seed.upfront.source_seconds if has_own_sources else 0)
