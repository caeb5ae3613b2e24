"""`train` and `distill`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from headstart.api.notebook import notebook_progress
from headstart.api.results import RunResult
from headstart.envs.references import as_reference
from headstart.envs.task import EnvLike, open_task
from headstart.errors import UsageError
from headstart.methods.configure import Request
from headstart.methods.launch import launch
from headstart.settings.layers import is_user_encoder
from headstart.sources.opening import SourceLike, needs_a_task
from headstart.storage import PathLike
from headstart.studies.stored_settings import read_settings
from headstart.training.events import Callback
from headstart.training.folder import read_config
from headstart.training.progress import OnProgress, Progress


def train(
    env: EnvLike,
    out: PathLike,
    *,
    method: str | None = None,
    sources: Sequence[SourceLike] | SourceLike = (),
    preset: str | None = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Any] = (),
    settings: Mapping[str, Any] | PathLike | None = None,
    progress: OnProgress | None = None,
    callback: Callback | None = None,
    **more_settings: Any,
) -> RunResult:
    """Train an agent on a Gymnasium id, or on what a factory makes, into the folder `out`.

    The method is `dqn`, or `auto` with sources, and the preset `fast`. Any setting, such as `steps` or `seed`, can be a
    keyword or a key of `settings`, which may also be the folder of a search or of a run, to start from its settings.
    Called again on the same folder, it continues, extends or just returns the run.
    `callback` gets each episode and evaluation, and stops the run by returning False.
    """
    if env is None:
        raise UsageError("Give the env to train on.")
    given = _merged(settings, more_settings)
    request = Request(
        Path(out).expanduser(), env, env_args or {}, method, preset, _listed(sources), given, wrappers=wrappers
    )
    return _launch(request, progress, callback)


def distill(
    sources: Sequence[SourceLike] | SourceLike,
    out: PathLike,
    *,
    env: EnvLike | None = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Any] = (),
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: OnProgress | None = None,
    callback: Callback | None = None,
    **more_settings: Any,
) -> RunResult:
    """Train one Actor-Mimic student to play the tasks of all the sources. `steps` counts the steps on each task.

    An agent teaches its own tasks, and any other source teaches `env`.
    """
    given, listed = _merged(settings, more_settings), _listed(sources)
    if (env is not None or env_args or wrappers) and not any(map(needs_a_task, listed)):
        raise UsageError("An agent teaches its own tasks, so drop the env. It is for sources of other kinds.")
    task = None if env is None else open_task(env, env_args, wrappers=wrappers)
    request = Request(Path(out).expanduser(), preset=preset, sources=listed, settings=given, task=task)
    return _launch(request, progress, callback)


def _launch(request: Request, progress: OnProgress | None, callback: Callback | None) -> RunResult:
    if callback is not None and not callable(callback):
        raise UsageError(f"The callback must be a function of one event, not {type(callback).__name__}.")
    with notebook_progress(progress) as shown:
        result = RunResult(**dict(launch(request, shown, callback)))
        if shown and not progress:
            shown(Progress(result.status, result.steps, read_config(result.out).settings["steps"], score=result.score))
    return result


def _listed(sources: Sequence[SourceLike] | SourceLike) -> Sequence[SourceLike]:
    is_one = isinstance(sources, str | os.PathLike) or needs_a_task(sources) or not isinstance(sources, Iterable)
    return [sources] if is_one else list(sources)


def _merged(settings: Mapping[str, Any] | PathLike | None, keywords: Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(settings, str | os.PathLike):
        return read_settings(Path(settings).expanduser()) | _merged(None, keywords)
    merged = dict(settings or {})
    for name, value in keywords.items():
        is_unset = value is None and name in ("steps", "seed", "device")
        if not is_unset and str(merged.setdefault(name, value)) != str(value):
            raise UsageError(f"{name} is given twice, as {merged[name]} and as {value}. Keep one.")
    if callable(encoder := merged.get("encoder")) or (isinstance(encoder, str) and is_user_encoder(encoder)):
        merged["encoder"] = as_reference(encoder)
    return merged
