"""Iterative practice (Kancharla and Lee): short practices also follow between stretches of DQN."""

from headstart.methods.dqn import dqn
from headstart.methods.registry import method

method("iterative-practice", defaults={"practice": "iterative"})(dqn)
