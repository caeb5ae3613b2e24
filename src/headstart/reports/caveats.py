"""What a reader must know about the runs behind a comparison. A doubt rules out a verdict; a note does not."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from headstart.reports.targets import Arm, Target, differences
from headstart.settings.schema import SETTING_NAMES
from headstart.statistics import FEWEST_SEEDS
from headstart.studies.manifest import BASELINE
from headstart.training.folder import Summary

MOST_NOTES_FROM_RUNS = 3
# From `practice` on, the settings belong to the head starts, and plain DQN has no use for them.
BASE_SETTINGS = ("preset", *SETTING_NAMES[: SETTING_NAMES.index("practice")], "precision")


def doubts(target: Target, arm: Arm) -> Iterator[str]:
    yield from faults(target, arm)
    for side in (arm, target.baseline) if target.baseline else ():
        if len(side.distinct) < FEWEST_SEEDS:
            yield f"Too few seeds: {side.label} has {len(side.distinct)}. A verdict needs {FEWEST_SEEDS}; 5 is better."


def faults(target: Target, arm: Arm) -> Iterator[str]:
    """The doubts that more seeds would not mend."""
    if not (baseline := target.baseline):
        yield f"There is no {BASELINE} run on this task to compare with."
        return
    if arm.first.folder == baseline.first.folder:
        yield f"Its settings are those of {baseline.label}, so the two share their runs."
    for side in (arm, baseline):
        if statuses := Counter(seed.run.status for seed in side.seeds if seed.run.status != "finished"):
            which = ", ".join(f"{count} {status}" for status, count in statuses.items())
            yield f"Unfinished runs: {statuses.total()} of {side.label}'s {len(side.seeds)} ({which})."
        if blank := sum(seed.run.status == "finished" and len(seed.curve) < 2 for seed in side.seeds):
            yield f"Too few scores: {blank} of {side.label}'s runs logged no curve."
        if copies := len(side.seeds) - len(side.distinct):
            yield f"Identical seeds: {copies} of {side.label}'s runs repeat another's seed or scores, and are left out."
    if "max_episode_steps" in differences(arm.recipe, baseline.recipe) and _has_cut_episodes(arm, baseline):
        yield "Episodes were cut short at different caps (max_episode_steps), so their scores cannot be compared."


def notes(target: Target, arm: Arm) -> Iterator[str]:
    configs = [(seed.run.folder, seed.run.config) for seed in arm.distinct if seed.run.config]
    sources = Counter(digest for _, config in configs for digest in {source.digest for source in config.sources})
    practices = Counter((run / config.practice_from).resolve() for run, config in configs if config.practice_from)
    for what, uses in (("sources", sources), ("practice", practices)):
        if max(uses.values(), default=0) > 1:
            yield f"Its seeds share the same {what}, so the interval leaves out the luck of that one head start."
    if unknown := sorted({path for seed in arm.measured for path in seed.upfront.unknown}):
        yield f"Its upfront cost leaves out sources of unknown cost: {', '.join(unknown)}."
    if baseline := target.baseline:
        if _has_cut_episodes(arm, baseline):
            yield "Some episodes were cut short at a cap. They count with the scores that they had by then."
        differing = [name for name in differences(arm.recipe, baseline.recipe) if name in BASE_SETTINGS]
        if "steps" in differing:
            yield "Its budget differs from the baseline's, so both are measured over the shorter one."
        if differing:
            values = ", ".join(f"{name} {arm.recipe[name]} against {baseline.recipe[name]}" for name in differing)
            yield f"Its base settings differ from the baseline's, which may explain any effect: {values}."
    told = (note for seed in arm.seeds for note in _besides_the_choice(seed.run.summary))
    yield from list(dict.fromkeys(told))[:MOST_NOTES_FROM_RUNS]


def target_notes(target: Target) -> Iterator[str]:
    yield from target.notes
    if not target.evaluated:
        yield "Some runs have no evaluations, so all scores here are of training episodes, exploration included."
    if not target.measured_random_scores and target.arms[0].measured:
        yield "Random play was not measured, so the score of the first episodes stands in for it."
    unread = (seed.run for arm in target.arms for seed in arm.seeds if not seed.run.config)
    yield from dict.fromkeys(f"Left out: {run.summary.error}" for run in unread if run.summary.error)


def _besides_the_choice(summary: Summary) -> list[str]:
    """A choice follows its trial's scores, which differ in each seed. The report counts the choices instead."""
    notes = list(summary.notes)
    if summary.choice in notes:
        place = notes.index(summary.choice)
        del notes[place - 1 : place + 1]
    return notes


def _has_cut_episodes(*arms: Arm) -> bool:
    return any(np.any(curve.cut_share) for arm in arms for curve in arm.curves)
