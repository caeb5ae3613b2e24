"""Fine-tuning: start from a source's weights."""

from headstart.methods.parts.inherit import architecture_of, inherit
from headstart.methods.parts.reinforce import reinforce
from headstart.methods.registry import method
from headstart.training.phases import Phase
from headstart.training.run import Run


@method("finetune", sources="one", defaults=architecture_of)
def finetune(run: Run) -> list[Phase]:
    (source,) = run.sources
    network, copy_weights = inherit(run, source.name, source.network)
    return [copy_weights, *reinforce(run, network)]
