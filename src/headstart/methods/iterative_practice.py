"""Iterative practice (Kancharla and Lee): short practices also follow between stretches of DQN."""

from headstart.methods.practice import practice
from headstart.methods.registry import method

method("iterative-practice", sources="optional", needs="policy", defaults={"practice": "iterative"})(practice)
