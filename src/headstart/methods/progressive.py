"""Progressive networks (Rusu et al., 2016): a new column that also reads every frozen column of the sources."""

from headstart.errors import UsageError
from headstart.methods.parts.columns import column_beside
from headstart.methods.parts.reinforce import new_network, reinforce
from headstart.methods.registry import method
from headstart.training.phases import Phase
from headstart.training.run import Run


@method("progressive", sources="any")
def progressive(run: Run) -> list[Phase]:
    sources = {source.name: source.network for source in run.sources}
    if not (sources or run.settings.random_columns):
        raise UsageError("The method progressive needs a source. Give each with --from, or --set random_columns=true.")
    return reinforce(run, column_beside(run, sources or {"a random column": new_network(run)}))
