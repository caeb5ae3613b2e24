"""From what the user asked for to a run's config: a new one, or the stored one, checked against the request."""

import os
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import nn

from headstart.envs import references
from headstart.envs.modules import Stored
from headstart.envs.task import EnvLike, Task, open_task
from headstart.errors import UsageError
from headstart.methods.parts.distil import distill, lessons
from headstart.methods.registry import Method, find_method, load_built_in
from headstart.settings import presets
from headstart.settings.layers import is_user_encoder
from headstart.settings.presets import FOR_CATEGORIES, maze_budget, resolve
from headstart.settings.schema import MACHINE_SETTINGS, SETTING_NAMES, Settings, validate
from headstart.sources.opening import SourceLike, names_a_dataset, names_code, needs_a_task, open_source
from headstart.training.episode_cap import episode_cap
from headstart.training.folder import RunConfig, kept_source
from headstart.training.sources import Source

DISTILL = Method("distill", distill, "some", needs="policy")


@dataclass(frozen=True)
class Request:
    """Only what the user gave: None, or a missing key, takes the default, or what the run already has."""

    out: Path
    env: EnvLike | None = None  # None asks for a student of the sources
    env_args: Mapping[str, Any] = field(default_factory=dict)
    method: str | None = None
    preset: str | None = None
    sources: Sequence[SourceLike] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    practice_only: bool = False
    practice_from: Path | None = None
    wrappers: Sequence[Any] = ()
    task: Task | None = None  # `env`, if it has been opened already; for a student, that of sources which are no agents

    @property
    def method_name(self) -> str:
        """For a new run."""
        return self.method or ("auto" if self.sources else "dqn")


def method_of(request: Request, name: str) -> Method:
    load_built_in()  # their settings may be given to any method
    return DISTILL if request.env is None else find_method(name)


def new_config(request: Request) -> tuple[RunConfig, list[Source]]:
    method_of(request, request.method_name).check_source_count(len(request.sources))
    if request.env is not None and not request.task and any(map(needs_a_task, request.sources)):
        request = replace(request, task=_open_task(request, request.env, request.env_args, "auto", request.wrappers))
    sources = [open_source(source, request.task) for source in request.sources]
    records = tuple(source.record() for source in sources)
    return config_for(request, sources).model_copy(update={"sources": records}), sources


def config_for(request: Request, sources: Sequence[Source]) -> RunConfig:
    """All of a new run's config but the records of its sources."""
    name = DISTILL.name if request.env is None else request.method_name
    method, preset = method_of(request, name), request.preset or "fast"
    for source in (each for each in sources if method.needs not in each.offers):
        raise UsageError(f"The method {name} needs a source's {method.needs}, and {source.name} has none.")
    if request.env is None:
        tasks = [lesson.task for lesson in lessons(sources)]
        settings = student_settings(tasks, preset, request.settings)
    else:
        task = request.task or _open_task(request, request.env, request.env_args, "auto", request.wrappers)
        tasks = [_readable_by(sources, task)]
        # The horizon is the task's own, as it is for dqn, however a source makes the run read it.
        horizon = {name: value for name, value in _for_parts(task, preset).items() if name == "gamma"}
        given = (
            {**horizon, **request.settings} if "gamma" not in method.defaults_for(task, sources) else request.settings
        )
        settings = task_settings(tasks[0], preset, given, method, sources)
    return RunConfig(
        method=name,
        preset=preset,
        tasks=tuple(tasks),
        settings=settings.as_dict(),
        practice_only=request.practice_only,
        practice_from=os.path.relpath(request.practice_from, request.out) if request.practice_from else None,
    )


def _readable_by(sources: Sequence[Source], task: Task) -> Task:
    """Where a source's network divides the same observations into other arrays, the run does as it does."""
    for known in (source.network.tasks[0] for source in sources[:1] if "network" in source.offers):
        ours, theirs = (
            [(each.categories, set(each.parts)) for each in side.formats.values()] for side in (task, known)
        )
        reads_all = set.union(*(parts for _, parts in ours)) <= set.union(*(parts for _, parts in theirs))
        if ours != theirs and reads_all:
            return task.read_like(known)
    return task


def task_settings(
    task: Task, preset: str, given: Mapping[str, Any], method: Method, sources: Sequence[Source] = ()
) -> Settings:
    budget = {"steps": maze_budget(task.frames.shape[0])} if (task.kind, preset) == ("maze", "fast") else {}
    defaults = {**budget, **method.defaults_for(task, sources)}
    if sources and given.get("stop_score") is not None:  # a head start may be there long before the first evaluation
        defaults |= presets.EARLY_EVALUATIONS
    stacks = [source.network.stack for source in sources if "network" in source.offers]
    if task.one_frame_suffices and max(stacks, default=1) > 1:  # a source's weights need all the frames that they read
        defaults = {"frame_stack": max(stacks)} | defaults
    elif defaults.get("frame_stack") == 1 and not task.one_frame_suffices and any(map(_needed_no_stack, sources)):
        del defaults["frame_stack"]  # this task may have motion to see
    settings = resolve(task.kind, preset, given, defaults, method.settings, _for_parts(task, preset))
    return _with_episode_cap(settings, [task], {*given, *defaults})


def _needed_no_stack(source: Source) -> bool:
    spec = source.network.top.spec if "network" in source.offers else None
    return bool(spec and spec.tasks[0].one_frame_suffices and not spec.user_module)


