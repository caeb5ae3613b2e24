"""A study's graph of runs: its design, once for each seed, with the work that they have in common done once."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from gymnasium.envs.registration import EnvSpec

from headstart import storage
from headstart.envs import modules, references
from headstart.envs.arguments import untyped
from headstart.envs.task import Task, find_spec
from headstart.errors import UsageError
from headstart.seeding import derive_seed
from headstart.studies.design import Design, Entry
from headstart.studies.extensions import has_reached, version_within
from headstart.studies.job import Job
from headstart.studies.manifest import HASH_LENGTH, Budget, Manifest, StudyRun, Tuning, is_study, read_manifest
from headstart.studies.precedent import first_steps, settings_like, task_like
from headstart.studies.specs import RunSpec, Supplied, Values
from headstart.studies.study_file import StudyFile, check_run_count
from headstart.training.folder import is_run, read_config

RUNS_FOLDER = "runs"


class Rounds(NamedTuple):
    """How far a study has come that adds seeds until its verdicts are clear."""

    counts: tuple[int, ...] = ()  # of the seeds that an open comparison had in each round
    seeds: Mapping[tuple[str, str], int] = {}  # that each task and label has now


class Plan:
    def __init__(
        self,
        design: Design,
        out: Path,
        budget: Budget,
        stored_budgets: Sequence[Budget] = (),
        rounds: Rounds | None = None,
    ) -> None:
        rounds = rounds or Rounds()
        seeds = design.study.first_seeds(max(rounds.counts, default=0))
        self.out, self.design, self.budget, self._stored_budgets = out, design, budget, stored_budgets
        self.jobs: dict[str, Job] = {}  # each after those that it needs
        self._extend_to = budget.extended
        self._runs: dict[str, StudyRun] = {}
        self._env_specs = _unimportable_specs(design.env_ids)
        # Only the hash identifies a run, so that renaming a variant or a target keeps its runs.
        self._folders = {path.name[-HASH_LENGTH:]: path.name for path in (out / RUNS_FOLDER).glob("*")}
        earlier = read_manifest(out).runs if is_study(out) else ()
        self._begun = {code: run for code, name in self._folders.items() if is_run(run := out / RUNS_FOLDER / name)}
        self._all_seeds = sorted({0, *design.study.seeds, *(run.seed for run in earlier)})
        self._inherited: dict[str, tuple[Values, Task | None]] = {}
        self._chain_end_scores = {(run.folder, run.chain_end, run.metric): run.score_at_chain_end for run in earlier}
        compared = [
            self._compare(entry, seed)
            for place, seed in enumerate(seeds)
            for entry in design.entries
            if place < rounds.seeds.get((entry.spec.task_name, entry.label), len(seeds))
        ]
        self.manifest = Manifest(
            name=design.study.name,
            preset=design.study.preset,
            sources=self._kind_of_sources(),
            practice="shared" if design.study.share_practice else "per-seed",
            budget=budget.model_copy(update={"scaled_down": design.builder.scaled_down}),
            earlier_budgets=tuple(each for each in stored_budgets if not _is_laid_out_alike(each, budget)),
            rounds=rounds.counts,
            margin=design.study.margin,
            tunings=design.tunings,
            runs=(*(run for run in self._runs.values() if run.role != "target"), *compared),
        )

    def after(self, rounds: Rounds) -> "Plan":
        return Plan(self.design, self.out, self.budget, self._stored_budgets, rounds)

    @property
    def labels(self) -> dict[str, tuple[str, ...]]:
        """By folder, what each target run is compared as. A variant that changes nothing shares its method's runs."""
        labels: dict[str, tuple[str, ...]] = {}
        for run in self.manifest.runs:
            if run.role == "target":
                labels[run.folder] = (*labels.get(run.folder, ()), run.label)
        return labels

    def _compare(self, entry: Entry, seed: int) -> StudyRun:
        folder = self._add(entry.spec, seed, entry.label)
        chain_end = self._add(entry.played_last_by, seed, entry.label) if entry.played_last_by else None
        metric = self.design.metrics[entry.spec.task_name]
        return self._runs[folder].model_copy(
            update={
                "role": entry.role,
                "label": entry.label,
                "task": entry.spec.task_name,
                "threshold": self.design.thresholds[entry.spec.task_name],
                "metric": metric,
                "chain_position": entry.chain_position,
                "chain_end": chain_end,
                "score_at_chain_end": self._chain_end_scores.get((folder, chain_end, metric)),
            }
        )

    def _add(self, spec: RunSpec, seed: int, label: str) -> str:
        """Gives the run's folder."""
        seed, label = 0 if spec.shared else seed, label if spec.role == "target" else spec.role
        code = _code(spec, seed)
        what = "first practice" if spec.role == "practice" else label  # as the method practice has a run too
        name = "_".join([_slug(spec.task_name), _slug(what, keep_namespace=True), f"seed{seed}", code])
        folder = f"{RUNS_FOLDER}/{self._folders.setdefault(code, name)}"
        if folder in self.jobs:
            return folder

        trained = {
            index: self._add(each, seed, label) for index, each in enumerate(spec.sources) if isinstance(each, RunSpec)
        }
        supplied = {index: each.path for index, each in enumerate(spec.sources) if isinstance(each, Supplied)}
        sources = supplied | {index: self.out / each for index, each in trained.items()}
        practice = self._add(spec.practice, seed, label) if spec.practice else None
        needs = tuple(filter(None, (*trained.values(), practice)))
        # An expert has streams of its own, or on the same task it would be the baseline's twin.
        stream = json.dumps([spec.request.env, untyped(spec.request.env_args)], sort_keys=True)
        inherited, task = self._inherited_from_earlier_runs(spec)
        request = replace(
            spec.request,
            task=task,
            out=self.out / folder,
            sources=[sources[index] for index in sorted(sources)],
            settings={
                **spec.request.settings,
                **inherited,
                "seed": derive_seed(seed, "expert", stream) if spec.role == "expert" else seed,
            },
            practice_from=self.out / practice if practice else None,
        )
        estimate, extend_to = spec.estimate, self._extend_to if spec.role == "target" else None
        planned_steps = request.settings.get("steps", estimate.settings.steps)
        steps = extend_to or (first_steps(spec, request.out) if is_run(request.out) else planned_steps)
        self.jobs[folder] = Job(
            folder=folder,
            title=f"{what} {'of' if spec.role in ('expert', 'student') else 'on'} {spec.task_name}, seed {seed}",
            request=request,
            needs=needs,
            steps=steps,
            memory=estimate.memory,
            threads=request.settings.get("threads") or 1,
            env_steps=extend_to or estimate.env_steps,
            effort=estimate.effort,
            named_modules=modules.named(),
            known=dict(references.KNOWN),
            env_specs=self._env_specs,
            methods=tuple(self.design.methods.values()),
        )
        self._runs[folder] = StudyRun(
            folder=folder,
            role=spec.role,
            task=spec.task_name,
            label=label,
            method=spec.method,
            seed=seed,
            steps=0 if spec.role == "practice" else steps,
            needs=needs,
            supplied=tuple(
                os.path.relpath(each.resolve(), self.out.resolve()) if isinstance(each, Path) else each
                for each in supplied.values()
            ),
        )
        check_run_count(len(self.jobs))
        return folder

    def _inherited_from_earlier_runs(self, spec: RunSpec) -> tuple[Values, Task | None]:
        """Settings, and how the task is read: as by another seed or, for a new method, as by the baseline."""
        if spec.key not in self._inherited:
            is_compared = spec.role in ("target", "practice")
            models = [spec, self.design.baselines[spec.task_name]] if is_compared else [spec]
            runs = ((model, self._begun.get(_code(model, seed))) for model in models for seed in self._all_seeds)
            self._inherited[spec.key] = next(
                ((settings_like(spec, model, run), task_like(spec, run)) for model, run in runs if run),
                ({}, spec.request.task),
            )
        return self._inherited[spec.key]

    def _kind_of_sources(self) -> Literal["none", "per-seed", "shared", "supplied"]:
        if any(run.supplied for run in self._runs.values()):
            return "supplied"
        if not any(job.request.sources for job in self.jobs.values()):
            return "none"
        return "shared" if self.design.study.share_sources else "per-seed"


