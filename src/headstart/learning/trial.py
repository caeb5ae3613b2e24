"""Who plays each episode, and what the scores say about the sources."""

import math
from collections import Counter
from statistics import fmean

import numpy as np

from headstart.learning.state import Stateful

# A player is a source's index, or one of these.
RANDOM, STUDENT = -2, -1
RANDOM_EPISODES = 3  # in a round
FEWEST_EPISODES = 3  # of each source, in a round
SHARE_TO_WAIT_FOR = 2 / 3  # of each player's: the first to end are the short ones, and the last may take very long
CLEAR = 2  # standard errors
RECENT_EPISODES, KEPT_EPISODES = 12, 48
EPISODES_TO_SHOW, SHORTFALL = 4, 0.1  # for the student to count as level with a source
LUCK = 7  # a lucky run of episodes adds up to so many standard deviations: 2 standard errors of 12, and 1 of 48
SOURCES_SHARE, MOST_EPISODES = 0.5, 200  # the best source's episodes: for each of the student's, and in all


class Trial(Stateful):
    """Rounds of episodes by each source and by random play, until the best source is clearly better or worse.

    The student plays in every env that the trial does not need. The best source plays again when the student nears it,
    but not once the student is promoted: that would take its envs just when it has had a few bad episodes.
    """

    saved_attributes = (
        "players",
        "rounds",
        "begun",
        "results",
        "student_scores",
        "student_episodes",
        "ended_at",
        "best",
        "beats_random",
        "awaits_promotion",
    )

    def __init__(self, source_count: int, num_envs: int, longest: int) -> None:
        """No new round begins after `longest` steps."""
        count = max(num_envs - RANDOM_EPISODES, FEWEST_EPISODES * source_count)
        self._round, self._source_count, self._longest = [i % source_count for i in range(count)], source_count, longest
        for place in range(RANDOM_EPISODES):
            self._round.insert(3 * place + 1, RANDOM)
        self.players = self._round[:num_envs]  # one for each env
        self.rounds, self.begun = 1, num_envs
        self.results: list[tuple[int, float]] = []  # the player and the score
        self.student_scores: list[float] = []  # the latest ones
        self.student_episodes = 0
        self.ended_at: int | None = None
        self.best: int | None = None  # stays None if every source is clearly worse than random play
        self.beats_random = False
        self.awaits_promotion = True

    @property
    def recent(self) -> list[float]:
        return self.student_scores[-RECENT_EPISODES:]

    @property
    def may_teach(self) -> bool:
        """Whether a source teaches, or is still on trial for it."""
        return self.ended_at is None or self.beats_random

    @property
    def student_beats_random(self) -> bool:
        return bool(self.recent) and fmean(self.recent) > self.score(RANDOM)

    def score(self, player: int) -> float:
        return fmean(self._scores(player))

    def note(self, env_index: int, score: float, step: int) -> None:
        """An episode has ended, and that env gets its next player."""
        if (player := self.players[env_index]) == STUDENT:
            self.student_scores = [*self.student_scores, score][-KEPT_EPISODES:]
            self.student_episodes += 1
        else:
            self.results.append((player, score))
        if self.ended_at is None and self._round_is_over():
            self._judge(step)
        goes_on = self.ended_at is None and self.begun < self.rounds * len(self._round)
        self.players[env_index] = STUDENT
        if goes_on:
            self.players[env_index] = self._round[self.begun % len(self._round)]
        elif self.best is not None and self.beats_random and self._is_too_little_known(self.best):
            self.players[env_index] = self.best
        self.begun += goes_on

    def lead(self) -> float | None:
        """The share of the best source's gain over random play that the student still lacks, once that is known."""
        if self.best is None or len(self.recent) < 2:
            return None
        source, random = self.score(self.best), self.score(RANDOM)
        # Even a slight pull holds the student at the teacher's level, so a lead that may be chance counts as none.
        lacking = source - fmean(self.recent) - _standard_error(self._scores(self.best), self.recent)
        return min(1, max(0, lacking / (source - random))) if source > random else 0.0

    def student_is_level(self, source: int) -> bool:
        """Whether its recent episodes have nearly a source's gain over random play."""
        return len(self.recent) >= EPISODES_TO_SHOW and fmean(self.recent) >= self._level_of(source)

    def student_is_ahead(self, source: int) -> bool:
        """Whether its recent episodes are as far above a source's score as the level is below it."""
        return fmean(self.recent) - self.score(source) > self.score(source) - self._level_of(source)

    def student_is_surely_level(self, source: int) -> bool:
        """This is asked again after every episode, so sooner or later a weaker student would be level by luck."""
        if self.ended_at is None or not self.student_is_level(source):
            return False
        # A few scores say little of their own spread: the first episodes to end may all be quick wins.
        least = float(np.std([score for _, score in self.results])) if len(self.recent) < RECENT_EPISODES else 0
        # Only a teacher plays again. Doubt about another source would never shrink, and could bar the student for good.
        sources_luck = CLEAR * _error(self._scores(source)) if self.beats_random and source == self.best else 0
        for run in (self.recent, self.student_scores):
            # The more runs of that length there have been, the luckier is the best of them.
            errors = max(LUCK / math.sqrt(len(run)), math.sqrt(2 * math.log(max(1, self.student_episodes / len(run)))))
            if fmean(run) - math.hypot(errors * _error(run, least), sources_luck) >= self._level_of(source):
                return True
        return False

    def _is_too_little_known(self, source: int) -> bool:
        """Whether the student may be level with it, but its few scores leave that in doubt."""
        scores, most = self._scores(source), min(SOURCES_SHARE * self.student_episodes, MOST_EPISODES)
        if not (self.recent and self.awaits_promotion) or len(scores) + self.players.count(source) >= most:
            return False
        luck = CLEAR * _error(scores, least=float(np.std(self.recent)))
        if luck <= SHORTFALL / 2 * (self.score(source) - self.score(RANDOM)):
            return False
        return fmean(self.recent) + luck > self._level_of(source) and not self.student_is_surely_level(source)

    def _level_of(self, source: int) -> float:
        if not self._scores(source):
            return math.inf
        gain = self.score(source) - self.score(RANDOM) if self._scores(RANDOM) else 0
        return self.score(source) - SHORTFALL * max(0, gain)

    def _scores(self, player: int) -> list[float]:
        return [score for each, score in self.results if each == player]

    def _round_is_over(self) -> bool:
        ended = Counter(player for player, _ in self.results)
        return all(ended[each] >= (self.rounds - 1 + SHARE_TO_WAIT_FOR) * n for each, n in Counter(self._round).items())

    def _judge(self, step: int) -> None:
        best = max(range(self._source_count), key=self.score)
        gain, error = self.score(best) - self.score(RANDOM), _standard_error(self._scores(best), self._scores(RANDOM))
        if abs(gain) <= CLEAR * error and step < self._longest:
            self.rounds += 1
        else:
            self.ended_at, self.best, self.beats_random = step, best if gain >= -error else None, gain > error


def _standard_error(first: list[float], second: list[float]) -> float:
    """Of the difference of their means. The variance is pooled, as a few scores say little of their own."""
    pooled = sum(len(each) * float(np.var(each)) for each in (first, second)) / (len(first) + len(second) - 2)
    return math.sqrt(pooled * (1 / len(first) + 1 / len(second)))


def _error(scores: list[float], least: float = 0.0) -> float:
    """The standard error of their mean. `least` is a bound on their standard deviation."""
    return max(float(np.std(scores)), least) / math.sqrt(len(scores))
