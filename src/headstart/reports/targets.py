"""Grouping runs for a report. A target is one task, and an arm is all the seeds of one configuration on it."""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from statistics import fmean
from textwrap import shorten
from typing import Any

from headstart.envs.task import Task
from headstart.errors import UsageError
from headstart.reports.curves import LoggedCurve
from headstart.reports.runs import Collection, RunRecord
from headstart.settings.schema import MACHINE_SETTINGS, Settings
from headstart.studies.manifest import BASELINE
from headstart.training.costs import charged_seconds, completed, inherited_costs
from headstart.training.folder import SourceRecord, metric_name

LONGEST_DIFFERENCE = 48  # characters, in a label


@dataclass(frozen=True)
class UpfrontCost:
    """What a run used apart from its own RL, such as its sources and its practice."""

    samples: float = 0  # env steps
    seconds: float = 0
    samples_by_purpose: dict[str, float] = field(default_factory=dict)
    unknown: tuple[str, ...] = ()  # the sources whose cost is not known, and so is not included
    source_samples: float = 0  # the parts of the above that any number of targets can share
    source_seconds: float = 0


@dataclass(frozen=True, eq=False)
class Seed:
    run: RunRecord
    curve: LoggedCurve
    upfront: UpfrontCost


@dataclass(frozen=True, eq=False)
class Arm:
    label: str
    recipe: Mapping[str, Any]  # all that its runs have in common: settings, preset and kind of sources
    seeds: Sequence[Seed]

    @property
    def first(self) -> RunRecord:
        return self.seeds[0].run

    @property
    def is_plain(self) -> bool:
        return self.first.entry.method == BASELINE and self.recipe.get("practice", "none") == "none"

    @cached_property
    def distinct(self) -> list[Seed]:
        """Runs with the same seed, or with the very same scores, count once."""
        kept, seen = [], set[object]()
        for seed in sorted(self.seeds, key=lambda seed: (seed.run.status != "finished", seed.run.entry.seed)):
            marks = {seed.run.entry.seed, seed.run.history.fingerprint} - {None}
            if not marks & seen:
                kept.append(seed)
            seen |= marks
        return kept

    @cached_property
    def measured(self) -> list[Seed]:
        """The finished runs, since a barely begun one would shorten the horizon. If there are none, all begun runs."""
        begun = [seed for seed in self.distinct if len(seed.curve) > 1]
        return [seed for seed in begun if seed.run.status == "finished"] or begun

    @property
    def curves(self) -> list[LoggedCurve]:
        return [seed.curve for seed in self.measured]


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    task: Task | None  # None until a run has started
    arms: Sequence[Arm]  # the baseline first, if there is one
    evaluated: bool  # False where training episodes stand in for evaluations
    threshold: float | None  # if its study sets one
    notes: list[str]
    metric: str | None = None  # the key of the env's last `info` that stands for the score

    @property
    def baseline(self) -> Arm | None:
        return self.arms[0] if self.arms[0].is_plain else None

    @property
    def is_maze(self) -> bool:
        """Whether its scores are a maze's rewards."""
        return self.task is not None and self.task.kind == "maze" and not self.metric

    @cached_property
    def measured_random_scores(self) -> list[float]:
        return [score for arm in self.arms for seed in arm.seeds for score in seed.run.history.random_scores]

    @cached_property
    def random_score(self) -> float:
        """If no run measured it, the first training episodes stand in, since their actions are almost random."""
        first_episodes = [seed.run.history.first_episodes_score for seed in self.arms[0].measured]
        return fmean(self.measured_random_scores or first_episodes or [0.0])

    @cached_property
    def no_skill_score(self) -> float:
        """In a maze, walking to and fro until the time limit takes no skill, and yet it beats random play."""
        pacing = [-self.task.time_limit] if self.task and self.is_maze and self.task.time_limit else []
        return max([self.random_score, *pacing])


def group_into_targets(collection: Collection) -> list[Target]:
    groups: list[list[RunRecord]] = []
    # Each study keeps its own baseline. Loose runs come last, to join the first study that has their task.
    for run in sorted((run for run in collection.runs if run.entry.role == "target"), key=lambda run: not run.study):
        if home := next((group for group in groups if _belongs(run, group)), None):
            home.append(run)
        else:
            groups.append([run])
    several, folders = len(collection.studies) > 1, list(collection.by_folder)
    given = [r.entry.task + (f" in {r.study.folder.name}" if several and r.study else "") for r, *_ in groups]
    targets = []
    for name, usual_name, runs in zip(_numbered(given), given, groups, strict=True):
        difference = _task_difference(runs[0], groups[given.index(usual_name)])
        notes = [f"This is not the task of {usual_name}, so their runs are not compared: {difference}."]
        targets.append(_target(name, runs, folders, notes if difference else []))
    return targets


