"""What a reader must know about the runs behind a comparison. A doubt rules out a verdict; a note does not."""

from collections import Counter
from collections.abc import Iterator

from headstart.reports.targets import Arm, Target, differences
from headstart.settings.schema import SETTING_NAMES
from headstart.studies.manifest import BASELINE

FEWEST_SEEDS = 3
MOST_NOTES_FROM_RUNS = 3
# From `practice` on, the settings belong to the head starts, and plain DQN has no use for them.
BASE_SETTINGS = ("preset", *SETTING_NAMES[: SETTING_NAMES.index("practice")], "precision")


def doubts(target: Target, arm: Arm) -> list[str]:
    if not target.baseline:
        return [f"There is no {BASELINE} run on this task to compare with."]
    sides = (arm, target.baseline)
    found = [doubt for side in sides for doubt in _doubts_about(side)]
    if cut := [f"{count:,} of {side.label}'s" for side in sides if (count := _cut_games_that_count(target, side))]:
        found.append(
            f"Games cut short: {' and '.join(cut)} were stopped at a cap, so their scores may reward stalling or "
            "hide skill. Watch one, or raise max_episode_steps."
        )
    if few := [f"{side.label} has {len(side.distinct)}" for side in sides if len(side.distinct) < FEWEST_SEEDS]:
        found.append(f"Too few seeds: {' and '.join(few)}. A verdict needs {FEWEST_SEEDS} on each side; 5 is better.")
    return found


def notes(target: Target, arm: Arm) -> list[str]:
    found = [*_sharing(arm), *_unknown_costs(arm)]
    if baseline := target.baseline:
        some_cut = any(seed.curve.cut_short.any() for side in (arm, baseline) for seed in side.measured)
        if some_cut and not any(_cut_games_that_count(target, side) for side in (arm, baseline)):
            found.append("Some games were stopped at a cap, all in evaluations no better than random play.")
        differing = [name for name in differences(arm.recipe, baseline.recipe) if name in BASE_SETTINGS]
        if "steps" in differing:
            found.append("Its budget differs from the baseline's, so both are measured over the shorter one.")
        if differing:
            values = ", ".join(f"{name} {arm.recipe[name]} against {baseline.recipe[name]}" for name in differing)
            found.append(f"Its base settings differ from the baseline's, which may explain any effect: {values}.")
    return (
        found
        + list(dict.fromkeys(note for seed in arm.seeds for note in seed.run.summary.notes))[:MOST_NOTES_FROM_RUNS]
    )


def target_notes(target: Target) -> list[str]:
    found = []
    if not target.evaluated:
        found.append(
            "Some runs have no evaluations, so all scores here are of training games, exploration included, "
            "and there is no jumpstart."
        )
    if not target.measured_random_scores and target.arms[0].measured:
        found.append("Random play was not measured, so the score of the first games stands in for it.")
    return found


def _doubts_about(arm: Arm) -> Iterator[str]:
    statuses = Counter(seed.run.status for seed in arm.seeds if seed.run.status != "finished")
    if statuses:
        which = ", ".join(f"{count} {status}" for status, count in statuses.items())
        yield f"Unfinished runs: {statuses.total()} of {arm.label}'s {len(arm.seeds)} ({which})."
    if blank := sum(seed.run.status == "finished" and len(seed.curve) < 2 for seed in arm.seeds):
        yield f"Too few scores: {blank} of {arm.label}'s runs logged no curve."
    if copies := len(arm.seeds) - len(arm.distinct):
        yield f"Identical seeds: {copies} of {arm.label}'s runs repeat another's seed or scores, and are left out."


def _cut_games_that_count(target: Target, arm: Arm) -> int:
    """Those in an evaluation that showed no skill change no verdict, as every such score counts the same."""
    return int(sum(seed.curve.cut_short[seed.curve.scores > target.no_skill_score].sum() for seed in arm.measured))


def _sharing(arm: Arm) -> Iterator[str]:
    configs = [seed.run.config for seed in arm.distinct if seed.run.config]
    sources = Counter(digest for config in configs for digest in {source.digest for source in config.sources})
    practices = Counter(seed.run.borrowed_practice for seed in arm.distinct if seed.run.borrowed_practice)
    for what, uses in (("sources", sources), ("practice", practices)):
        if max(uses.values(), default=0) > 1:
            yield f"Its seeds share the same {what}, so the interval leaves out the luck of that one head start."


def _unknown_costs(arm: Arm) -> Iterator[str]:
    if unknown := sorted({path for seed in arm.measured for path in seed.price.unknown}):
        yield f"Its price leaves out agents of unknown cost, whose run folders were not found: {', '.join(unknown)}."
    if any(seed.price.read_from for seed in arm.measured):
        yield "The cost of the agents that you supplied is taken from their run folders."
