"""Commands that a reader can paste into a shell."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from headstart.envs.task import Task
from headstart.reports.runs import RunRecord
from headstart.settings.values import parse_value

NEW_RUN = "runs/agent"


def train_command(task: Task, method: str, preset: str, sources: Sequence[str], settings: Path) -> str:
    options = [
        ("--method", method),
        *(("--from", source) for source in sources),
        *(("--env-arg", f"{name}={_as_typed(value)}") for name, value in task.env_args.items()),
        *(("--wrapper", wrapper) for wrapper in task.wrappers),
        *([("--preset", preset)] if preset != "fast" else []),
        ("--settings", _from_here(settings)),
        ("--out", NEW_RUN),
    ]
    return shlex.join(["headstart", "train", task.env, *(word for option in options for word in option)])


def command_like(run: RunRecord) -> str | None:
    """None for an env that only a script can make."""
    if not run.config or run.config.tasks[0].from_factory:
        return None
    # A study may have been moved since its runs noted their sources' paths.
    moved = {Path(need).name: _from_here(run.study.folder / need) for need in run.entry.needs} if run.study else {}
    sources = [moved.get(Path(source.path).name, source.path) for source in run.config.sources]
    return train_command(run.config.tasks[0], run.config.method, run.config.preset, sources, run.folder)


def _as_typed(value: object) -> str:
    """Text needs quotes only where it would be read as something else."""
    return value if isinstance(value, str) and value.isidentifier() and parse_value(value) == value else repr(value)


def _from_here(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
