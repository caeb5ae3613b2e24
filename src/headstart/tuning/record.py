"""tune.json: the trials so far, and what the search found."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from headstart import storage
from headstart.statistics.intervals import Estimate
from headstart.studies.manifest import TUNING_FILE

KIND = "tuning"


class Trial(storage.Frozen):
    settings: dict[str, Any]
    state: Literal["complete", "pruned", "failed"]
    early_score: float | None = None  # up to the step at which it could be pruned
    score: float | None = None
    error: str | None = None


class Confirmation(storage.Frozen):
    """The best trial against the defaults, on seeds that had no part in choosing it."""

    trial: int
    scores: list[float]
    default_scores: list[float]
    final_scores: list[float]
    default_final_scores: list[float]
    gain: Estimate
    is_better: bool


class Record(storage.Frozen):
    subject: str  # a hash of what is tuned, and of the space
    seed: int
    trials: tuple[Trial, ...] = ()
    seconds: float = 0.0  # that the trials took
    no_skill_score: float | None = None
    confirmation: Confirmation | None = None
    changed: dict[str, Any] = Field(default_factory=dict)  # empty where the defaults are as good
    settings: dict[str, Any] | None = None  # to train with, once it has finished: the searched and the fixed ones


def read_record(folder: Path) -> Record:
    with storage.reading(folder / TUNING_FILE):
        return Record.model_validate(storage.read_document(folder / TUNING_FILE, KIND))


def write_record(folder: Path, record: Record) -> None:
    storage.write_document(folder / TUNING_FILE, KIND, record.model_dump(mode="json"))
