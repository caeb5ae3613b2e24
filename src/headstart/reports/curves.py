"""Reading and checking a run's CSV logs, into curves that are small enough to keep for hundreds of runs."""

import hashlib
import io
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors

from headstart import storage
from headstart.errors import UsageError
from headstart.statistics.curves import Curve
from headstart.training.folder import (
    CHECKPOINT_FOLDER,
    EPISODES_FILE,
    EVALUATIONS_FILE,
    METRICS_FILE,
    RunConfig,
    Summary,
    metric_name,
)

TRAINING_BINS = 20
RECENT_EPISODES = 100
MOST_POINTS = 400
MOST_LOG_BYTES = 1_000_000_000
MOST_FIRST_EPISODES = 20


@dataclass(frozen=True, eq=False, kw_only=True)
class LoggedCurve(Curve):
    episodes: np.ndarray  # the training episodes so far, at each point
    seconds: np.ndarray  # the seconds of RL so far, at each point
    episodes_per_score: np.ndarray


_EMPTY = np.empty(0)
NO_CURVE = LoggedCurve(_EMPTY, _EMPTY, 0, episodes=_EMPTY, seconds=_EMPTY, episodes_per_score=_EMPTY)


@dataclass(frozen=True)
class History:
    evaluations: LoggedCurve = NO_CURVE
    training: LoggedCurve = NO_CURVE  # training episodes in equal spans of steps, for runs that were never evaluated
    by_episode: LoggedCurve = NO_CURVE  # a moving mean of the training scores, as the practice paper plots it
    first_episodes_score: float = 0.0
    random_scores: Sequence[float] = ()
    info_keys: frozenset[str] = frozenset()  # read only where a metric is asked for
    fingerprint: str | None = None  # equal for copies of one run; None where the score never moved


