"""`inspect`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from headstart.api.agents import load
from headstart.api.outputs import replacing
from headstart.envs.task import EnvLike
from headstart.errors import UsageError
from headstart.networks.adapting import reading_vectors_of
from headstart.networks.agent import AGENT_FILE, Agent
from headstart.networks.transfer import check_can_see, for_task
from headstart.reports.inspection.examine import SIGNATURE, examine, render
from headstart.reports.inspection.findings import Inspection
from headstart.storage import PathLike
from headstart.training.folder import BEST_FILE, PRACTISED_FILE
from headstart.training.sources import AgentLike

PAGE_FILE = "inspect.html"


def inspect(
    source: AgentLike,
    against: AgentLike | None = None,
    *,
    out: PathLike | None = None,
    env: EnvLike | None = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Any] | None = None,
) -> Inspection:
    """What an agent is, what it learned and what it reused, with a page at `out` (by default, beside the agent).

    Its layers are compared with those of `against`, or else with the run's own network after practice.
    """
    agent = load(source, env, env_args, wrappers)
    page = _page_beside(source) if out is None else Path(out).expanduser()
    after_practice = _after_practice(source)
    other = after_practice if against is None else load(against)
    predictor = next((each for each in (agent, after_practice, other) if each and _predicts(each, agent)), None)
    with replacing(page, [".html"], SIGNATURE) as partial:
        inspection = examine(agent, _on_task_of(agent, other) if other else None, predictor, page)
        partial.write_text(render(inspection), encoding="utf-8", errors="replace")
    return inspection


def _page_beside(source: AgentLike) -> Path:
    if isinstance(source, Agent):
        raise UsageError("A loaded agent has no folder to put the page in. Give out='FILE.html'.")
    path = Path(source)
    return path / PAGE_FILE if path.is_dir() else path.with_name(f"{path.stem}-{PAGE_FILE}")


def _after_practice(source: AgentLike) -> Agent | None:
    if isinstance(source, Agent):
        return None
    path = Path(source)
    file = (path.parent if path.name in (AGENT_FILE, BEST_FILE) else path) / PRACTISED_FILE
    return Agent.load(file) if file.exists() else None


def _predicts(candidate: Agent, agent: Agent) -> bool:
    """Whether it has practised on the agent's task."""
    theirs, ours = ((task.identity, task.frames, task.actions) for task in (candidate.task, agent.task))
    return candidate.dynamics is not None and theirs == ours


def _on_task_of(agent: Agent, other: Agent) -> Agent:
    """Hidden layers can be compared whatever the actions are, so this asks less than `load` does."""
    other.network, _ = reading_vectors_of(agent.task, other.network)
    check_can_see(other.name, other.task, agent.task)
    return Agent(for_task(other.network, agent.task), other.origin, other.name)
