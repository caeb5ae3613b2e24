"""The runs of a study before they get seeds: each with its settings, what it starts from, and its identity."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from headstart import storage
from headstart.envs.arguments import untyped
from headstart.envs.task import Task
from headstart.errors import UsageError
from headstart.methods.configure import DISTILL, Request, student_settings, task_settings
from headstart.methods.parts.distil import lessons
from headstart.methods.practice import PRACTICE
from headstart.methods.registry import Method, find_method
from headstart.settings.presets import PRACTICE_PAPER_ATARI
from headstart.settings.schema import MACHINE_SETTINGS, Affects, Settings, marked
from headstart.studies.budget import shortened, smallest_replay
from headstart.studies.estimate import ResourceEstimate, estimate_resources
from headstart.studies.manifest import BASELINE, Budget, Role
from headstart.studies.study_file import StudyFile
from headstart.training.sources import Source

Values = Mapping[str, Any]


@dataclass(frozen=True)
class Supplied:
    """One of the user's own sources."""

    path: Path | str  # text is `module:function` or `minari:ID`
    agent: Source
    key: str


@dataclass(frozen=True)
class RunSpec:
    role: Role
    task_name: str
    request: Request  # with no folder, seed or sources yet
    stated: Values  # the settings that the study gives, as opposed to those that follow from a release's defaults
    key: str  # equal for the same work, in this release and in later ones
    sources: "tuple[RunSpec | Supplied, ...]"
    estimate: ResourceEstimate
    practice: "RunSpec | None" = None
    shared: bool = False  # one run for all seeds

    @property
    def agent(self) -> Source:
        return self.estimate.agent

    @property
    def method(self) -> str:
        return self.request.method or DISTILL.name


Parent = RunSpec | Supplied