def read_history(folder: Path, config: RunConfig, summary: Summary, metric: str | None = None) -> History:
    """With a `metric`, that key of the env's last `info` takes the place of the evaluations' scores."""
    checksums = summary.logs or _checkpoint_checksums(folder)
    finished, settings = summary.status == "finished", config.settings
    columns = ("step", "score", "games", "cut_short", "episodes", "seconds")
    rows = _read(folder / EVALUATIONS_FILE, columns, checksums, finished)
    evaluated_at = rows[0]
    if finished and rows[0].tolist() == [0] and settings.get("stop_score") is not None:
        rows = np.c_[rows, [settings["eval_every"], *rows[1:, 0]]]  # it met stop_score at step 0; repeat that row
    at, scores, counts, cut, episodes, seconds = rows
    training = _read(folder / EPISODES_FILE, ("step", "score", "cut_short", "seconds"), checksums, finished)
    if not checksums:  # without checksums, check at least that the expected rows are there
        every = settings["eval_every"]
        is_whole = np.sum((at % every == 0) & (at < summary.steps)) == -(-summary.steps // every)
        is_whole &= (np.diff(at) > 0).all() and (summary.steps in at or not finished)
        with storage.reading(folder / EVALUATIONS_FILE):
            if settings["eval_episodes"] and not is_whole:
                raise ValueError("rows are missing, repeated or out of order")
        with storage.reading(folder / EPISODES_FILE):
            if training.shape[1] < summary.episodes:
                raise ValueError("rows are missing")
    budget = settings["steps"] if finished else at.max(initial=0)
    logged = {"episodes": episodes, "seconds": seconds, "episodes_per_score": counts}
    first = training[1, : np.clip(training.shape[1] // TRAINING_BINS, 1, MOST_FIRST_EPISODES)]
    moved = any(len(each) and np.ptp(each) for each in (scores, training[1]))
    fingerprint = hashlib.sha256(scores.tobytes() + training[:2].tobytes()).hexdigest() if moved else None
    stop_score, random_scores, info_keys = settings.get("stop_score"), summary.random_scores, set[str]()
    if metric:
        metrics = _read_metrics(folder / METRICS_FILE, checksums, finished)
        if stop_score is not None:  # a run that met it ends on its last evaluation, whatever the metric was there
            stop_score = -np.inf if len(scores) and scores[-1] >= stop_score else None
        scores = np.resize(_metric_at(evaluated_at, metric, metrics, folder), len(at))
        random_scores = [metrics.get((0, metric_name("random/info", metric)), 0.0)][: len(random_scores)]
        info_keys = {name.partition("/info/")[2] for _, name in metrics if "/info/" in name}
    return History(
        random_scores=random_scores,
        info_keys=frozenset(info_keys),
        evaluations=LoggedCurve(at, scores, budget, stop_score, cut / counts.clip(1), **logged),
        training=_in_spans(training, summary.steps, budget),
        by_episode=_moving_mean(training, window=1 if config.tasks[0].kind == "maze" else RECENT_EPISODES),
        first_episodes_score=float(first.mean()) if len(first) else 0.0,
        fingerprint=fingerprint,
    )


def _metric_at(steps: np.ndarray, metric: str, metrics: Mapping[tuple[int, str], float], folder: Path) -> list[float]:
    """Every evaluation logs its length, which tells a flag that was never set from a log that was never kept."""
    if len(steps) and (steps[0], "evaluation/length") not in metrics:
        raise UsageError(
            f"{folder} began under a release that did not log the env's info, so its {metric} is not known. "
            "Run the study in a new --out."
        )
    return [metrics.get((step, metric_name("evaluation/info", metric)), 0.0) for step in steps]


def _checkpoint_checksums(folder: Path) -> dict[str, Sequence[int]]:
    """Each log's size and checksum. Only the checkpoint's header is read, as the rest can be large."""
    try:
        with safetensors.safe_open(folder / CHECKPOINT_FOLDER / "state.safetensors", "numpy") as file:
            return json.loads(file.metadata()["headstart"])["state"]["logs"]
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError):
        return {}


def _lines(path: Path, checksums: Mapping[str, Sequence[int]], finished: bool) -> tuple[bytes, bytes]:
    """A log's header and its rows. The last line of a live or killed run may be half written."""
    size, checksum = checksums.get(path.name, (None, 0))
    content = storage.read_bytes(path, MOST_LOG_BYTES) if size or path.exists() else b""
    content = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read().encode()  # undoes CRLF and a BOM
    if size and zlib.crc32(content[:size]) != checksum:
        raise ValueError("it is not as the run wrote it")
    header, _, rows = content[: size if finished and size else content.rfind(b"\n") + 1].partition(b"\n")
    return header, rows


def _read_metrics(path: Path, checksums: Mapping[str, Sequence[int]], finished: bool) -> dict[tuple[int, str], float]:
    with storage.reading(path):
        rows = (line.split(",") for line in _lines(path, checksums, finished)[1].decode().splitlines())
        return {(int(step), name): float(value) for step, name, value in rows}


def _read(path: Path, names: Sequence[str], checksums: Mapping[str, Sequence[int]], finished: bool) -> np.ndarray:
    """The named columns of a log, as [name, line]."""
    with storage.reading(path):
        header, rows = _lines(path, checksums, finished)
        if not rows.strip():
            return np.empty((len(names), 0))
        wanted = [header.decode().split(",").index(name) for name in names]
        columns = np.loadtxt(io.BytesIO(rows), delimiter=",", usecols=wanted, ndmin=2, unpack=True)
        if not np.isfinite(columns).all():
            raise ValueError("it holds a value that is not finite")
        return columns


def _in_spans(training: np.ndarray, steps: int, budget: float) -> LoggedCurve:
    edges = np.linspace(0, training[0].max(initial=steps), TRAINING_BINS + 1)
    ends, first_edge = np.unique(np.searchsorted(np.sort(training[0]), edges, side="right"), return_index=True)
    return _means(training, ends[:-1], ends[1:], edges[first_edge[1:]].round(), max(budget, edges[-1]))


def _moving_mean(training: np.ndarray, window: int) -> LoggedCurve:
    count = training.shape[1]
    ends = np.linspace(1, count, min(count, MOST_POINTS)).round().astype(int)
    return _means(training, np.maximum(ends - window, 0), ends, training[0, ends - 1], 0)


def _means(training: np.ndarray, starts: np.ndarray, ends: np.ndarray, steps: np.ndarray, budget: float) -> LoggedCurve:
    """A curve whose i-th point is the mean of the episodes from starts[i] up to ends[i]."""
    sums, counts = np.c_[[0, 0], training[1:3].cumsum(axis=1)], ends - starts
    scores, cut = (sums[:, ends] - sums[:, starts]) / counts
    seconds = training[3, ends - 1]
    return LoggedCurve(steps, scores, budget, None, cut, episodes=ends, seconds=seconds, episodes_per_score=counts)
