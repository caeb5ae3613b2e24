"""What a study compares: for each label, the runs on its targets or along its chain."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from headstart.envs import maze_family
from headstart.envs.modules import object_named
from headstart.envs.task import Task, find_spec, open_task
from headstart.errors import UsageError
from headstart.methods.parts.distil import is_one_student
from headstart.methods.registry import Method, find_method
from headstart.networks.agent import AGENT_FILE
from headstart.networks.spec import MOST_COLUMNS
from headstart.settings.schema import validate
from headstart.sources.opening import FILE_SUFFIXES, names_a_dataset, names_code, needs_a_task, open_source
from headstart.studies.manifest import BASELINE, Budget, Role, Tuning
from headstart.studies.metrics import check_metric
from headstart.studies.specs import Parent, RunSpec, SpecBuilder, Supplied, Values, about, fixed_defaults
from headstart.studies.study_file import SourceEntry, StudyFile, TargetEntry, located


@dataclass(frozen=True)
class Entry:
    """One line of the comparison, to be run once for each seed."""

    label: str
    spec: RunSpec
    role: Role = "target"
    chain_position: int | None = None
    played_last_by: RunSpec | None = None  # the run whose agent stands for this task when the chain has ended


@dataclass(frozen=True)
class _Target:
    entry: TargetEntry
    task: Task
    name: str


class Design:
    def __init__(self, study: StudyFile, beside: Path, budget: Budget, tunings: Sequence[Tuning] = ()) -> None:
        """Relative paths in the study start from the folder `beside`."""
        self.study, self.budget, self._beside = study, budget, beside
        self.tunings = tuple(tunings)
        self._method_names = {label: variant.method or label for label, variant in study.compared.items()}
        self.methods = {label: self._find_method(label) for label in study.compared}
        self._check_columns()
        self._supplied: dict[tuple[Path | str, str | None], Supplied] = {}
        self._tasks: dict[str, Task] = {}
        self.builder = SpecBuilder(study, budget, any(map(self._practises, study.compared)))
        targets = [self._open_target(entry) for entry in study.tasks]
        _check_distinct([target.name for target in targets], "Give each a name of its own, or drop one")
        self.thresholds = {
            target.name: study.threshold if target.entry.threshold is None else target.entry.threshold
            for target in targets
        }
        self.metrics = {target.name: target.entry.metric or study.metric for target in targets}
        if study.chain:
            self.entries = [entry for label in study.compared for entry in self._along_chain(label, targets)]
        else:
            self.entries = [entry for target in targets for entry in self._on_target(target)]
        self.baselines = {entry.spec.task_name: entry.spec for entry in self.entries if entry.label == BASELINE}
        self._check_metrics()

    @property
    def env_ids(self) -> set[str]:
        """Of every env that some run may make."""
        networks = [each.agent.network for each in self._supplied.values() if "network" in each.agent.offers]
        supplied = [column.spec.tasks for network in networks for column in network.all_columns]
        return {task.env for tasks in (self._tasks.values(), *supplied) for task in tasks if not task.from_factory}

    def _check_metrics(self) -> None:
        """The methods on a target share its env, so only the first plays it."""
        for spec in (entry.spec for entry in self.entries if self.metrics[entry.spec.task_name]):
            settings = spec.estimate.settings
            if spec.request.task and (spec is self.baselines[spec.task_name] or not settings.eval_episodes):
                with about(spec.task_name):
                    check_metric(str(self.metrics[spec.task_name]), spec.request.task, settings)

    def _check_columns(self) -> None:
        """A network would refuse too, but only after every run before it had been built."""
        study = self.study
        for label, variant in study.compared.items():
            lists = [
                next(s for s in (variant.sources, task.sources, study.sources) if s is not None) for task in study.tasks
            ]
            columns = len(study.chain) or 1 + max(map(len, lists))
            if self.methods[label].freezes and not self.methods[label].distils and columns > MOST_COLUMNS:
                raise UsageError(
                    f"{label} would need a network of {columns} columns, and the limit is {MOST_COLUMNS}. "
                    "Give it fewer tasks, or use a method that distils its sources first."
                )

    def _on_target(self, target: _Target) -> Iterator[Entry]:
        baseline = self._train(BASELINE, target, ())
        for label, variant in self.study.compared.items():
            method = self.methods[label]
            common = self.study.sources if target.entry.sources is None else target.entry.sources
            usable = {"none": (), "optional": (), "one": common[:1]}.get(method.sources, common)
            entries = usable if variant.sources is None else variant.sources
            with about(label):
                method.check_source_count(len(entries))
            sources = [self._source(entry, baseline) for entry in entries]
            _check_distinct([source.agent.name for source in sources], "List each source once", sources)
            if method.distils and not is_one_student([source.agent for source in sources]):
                sources = [self._student(label, target, sources)]
            yield Entry(label, self._train(label, target, sources))

    def _along_chain(self, label: str, targets: Sequence[_Target]) -> list[Entry]:
        method = self.methods[label]
        if method.sources in ("none", "optional"):
            return [Entry(label, self._train(label, each, ()), "target", place) for place, each in enumerate(targets)]
        # The first task has nothing to reuse. Its run is the baseline's, and to this method only a source.
        specs = [self._train(BASELINE, targets[0], ())]
        for target in targets[1:]:
            source = self._student(label, target, _teachers(specs[-1])) if method.distils else specs[-1]
            specs.append(self._train(label, target, [source]))
        last = (
            self._student(label, targets[-1], _teachers(specs[-1])) if method.distils and method.freezes else specs[-1]
        )
        # A progressive network keeps each task's column frozen, so that task's own agent still stands for it.
        return [
            Entry(
                label,
                spec,
                "target" if position else "expert",
                position,
                spec if method.freezes and not method.distils else last,
            )
            for position, spec in enumerate(specs)
        ]

    def _train(self, label: str, target: _Target, sources: Sequence[Parent]) -> RunSpec:
        with about(f"{label} on {target.name}"):
            settings = self._settings(label, target)
            # A variant may have an image_layout of its own.
            task = self._open_task(target.entry, self.study.env_args | target.entry.env_args, settings)
            return self.builder.target(task, target.name, self._method_names[label], settings, sources)

    def _student(self, label: str, target: _Target, teachers: Sequence[Parent]) -> RunSpec:
        with about(f"The student for {label} on {target.name}"):
            return self.builder.student(teachers, target.task, self._method_names[label], self._settings(label, target))

    def _settings(self, label: str, target: _Target) -> Values:
        tuned = next((each.changed for each in self.tunings if (each.task, each.label) == (target.name, label)), {})
        return self.study.settings | target.entry.settings | self.study.compared[label].settings | tuned

    def _source(self, entry: SourceEntry, baseline: RunSpec) -> Parent:
        text, task = entry.agent or entry.env or "", baseline.request.task
        is_name = names_a_dataset(text) or (names_code(text) and (entry.agent or _is_a_policy(text)))
        path = text if is_name else located(text, self._beside)
        if entry.agent or is_name or Path(path).suffix.lower() in FILE_SUFFIXES or Path(path, AGENT_FILE).exists():
            if (key := (path, baseline.task_name if needs_a_task(path) else None)) not in self._supplied:
                agent = open_source(path, task)
                self._supplied[key] = Supplied(path, agent, agent.digest())
            return self._supplied[key]
        assert entry.env
        with about(f"The source {entry.env!r} is no agent's folder, and as a task"):
            task = self._open_task(entry, entry.env_args, entry.settings)
        return self.builder.expert(task, entry.settings, entry.steps or self.study.source_steps, baseline)

    def _open_target(self, entry: TargetEntry) -> _Target:
        env_args = self.study.env_args | entry.env_args
        task = self._open_task(entry, env_args, entry.settings)
        return _Target(entry, task, entry.name or task.model_copy(update={"env_args": env_args}).name)

    def _open_task(self, entry: SourceEntry | TargetEntry, env_args: Values, settings: Values) -> Task:
        env, wrappers = str(entry.env), self.study.wrappers if entry.wrappers is None else entry.wrappers
        layout = validate({"image_layout": (self.study.settings | dict(settings)).get("image_layout", "auto")})
        if "file" in env_args and find_spec(env).entry_point == maze_family.ENTRY_POINT:
            env_args = {**env_args, "file": located(str(env_args["file"]), self._beside)}
        if (key := repr((env, env_args, layout.image_layout, wrappers))) not in self._tasks:
            self._tasks[key] = open_task(env, env_args, layout.image_layout, wrappers)
        return self._tasks[key]

    def _find_method(self, label: str) -> Method:
        variant = self.study.variants.get(label)
        try:
            return find_method(self._method_names[label])
        except UsageError:
            if variant and not variant.method:
                raise UsageError(f'The variant {label!r} needs a method, such as method = "dqn".') from None
            raise

    def _practises(self, label: str) -> bool:
        values = {**fixed_defaults(self.methods[label]), **self.study.compared[label].settings}
        return values.get("practice") not in (None, "none")


def _is_a_policy(text: str) -> bool:
    """`module:Name` may also be the id of an env that the module registers."""
    try:
        return not isinstance(object_named(text), type)
    except UsageError:
        return False


def _teachers(last: RunSpec) -> list[Parent]:
    """Of the next student in a chain. A nested agent holds the last student; any other needs it alongside."""
    method = find_method(last.method)
    return [last] if method.distils and method.freezes else [*last.sources, last]


def _check_distinct(names: Sequence[str], fix: str, sources: Sequence[Parent] = ()) -> None:
    keys = [source.key for source in sources] or names
    for index, name in enumerate(names):
        if keys[index] in keys[:index]:
            raise UsageError(f"The study lists {name} twice. {fix}.")
