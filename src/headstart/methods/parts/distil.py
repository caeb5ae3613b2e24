"""An Actor-Mimic student (Parisotto et al., 2016) of a run's sources."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from torch import nn

from headstart.envs.atari import ALL_ACTIONS
from headstart.envs.task import Task
from headstart.errors import UsageError
from headstart.learning import schedules
from headstart.learning.learner import Learner, LossTerm
from headstart.learning.mimic import FeatureLoss, MimicLoss
from headstart.learning.optimizers import Adam
from headstart.learning.policies import EpsilonGreedy, Greedy, Policy, Taught, Teacher
from headstart.learning.samplers import Sampler
from headstart.methods.parts.normalise import fit_normalisers, input_range
from headstart.methods.registry import METHODS
from headstart.networks.actions import union_of_actions
from headstart.networks.agent import Agent
from headstart.networks.layers import initialise
from headstart.networks.network import Network
from headstart.networks.spec import column_spec
from headstart.networks.transfer import check_can_see, fresh_network
from headstart.training.actor import Actor
from headstart.training.folder import STUDENT_FILE
from headstart.training.loop import Loop
from headstart.training.phases import Do, Phase, Play, Prepare
from headstart.training.run import Run, as_agent
from headstart.training.sources import Source
from headstart.training.training import TRAINING, Train, Training


class Lesson(NamedTuple):
    """One task, and the source that teaches it: by one of its networks, if it has any."""

    source: Source
    task: Task
    network: Network | None = None
    task_index: int = 0

    def teacher(self, run: Run) -> Policy:
        temperature, features = run.settings.temperature, run.settings.feature_weight > 0
        if self.network:
            return Teacher(self.network, run.compute, self.task_index, temperature, features)
        if features:
            raise UsageError(f"feature_weight needs the features of a network, and {self.source.name} has none.")
        return self.source.policy(self.task, run.compute, temperature)[0]


def lessons(sources: Sequence[Source]) -> list[Lesson]:
    """A student teaches all its tasks. A nested agent brings its student along, which is how a chain goes on."""
    found = []
    for source in sources:
        if "network" not in source.offers:
            found.append(Lesson(source, source.task))
            continue
        first_column = source.network.all_columns[0]
        made_by = METHODS.get(source.origin.method) if isinstance(source, Agent) else None
        is_nested = made_by and made_by.distils and made_by.freezes and first_column.spec.outputs == "logits"
        for network in [Network([first_column]), source.network] if is_nested else [source.network]:
            found += [Lesson(source, task, network, index) for index, task in enumerate(network.tasks)]
    return found


def distill(run: Run) -> list[Phase]:
    """The recipe of `headstart distill`: the student is the run's agent."""
    student, loop, preparing = _student_and_loop(run)
    return [*preparing, fit_normalisers(run, student), Train(run.keep(TRAINING, Training(run, student, loop)))]


def student_of_sources(run: Run) -> tuple[Network, list[Phase]]:
    """A student, and the phases that train it. There are none if the one source is a student already."""
    if is_one_student(run.sources):
        return run.sources[0].network, []
    student, loop, _ = _student_and_loop(run)
    run.keep("student", student)
    run.keep("distillation", loop)
    steps = run.settings.distill_steps
    return student, [
        fit_normalisers(run, student, label="fit_student_normalisers"),
        Play("distillation", loop, steps, "distil"),
        Do(
            "distillation",
            lambda: as_agent(run, student, steps, "distill").save(run.folder / STUDENT_FILE),
            "save_student",
        ),
        Do("distillation", partial(run.release, "distillation"), "release_distillation"),
    ]


def student_name(run: Run) -> str:
    names = " + ".join(source.name for source in run.sources)
    return names if is_one_student(run.sources) else f"the student of {names}"


def is_one_student(sources: Sequence[Source]) -> bool:
    return len(sources) == 1 and sources[0].network.top.spec.outputs == "logits"


def _student_and_loop(run: Run) -> tuple[Network, Loop, list[Phase]]:
    settings, compute, taught = run.settings, run.compute, lessons(run.sources)
    tasks = tuple(lesson.task for lesson in taught)
    for lesson in taught:
        lesson.source.check_can_play_own_task()
        check_can_see(lesson.source.name, lesson.task, tasks[0])
        lesson.task.check_can_make()
    actions = ALL_ACTIONS if all(task.kind == "atari" for task in tasks) else union_of_actions(tasks)
    changes = {"tasks": tasks, "actions": actions, "outputs": "logits", "dueling": False}
    spec = column_spec(tasks[0], settings).model_copy(update=changes)
    student = fresh_network(spec, run.seed("student")).to(compute.device)
    actors, preparing, widening = [], list[Phase](), input_range(student)
    for index, lesson in enumerate(taught):
        teacher = lesson.teacher(run)
        if teacher.network and not lesson.network:
            run.keep(f"teacher {index}", teacher.network)
            preparing.append(Prepare(teacher))
        pupil = EpsilonGreedy(len(lesson.task.actions), Greedy(student, compute, index), settings.distill_epsilon)
        actors.append(
            Actor(
                run, lesson.task, f"distillation {index}", Taught(pupil, teacher), student.stack, "distill_replay_size"
            )
        )
        actors[-1].observers += widening
    return student, Loop(actors, _learner(run, student, actors, taught)), preparing


def _learner(run: Run, student: Network, actors: Sequence[Actor], taught: Sequence[Lesson]) -> Learner:
    settings, rng, tasks = run.settings, run.rng("student"), len(actors)
    widths = [
        lesson.network.top.spec.layers[-1].width for lesson in taught if settings.feature_weight and lesson.network
    ]
    features = FeatureLoss(student.top.spec.layers[-1].width, widths, settings.feature_weight)
    initialise(features.regressors, int(rng.integers(2**31)))
    terms: dict[str, LossTerm] = {"mimic": MimicLoss(), **({"features": features} if widths else {})}
    steps_per_update = settings.distill_steps_per_update or settings.steps_per_update
    return Learner(
        student,
        Adam(nn.ModuleList([student, features.regressors]).to(run.compute.device), settings.max_grad_norm),
        [Sampler(actor.replay) for actor in actors],
        terms,
        -(-(settings.distill_batch_size or settings.batch_size) // tasks) * tasks,
        run.compute,
        rng,
        lambda step: {
            "learning_rate": settings.distill_learning_rate
            * schedules.rate_factor(step, settings, settings.distill_steps)
        },
        lambda step: int(step * tasks / steps_per_update),  # the loop counts the steps of each task
    )
