"""Practice and iterative practice (Kancharla and Lee) are DQN with the setting `practice`, which any method takes."""

from headstart.methods.dqn import dqn
from headstart.methods.registry import method

method("practice", defaults={"practice": "once"})(dqn)
method("iterative-practice", defaults={"practice": "iterative"})(dqn)
