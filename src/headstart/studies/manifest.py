"""study.json: which runs a study consists of. Reports read a study through this file alone."""

from pathlib import Path
from typing import Any, Literal, Self

from headstart import storage

STUDY_FILE = "study.json"
TUNING_FILE = "tune.json"
BASELINE = "dqn"
HASH_LENGTH = 10  # of the hash that ends the name of a run's folder

Role = Literal["expert", "student", "practice", "target"]


class StudyRun(storage.Frozen):
    folder: str  # relative to the study's folder; it does not exist until the run starts. Labels may share one
    role: Role
    task: str  # the task's name; a student's is those of its tasks, joined by " + "
    label: str  # the method, or the user's name for a variant of it
    method: str
    seed: int
    steps: int
    needs: tuple[str, ...] = ()  # the folders of the runs that it starts from, which make up its upfront cost
    supplied: tuple[str, ...] = ()  # the user's own agents among its sources, relative to the study's folder
    chain_position: int | None = None  # counted from 0, in a chain of tasks
    # In a chain, the score on this run's task once the whole chain has been trained. Forgetting is measured by it.
    score_at_chain_end: float | None = None
    chain_end: str | None = None  # the folder of the run whose agent gets that score
    threshold: float | None = None  # the score to hold on its task, if the study sets one
    metric: str | None = None  # the key of the env's last `info` that stands for the score, if the study sets one
    error: str | None = None  # why it failed, or which failure kept it from starting


class Budget(storage.Frozen):
    """The steps that the runs' schedules were laid out for."""

    steps: int | None = None  # as the study file gives them; None leaves them to the preset
    asked: int | None = None  # as --steps gives them
    scaled_down: bool = False
    extended: int | None = None  # the steps that the target runs were later extended to
    reached: int | None = None  # the longest such extension that is known to have finished
    finished: bool = False  # whether some command with this budget has finished all its runs

    def as_finished(self) -> Self:
        return self.model_copy(update={"finished": True, "reached": self.extended or self.reached})


class Tuning(storage.Frozen):
    """What a study's search gave one method on one task."""

    task: str
    label: str
    trials: int
    changed: dict[str, Any]  # empty where the defaults were as good


class Manifest(storage.Frozen):
    name: str
    preset: str
    sources: Literal["none", "per-seed", "shared", "supplied"] = "none"
    practice: Literal["per-seed", "shared"] = "per-seed"
    budget: Budget | None = None
    earlier_budgets: tuple[Budget, ...] = ()  # the latest first; a command that asks for one gets its runs back
    rounds: tuple[int, ...] = ()  # under `until_clear`: the seeds that an open comparison had in each so far
    margin: float | None = None  # a speed-up or slow-down below this does not matter
    tunings: tuple[Tuning, ...] = ()
    runs: tuple[StudyRun, ...]


def is_study(folder: Path) -> bool:
    return (folder / STUDY_FILE).exists()


def read_manifest(folder: Path) -> Manifest:
    with storage.reading(folder / STUDY_FILE):
        return Manifest.model_validate(storage.read_document(folder / STUDY_FILE, "study"))


def write_manifest(folder: Path, manifest: Manifest) -> None:
    storage.write_document(folder / STUDY_FILE, "study", manifest.model_dump(mode="json"))
