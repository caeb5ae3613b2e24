"""An ONNX model as a source: an observation in; values, logits or an action out."""

import hashlib
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from headstart.envs.observations import MASK
from headstart.envs.task import Task
from headstart.errors import UsageError, import_extra
from headstart.sources.function import FunctionSource

_DTYPES = {"float": "float32", "double": "float64"}


def source_of_onnx(path: Path, task: Task) -> FunctionSource:
    runtime = import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1  # its idle threads would spin on the cores that learn
    try:
        session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise UsageError(f"Cannot read {path} as an ONNX model: {error}") from None
    inputs, outputs = session.get_inputs(), session.get_outputs()
    # An actor-critic's export gives an action, a value and a log-probability.
    actions = [each for each in outputs if "int" in each.type]
    scores = [each for each in outputs if each.shape[-1:] == [len(task.actions)]]
    wanted = [(actions or scores or outputs)[0].name]

    def run(observation: Any, legal: np.ndarray | None) -> Any:
        parts = {each.name: legal if each.name == MASK else _part(each.name, observation) for each in inputs}
        return session.run(wanted, {each.name: _batch_of_one(parts[each.name], each) for each in inputs})[0]

    with path.open("rb") as file:
        return FunctionSource(str(path), run, hashlib.file_digest(file, "sha256").hexdigest()).tried_on(task)


def _part(name: str, observation: Any) -> Any:
    """An input is named for its key in a Dict, as `image` or `observation.image`, or for its place in a Tuple."""
    if not isinstance(observation, Mapping | tuple):
        return observation
    keys = name.removeprefix("observation.").split(".")
    return reduce(lambda part, key: part[key if isinstance(part, Mapping) else int(key)], keys, observation)


def _batch_of_one(value: Any, wanted: Any) -> np.ndarray:
    kind = wanted.type.removeprefix("tensor(").removesuffix(")")
    array = np.asarray(value, _DTYPES.get(kind, kind))
    if array.ndim == 3 and wanted.shape[1:] == [array.shape[2], *array.shape[:2]] != list(array.shape):
        array = array.transpose(2, 0, 1)  # channels first
    return array if array.ndim == len(wanted.shape) else array[None]
