"""Fine-tuning: start from a source's weights."""

from headstart.methods.parts import architecture_of, dqn_phases, inherit
from headstart.methods.registry import method
from headstart.training.phases import Phase
from headstart.training.run import Run


@method("finetune", sources="one", defaults=architecture_of)
def finetune(run: Run) -> list[Phase]:
    (source,) = run.sources
    network, copy_weights = inherit(run, source.name, source.network)
    return [copy_weights, *dqn_phases(run, network)]
