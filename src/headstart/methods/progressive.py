"""Progressive networks (Rusu et al., 2016): a new column that also reads every frozen column of the sources."""

from headstart.errors import UsageError
from headstart.methods.parts import dqn_phases, new_network, progressive_network
from headstart.methods.parts.columns import warm_start
from headstart.methods.parts.mentor import SkillSettings, skill_keeping_phases
from headstart.methods.registry import method
from headstart.networks.spec import HEAD
from headstart.training.phases import Phase
from headstart.training.run import Run


@method("progressive", sources="any", settings=SkillSettings, freezes=True)
def progressive(run: Run) -> list[Phase]:
    sources = {source.name: source.network for source in run.sources}
    if not (sources or run.settings.random_columns):
        raise UsageError("The method progressive needs a source. Give one, or set random_columns=true.")
    network = progressive_network(run, sources or {"a random column": new_network(run)})
    warming = warm_start(run, network)
    if not (HEAD in network.inheritance.copied and SkillSettings.of(run.settings).keep_skill):
        return [*warming, *dqn_phases(run, network)]
    teacher, _ = run.sources[-1].policy(run.task, run.compute, run.settings.temperature)
    return [*warming, *skill_keeping_phases(run, network, teacher, run.sources[-1].name)]
