"""The default with sources: try each on the target, and use the best as weights, as a teacher or as a guide."""

from collections.abc import Sequence
from typing import Any

from headstart.envs.task import Task
from headstart.learning.cloning import Clone
from headstart.methods.parts import architecture_of, dqn_phases, inherit, new_network
from headstart.methods.parts.mentor import Start, TeacherSettings, mentored_phases
from headstart.methods.registry import method
from headstart.networks.agent import Agent
from headstart.networks.spec import column_spec
from headstart.training.phases import Do, Phase
from headstart.training.run import Run
from headstart.training.sources import Source

# Each env plays a whole episode before anything is known, and another before the learner can show its level.
NUM_ENVS, NUM_ENVS_ON_ATARI = 8, 4


def _architecture(sources: Sequence[Source]) -> dict[str, Any]:
    agents = list(filter(_has_weights_to_offer, sources))
    return architecture_of(agents) if agents else {}


def _few_envs(task: Task, sources: Sequence[Source]) -> dict[str, Any]:
    if all(source.is_random_play for source in sources):
        return {}
    return {"num_envs": NUM_ENVS_ON_ATARI if task.kind == "atari" else NUM_ENVS}


@method("auto", "some", _architecture, task_defaults=_few_envs, needs="policy", settings=TeacherSettings)
def auto(run: Run) -> list[Phase]:
    if all(source.is_random_play for source in run.sources):
        return [Do("start-up", lambda: _tell_of_random_play(run), "drop_sources"), *dqn_phases(run, new_network(run))]
    network, fresh, teachers, copying = new_network(run), new_network(run), [], []
    starts: dict[int | None, Start] = {}
    for index, source in enumerate(run.sources):
        teacher, network.inheritance.actions[source.name] = source.policy(
            run.task, run.compute, run.settings.temperature
        )
        teachers.append(teacher)
        if run.settings.copy_layers and _fits(source, run):
            inherited, copy_weights = inherit(run, source.name, source.network)
            starts[index] = Start(inherited, inherited)
            copying.append(copy_weights)
        elif isinstance(teacher, Clone):
            starts[index] = Start(teacher.network, fresh)
    return [*copying, *mentored_phases(run, network, teachers, starts | {None: Start(fresh, fresh)})]


def _tell_of_random_play(run: Run) -> None:
    names = ", ".join(source.name for source in run.sources)
    run.ledger.warn(f"The actions in {names} do not depend on what was seen, and each is as likely as any other.")
    run.ledger.choice = "Random play has nothing to imitate, so the run goes on as dqn."
    run.ledger.warn(run.ledger.choice)


def _has_weights_to_offer(source: Source) -> bool:
    """Another library's network, or the papers', would learn more slowly than a new one does from its play."""
    if not isinstance(source, Agent) or source.origin.preset != "fast":
        return False
    return len(source.network.columns) == 1 and source.network.top.spec.outputs == "values"


def _fits(source: Source, run: Run) -> bool:
    """Whether its weights can be exchanged with those of the network that dqn would have."""
    if not _has_weights_to_offer(source):
        return False
    ours, theirs = (
        spec.model_dump(exclude={"tasks", "actions", "stack"})
        for spec in (column_spec(run.task, run.settings), source.network.top.spec)
    )
    return ours == theirs and run.settings.frame_stack >= source.network.stack
