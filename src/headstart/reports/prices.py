"""The price of a head start: all that a run used beside its own RL."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from headstart.errors import UsageError
from headstart.reports.runs import RunRecord
from headstart.training.folder import read_config, read_summary

UNCHARGED_PHASES = ("evaluation", "checkpoints")
RL_PHASE = "training"
PURPOSE_OF_STEPS = {"student": "distillation", "practice": "practice"}


@dataclass(frozen=True)
class Price:
    samples: float = 0  # env steps
    seconds: float = 0
    samples_by_purpose: dict[str, float] = field(default_factory=dict)
    read_from: tuple[str, ...] = ()  # the user's own agents whose run folders gave their cost
    unknown: tuple[str, ...] = ()  # the agents whose cost is missing from this price


def price_of(run: RunRecord, known: Mapping[Path, RunRecord]) -> Price:
    """Each run that it builds on, however far back, is charged once and in full."""
    samples = Counter(run.summary.samples)
    seconds = _charged_seconds(run) - run.summary.seconds_by_phase.get(RL_PHASE, 0.0)
    read_from, unknown = [], []
    seen, waiting = {run.folder}, list(_parents(run))
    while waiting:
        path, is_supplied = waiting.pop()
        if (folder := _folder_of(path)) in seen:
            continue
        seen.add(folder)
        parent = open_source(path, known)
        if not parent or not parent.config:
            unknown.append(str(path))
            continue
        if is_supplied:
            read_from.append(str(path))
        samples.update(parent.summary.samples)
        samples[PURPOSE_OF_STEPS.get(parent.role, "sources")] += parent.summary.steps * len(parent.config.tasks)
        seconds += _charged_seconds(parent)
        waiting += _parents(parent)
    return Price(samples.total(), seconds, dict(+samples), tuple(read_from), tuple(unknown))


def open_source(path: Path, known: Mapping[Path, RunRecord]) -> RunRecord | None:
    """The run that made an agent, if its folder is still there."""
    folder = _folder_of(path)
    try:
        return known.get(folder) or RunRecord(folder, str(path), read_config(folder), read_summary(folder))
    except UsageError:
        return None


def _folder_of(source: Path) -> Path:
    is_a_runs_agent = source.name in ("agent.safetensors", "best.safetensors")
    return (source.parent if is_a_runs_agent else source).resolve()


def _parents(run: RunRecord) -> Iterator[tuple[Path, bool]]:
    """What a run starts from, and whether the user supplied it."""
    if run.study and run.entry:
        yield from ((run.study.folder / folder, False) for folder in run.entry.needs)
        yield from ((Path(path), True) for path in run.entry.supplied)
    elif run.config:
        yield from ((Path(source.path), True) for source in run.config.sources)
        if run.borrowed_practice:
            yield run.borrowed_practice, False


def _charged_seconds(run: RunRecord) -> float:
    return sum(seconds for phase, seconds in run.summary.seconds_by_phase.items() if phase not in UNCHARGED_PHASES)
