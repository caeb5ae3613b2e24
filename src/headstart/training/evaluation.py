"""Playing whole episodes to score a policy."""

import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, mean, stdev

import numpy as np

from headstart.envs.batch import EnvBatch, Episode
from headstart.envs.observations import FRAME
from headstart.learning.policies import Cached, EpsilonGreedy, Greedy, Policy
from headstart.seeding import generator

MOST_ENVS = 64
MOST_STEPS_WITH_NO_NEW_FRAME = 500
MOST_STEPS_WITH_NO_EVENT = 2_500  # nearly three minutes of Atari, and longer than an episode of Freeway


@dataclass(frozen=True)
class Protocol:
    episodes: int
    epsilon: float = 0.0
    steps: int = 0  # if given, new episodes begin until this many steps have been played


def play(
    envs: EnvBatch, greedy: Policy | None, protocol: Protocol, seed: int, tick: Callable[[int], None] | None = None
) -> list[Episode]:
    """In the order that they began. Each is played out, since keeping the first to end would favour short ones."""
    envs.start(seed)
    rng = generator(seed, "exploration")
    greedy = Cached(greedy) if isinstance(greedy, Greedy) else greedy
    policy = EpsilonGreedy(len(envs.task.actions), greedy, protocol.epsilon)
    # The number of the episode in each env.
    playing = {index: index for index in range(envs.count if protocol.steps else min(envs.count, protocol.episodes))}
    finished: dict[int, Episode] = {}
    watches: defaultdict[int, _StallWatch] = defaultdict(_StallWatch)
    steps = 0
    while indices := list(playing):
        step = envs.step(indices, policy.decide(envs.observed(indices), steps, rng)().actions.tolist())
        steps += len(indices)
        ended = {episode.env_index: episode for episode in step.finished}
        for row, index in enumerate(indices if envs.handles_stalls else ()):
            if watches[index].has_stalled(step.frames[FRAME][row], bool(step.rewards[row] or step.terminal[row])):
                ended.setdefault(index, envs.episode_so_far(index))
        for index, episode in ended.items():
            watches.pop(index, None)
            finished[playing.pop(index)] = episode
            begun = len(finished) + len(playing)
            if steps < protocol.steps if protocol.steps else begun < protocol.episodes:
                envs.restart(index)
                playing[index] = begun
        if tick:
            tick(len(finished))
    return [finished[number] for number in sorted(finished)]


def mean_score(episodes: list[Episode]) -> float:
    return fmean(episode.score for episode in episodes)


def mean_info(episodes: Sequence[Episode]) -> dict[str, float]:
    return mean_of_each([episode.info for episode in episodes])


def mean_of_each(infos: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """A key that an episode lacks counts as 0, since many envs give a flag only when it is true."""
    keys = sorted({key for info in infos for key in info})
    return {key: mean(info.get(key, 0.0) for info in infos) for key in keys}  # fmean can overflow


def standard_error(episodes: list[Episode]) -> float | None:
    return stdev(episode.score for episode in episodes) / math.sqrt(len(episodes)) if len(episodes) > 1 else None


class _StallWatch:
    """An Atari episode has stalled when for long there has been no reward, no lost life and no new frame.

    Some games animate their scenery for ever, so after much longer, new frames do not count.
    """

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._since_event = self._since_news = 0

    def has_stalled(self, frame: np.ndarray, is_event: bool) -> bool:
        is_new = (key := zlib.crc32(frame.tobytes())) not in self._seen
        self._seen.add(key)
        self._since_event = 0 if is_event else self._since_event + 1
        self._since_news = 0 if is_event or is_new else self._since_news + 1
        return self._since_news >= MOST_STEPS_WITH_NO_NEW_FRAME or self._since_event >= MOST_STEPS_WITH_NO_EVENT
