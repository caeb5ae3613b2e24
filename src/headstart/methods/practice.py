"""Practice (Kancharla and Lee) is DQN with the setting `practice`, which any method takes."""

from headstart.methods.parts import dqn_phases, new_network
from headstart.methods.registry import method
from headstart.training.phases import Phase
from headstart.training.run import Run

PRACTICE = "practice"


@method(PRACTICE, sources="optional", needs="policy", defaults={"practice": "once"})
def practice(run: Run) -> list[Phase]:
    """On a source's play if there is one, and otherwise on random play."""
    players = [source.policy(run.task, run.compute, run.settings.temperature)[0] for source in run.sources]
    return dqn_phases(run, new_network(run), practice_player=next(iter(players), None))
