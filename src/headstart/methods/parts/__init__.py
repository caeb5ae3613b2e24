"""The networks and the stretches of phases that methods are composed of."""

from headstart.methods.parts.columns import progressive_network
from headstart.methods.parts.distil import student_of_sources
from headstart.methods.parts.inherit import architecture_of, inherit
from headstart.methods.parts.q_learning import dqn_phases, new_network

column_beside = progressive_network  # its earlier name

__all__ = ["architecture_of", "dqn_phases", "inherit", "new_network", "progressive_network", "student_of_sources"]
