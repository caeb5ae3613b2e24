"""The run folder's JSON files. No torch, so reports can read them at once."""

import re
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from headstart import storage
from headstart.envs.modules import StoredName
from headstart.envs.task import Task

CONFIG_FILE = "config.json"
SUMMARY_FILE = "summary.json"
EPISODES_FILE = "episodes.csv"
EVALUATIONS_FILE = "evaluations.csv"
METRICS_FILE = "metrics.csv"
BEST_FILE = "best.safetensors"
STUDENT_FILE = "student.safetensors"
PRACTISED_FILE = "practised.safetensors"
CHECKPOINT_FOLDER = "checkpoint"
LIBRARIES = ("headstart-rl", "torch", "gymnasium", "ale-py", "numpy")

Status = Literal["running", "stopped", "failed", "finished"]


class Cost(storage.Frozen):
    """What one run used."""

    samples: dict[str, int]  # env steps, by what they were for
    seconds: float


Costs = dict[str, Cost | None]  # by digest, so that a run which is reached twice is charged once. None is unknown


class SourceRecord(storage.Frozen):
    path: str
    digest: str
    kind: str | None = None  # equal for sources that differ only as seeds do
    costs: Costs = Field(default_factory=dict)  # of the run that made it, and of each that it builds on


class RunConfig(storage.Frozen):
    """What was asked for. It is fixed at the first start; only `steps` can grow."""

    method: StoredName  # "distill" for a student
    preset: str
    tasks: tuple[Task, ...]
    sources: tuple[SourceRecord, ...] = ()
    settings: dict[str, Any]
    # A study does practice once for the runs that share it: one run stops after practice, and the others start there.
    practice_only: bool = False
    practice_from: str | None = None  # relative to this run's folder
    versions: dict[str, str] = Field(default_factory=lambda: {name: metadata.version(name) for name in LIBRARIES})


class Summary(storage.Frozen):
    """Where a run stood at its last checkpoint."""

    status: Status = "running"
    error: str | None = None
    steps: int = 0
    updates: int = 0
    episodes: int = 0
    parameters: int = 0
    seconds: float = 0.0
    seconds_by_phase: dict[str, float] = Field(default_factory=dict)
    samples: dict[str, int] = Field(default_factory=dict)  # env steps beside `steps`, by what they were for
    score: float | None = None  # at the last evaluation, over all tasks
    score_error: float | None = None  # its standard error
    score_episodes: int = 0  # that it is the mean of
    best_score: float | None = None
    test_score: float | None = None
    random_scores: list[float] = Field(default_factory=list)  # one for each task
    practice_error: float | None = None  # on held-out transitions, relative to predicting no change
    transfer: dict[str, Any] | None = None
    logs: dict[str, tuple[int, int]] = Field(default_factory=dict)  # each log's size and CRC-32, at the checkpoint
    notes: list[str] = Field(default_factory=list)
    choice: str | None = None  # the note that says how the run chose to use its sources


def metric_name(group: str, name: str) -> str:
    return f"{group}/" + re.sub(r"[^\w/ .%-]", "_", name)


def kept_source(folder: Path, index: int) -> Path:
    """A run keeps its own copy of each source, so that it can go on after the original is gone."""
    return folder / CHECKPOINT_FOLDER / f"source-{index}.safetensors"


def is_run(folder: Path) -> bool:
    return (folder / CONFIG_FILE).exists()


def read_config(folder: Path) -> RunConfig:
    with storage.reading(folder / CONFIG_FILE):
        return RunConfig.model_validate(storage.read_document(folder / CONFIG_FILE, "run"))


def write_config(folder: Path, config: RunConfig) -> None:
    storage.write_document(folder / CONFIG_FILE, "run", config.model_dump(mode="json"))


def read_summary(folder: Path) -> Summary:
    if not (folder / SUMMARY_FILE).exists():
        return Summary()
    with storage.reading(folder / SUMMARY_FILE):
        return Summary.model_validate(storage.read_document(folder / SUMMARY_FILE, "summary"))


def write_summary(folder: Path, summary: Summary) -> None:
    storage.write_document(folder / SUMMARY_FILE, "summary", summary.model_dump(mode="json"))
