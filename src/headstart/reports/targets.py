"""Grouping runs: a target is a task, and an arm is the seeds of one way to train on it."""

import json
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from textwrap import shorten
from typing import Any

from headstart.envs.task import Task
from headstart.reports.curves import Curve
from headstart.reports.prices import Price, open_source, price_of
from headstart.reports.runs import Collection, RunRecord
from headstart.settings.schema import MACHINE_SETTINGS, Settings
from headstart.studies.manifest import BASELINE

LONGEST_DIFFERENCE = 48  # characters, in a label


@dataclass(frozen=True, eq=False)
class Seed:
    run: RunRecord
    curve: Curve
    price: Price


@dataclass(frozen=True, eq=False)
class Arm:
    label: str
    recipe: Mapping[str, Any]  # all that its runs have in common: settings, preset and kind of sources
    seeds: Sequence[Seed]

    @property
    def method(self) -> str:
        return self.seeds[0].run.method

    @property
    def is_plain(self) -> bool:
        return self.method == BASELINE and self.recipe.get("practice", "none") == "none"

    @cached_property
    def distinct(self) -> list[Seed]:
        """Runs with the same seed, or with the very same scores, count once."""
        kept, seen = [], set[object]()
        for seed in sorted(self.seeds, key=lambda seed: seed.run.status != "finished"):
            marks = {seed.run.seed, seed.run.history.fingerprint} - {None}
            if not marks & seen:
                kept.append(seed)
            seen |= marks
        return kept

    @cached_property
    def measured(self) -> list[Seed]:
        """The finished runs, since one that has barely begun would cut the others short. Failing that, any."""
        begun = [seed for seed in self.distinct if len(seed.curve) > 1]
        return [seed for seed in begun if seed.run.status == "finished"] or begun


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    task: Task | None  # None until a run has started
    arms: Sequence[Arm]  # the baseline first, if there is one
    evaluated: bool  # False where training games stand in for evaluations

    @property
    def baseline(self) -> Arm | None:
        return self.arms[0] if self.arms[0].is_plain else None

    @property
    def is_maze(self) -> bool:
        return self.task is not None and self.task.kind == "maze"

    @cached_property
    def measured_random_scores(self) -> list[float]:
        return [score for arm in self.arms for seed in arm.seeds for score in seed.run.summary.random_scores]

    @cached_property
    def random_score(self) -> float:
        """Where it was never measured, the first training games stand in: they are played almost at random."""
        first_games = [seed.run.history.first_games_score for seed in self.arms[0].measured]
        return fmean(self.measured_random_scores or first_games or [0.0])

    @cached_property
    def no_skill_score(self) -> float:
        """In a maze, pacing until the time limit costs 1 a step, which beats random play and is no progress."""
        pacing = [-self.task.time_limit] if self.task and self.is_maze and self.task.time_limit else []
        return max([self.random_score, *pacing])


def group_into_targets(collection: Collection) -> list[Target]:
    known = collection.by_folder
    by_target: dict[Hashable, list[RunRecord]] = defaultdict(list)
    target_of_task: dict[str, Hashable] = {}
    # Each study keeps its own baseline. Loose runs come last, to join the first study that has their task.
    for run in sorted((run for run in collection.runs if run.role == "target"), key=lambda run: not run.entry):
        task = run.config.tasks[0].model_dump_json(include={"env", "env_args", "identity"}) if run.config else ""
        key = (run.study, run.task, run.entry.chain_position) if run.entry else target_of_task.get(task, task)
        target_of_task.setdefault(task, key)
        by_target[key].append(run)
    groups = list(by_target.values())
    names = _numbered(_target_name(runs[0], len(collection.studies) > 1) for runs in groups)
    return [_target(name, runs, known) for name, runs in zip(names, groups, strict=True)]


def differences(recipe: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    return [name for name, value in recipe.items() if name in other and other[name] != value]


def _target_name(run: RunRecord, with_study: bool) -> str:
    return f"{run.task} in {run.study.folder.name}" if with_study and run.study else run.task


def _target(name: str, runs: list[RunRecord], known: Mapping[Path, RunRecord]) -> Target:
    started = [run for run in runs if run.config]
    evaluated = all(run.setting("eval_episodes") for run in started)
    recipes = {run: _recipe(run, known) for run in started}
    by_arm: dict[Hashable, list[Seed]] = defaultdict(list)
    for run in runs:
        curve = run.history.evaluations if evaluated else run.history.training
        key = (run.label, None if run.entry else json.dumps(recipes[run], sort_keys=True))
        by_arm[key].append(Seed(run, curve, price_of(run, known)))
    arms = [
        Arm(seeds[0].run.label, next((recipes[seed.run] for seed in seeds if seed.run.config), {}), seeds)
        for seeds in by_arm.values()
    ]
    task = next((run.config.tasks[0] for run in runs if run.config), None)
    return Target(name, task, _labelled_apart(_baseline_first(arms)), evaluated)


def _recipe(run: RunRecord, known: Mapping[Path, RunRecord]) -> dict[str, Any]:
    assert run.config
    stored = Settings().as_dict() | run.config.settings  # a setting that is newer than the run was at its default
    settings = {name: value for name, value in stored.items() if name not in ("seed", *MACHINE_SETTINGS)}
    sources = [] if run.entry else [_kind_of_source(Path(source.path), known) for source in run.config.sources]
    return {"sources": " + ".join(sources), "preset": run.config.preset, **settings}


def _kind_of_source(path: Path, known: Mapping[Path, RunRecord]) -> str:
    """Seeds may each have their own source and still be alike. With its folder gone, only its name can tell."""
    if source := open_source(path, known):
        return f"{source.method} on {source.task} for {source.budget:,} steps"
    return re.sub(r"\d+", "N", str(path))


def _baseline_first(arms: list[Arm]) -> list[Arm]:
    """Of several plain arms, the baseline is the study's own, or else the one most like the other methods."""
    plain = [arm for arm in arms if arm.is_plain]

    def unfitness(candidate: Arm) -> tuple[bool, bool, int, int]:
        unlike = sum(len(differences(candidate.recipe, arm.recipe)) for arm in arms if arm not in plain)
        return candidate.label != BASELINE, not candidate.seeds[0].run.entry, unlike, -len(candidate.seeds)

    baseline = min(plain, key=unfitness, default=None)
    if not baseline:
        return arms
    # On the first task of a chain, a method's runs are the baseline's own, and there is nothing to compare.
    return [baseline, *(arm for arm in arms if arm.seeds[0].run.folder != baseline.seeds[0].run.folder)]


def _labelled_apart(arms: list[Arm]) -> list[Arm]:
    labels = []
    for arm in arms:
        namesakes = [other for other in arms if other.label == arm.label and not arm.seeds[0].run.entry]
        differing = {name for other in namesakes for name in differences(arm.recipe, other.recipe)}
        shown = ", ".join(f"{name}={value}" for name, value in arm.recipe.items() if name in differing and value != "")
        labels.append(f"{arm.label} ({shorten(shown, LONGEST_DIFFERENCE, placeholder=' ...')})" if shown else arm.label)
    return [replace(arm, label=label) for arm, label in zip(arms, _numbered(labels), strict=True)]


def _numbered(names: Iterable[str]) -> list[str]:
    given = list(names)
    return [f"{name} #{given[:i].count(name) + 1}" if name in given[:i] else name for i, name in enumerate(given)]