class SpecBuilder:
    def __init__(self, study: StudyFile, budget: Budget, uses_practice: bool) -> None:
        self.scaled_down = False
        self._study, self._budget = study, budget
        self._follows_practice_paper = uses_practice and study.preset == "paper"
        self._estimates: dict[str, ResourceEstimate] = {}

    def target(self, task: Task, name: str, method: str, settings: Values, sources: Sequence[Parent] = ()) -> RunSpec:
        spec = self._training("target", task, name, method, settings, sources, self._budget.steps, self._budget.asked)
        return self._with_practice_apart(spec, task)

    def expert(self, task: Task, settings: Values, own_steps: int | None, target: RunSpec) -> RunSpec:
        """It has the target's budget, or else steps of its own, which shrink as the target's do."""
        steps, asked = own_steps or self._budget.steps, self._budget.asked
        base = {name: value for name, value in self._study.settings.items() if name != "stop_score"}
        if own_steps and asked:
            full = self._full(target.agent.network.tasks[0], BASELINE, target.stated, ()).steps
            asked = max(1, own_steps * asked // full) if asked < full else None
        with about(f"The expert of {task.name}"):
            spec = self._training("expert", task, task.name, BASELINE, base | dict(settings), (), steps, asked)
        # `asked` may follow from the preset's steps, which the identity must not.
        key = _key(self._identity(task, BASELINE, spec.stated, ()), self._asked_of_file(), "expert")
        return replace(spec, key=key, shared=self._study.share_sources)

    def student(self, teachers: Sequence[Parent], task: Task, method: str, settings: Values) -> RunSpec:
        """The student that `method` would distil by itself on the way to `task`."""
        asked, agents = self._budget.asked, [teacher.agent for teacher in teachers]
        stated = _with_steps(settings, self._budget.steps)
        pupil = self._full(task, method, stated, agents)
        named = [*self._base(task), *fixed_defaults(find_method(method)), *stated]
        stated = _bearing_on({name: pupil.as_dict()[name] for name in named}, "student", "evaluation")
        stated |= {name: value for name, value in settings.items() if name in MACHINE_SETTINGS}
        if asked and asked > pupil.steps:
            pupil = self._full(task, method, _with_steps(settings, asked), agents)
        # Under `train` a student has its pupil's settings, not those that `distill` would choose for its teachers.
        given = _bearing_on(pupil.as_dict(), "student") | stated
        tasks = [lesson.task for lesson in lessons(agents)]
        if asked and asked < pupil.steps:
            full = student_settings(tasks, self._study.preset, given)
            given |= shortened(full, tasks[0], full.steps * asked // pupil.steps) | {"warmup_steps": 0}
            given["distill_steps"] = given["steps"]
        length = None if "distill_steps" in stated else (task.kind, self._budget.steps)
        key = _key(self._identity(None, DISTILL.name, stated, teachers), length, self._asked_of_file())
        request = Request(Path(), preset=self._study.preset, settings=given)
        name = " + ".join(task.name for task in tasks)
        return replace(self._spec("student", name, request, stated, key, teachers), shared=self._study.share_sources)

    def _training(
        self,
        role: Role,
        task: Task,
        name: str,
        method: str,
        settings: Values,
        sources: Sequence[Parent],
        steps: int | None,
        asked: int | None,
    ) -> RunSpec:
        stated = _with_steps(settings, steps)
        full = self._full(task, method, stated, [source.agent for source in sources])
        stated = {setting: full.as_dict()[setting] for setting in stated}
        # A study is there to measure, so it skips no episode, and evaluates all its methods at the same steps.
        given = {"eval_share": None, "eval_growth": None} | self._base(task) | stated
        if asked and asked < full.steps:
            self.scaled_down = True
            given |= shortened(full, task, asked)
        elif asked:
            given["steps"] = asked
        request = Request(
            Path(),
            task.env,
            task.env_args,
            method,
            self._study.preset,
            settings=given,
            wrappers=task.wrappers,
            task=task,
        )
        key = _key(self._identity(task, method, stated, sources), asked)
        return self._spec(role, name, request, stated, key, sources)

    def _with_practice_apart(self, spec: RunSpec, task: Task) -> RunSpec:
        """Make the first practice a run of its own, which other methods can start from too."""
        settings = spec.estimate.settings.as_dict()
        is_plain = find_method(spec.method).recipe in (find_method(name).recipe for name in (BASELINE, PRACTICE))
        if settings["practice"] == "none" or spec.sources or not is_plain:
            return spec
        stated = _bearing_on(spec.stated, "practice")
        key = _key(self._identity(task, PRACTICE, stated, ()), self._budget.steps, self._budget.asked, "practice")
        given = {name: value for name, value in spec.request.settings.items() if name != "practice"}
        given["replay_size"] = smallest_replay(spec.estimate.settings)  # it never gets as far as RL
        request = replace(spec.request, method=PRACTICE, settings=given, practice_only=True)
        practice = self._spec("practice", spec.task_name, request, stated, key, ())
        if _bearing_on(practice.estimate.settings.as_dict(), "practice") != _bearing_on(settings, "practice"):
            return spec
        # A seed's own practice gives the same result apart as within the run, so it is no part of the identity.
        shared = self._study.share_practice
        key = _key(spec.key, "shared practice") if shared else spec.key
        return replace(spec, key=key, practice=replace(practice, shared=shared))

    def _spec(
        self, role: Role, name: str, request: Request, stated: Values, key: str, sources: Sequence[Parent]
    ) -> RunSpec:
        if key not in self._estimates:
            self._estimates[key] = estimate_resources(request, [source.agent for source in sources])
            self._estimates[key].agent.name = f"the {'student' if role == 'student' else 'agent'} of {name}"
        return RunSpec(role, name, request, stated, key, tuple(sources), self._estimates[key])

    def _full(self, task: Task, method: str, stated: Values, sources: Sequence[Source]) -> Settings:
        """The settings at the study's own budget."""
        return task_settings(task, self._study.preset, self._base(task) | dict(stated), find_method(method), sources)

    def _base(self, task: Task) -> dict[str, Any]:
        """What the practice paper gives its own methods, everything beside them gets too."""
        return dict(PRACTICE_PAPER_ATARI) if self._follows_practice_paper and task.kind == "atari" else {}

    def _asked_of_file(self) -> tuple[int | None, int] | None:
        return (self._budget.steps, self._budget.asked) if self._budget.asked else None

    def _identity(self, task: Task | None, method: str, stated: Values, sources: Sequence[Parent]) -> Values:
        return {
            "task": task and (task.env, untyped(task.env_args), bool(self._base(task)), *task.wrappers),
            "method": method,
            "preset": self._study.preset,
            "settings": {name: value for name, value in stated.items() if name not in MACHINE_SETTINGS},
            "sources": [(source.key, isinstance(source, RunSpec) and source.shared) for source in sources],
        }


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Say which part of a study some bad input belongs to."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{subject}: {error}") from None


def fixed_defaults(method: Method) -> Values:
    """Those that do not depend on its sources."""
    return {} if callable(method.defaults) else method.defaults


def _with_steps(settings: Values, steps: int | None) -> dict[str, Any]:
    return {**settings, "steps": steps} if steps else dict(settings)


def _bearing_on(settings: Values, *work: str) -> dict[str, Any]:
    """The settings that some shared work depends on."""
    others = {name for name, mark in marked(Affects).items() if mark.work not in work} | set(MACHINE_SETTINGS)
    return {name: value for name, value in settings.items() if name not in others}


def _key(*parts: object) -> str:
    return storage.digest(json.dumps(parts, sort_keys=True), {})
