"""From whatever the user gives as a source to a `Source`."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from headstart.envs.modules import object_named
from headstart.envs.task import Task
from headstart.errors import UsageError
from headstart.interchange.sb3.agent import agent_of
from headstart.networks.agent import Agent
from headstart.sources.dataset import MINARI_PREFIX, source_of_minari, source_of_npz
from headstart.sources.function import source_of_code
from headstart.sources.onnx_model import source_of_onnx
from headstart.training.sources import Source, as_source, open_agent

SourceLike = Any  # an agent, a path, `module:function`, `minari:ID`, a callable, an object with `predict`, or a Source

_OPENERS: dict[str, Callable[[Path, Task], Source]] = {
    ".zip": lambda path, task: as_source(agent_of(path, task)),
    ".onnx": source_of_onnx,
    ".npz": source_of_npz,
}
FILE_SUFFIXES = (".safetensors", *_OPENERS)


def open_source(given: SourceLike, task: Task | None = None) -> Source:
    """Only an agent knows its own task. Any other source is taken to be made for `task`, and is tried on it."""
    if isinstance(given, Source) and not isinstance(given, Agent):
        return given
    if not needs_a_task(given):
        return as_source(open_agent(given))
    is_text = isinstance(given, str | os.PathLike)
    if task is None:
        raise UsageError(f"{given if is_text else 'That source'} does not say which env it plays, so give the env.")
    if not is_text:
        return source_of_code(given, task)
    if names_a_dataset(given):
        return source_of_minari(os.fspath(given), task)
    if names_code(given):
        return source_of_code(object_named(os.fspath(given)), task, os.fspath(given))
    path = Path(given).expanduser()
    return _OPENERS[path.suffix.lower()](path, task)


def needs_a_task(given: SourceLike) -> bool:
    if isinstance(given, str | os.PathLike):
        return is_a_name(given) or (Path(given).suffix.lower() in _OPENERS and not Path(given).is_dir())
    return not isinstance(given, Agent) and (callable(given) or hasattr(given, "predict"))


def is_a_name(text: str | os.PathLike[str]) -> bool:
    """As opposed to a path."""
    return names_a_dataset(text) or names_code(text)


def names_a_dataset(text: str | os.PathLike[str]) -> bool:
    return os.fspath(text).startswith(MINARI_PREFIX)


def names_code(text: str | os.PathLike[str]) -> bool:
    """Whether it is written as `module:function`."""
    return bool(re.fullmatch(r"[\w.]+:[^\W\d]\w*(\.\w+)*", os.fspath(text))) and not (
        names_a_dataset(text) or Path(text).exists()
    )
