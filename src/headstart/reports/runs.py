"""Finding runs and studies under the given paths, and reading them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from headstart import storage
from headstart.errors import UsageError
from headstart.reports.curves import History, read_history
from headstart.studies.manifest import Manifest, StudyRun, is_study, read_manifest
from headstart.training.folder import CONFIG_FILE, RunConfig, Summary, is_run, read_config, read_summary

MOST_NAMES_IN_A_TITLE = 3


@dataclass(frozen=True, eq=False)
class Study:
    folder: Path
    manifest: Manifest


@dataclass(frozen=True, eq=False)
class RunRecord:
    folder: Path  # resolved, so that it identifies the run
    name: str  # its path from the folder that was asked for
    entry: StudyRun  # from study.json, or made up from the config for a run outside a study
    study: Study | None
    config: RunConfig | None = None  # None for a study's run that has not started or cannot be read
    summary: Summary = field(default_factory=Summary)
    history: History = field(default_factory=History)

    @cached_property
    def stored_task(self) -> str | None:
        return self.config.tasks[0].model_dump_json() if self.config else None

    @property
    def error(self) -> str | None:
        return self.summary.error or self.entry.error

    @property
    def status(self) -> str:
        if self.config and self.summary.status == "finished":
            awaits_extension = self.entry.role == "target" and self.config.settings["steps"] < self.entry.steps
            return "stopped" if awaits_extension else "finished"
        return "failed" if self.error else self.summary.status if self.config else "not started"


@dataclass(frozen=True)
class Collection:
    runs: list[RunRecord]
    skipped: list[str]  # why some folders could not be read

    @property
    def studies(self) -> list[Study]:
        return list(dict.fromkeys(run.study for run in self.runs if run.study))

    @property
    def by_folder(self) -> dict[Path, RunRecord]:
        first: dict[Path, RunRecord] = {}
        for run in self.runs:
            first.setdefault(run.folder, run)
        return first

    @property
    def title(self) -> str:
        names = list(dict.fromkeys(r.study.manifest.name if r.study else r.name.partition("/")[0] for r in self.runs))
        return ", ".join(names) if len(names) <= MOST_NAMES_IN_A_TITLE else f"{len(self.runs)} runs"


def collect(paths: Sequence[Path]) -> Collection:
    runs: dict[tuple[Path, StudyRun], RunRecord] = {}  # a study may list one folder under several labels
    skipped = []
    for path in paths:
        if not path.is_dir():
            raise UsageError(f"{path} is not a folder. Give a run, a study, or a folder that holds runs.")
        found, problems = [], []
        for folder in _run_and_study_folders(path):
            name = Path(path.resolve().name, folder.relative_to(path)).as_posix()
            try:
                found += (
                    runs_of(Study(folder.resolve(), read_manifest(folder)), name)
                    if is_study(folder)
                    else [_read_run(folder, name)]
                )
            except UsageError as error:
                problems.append(str(error))
        if not found:
            raise UsageError(problems[0] if problems else f"{path} holds no run or study. Give the --out of one.")
        runs |= {(run.folder, run.entry): run for run in found}
        skipped += problems
    in_studies = {run.folder for run in runs.values() if run.study}
    return Collection([run for run in runs.values() if run.study or run.folder not in in_studies], skipped)


def _run_and_study_folders(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if folder.resolve() in above:  # a symbolic link that makes a loop
        return
    try:
        if is_study(folder) or is_run(folder):
            yield folder
            return
        children = sorted(child for child in folder.iterdir() if child.is_dir() and not child.name.startswith("."))
    except PermissionError:
        return
    for child in children:
        yield from _run_and_study_folders(child, (*above, folder.resolve()))


def runs_of(study: Study, name: str) -> list[RunRecord]:
    return [_read_entry(study, entry, f"{name}/{entry.folder}") for entry in study.manifest.runs]


def _read_entry(study: Study, entry: StudyRun, name: str) -> RunRecord:
    folder = (study.folder / entry.folder).resolve()
    try:
        return _read_run(folder, name, study, entry) if is_run(folder) else RunRecord(folder, name, entry, study)
    except UsageError as error:
        return RunRecord(folder, name, entry, study, summary=Summary(status="failed", error=str(error)))


def _read_run(folder: Path, name: str, study: Study | None = None, entry: StudyRun | None = None) -> RunRecord:
    config, summary = read_config(folder), read_summary(folder)
    with storage.reading(folder / CONFIG_FILE, IndexError, ZeroDivisionError):
        entry = entry or StudyRun(
            folder="",
            role="practice" if config.practice_only else "student" if config.method == "distill" else "target",
            task=" + ".join(task.name for task in config.tasks),
            label=config.method,
            method=config.method,
            seed=config.settings["seed"],
            steps=config.settings["steps"],
        )
        is_measured = entry.role == "target" or entry.metric  # a chain's first run has its metric only in its logs
        history = read_history(folder, config, summary, entry.metric) if is_measured else History()
    return RunRecord(folder.resolve(), name, entry, study, config, summary, history)