def student_settings(tasks: Sequence[Task], preset: str, given: Mapping[str, Any]) -> Settings:
    """For a student, `steps`, `learning_rate` and the like are one thing with their `distill_` twins."""
    usual = resolve(tasks[0].kind, preset, {})
    steps = given.get("steps", given.get("distill_steps", usual.distill_steps))
    defaults = {"steps": steps, "distill_steps": steps, "warmup_steps": 0}
    defaults |= {f"distill_{name}": value for name, value in given.items() if f"distill_{name}" in SETTING_NAMES}
    typical = tasks[0].model_copy(update={"one_frame_suffices": all(task.one_frame_suffices for task in tasks)})
    settings = resolve(typical.kind, preset, given, defaults, for_parts=_for_parts(typical, preset))
    return _with_episode_cap(settings, tasks, given)


def _for_parts(task: Task, preset: str) -> dict[str, Any]:
    # A vector beside a picture usually holds what a stack would show, and older frames are then only more to memorise.
    stack = {"frame_stack": 1} if "vector" in task.other_frames else {}
    # The network does not see a mask, so what is lowered as second best here may be the best legal action elsewhere.
    gap = {"action_gap": 0} if task.masked else {}
    if preset == "fast" and task.frames.state_count <= presets.MOST_STATES:
        return presets.FOR_FEW_STATES | gap
    return stack | (FOR_CATEGORIES.get(preset, {}) if task.frames.categories else _for_images(task, preset)) | gap


def _for_images(task: Task, preset: str) -> dict[str, Any]:
    if (task.kind, preset) != ("image", "fast"):
        return {}
    small = presets.FOR_SMALL_IMAGES if max(task.frames.shape[:2]) <= presets.LARGEST_SMALL_IMAGE else {}
    still = presets.FOR_STILL_SCENES if task.one_frame_suffices else {}
    return small | still | ({"gamma": presets.gamma_within(task.time_limit)} if task.time_limit else {})


def _with_episode_cap(settings: Settings, tasks: Sequence[Task], chosen: Container[str]) -> Settings:
    if "max_episode_steps" in chosen:
        return settings
    return settings.model_copy(update={"max_episode_steps": max(episode_cap(task, settings) for task in tasks)})


def continued_config(request: Request, stored: RunConfig) -> tuple[RunConfig, list[Source]]:
    _check_same(
        request,
        "command",
        "train" if request.env else "distill",
        "train" if stored.method != DISTILL.name else "distill",
    )
    if request.method:
        _check_same(request, "method", request.method.rpartition(":")[2], stored.method.rpartition(":")[2])
    if request.preset:
        _check_same(request, "preset", request.preset, stored.preset)
    method_of(request, request.method or "dqn")  # so that its settings are known
    if is_user_encoder(encoder := stored.settings["encoder"]):  # a stranger's run may name it
        references.bound(encoder if request.settings.get("encoder") == encoder else Stored(encoder), nn.Module)
    settings = _continued_settings(request, stored)
    if request.env is None:
        sources = _continued_sources(request, stored, request.task)
        tasks = tuple(lesson.task for lesson in lessons(sources))
    else:
        task = _open_task(
            request,
            request.env,
            request.env_args or stored.tasks[0].env_args,
            settings["image_layout"],
            request.wrappers or stored.tasks[0].wrappers,
        )
        if difference := task.difference_from(stored.tasks[0], resuming=True):
            raise UsageError(
                f"{request.out} holds a run on another task: {difference}. "
                "Give the same task to continue that run, or another --out to start a new one."
            )
        tasks = (stored.tasks[0].model_copy(update={"factory": task.factory}),)
        sources = _continued_sources(request, stored, task)
    return stored.model_copy(update={"tasks": tasks, "settings": settings}), sources


def _continued_settings(request: Request, stored: RunConfig) -> dict[str, Any]:
    """The stored ones, with a larger budget if that is asked for. The machine's settings start afresh each time."""
    defaults = Settings().as_dict()
    kept = validate({}, stored.settings).as_dict() | {name: defaults[name] for name in MACHINE_SETTINGS}
    asked = validate(request.settings, kept).as_dict()
    if asked["steps"] > kept["steps"]:
        kept |= {"steps": asked["steps"], "max_episodes": None}
    for name in request.settings:
        if name in MACHINE_SETTINGS:
            kept[name] = asked[name]
        _check_same(request, name, asked[name], kept.get(name, asked[name]))
    return kept


def _check_same(request: Request, name: str, given: object, stored: object) -> None:
    if given != stored:
        raise UsageError(
            f"{request.out} holds a run with {name}={stored}, and you gave {given}. "
            "Give the same to continue that run, or another --out to start a new one."
        )


def _open_task(
    request: Request, env: EnvLike, env_args: Mapping[str, Any], default_layout: str, wrappers: Sequence[Any]
) -> Task:
    layout = validate({"image_layout": request.settings.get("image_layout", default_layout)}).image_layout
    return open_task(env, env_args, layout, wrappers)


def _continued_sources(request: Request, stored: RunConfig, task: Task | None) -> list[Source]:
    if request.sources:
        _check_same(request, "number of sources", len(request.sources), len(stored.sources))
    sources = []
    for index, record in enumerate(stored.sources):
        given, kept = request.sources[index] if request.sources else record.path, kept_source(request.out, index)
        is_gone = isinstance(given, str | os.PathLike) and Path(given) == Path(record.path) and not Path(given).exists()
        if not (request.sources or kept.exists() or names_a_dataset(given)) and (
            names_code(given) or not Path(given).exists()
        ):
            raise UsageError(f"{request.out} began with the source {record.path}, which is not stored. Give it again.")
        source = open_source(kept if kept.exists() and (is_gone or not request.sources) else given, task)
        if source.digest() != record.digest:
            raise UsageError(
                f"The source {source.name} differs from the one that {request.out} began with. Give that one"
                f"{f', which is kept as {kept}' if kept.exists() else ''}, or another --out to start a new run."
            )
        source.name = record.path
        sources.append(source)
    return sources