def make_plan(study: StudyFile, beside: Path, out: Path, asked: int | None, tunings: Sequence[Tuning] = ()) -> Plan:
    """A budget that `out` has had gets its runs back, and a larger one extends them. Any other makes new runs."""
    budget, wanted = Budget(steps=study.steps, asked=None if asked == study.steps else asked), asked or study.steps
    stored = _stored_budgets(out)

    def fitness(each: Budget) -> tuple[bool, bool, int]:
        is_asked_for = _is_laid_out_alike(each, budget) or (wanted or 0) in (each.extended, each.reached)
        return is_asked_for, each.finished, each.reached or each.asked or each.steps or 0

    for first in sorted(stored, key=fitness, reverse=True):
        if _is_laid_out_alike(first, budget):
            extended = None if study.chain else first.reached
            return Plan(
                Design(study, beside, first, tunings), out, first.model_copy(update={"extended": extended}), stored
            )
        # A trial's phases are too short for more steps, and a chain's later runs rest on its earlier ones.
        if wanted and not (first.scaled_down or study.chain):
            try:
                design = Design(study, beside, first, tunings)
            except UsageError:  # the study's settings may no longer fit that budget
                continue
            lengths = [entry.spec.estimate.settings.steps for entry in design.entries]
            if wanted >= max(lengths):
                steps = max(wanted, first.reached or 0)
                extended = steps if steps > min(lengths) else None
                return Plan(design, out, first.model_copy(update={"extended": extended}), stored)
    return Plan(Design(study, beside, budget, tunings), out, budget, stored)


