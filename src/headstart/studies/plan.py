"""A study's graph of runs: its design, once for each seed, with the work that they have in common done once."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from gymnasium.envs.registration import EnvSpec

from headstart import storage
from headstart.envs.task import find_spec
from headstart.errors import UsageError
from headstart.methods.registry import find_method
from headstart.seeding import derive_seed
from headstart.studies.design import Design, Entry
from headstart.studies.drafts import Draft, Supplied
from headstart.studies.job import Job
from headstart.studies.manifest import Budget, Manifest, StudyRun, is_study, read_manifest
from headstart.studies.study_file import StudyFile, check_run_count
from headstart.training.folder import is_run, read_config

RUNS_FOLDER = "runs"
HASH_LENGTH = 10


class Plan:
    def __init__(self, design: Design, out: Path, extend_to: int | None = None) -> None:
        self.out = out
        self.jobs: dict[str, Job] = {}  # each after those that it needs
        self._design, self._extend_to = design, extend_to
        self._runs: dict[str, StudyRun] = {}
        self._env_specs = _unimportable_specs(design.env_ids)
        # Only the hash identifies a run, so that renaming a variant or a target keeps its runs.
        self._folders = {path.name[-HASH_LENGTH:]: path.name for path in (out / RUNS_FOLDER).glob("*")}
        earlier = read_manifest(out).runs if is_study(out) else ()
        self._chain_end_scores = {(run.folder, run.chain_end): run.score_at_chain_end for run in earlier}
        compared = [self._compare(entry, seed) for seed in design.study.seeds for entry in design.entries]
        self.manifest = Manifest(
            name=design.study.name,
            preset=design.study.preset,
            sources=self._kind_of_sources(),
            practice="shared" if design.study.share_practice else "per-seed",
            budget=design.budget.model_copy(update={"scaled_down": design.drafter.scaled_down, "extended": extend_to}),
            runs=(*(run for run in self._runs.values() if run.role != "target"), *compared),
        )

    def _compare(self, entry: Entry, seed: int) -> StudyRun:
        folder = self._add(entry.draft, seed, entry.label)
        chain_end = self._add(entry.played_last_by, seed, entry.label) if entry.played_last_by else None
        return self._runs[folder].model_copy(
            update={
                "role": entry.role,
                "label": entry.label,
                "task": entry.draft.task_name,
                "threshold": self._design.thresholds[entry.draft.task_name],
                "chain_position": entry.chain_position,
                "chain_end": chain_end,
                "score_at_chain_end": self._chain_end_scores.get((folder, chain_end)),
            }
        )

    def _add(self, draft: Draft, seed: int, label: str) -> str:
        """Gives the run's folder."""
        seed, label = 0 if draft.shared else seed, label if draft.role == "target" else draft.role
        code = storage.digest(f"{draft.key}/{seed}", {})[:HASH_LENGTH]
        what = "first practice" if draft.role == "practice" else label  # as the method practice has a run too
        name = "_".join([_slug(draft.task_name), _slug(what, keep_namespace=True), f"seed{seed}", code])
        folder = f"{RUNS_FOLDER}/{self._folders.setdefault(code, name)}"
        if folder in self.jobs:
            return folder

        sources = [each.path if isinstance(each, Supplied) else self._add(each, seed, label) for each in draft.sources]
        practice = self._add(draft.practice, seed, label) if draft.practice else None
        needs = tuple(each for each in (*sources, practice) if isinstance(each, str))
        # An expert has streams of its own, or on the same task it would be the baseline's twin.
        stream = json.dumps([draft.request.env, draft.request.env_args], sort_keys=True)
        request = replace(
            draft.request,
            out=self.out / folder,
            sources=[self.out / source for source in sources],
            settings={
                **draft.request.settings,
                "seed": derive_seed(seed, "expert", stream) if draft.role == "expert" else seed,
            },
            practice_from=self.out / practice if practice else None,
        )
        rehearsal, extend_to = draft.rehearsal, self._extend_to if draft.role == "target" else None
        method = request.method
        steps = read_config(request.out).settings["steps"] if is_run(request.out) else rehearsal.settings.steps
        self.jobs[folder] = Job(
            folder=folder,
            title=f"{what} {'of' if draft.role in ('expert', 'student') else 'on'} {draft.task_name}, seed {seed}",
            request=request,
            needs=needs,
            extend_to=extend_to,
            memory=rehearsal.memory,
            threads=request.settings.get("threads") or 1,
            env_steps=extend_to or rehearsal.env_steps,
            effort=rehearsal.effort,
            env_specs=self._env_specs,
            method=find_method(method) if method and ":" not in method else None,
        )
        self._runs[folder] = StudyRun(
            folder=folder,
            role=draft.role,
            task=draft.task_name,
            label=label,
            method=draft.method,
            seed=seed,
            steps=0 if draft.role == "practice" else max(steps, extend_to or 0),
            needs=needs,
            supplied=tuple(str(source) for source in sources if isinstance(source, Path)),
        )
        check_run_count(len(self.jobs))
        return folder

    def _kind_of_sources(self) -> Literal["none", "per-seed", "shared", "supplied"]:
        if any(run.supplied for run in self._runs.values()):
            return "supplied"
        if not any(job.request.sources for job in self.jobs.values()):
            return "none"
        return "shared" if self._design.study.share_sources else "per-seed"


def make_plan(study: StudyFile, beside: Path, out: Path, asked: int | None) -> Plan:
    """A larger budget extends the targets in `out`. Where it cannot, the runs are new ones, beside the old."""
    budget = Budget(steps=study.steps, asked=None if asked == study.steps else asked)
    stored = read_manifest(out).budget if is_study(out) else None
    # The phases of a scaled-down study are too short for more steps, and a chain's later runs rest on its earlier ones.
    if stored and not (stored.scaled_down or study.chain):
        first = Budget(steps=stored.steps, asked=stored.asked)
        if first == budget:
            return Plan(Design(study, beside, first), out, stored.extended)
        if wanted := asked or study.steps:
            with suppress(UsageError):  # the study's settings may no longer fit its first budget
                design = Design(study, beside, first)
                lengths = [entry.draft.rehearsal.settings.steps for entry in design.entries]
                if wanted >= max(lengths):
                    extend_to = max(wanted, stored.extended or 0)
                    return Plan(design, out, extend_to if extend_to > min(lengths) else None)
    return Plan(Design(study, beside, budget), out)


def _unimportable_specs(env_ids: set[str]) -> tuple[EnvSpec, ...]:
    specs = []
    for env_id in sorted(env_ids):
        with suppress(UsageError):  # a supplied agent's task need not exist here
            specs += [] if ":" in env_id else [find_spec(env_id)]
    return tuple(specs)


def _slug(name: str, keep_namespace: bool = False) -> str:
    short = name if keep_namespace else re.sub(r"[\w.]+[/:]", "", name)
    return re.sub(r"[^A-Za-z0-9+]+", "-", short.replace(" + ", "+"))[:48].strip("-") or "run"
