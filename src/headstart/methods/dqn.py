"""Plain DQN (Mnih et al., 2015): the baseline of every comparison."""

from headstart.methods.parts import dqn_phases, new_network
from headstart.methods.registry import method
from headstart.training.phases import Phase
from headstart.training.run import Run


@method("dqn")
def dqn(run: Run) -> list[Phase]:
    return dqn_phases(run, new_network(run))
