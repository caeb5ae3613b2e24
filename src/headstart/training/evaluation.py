"""Playing whole games to score a policy."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from headstart.envs.games import Game, Games
from headstart.learning.policies import Player, Remembering, epsilon_greedy
from headstart.seeding import generator

MOST_LANES = 64


@dataclass(frozen=True)
class Protocol:
    episodes: int
    epsilon: float = 0.0
    steps: int = 0  # if given, new games begin until this many steps have been played


def play(
    games: Games, player: Player | None, protocol: Protocol, seed: int, tick: Callable[[int], None] | None = None
) -> list[Game]:
    """The games in the order that they began. Each is played out: keeping the first to end would favour short ones."""
    games.start(seed)
    rng = generator(seed, "exploration")
    playing = {lane: lane for lane in range(games.count if protocol.steps else min(games.count, protocol.episodes))}
    finished: dict[int, Game] = {}
    steps = 0
    policy = Remembering(player) if player else None
    while lanes := list(playing):
        actions, _ = epsilon_greedy(policy, games.stacks[lanes], len(games.task.actions), protocol.epsilon, rng)
        steps += len(lanes)
        for game in games.step(lanes, actions.tolist()).finished:
            finished[playing.pop(game.lane)] = game
            begun = len(finished) + len(playing)
            if steps < protocol.steps if protocol.steps else begun < protocol.episodes:
                games.restart(game.lane)
                playing[game.lane] = begun
        if tick:
            tick(len(finished))
    return [finished[number] for number in sorted(finished)]


def mean_score(games: list[Game]) -> float:
    return fmean(game.score for game in games)
