"""All the findings on one agent, and their page."""

from importlib import resources
from pathlib import Path

import jinja2

from headstart.envs.observations import FRAME
from headstart.errors import UsageError
from headstart.networks.agent import Agent
from headstart.reports.inspection import pictures, probes
from headstart.reports.inspection.architecture import describe_columns
from headstart.reports.inspection.findings import Inspection, figure
from headstart.reports.inspection.measures import column_shares
from headstart.reports.inspection.samples import maze_samples, open_maze, played_samples

SIGNATURE = "headstart-rl/inspect"


def examine(agent: Agent, other: Agent | None, practised: Agent | None, page: Path) -> Inspection:
    """`other` and `practised` must be set to play the agent's task."""
    network, task = agent.network, agent.task
    described = Inspection(
        source=agent.name,
        page=page,
        env=task.name,
        actions=task.actions,
        parameters=network.parameter_count,
        origin=agent.origin,
        columns=describe_columns(network),
    )
    try:
        task.check_can_make()
    except UsageError as error:
        return described.model_copy(update={"notes": (f"Nothing was measured, for want of the env. {error}",)})
    depth = max(each.network.stack for each in (agent, other, practised) if each)
    maze = open_maze(agent)
    samples = maze_samples(maze, agent, depth) if maze else played_samples(agent, depth)
    is_progressive = len(network.all_columns) > 1
    measured = {
        "against": other.name if other else None,
        "samples": len(samples.actions),
        "frame": pictures.frame_picture(samples.stacks[FRAME][-1, -1].numpy(), task.frames)
        if task.frames.is_picture
        else None,
        "layers": probes.compare_layers(agent, other, samples.stacks),
        "column_shares": column_shares(network, samples.stacks, agent.task_index) if is_progressive else None,
        "practice": probes.review_practice(practised, samples) if practised else None,
        "maze": probes.maze_policy(agent, maze) if maze else None,
    }
    return described.model_copy(update=measured)


def render(inspection: Inspection) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters.update(figure=figure, value_colour=pictures.value_colour)
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(it=inspection, signature=SIGNATURE)
