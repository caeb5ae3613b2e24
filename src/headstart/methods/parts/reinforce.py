"""The earlier name of `q_learning.dqn_phases`, which users' methods import from here."""

from headstart.methods.parts.q_learning import dqn_phases as reinforce
from headstart.methods.parts.q_learning import new_network

__all__ = ["new_network", "reinforce"]
