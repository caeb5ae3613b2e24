"""`study`, and the studies that come with Headstart."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headstart import storage
from headstart.api.notebook import notebook_progress
from headstart.api.outputs import writing
from headstart.errors import HeadstartError, UsageError
from headstart.settings.schema import validate
from headstart.storage import PathLike
from headstart.studies.catalogue import bundled_files, find_study
from headstart.studies.manifest import STUDY_FILE, read_manifest
from headstart.studies.study_file import read_study
from headstart.training.progress import OnProgress


@dataclass(frozen=True)
class StudyResult:
    """It can be passed wherever the path of the study's folder can."""

    name: str
    out: Path
    runs: list[dict[str, Any]]  # the graph: each run once, after those that it needs
    errors: dict[str, str]  # by folder: why a run failed, or which failure kept it from starting
    text: str  # the verdicts, or for a dry run the graph
    report: Any = None  # what `headstart.report` returns

    def __fspath__(self) -> str:
        return str(self.out)

    def as_dict(self) -> dict[str, Any]:
        report = self.report.as_dict() if self.report else {}
        return report | {"name": self.name, "out": str(self.out), "graph": self.runs, "errors": self.errors}


def study(
    name_or_file: PathLike | Mapping[str, Any],
    out: PathLike,
    *,
    seeds: int | str | Sequence[int] | None = None,
    steps: int | float | str | None = None,
    metric: str | None = None,
    threshold: float | None = None,
    wrappers: Sequence[Any] | None = None,
    until_clear: bool | None = None,
    max_seeds: int | None = None,
    margin: float | None = None,
    tune: int | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    dry_run: bool = False,
    device: str | None = None,
    report: bool = True,
    progress: OnProgress | None = None,
) -> StudyResult:
    """Run a bundled study, a study file or a dict of the same keys into the folder `out`, and report on it.

    The keywords from `seeds` to `tune` replace the keys at the top of the study. With `until_clear`, comparisons that
    are still open get more seeds, in rounds. With `tune`, each method first gets a search of that many trials.
    Called again on the same folder, it does only what is missing. A run that fails stops only those that need it, and
    is listed in the result's `errors`.
    """
    # These need torch, which listing and copying studies should not wait for.
    from headstart.api import conducting
    from headstart.studies.execute import Machines
    from headstart.studies.outline import describe, outline
    from headstart.studies.plan import check_same_tasks, make_plan

    source = name_or_file if isinstance(name_or_file, Mapping) else find_study(name_or_file)
    beside, out = source.parent if isinstance(source, Path) else Path(), Path(out).expanduser()
    asked = None if steps is None else validate({"steps": steps, "warmup_steps": 0}).steps
    keys = {"metric": metric, "threshold": threshold, "wrappers": wrappers, "tune": tune}
    content = read_study(source, seeds, until_clear=until_clear, max_seeds=max_seeds, margin=margin, **keys)
    machines = Machines(jobs, device or str(content.settings.get("device", "auto")), ray)
    content = content.model_copy(update={"settings": {k: v for k, v in content.settings.items() if k != "device"}})
    storage.check_free_or_ours(out, STUDY_FILE, "study")
    plan = make_plan(content, beside, out.absolute(), asked)
    check_same_tasks(plan)
    if dry_run:
        runs = outline(plan)
        return StudyResult(content.name, out, runs, {}, describe(content, runs))

    with notebook_progress(progress) as shown:
        if content.tune:
            tunings = conducting.tune_methods(plan, beside, machines, shown)
            plan = make_plan(content, beside, out.absolute(), asked, tunings)
        if content.until_clear:
            plan = conducting.until_clear(plan, machines, shown)
        else:
            conducting.carry_out(plan, machines, shown)
    errors = {run.folder: run.error for run in read_manifest(out).runs if run.error}
    verdicts = _report(out, bool(errors)) if report else None
    return StudyResult(content.name, out, outline(plan), errors, verdicts.text if verdicts else "", verdicts)


def bundled_studies() -> dict[str, str]:
    """What each bundled study is about, by name."""
    return {name: read_study(path).description for name, path in bundled_files().items()}


def copy_study(name: str, out: PathLike | None = None) -> Path:
    """Copy a bundled study to a new file for editing: by default NAME.toml, in the current folder."""
    source, path = find_study(name), Path(out or ".").expanduser()
    path = path / source.name if path.is_dir() else path
    _copy(source, path)
    for log in source.parent.glob(f"{source.stem}.*.npz"):  # the episodes that it starts from
        if not (copy := path.with_name(log.name)).exists():
            _copy(log, copy)
    return path


def _copy(source: Path, path: Path) -> None:
    try:
        path.touch(exist_ok=False)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from None
    with writing(path):
        try:
            path.write_bytes(source.read_bytes())
        except OSError:
            path.unlink()
            raise


def _report(out: Path, some_failed: bool) -> Any:
    from headstart.api.reports import report

    try:
        return report([out])
    except HeadstartError as error:
        if not some_failed:
            raise
        logging.getLogger("headstart").warning(f"There is no report: {error}")  # the failed runs matter more
        return None
