"""`tune`."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from headstart import storage
from headstart.api.notebook import notebook_progress
from headstart.api.outputs import writing
from headstart.errors import UsageError
from headstart.reports.commands import train_command
from headstart.reports.wording import number, signed, with_interval
from headstart.settings.schema import validate
from headstart.storage import PathLike
from headstart.studies.execute import Machines
from headstart.studies.manifest import BASELINE, TUNING_FILE, Budget
from headstart.studies.study_file import MOST_TRIALS, read_study
from headstart.text import aligned
from headstart.training.progress import OnProgress
from headstart.tuning.record import Record
from headstart.tuning.search import Search
from headstart.tuning.trials import Subject

USUAL_TRIALS = 32


@dataclass(frozen=True)
class TuningResult:
    """It can be given as `settings` to `train`, and in a study."""

    out: Path
    settings: dict[str, Any]  # to train with: the best found, or the defaults where those are as good
    is_better: bool  # than the defaults, on fresh seeds
    text: str
    record: Record

    def __fspath__(self) -> str:
        return str(self.out)

    def as_dict(self) -> dict[str, Any]:
        return {"out": str(self.out), "is_better": self.is_better, **self.record.model_dump(mode="json")}


def tune(
    env: str,
    out: PathLike,
    *,
    trials: int | None = None,
    minutes: float | None = None,
    steps: int | float | str | None = None,
    method: str | None = None,
    sources: Sequence[PathLike] | PathLike = (),
    search: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    metric: str | None = None,
    preset: str | None = None,
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Any] = (),
    jobs: int | None = None,
    ray: str | None = None,
    device: str | None = None,
    progress: OnProgress | None = None,
) -> TuningResult:
    """Search for a method's settings on a Gymnasium id, and test the best against the defaults on fresh seeds.

    There are 32 trials, or as many as fit in `minutes`. `search` adds to the usual space, or changes it: each value is
    `"LOW:HIGH"` or a list. Whatever `settings` gives is fixed. Called again on the same folder, it continues.
    """
    if trials is not None and not 1 <= trials <= MOST_TRIALS:
        raise UsageError(f"--trials must be from 1 to {MOST_TRIALS:,}.")
    if minutes is not None and not minutes > 0:
        raise UsageError("--minutes must be above 0.")
    listed: list[Any] = list(sources) if isinstance(sources, list | tuple) else [sources]
    if not all(isinstance(each, str | os.PathLike) for each in listed):
        raise UsageError("Trials run in other processes, so give each source as a path or as module:function.")
    paths, fixed, out = [os.fspath(each) for each in listed], dict(settings or {}), Path(out).expanduser()
    method, steps = method or ("auto" if paths else BASELINE), fixed.pop("steps", steps)
    seed = validate({"seed": fixed.pop("seed", seed)}).seed
    machines = Machines(jobs, device or str(fixed.pop("device", "auto")), ray)
    variant = {"method": method, "sources": [{"agent": path} for path in paths], "settings": fixed}
    keys = {
        "target": env,
        "env_args": dict(env_args or {}),
        "variants": {"tuned": variant},
        "search": dict(search or {}),
    }
    study = read_study(keys, steps=steps, metric=metric, preset=preset, wrappers=wrappers)
    storage.check_free_or_ours(out, TUNING_FILE, "search")
    subject = Subject(study, study.tasks[0], "tuned", Path(), Budget(steps=study.steps))
    with notebook_progress(progress) as shown, writing(out):
        limits = trials or (MOST_TRIALS if minutes else USUAL_TRIALS), 60 * (minutes or math.inf)
        record = Search(subject, out.absolute(), machines, shown, seed).run(*limits)
    assert record.settings is not None
    command = train_command(subject.task, method, study.preset, paths, out)
    return TuningResult(out, record.settings, bool(record.changed), _describe(record, subject, command), record)


def _describe(record: Record, subject: Subject, command: str) -> str:
    assert record.confirmation
    test, defaults, states = record.confirmation, subject.defaults.as_dict(), [trial.state for trial in record.trials]
    best = record.trials[test.trial].settings
    rows = [
        ("", "Defaults", f"Trial {test.trial}"),
        *((name, str(defaults[name]), str(value)) for name, value in best.items() if value != defaults[name]),
        ("Mean score over the run", number(fmean(test.default_scores)), number(fmean(test.scores))),
        ("Final score", number(fmean(test.default_final_scores)), number(fmean(test.final_scores))),
    ]
    verdict = (
        "The search found better settings." if record.changed else "The defaults are as good as any that were found."
    )
    return "\n".join(
        [
            f"{verdict} On {len(test.scores)} fresh seeds, the best trial's mean score less the defaults' is "
            f"{with_interval(test.gain, signed)}.",
            f"Of {len(states)} trials, {states.count('pruned')} were pruned and {states.count('failed')} failed.",
            "",
            *aligned(rows, "<>>"),
            "",
            f"To train with {'these settings' if record.changed else 'the defaults'}: {command}",
        ]
    )
