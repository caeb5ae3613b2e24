"""Finding runs and studies under the given paths, and reading them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from headstart.errors import UsageError
from headstart.reports.curves import History, read_history
from headstart.studies.manifest import Manifest, StudyRun, is_study, read_manifest
from headstart.training.folder import RunConfig, Summary, is_run, read_config, read_summary

MOST_NAMES_IN_A_TITLE = 3


@dataclass(frozen=True, eq=False)
class Study:
    folder: Path
    manifest: Manifest


@dataclass(frozen=True, eq=False)
class RunRecord:
    folder: Path  # resolved, so that it identifies the run
    name: str  # its path from the folder that was asked for
    config: RunConfig | None = None  # None for a study's run that has not started or cannot be read
    summary: Summary = field(default_factory=Summary)
    history: History = field(default_factory=History)
    study: Study | None = None
    entry: StudyRun | None = None

    @property
    def seed(self) -> int:
        return self.entry.seed if self.entry else int(self.setting("seed"))

    @property
    def borrowed_practice(self) -> Path | None:
        shared = self.config.practice_from if self.config else None
        return (self.folder / shared).resolve() if shared else None

    @property
    def budget(self) -> int:
        return self.entry.steps if self.entry else int(self.setting("steps"))

    @property
    def error(self) -> str | None:
        return self.summary.error or (self.entry.error if self.entry else None)

    @property
    def status(self) -> str:
        if self.summary.status == "finished":
            awaits_extension = self.role == "target" and self.setting("steps") < self.budget
            return "stopped" if awaits_extension else "finished"
        if self.error:
            return "failed"
        return self.summary.status if self.config else "not started"

    @property
    def role(self) -> str:
        if self.entry:
            return self.entry.role
        assert self.config
        return "practice" if self.config.practice_only else "student" if self.config.method == "distill" else "target"

    @property
    def task(self) -> str:
        if self.entry:
            return self.entry.task
        assert self.config
        return " + ".join(task.name for task in self.config.tasks)

    @property
    def method(self) -> str:
        if self.entry:
            return self.entry.method
        assert self.config
        return self.config.method

    @property
    def label(self) -> str:
        return self.entry.label if self.entry else self.method

    def setting(self, name: str) -> float:
        return (self.config.settings.get(name) if self.config else None) or 0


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
    runs: dict[tuple[Path, StudyRun | None], RunRecord] = {}  # a study may list one folder under several labels
    skipped = []
    for path in paths:
        if not path.is_dir():
            raise UsageError(f"{path} is not a folder. Give a run, a study, or a folder that holds runs.")
        found, problems = [], []
        for folder in _run_and_study_folders(path):
            name = Path(path.resolve().name, folder.relative_to(path)).as_posix()
            try:
                found += _read_study(folder, name) if is_study(folder) else [_read_run(folder, name)]
            except UsageError as error:
                problems.append(str(error))
        if not found:
            raise UsageError(problems[0] if problems else f"{path} holds no run or study. Give the --out of one.")
        runs |= {(run.folder, run.entry): run for run in found}
        skipped += problems
    in_studies = {run.folder for run in runs.values() if run.entry}
    return Collection([run for run in runs.values() if run.entry or run.folder not in in_studies], skipped)


def _run_and_study_folders(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if folder.resolve() in above:  # a link that leads back up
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


def _read_study(folder: Path, name: str) -> list[RunRecord]:
    study = Study(folder.resolve(), read_manifest(folder))
    return [_read_entry(study, entry, f"{name}/{entry.folder}") for entry in study.manifest.runs]


def _read_entry(study: Study, entry: StudyRun, name: str) -> RunRecord:
    folder, summary = (study.folder / entry.folder).resolve(), Summary()
    if is_run(folder):
        try:
            return _read_run(folder, name, study, entry)
        except UsageError as error:
            summary = Summary(status="failed", error=str(error))
    return RunRecord(folder, name, summary=summary, study=study, entry=entry)


def _read_run(folder: Path, name: str, study: Study | None = None, entry: StudyRun | None = None) -> RunRecord:
    config, summary = read_config(folder), read_summary(folder)
    is_compared = entry.role == "target" if entry else len(config.tasks) == 1
    is_maze, stop_score = config.tasks[0].kind == "maze", config.settings.get("stop_score")
    history = read_history(folder, summary.steps, is_maze, stop_score) if is_compared else History()
    return RunRecord(folder.resolve(), name, config, summary, history, study, entry)
