"""A run that is added to a study is like those that are there, even if they began under another release's defaults."""

from pathlib import Path
from typing import Any

from headstart.envs.task import Task
from headstart.methods.registry import find_method
from headstart.settings.schema import MACHINE_SETTINGS, Settings
from headstart.studies.specs import RunSpec, fixed_defaults
from headstart.training.folder import read_config

_NOT_INHERITED = ("seed", *MACHINE_SETTINGS)


def first_steps(spec: RunSpec, run: Path) -> int:
    """The steps of a run of this spec, before any extension. Its schedules keep that length."""
    planned, stored = spec.estimate.settings, read_config(run).settings
    if spec.role != "target":
        return int(stored["steps"])
    return int(stored["schedule_steps"]) if planned.schedule_steps == planned.steps else planned.steps


def settings_like(spec: RunSpec, model: RunSpec, run: Path) -> dict[str, Any]:
    """The settings that give `spec` the defaults that `run`, of `model`, began with. Empty if they are today's."""
    ours, theirs = spec.estimate.settings.as_dict(), model.estimate.settings.as_dict()
    # An extension changes the first, and drops the second.
    stored = Settings().as_dict() | read_config(run).settings  # a setting that is newer than the run was off
    stored |= {"steps": first_steps(model, run), "max_episodes": theirs["max_episodes"]}
    chosen = () if spec.key == model.key else (*spec.stated, *fixed_defaults(find_method(spec.method)))
    changed = {
        name: stored[name]
        for name in stored.keys() & ours.keys() - {*_NOT_INHERITED, *chosen}
        if stored[name] != theirs[name] == ours[name]
    }
    return {name: value for name, value in (ours | changed).items() if changed and name not in _NOT_INHERITED}


def task_like(spec: RunSpec, run: Path) -> Task | None:
    task, earlier = spec.request.task, read_config(run).tasks[0]
    if not task or task.difference_from(earlier):
        return task
    return task.read_like(earlier).model_copy(update={"masked": earlier.masked})