def differences(recipe: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    return [name for name, value in recipe.items() if name in other and other[name] != value]


def _belongs(run: RunRecord, group: list[RunRecord]) -> bool:
    ours, theirs = ((each.study, each.entry.task, each.entry.chain_position) for each in (run, group[0]))
    may_join = ours == theirs if run.study else any(other.config for other in group) and not group[0].entry.metric
    return may_join and not _task_difference(run, group)


def _task_difference(run: RunRecord, others: list[RunRecord]) -> str | None:
    unlike = {o.stored_task: o.config.tasks[0] for o in others if o.config and o.stored_task != run.stored_task}
    for task, other in product(run.config.tasks[:1] if run.config else (), unlike.values()):
        if difference := task.difference_from(other):
            return difference
        if not (run.study or task.probe or other.probe) and task.identity != other.identity:
            return "its first observation differs"  # without a probe, nothing else about its behaviour is stored
    return None


def _target(name: str, runs: list[RunRecord], folders: list[Path], notes: list[str]) -> Target:
    configs = [run.config for run in runs if run.config]
    evaluated = all(config.settings.get("eval_episodes") for config in configs)
    by_arm: dict[Hashable, list[Seed]] = defaultdict(list)
    recipes: dict[Hashable, dict[str, Any]] = {}
    for run in runs:
        sources = [completed(source, run.folder, folders) for source in run.config.sources] if run.config else []
        recipe = _recipe(run, sources)
        key = (run.entry.label, None if run.study else json.dumps(recipe, sort_keys=True))
        recipes[key] = recipes.get(key) or recipe
        curve = run.history.evaluations if evaluated else run.history.training
        by_arm[key].append(Seed(run, curve, _upfront_cost(run, sources)))
    arms = _baseline_first([Arm(seeds[0].run.entry.label, recipes[key], seeds) for key, seeds in by_arm.items()])
    task = configs[0].tasks[0] if configs else None
    if metric := runs[0].entry.metric:
        _check_metric(metric, name, runs, evaluated)
        notes = [*notes, f"The score here is the mean of {metric}, from the last info of each evaluation episode."]
    return Target(name, task, _labelled_apart(arms), evaluated, runs[0].entry.threshold, notes, metric)


def _check_metric(metric: str, target: str, runs: list[RunRecord], evaluated: bool) -> None:
    if not evaluated:
        raise UsageError(f"The metric {metric} is measured in evaluations, so eval_episodes cannot be 0.")
    keys = sorted({key for run in runs for key in run.history.info_keys})
    if any(run.status == "finished" for run in runs) and metric_name("", metric)[1:] not in keys:
        raise UsageError(
            f"No episode of {target} ended with a number under {metric!r} in its info. Those seen: "
            f"{', '.join(keys) or 'none'}. Change metric in the study and run it again; nothing is retrained."
        )


def _recipe(run: RunRecord, sources: list[SourceRecord]) -> dict[str, Any]:
    if not run.config:
        return {}
    stored = Settings().as_dict() | run.config.settings  # a setting that is newer than the run was at its default
    settings = {name: value for name, value in stored.items() if name not in ("seed", *MACHINE_SETTINGS)}
    kinds = [] if run.study else [source.kind or f"agent {source.digest[:8]}" for source in sources]
    return {"sources": " + ".join(kinds), "preset": run.config.preset, **settings}


def _upfront_cost(run: RunRecord, sources: list[SourceRecord]) -> UpfrontCost:
    if not run.config:
        return UpfrontCost()
    costs = list(inherited_costs(run.folder, run.config, sources).values())
    samples = sum((Counter(cost.samples) for cost in costs if cost), Counter(run.summary.samples))
    seconds = charged_seconds(run.summary, "training") + sum(cost.seconds for cost in costs if cost)
    unknown = [source.path for source in sources if None in source.costs.values()] or ["its practice"] * (None in costs)
    once = {digest: cost for source in sources for digest, cost in source.costs.items() if cost}.values()
    shared = sum(sum(cost.samples.values()) for cost in once), sum(cost.seconds for cost in once)
    return UpfrontCost(samples.total(), seconds, dict(+samples), tuple(unknown), *shared)


def _baseline_first(arms: list[Arm]) -> list[Arm]:
    """Of several plain arms, the baseline is the study's own, or else the one most like the other methods."""
    plain = [arm for arm in arms if arm.is_plain]

    def unfitness(candidate: Arm) -> tuple[bool, bool, int, int]:
        unlike = sum(len(differences(candidate.recipe, arm.recipe)) for arm in arms if arm not in plain)
        return candidate.label != BASELINE, not candidate.first.study, unlike, -len(candidate.seeds)

    if not (baseline := min(plain, key=unfitness, default=None)):
        return arms
    others = [arm for arm in arms if arm is not baseline]
    if baseline.first.entry.chain_position == 0:  # with no source yet, methods share the baseline's runs
        others = [arm for arm in others if arm.first.folder != baseline.first.folder]
    return [baseline, *others]


def _labelled_apart(arms: list[Arm]) -> list[Arm]:
    labels = []
    for arm in arms:
        namesakes = [other for other in arms if other.label == arm.label and not arm.first.study]
        differing = {name for other in namesakes for name in differences(arm.recipe, other.recipe)}
        shown = ", ".join(f"{name}={value}" for name, value in arm.recipe.items() if name in differing and value != "")
        labels.append(f"{arm.label} ({shorten(shown, LONGEST_DIFFERENCE, placeholder=' ...')})" if shown else arm.label)
    return [replace(arm, label=label) for arm, label in zip(arms, _numbered(labels), strict=True)]


def _numbered(names: Iterable[str]) -> list[str]:
    given = list(names)
    return [f"{name} #{given[:i].count(name) + 1}" if name in given[:i] else name for i, name in enumerate(given)]
