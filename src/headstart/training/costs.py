"""The upfront cost of the agents that a run starts from."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from headstart import storage
from headstart.errors import UsageError
from headstart.training import folder
from headstart.training.folder import Cost, Costs, RunConfig, SourceRecord, Summary

UNCHARGED_PHASES = ("evaluation", "checkpoints", "callback")


def completed(record: SourceRecord, user: Path, elsewhere: Sequence[Path] = ()) -> SourceRecord:
    """With its kind and costs, if its agent is found: at its path, around the run `user`, or in a folder `elsewhere`.

    Only an agent with the record's digest counts, as another run may have taken the path since.
    """
    if record.costs:
        return record
    kind = None
    for file in filter(os.path.isfile, _places(Path(record.path), user, elsewhere)):
        with suppress(UsageError, OSError, RecursionError):
            digest, found_kind = _identify(file.resolve(), (file.stat().st_ino, file.stat().st_mtime_ns))
            if digest != record.digest:
                continue
            kind, run = found_kind, file.parent
            config, summary = folder.read_config(run), folder.read_summary(run)
            if file.name in ("agent.safetensors", folder.BEST_FILE, folder.STUDENT_FILE, folder.PRACTISED_FILE):
                sources = [completed(each, run, elsewhere) for each in config.sources if each.digest != digest]
                costs = {**inherited_costs(run, config, sources), digest: cost_of(config, summary)}
                return record.model_copy(update={"kind": kind, "costs": costs})
    return record.model_copy(update={"kind": kind, "costs": {record.digest: None}})


def inherited_costs(run: Path, config: RunConfig, sources: Iterable[SourceRecord]) -> Costs:
    """Of every run that this one builds on, however far back."""
    costs = {digest: cost for source in sources for digest, cost in source.costs.items()}
    if config.practice_from:
        try:
            practice = cost_of(folder.read_config(shared := run / config.practice_from), folder.read_summary(shared))
        except UsageError:
            practice = None
        costs[storage.digest(repr(practice), {})] = practice
    return costs


def cost_of(config: RunConfig, summary: Summary) -> Cost:
    purpose = "practice" if config.practice_only else "distillation" if config.method == "distill" else "sources"
    samples = Counter(summary.samples) + Counter({purpose: summary.steps * len(config.tasks)})
    return Cost(samples=samples, seconds=charged_seconds(summary))


def charged_seconds(summary: Summary, *free: str) -> float:
    return sum(each for phase, each in summary.seconds_by_phase.items() if phase not in (*UNCHARGED_PHASES, *free))


def _places(path: Path, user: Path, elsewhere: Sequence[Path]) -> Iterator[Path]:
    """The likeliest first. Last comes the copy that a run keeps, which tells its kind but not its cost."""
    around = [above / path for above in user.resolve().parents]
    # The run's own agent may still be a copy of its source, but it did not make that.
    others = [each for each in elsewhere if each.resolve() != user.resolve()]
    for place in (path, *around, *sorted(others, key=lambda other: other.name not in path.parts)):
        yield from sorted(place.glob("*.safetensors")) or [place]
    yield from user.glob("checkpoint/source-*.safetensors")


@lru_cache(maxsize=4096)
def _identify(file: Path, _version: tuple[int, int]) -> tuple[str, str]:
    """An agent file's digest and kind."""
    from headstart.networks.agent import Agent  # a report needs torch only for a record that lacks its cost

    agent = Agent.load(file)
    tasks, origin = " + ".join(task.name for task in agent.network.tasks), agent.origin
    return agent.digest(), f"{origin.method} on {tasks} for {origin.settings.get('steps', origin.steps):,} steps"
