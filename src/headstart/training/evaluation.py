"""Playing whole games to score a policy."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean, stdev

from headstart.envs.batch import EnvBatch, Episode
from headstart.learning.policies import Player, Remembering, epsilon_greedy
from headstart.seeding import generator
from headstart.training.stalls import StallWatch, lanes_to_serve, serve_action

MOST_LANES = 64


@dataclass(frozen=True)
class Protocol:
    episodes: int
    epsilon: float = 0.0
    steps: int = 0  # if given, new games begin until this many steps have been played
    handles_stalls: bool = False  # serve after a lost life, and cut an episode short when it has stalled


def play(
    games: EnvBatch, player: Player | None, protocol: Protocol, seed: int, tick: Callable[[int], None] | None = None
) -> list[Episode]:
    """The games in the order that they began. Each is played out: keeping the first to end would favour short ones."""
    games.start(seed)
    rng = generator(seed, "exploration")
    playing = {lane: lane for lane in range(games.count if protocol.steps else min(games.count, protocol.episodes))}
    finished: dict[int, Episode] = {}
    steps = 0
    policy = Remembering(player) if player else None
    serve = serve_action(games.task) if protocol.handles_stalls else None
    serving = [] if serve is None else list(playing)
    watches: defaultdict[int, StallWatch] = defaultdict(StallWatch)  # by episode
    while lanes := list(playing):
        actions, _ = epsilon_greedy(policy, games.stacks[lanes], len(games.task.actions), protocol.epsilon, rng)
        steps += len(lanes)
        actions[[lanes.index(lane) for lane in serving if lane in playing]] = serve or 0
        step = games.step(lanes, actions.tolist())
        ended = {game.lane: game for game in step.finished}
        serving = [] if serve is None else lanes_to_serve(lanes, step)
        for row, lane in enumerate(lanes if protocol.handles_stalls else ()):
            if (watch := watches[playing[lane]]).has_stalled(step, row):
                ended.setdefault(lane, Episode(lane, watch.score, watch.length, cut_short=True))
        for game in ended.values():
            watches.pop(playing[game.lane], None)
            finished[playing.pop(game.lane)] = game
            begun = len(finished) + len(playing)
            if steps < protocol.steps if protocol.steps else begun < protocol.episodes:
                games.restart(game.lane)
                playing[game.lane] = begun
                serving += [] if serve is None else [game.lane]
        if tick:
            tick(len(finished))
    return [finished[number] for number in sorted(finished)]


def mean_score(games: list[Episode]) -> float:
    return fmean(game.score for game in games)


def standard_error(games: list[Episode]) -> float | None:
    return stdev(game.score for game in games) / math.sqrt(len(games)) if len(games) > 1 else None
