"""Logged episodes as a source: the arrays of an npz file, or a Minari dataset."""

import copy
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from headstart import storage
from headstart.envs.task import Task
from headstart.errors import UsageError, import_extra
from headstart.learning.cloning import Clone
from headstart.learning.device import Compute
from headstart.learning.policies import Policy
from headstart.learning.random_play import is_random_play
from headstart.machine import check_memory
from headstart.networks.spec import column_spec
from headstart.networks.transfer import fresh_network
from headstart.seeding import derive_seed
from headstart.settings.schema import Settings
from headstart.sources.arrays import OBSERVATIONS, Arrays, array_name, demonstrations_of, leaves
from headstart.training.sources import Source

MINARI_PREFIX = "minari:"
COPIES_IN_MEMORY = 2  # as they were saved, and as the task reads them


class Dataset(Source):
    offers = ("policy", "transitions")
    _settings: Settings

    def __init__(self, name: str, read: Callable[[], Arrays], task: Task) -> None:
        self.name, self.task, self._read = name, task, read
        with _about(name, task):
            self.transitions = demonstrations_of(read(), task)
        observations, actions, episodes, rewards = self.transitions
        known = {"actions": actions, "episodes": episodes} | ({} if rewards is None else {"rewards": rewards})
        self._digest = storage.digest("", observations | known)
        self.is_random_play = is_random_play(self.transitions, len(task.actions))

    def digest(self) -> str:
        return self._digest

    def fitted_to(self, task: Task, settings: Settings) -> Self:
        """Its clone is built like the run's own network."""
        fitted = copy.copy(self) if task.formats == self.task.formats else type(self)(self.name, self._read, task)
        fitted._settings = settings
        return fitted

    def policy(self, task: Task, compute: Compute, temperature: float) -> tuple[Policy, str]:
        spec, seed = column_spec(task, self._settings), derive_seed(self._settings.seed, "clone")
        return Clone(fresh_network(spec, seed), self.transitions, compute, seed), "the task's own"


def source_of_npz(path: Path, task: Task) -> Dataset:
    return Dataset(str(path), partial(_npz_arrays, path), task)


def source_of_minari(text: str, task: Task) -> Dataset:
    return Dataset(text, partial(_minari_arrays, text.removeprefix(MINARI_PREFIX)), task)


@contextmanager
def _about(name: str, task: Task) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (ValueError, TypeError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        reason = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise UsageError(f"Cannot read {name} as episodes of {task.name}: {reason}.") from None


def _npz_arrays(path: Path) -> Arrays:
    with zipfile.ZipFile(path) as archive:
        _check_fits(str(path), sum(member.file_size for member in archive.infolist()))
    return np.load(path)  # it reads an array when that is asked for, so others may hold anything


def _minari_arrays(dataset_id: str) -> Arrays:
    try:
        dataset = import_extra("minari", "minari").load_dataset(dataset_id)
    except FileNotFoundError:
        raise ValueError(f"it is not on this machine. If it is public, run: minari download {dataset_id}") from None
    columns: dict[str, list[np.ndarray]] = {}
    for number, episode in enumerate(dataset.iterate_episodes()):
        ends = np.arange(len(episode)) == len(episode) - 1
        arrays = {array_name(OBSERVATIONS, path): each[: len(episode)] for path, each in leaves(episode.observations)}
        arrays |= {"actions": np.asarray(episode.actions), "rewards": episode.rewards, "truncations": ends}
        if not number:
            row_bytes = sum(each.nbytes for each in arrays.values()) // len(episode)
            _check_fits(dataset_id, row_bytes * int(dataset.total_steps))
        for name, array in arrays.items():
            columns.setdefault(name, []).append(array)
    return {name: np.concatenate(columns.pop(name)) for name in list(columns)}


def _check_fits(name: str, size: int) -> None:
    check_memory(COPIES_IN_MEMORY * size, f"Reading {name}", "Give fewer episodes: some tens are usually enough.")
