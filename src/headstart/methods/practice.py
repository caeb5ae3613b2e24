"""Practice (Kancharla and Lee) is DQN with the setting `practice`, which any method takes."""

from headstart.methods.dqn import dqn
from headstart.methods.registry import method

PRACTICE = "practice"

method(PRACTICE, defaults={"practice": "once"})(dqn)
