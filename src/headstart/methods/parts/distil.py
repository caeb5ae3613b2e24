"""An Actor-Mimic student (Parisotto et al., 2016) of a run's sources."""

from collections.abc import Sequence
from typing import NamedTuple

from headstart.envs.atari import ALL_ACTIONS
from headstart.envs.task import Task
from headstart.learning.mimic import MimicLearner
from headstart.learning.policies import Player, Teacher
from headstart.methods.parts.normalise import input_range, survey
from headstart.networks.actions import union_of_actions
from headstart.networks.agent import Agent
from headstart.networks.network import Network
from headstart.networks.spec import column_spec
from headstart.networks.transfer import check_can_see, fresh_network
from headstart.training.folder import STUDENT_FILE
from headstart.training.loop import Behaviour, Loop
from headstart.training.phases import Do, Phase, Play
from headstart.training.run import Run
from headstart.training.training import Train, Training


class Lesson(NamedTuple):
    """One task, and the network that teaches it."""

    source: str
    network: Network
    task_index: int

    @property
    def task(self) -> Task:
        return self.network.tasks[self.task_index]


def lessons(sources: Sequence[Agent]) -> list[Lesson]:
    """A student teaches all its tasks. A nested agent brings its student along, which is how a chain goes on."""
    found = []
    for source in sources:
        first_column = source.network.all_columns[0]
        is_nested = source.origin.method == "nested" and first_column.spec.outputs == "logits"
        for network in [Network([first_column]), source.network] if is_nested else [source.network]:
            found += [Lesson(source.name, network, index) for index in range(len(network.tasks))]
    return found


def distill(run: Run) -> list[Phase]:
    """The recipe of `headstart distill`: the student is the run's agent."""
    student, loop = _student_and_loop(run)
    return [survey(run, student), Train(run.keep("training", Training(run, student, loop)))]


def student_of_sources(run: Run) -> tuple[Network, list[Phase]]:
    """A student, and the phases that train it. There are none if the one source is a student already."""
    if is_one_student(run.sources):
        return run.sources[0].network, []
    student, loop = _student_and_loop(run)
    run.keep("student", student)
    run.keep("distillation", loop)
    steps = run.settings.distill_steps
    return student, [
        survey(run, student),
        Play("distillation", loop, steps, run.ledger.count_samples),
        Do("distillation", lambda: run.agent(student, steps, "distill").save(run.folder / STUDENT_FILE)),
        Do("distillation", lambda: run.release("distillation")),
    ]


def student_name(run: Run) -> str:
    names = " + ".join(source.name for source in run.sources)
    return names if is_one_student(run.sources) else f"the student of {names}"


def is_one_student(sources: Sequence[Agent]) -> bool:
    return len(sources) == 1 and sources[0].network.top.spec.outputs == "logits"


def _student_and_loop(run: Run) -> tuple[Network, Loop]:
    settings, compute, taught = run.settings, run.compute, lessons(run.sources)
    tasks = tuple(lesson.task for lesson in taught)
    for lesson in taught:
        check_can_see(lesson.source, lesson.network, tasks[0])
        lesson.task.check_can_make()
    actions = ALL_ACTIONS if all(task.kind == "atari" for task in tasks) else union_of_actions(tasks)
    changes = {"tasks": tasks, "actions": actions, "outputs": "logits", "dueling": False}
    spec = column_spec(tasks[0], settings).model_copy(update=changes)
    student = fresh_network(spec, run.seed("student")).to(compute.device)
    actors, feature_widths, widening = [], [], input_range(student)
    for index, lesson in enumerate(taught):
        network = lesson.network.to(compute.device)
        teacher = Teacher(network, compute, lesson.task_index, settings.temperature, settings.feature_weight > 0)
        behaviour = Behaviour(Player(student, compute, index), lambda step: settings.distill_epsilon, teacher)
        actors.append(run.actor(lesson.task, f"distillation {index}", behaviour, student.stack, "distill_replay_size"))
        actors[-1].input_range = widening
        feature_widths.append(teacher.feature_width)
    replays = [actor.replay for actor in actors]
    return student, Loop(actors, MimicLearner(student, replays, feature_widths, settings, compute, run.rng("student")))
