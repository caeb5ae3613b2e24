"""From stored format version 1 to the current one. Nothing else knows what version 1 looked like."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

Document = dict[str, Any]
Arrays = dict[str, np.ndarray]


def from_version_1(path: Path, kind: str, document: Document, arrays: Arrays) -> None:
    """Change a file's content, as it was read, in place."""
    if kind == "run":
        document["settings"]["scale_rewards"] = False
    elif kind == "agent":
        _add_normalisers(arrays, "", document["columns"])
        for index in range(len(document["columns"])):
            arrays[f"columns.{index}.value_scale"] = np.ones((), np.float32)
            arrays[f"columns.{index}.reward_size"] = np.zeros((), np.float32)
        arrays |= {_fitted(name): array for name, array in arrays.items() if name.endswith(".gain")}
    elif kind == "checkpoint":
        _checkpoint(path, document["state"]["parts"], arrays)


def _checkpoint(path: Path, parts: Document, arrays: Arrays) -> None:
    """A checkpoint does not describe its networks, but the agent files beside it do."""
    networks: dict[str, tuple[Document, Path | None]] = {}
    networks["training.network"] = (parts["training"]["network"], path.parent.parent / "agent.safetensors")
    if "teacher" in parts:
        networks["teacher"] = (parts["teacher"], None)
    for name, (state, agent_file) in networks.items():
        count = len({key.split(".")[1] for key in state})
        columns = _columns_in(agent_file) if agent_file and agent_file.exists() else [{"tasks": []}] * count
        state |= {key: {"$array": f"parts.{name}.{key}"} for key in _add_normalisers(arrays, f"parts.{name}.", columns)}
    for loop in (parts["training"]["loop"], parts.get("practice_data"), parts.get("distillation")):
        for actor in loop["actors"] if loop else ():
            actor["serving"] = []
    _add_fitted_gains(parts)


def _add_fitted_gains(state: Document) -> None:
    for name, part in list(state.items()):
        if name.endswith(".gain"):
            state[_fitted(name)] = part
        elif isinstance(part, dict):
            _add_fitted_gains(part)


def _fitted(name: str) -> str:
    return f"{name.removesuffix('gain')}fitted_gain"


def _add_normalisers(arrays: Arrays, prefix: str, columns: list[Document]) -> list[str]:
    """A frozen column used its own statistics on a task that it was trained on, and otherwise the top column's."""
    *frozen, top = columns
    target, added = [(task["identity"], task["frames"]) for task in top["tasks"]], []
    for index, column in enumerate(frozen):
        tasks = enumerate(column["tasks"])
        own = [i for i, task in tasks if (task["identity"], task["frames"]) in target and column["scaling"] == "centre"]
        used = f"columns.{index}.statistics.{own[0]}" if own else f"columns.{len(frozen)}.statistics.0"
        for name in ("mean", "gain"):
            added.append(f"normalisers.{index}.{name}")
            arrays[prefix + added[-1]] = arrays[f"{prefix}{used}.{name}"]
    return added


def _columns_in(agent_file: Path) -> list[Document]:
    with safetensors.safe_open(agent_file, "numpy") as file:
        return json.loads(file.metadata()["headstart"])["columns"]
