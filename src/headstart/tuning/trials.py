"""Trials as runs of a study: planning them, having them done, and reading their curves."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from headstart import storage
from headstart.errors import UsageError
from headstart.reports.curves import History, read_history
from headstart.studies.design import Design
from headstart.studies.execute import Machines
from headstart.studies.job import Job
from headstart.studies.manifest import HASH_LENGTH, Budget
from headstart.studies.plan import Plan, check_same_tasks
from headstart.studies.schedule import Executor, Schedule
from headstart.studies.study_file import StudyFile, TargetEntry
from headstart.training.folder import is_run, read_config, read_summary
from headstart.training.progress import OnProgress
from headstart.tuning.space import given_space, usual_space

Values = Mapping[str, Any]


class Subject:
    """One of a study's methods on one of its targets. All trials share the sources that the study would train."""

    def __init__(self, study: StudyFile, target: TargetEntry, label: str, beside: Path, budget: Budget) -> None:
        variant = study.compared[label]
        self._variant = variant.model_copy(update={"method": variant.method or label})
        alone = {"target": (target,), "targets": (), "methods": (), "share_sources": True, "share_practice": False}
        self._study, self._beside = study.model_copy(update=alone), beside
        self._budget = Budget(steps=budget.steps, asked=budget.asked)
        design = self._design("defaults", {}, [0])
        spec = design.entries[-1].spec
        assert spec.request.task
        self.task, self.defaults, self.metric = (
            spec.request.task,
            spec.estimate.settings,
            design.metrics[spec.task_name],
        )
        if not self.defaults.eval_episodes:
            raise UsageError("Trials are judged by their evaluations, so eval_episodes cannot be 0.")
        self.fixed = study.settings | target.settings | variant.settings
        self.usual = usual_space(self.defaults, self.task, design.methods["defaults"], {*self.fixed, *study.search})
        self.space = self.usual | given_space(study.search, self.defaults, self.fixed)
        if not self.space:
            raise UsageError("Every setting of the search is fixed. Give one to --search.")
        self.code = storage.digest(json.dumps([spec.key, self.metric, study.search], sort_keys=True), {})[:HASH_LENGTH]

    def plan(self, name: str, settings: Values, seeds: Sequence[int], out: Path) -> Plan:
        return Plan(self._design(name, settings, seeds), out, self._budget)

    def _design(self, name: str, settings: Values, seeds: Sequence[int]) -> Design:
        variant = self._variant.model_copy(update={"settings": {**self._variant.settings, **settings}})
        study = self._study.model_copy(update={"variants": {name: variant}, "seeds": tuple(seeds)})
        return Design(study, self._beside, self._budget)


class Bench:
    """It keeps one executor for the whole search, since starting workers can take as long as a trial."""

    def __init__(self, subject: Subject, out: Path, machines: Machines, on_progress: OnProgress | None) -> None:
        self._subject, self._out, self._machines, self._on_progress = subject, out, machines, on_progress
        self._jobs: dict[str, Job] = {}
        self._executor: Executor | None = None
        self.errors: dict[str, str] = {}  # by folder

    def add(self, name: str, settings: Values, seeds: Sequence[int]) -> list[str]:
        """Gives the folder of each seed's run."""
        check_same_tasks(plan := self._subject.plan(name, settings, seeds, self._out))
        self._jobs |= plan.jobs
        return [run.folder for run in plan.manifest.runs if run.label == name and run.role == "target"]

    def run(self, folders: Sequence[str], pause_at: int | None = None) -> None:
        wanted: dict[str, Job] = {}

        def want(folder: str, pause_at: int | None) -> None:
            for need in (job := self._jobs[folder]).needs:
                want(need, None)
            has_paused = pause_at and is_run(job.request.out) and self.history(folder).evaluations.budget >= pause_at
            if not (has_paused or job.is_finished()):
                wanted[folder] = replace(job, pause_at=pause_at)

        for folder in folders:
            want(folder, pause_at)
        if jobs := list(wanted.values()):
            self._executor = self._executor or self._machines.executor(jobs)
            Schedule(jobs, self._executor, self.errors.update, self._on_progress).run()

    def history(self, folder: str) -> History:
        run = self._out / folder
        return read_history(run, read_config(run), read_summary(run), self._subject.metric)

    def close(self) -> None:
        if executor := self._executor:
            self._executor = None
            executor.close()
