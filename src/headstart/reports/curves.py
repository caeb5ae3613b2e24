"""A run's two CSV logs, as curves small enough to keep for hundreds of runs."""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from headstart import storage
from headstart.training.folder import EPISODES_FILE, EVALUATIONS_FILE

TRAINING_BINS = 20
RECENT_GAMES = 100
MOST_POINTS = 400
MOST_FIRST_GAMES = 20


@dataclass(frozen=True)
class Curve:
    """Mean scores as training went on. Every array has one value a point."""

    steps: np.ndarray
    scores: np.ndarray
    episodes: np.ndarray  # training games so far
    seconds: np.ndarray  # of RL alone
    games: np.ndarray  # that the score is the mean of
    cut_short: np.ndarray  # of those games
    stop_score: float | None = None  # at which the run was to end

    def __len__(self) -> int:
        return len(self.steps)


NO_CURVE = Curve(*np.empty((6, 0)))


@dataclass(frozen=True)
class History:
    evaluations: Curve = NO_CURVE
    training: Curve = NO_CURVE  # training games in equal spans of steps, for runs that were never evaluated
    by_episode: Curve = NO_CURVE  # the practice paper's curve
    first_games_score: float = 0.0
    fingerprint: str | None = None  # equal for copies of one run; None where the score never moved


def read_history(folder: Path, steps: int, is_maze: bool, stop_score: float | None) -> History:
    at, scores, games, cut_short, episodes, seconds = _columns(
        folder / EVALUATIONS_FILE, "step", "score", "games", "cut_short", "episodes", "seconds"
    )
    played = _columns(folder / EPISODES_FILE, "step", "score", "cut_short", "seconds")
    first_games = played[1, : np.clip(played.shape[1] // TRAINING_BINS, 1, MOST_FIRST_GAMES)]
    moved = any(len(each) and np.ptp(each) for each in (scores, played[1]))
    return History(
        evaluations=Curve(at, scores, episodes, seconds, games, cut_short, stop_score),
        training=_in_spans(played, steps),
        by_episode=_moving_mean(played, window=1 if is_maze else RECENT_GAMES),
        first_games_score=float(first_games.mean()) if len(first_games) else 0.0,
        fingerprint=hashlib.sha256(scores.tobytes() + played[:2].tobytes()).hexdigest() if moved else None,
    )


def _columns(path: Path, *names: str) -> np.ndarray:
    """One row for each name. A live or killed run may end in half a line, which is left out."""
    with storage.reading(path):
        text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
        header, _, rows = text[: text.rfind("\n") + 1].partition("\n")
        if not rows.strip():
            return np.empty((len(names), 0))
        wanted = [header.split(",").index(name) for name in names]
        columns = np.loadtxt(io.StringIO(rows), delimiter=",", usecols=wanted, ndmin=2, unpack=True)
        if not np.isfinite(columns).all():
            raise ValueError("it holds a value that is not finite")
        return columns


def _in_spans(played: np.ndarray, steps: int) -> Curve:
    at = played[0]
    if not len(at):
        return NO_CURVE
    edges = np.linspace(0, max(steps, at.max()), TRAINING_BINS + 1)[1:]
    games_by_edge = np.searchsorted(np.sort(at), edges, side="right")
    ends, first_edge = np.unique(games_by_edge, return_index=True)
    has_games = ends > 0
    ends = ends[has_games]
    return _means(played, np.r_[0, ends[:-1]], ends, edges[first_edge[has_games]].round())


def _moving_mean(played: np.ndarray, window: int) -> Curve:
    count = played.shape[1]
    ends = np.linspace(1, count, min(count, MOST_POINTS)).round().astype(int)
    return _means(played, np.maximum(ends - window, 0), ends, played[0, ends - 1])


def _means(played: np.ndarray, starts: np.ndarray, ends: np.ndarray, steps: np.ndarray) -> Curve:
    """A point for the games from each start up to its end."""
    _, scores, cut_short, seconds = played
    score_sums, cut_sums = (np.r_[0, np.cumsum(each)] for each in (scores, cut_short))
    games = ends - starts
    means = (score_sums[ends] - score_sums[starts]) / games
    return Curve(steps, means, ends, seconds[ends - 1], games, cut_sums[ends] - cut_sums[starts])
