"""A new column beside frozen ones."""

from collections.abc import Mapping

from headstart.networks.actions import match_actions
from headstart.networks.layers import initialise
from headstart.networks.network import Network
from headstart.networks.spec import column_spec
from headstart.networks.transfer import check_can_see, check_frozen_laterals, fresh_network, frozen_columns
from headstart.training.run import Run


def progressive_network(run: Run, sources: Mapping[str, Network]) -> Network:
    """A progressive network whose frozen columns are copies of all the sources' columns."""
    settings = run.settings
    for name, source in sources.items():
        check_can_see(name, source.tasks[0], run.task)
    columns = frozen_columns(sources.values())
    spec = column_spec(run.task, settings)
    spec = spec.model_copy(update={"laterals": settings.laterals, "reads": tuple(range(len(columns)))})
    actions = dict.fromkeys(sources, "not used, as adapters read hidden layers only")
    if settings.laterals == "frozen":
        check_frozen_laterals(spec, [each.column.spec for each in columns])
        actions = {name: match_actions(name, source.top.spec.actions, run.task) for name, source in sources.items()}
    if settings.random_columns:
        for index, (column, normalisers) in enumerate(columns):
            initialise(column, run.seed("random column", index))
            column.forget_tasks()
            normalisers.clear()
    network = fresh_network(spec, run.seed("weights"), columns)
    network.inheritance.actions = actions
    return network
