"""Plain DQN (Mnih et al., 2015): the baseline of every comparison."""

from headstart.methods.parts.reinforce import new_network, reinforce
from headstart.methods.registry import method
from headstart.training.phases import Phase
from headstart.training.run import Run


@method("dqn")
def dqn(run: Run) -> list[Phase]:
    return reinforce(run, new_network(run))