def check_same_tasks(plan: Plan) -> None:
    """Refuse to go on with runs whose env has changed since they began."""
    differences: dict[tuple[str, str], str | None] = {}  # the seeds of a task all stored the same
    changed: dict[str, list[Path]] = {}
    jobs = [(job, task) for job in plan.jobs.values() if (task := job.request.task)]
    gets_new_runs = {task.name for job, task in jobs if not is_run(job.request.out)}
    for job, task in jobs:
        if run := version_within(job.request.out, job.steps):
            earlier = read_config(run).tasks[0]
            if (key := (task.name, earlier.model_dump_json())) not in differences:
                differences[key] = task.difference_from(earlier, resuming=task.name not in gets_new_runs)
            if differences[key]:
                changed.setdefault(f"{task.name} has changed: {differences[key]}", []).append(run)
    if changed:
        causes = [f"{cause}. Runs of it as it was: {len(runs)}, such as {runs[0]}." for cause, runs in changed.items()]
        raise UsageError(
            f"{' '.join(causes)} Restore the env to continue this study, or give another --out to start a new one."
        )


def _stored_budgets(out: Path) -> list[Budget]:
    """The latest first. An extension stays once all its runs have finished; until then, it can be taken back."""
    manifest = read_manifest(out) if is_study(out) else None
    if not (manifest and (latest := manifest.budget)):
        return []
    if all(has_reached(out / run.folder, run.steps) for run in manifest.runs if run.role == "target"):
        latest = latest.as_finished()
    return [latest, *manifest.earlier_budgets]


def _is_laid_out_alike(one: Budget, other: Budget) -> bool:
    return (one.steps, one.asked) == (other.steps, other.asked)


def _unimportable_specs(env_ids: set[str]) -> tuple[EnvSpec, ...]:
    specs = []
    for env_id in sorted(env_ids):
        with suppress(UsageError):  # a supplied agent's task need not exist here
            specs += [] if ":" in env_id else [find_spec(env_id)]
    return tuple(specs)


def _code(spec: RunSpec, seed: int) -> str:
    return storage.digest(f"{spec.key}/{seed}", {})[:HASH_LENGTH]


def _slug(name: str, keep_namespace: bool = False) -> str:
    short = name if keep_namespace else re.sub(r"[\w.]+[/:]", "", name)
    return re.sub(r"[^A-Za-z0-9+]+", "-", short.replace(" + ", "+"))[:48].strip("-") or "run"
