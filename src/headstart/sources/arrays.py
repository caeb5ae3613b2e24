"""From arrays of logged steps, as people save them, to demonstrations. A ValueError says what is wrong with them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from headstart.envs import atari
from headstart.envs.observations import FrameFormat
from headstart.envs.spaces import Description, KeyPath
from headstart.envs.task import Task
from headstart.learning.cloning import Demonstrations

OBSERVATIONS = "observations"
ROWS_AT_ONCE = 1_024
# What other libraries and scripts call the same arrays.
SYNONYMS = {
    OBSERVATIONS: ("observation", "obs", "states", "state"),
    "actions": ("action", "acts"),
    "rewards": ("reward", "rews"),
    "terminations": ("terminated", "terminals", "terminal", "dones", "done"),
    "truncations": ("truncated", "timeouts"),
    "episode_starts": (),
}

Arrays = Mapping[str, np.ndarray]


def array_name(field: str, path: KeyPath) -> str:
    """Each part of a Dict or a Tuple has an array of its own, such as `observations.image`."""
    return ".".join(map(str, (field, *path)))


def leaves(tree: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, np.ndarray]]:
    """Copies of the arrays of an observation."""
    if not isinstance(tree, Mapping | tuple):
        yield path, np.array(tree)
        return
    for key, part in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
        yield from leaves(part, (*path, key))


def demonstrations_of(arrays: Arrays, task: Task) -> Demonstrations:
    actions = _action_indices(_needed(arrays, "actions"), task)
    count = len(actions)
    rewards, terminations, truncations, starts = (
        _column(arrays, field, count) for field in ("rewards", "terminations", "truncations", "episode_starts")
    )
    ends = np.zeros(count, bool)
    for flags in (terminations, truncations, None if starts is None else np.roll(starts, -1)):
        ends |= flags is not None and flags != 0
    observations = {name: _frames(arrays, each, count, task) for name, each in task.formats.items()}
    return Demonstrations(observations, actions, np.r_[0, ends[:-1].cumsum()], rewards)


def _found(arrays: Arrays, field: str, path: KeyPath = ()) -> np.ndarray | None:
    wanted = [array_name(name, path) for name in (field, *SYNONYMS[field])]
    for name in (name for each in wanted for name in arrays if name.replace("/", ".") == each):
        try:
            return np.atleast_1d(arrays[name])
        except ValueError as error:
            if "pickle" not in str(error):
                raise
            raise ValueError(
                f"{name} holds Python objects, which would have to be unpickled. Save one array of numbers with a row "
                "for each step, and for a Dict one for each key, such as observations.image"
            ) from None
    return None


def _needed(arrays: Arrays, field: str, path: KeyPath = ()) -> np.ndarray:
    if (array := _found(arrays, field, path)) is None:
        raise ValueError(f"it has no array called {array_name(field, path)}, only {', '.join(arrays) or 'none'}")
    return array


def _column(arrays: Arrays, field: str, count: int) -> np.ndarray | None:
    if (array := _found(arrays, field)) is None:
        return None
    if array.size != count:
        raise ValueError(f"{field} has shape {array.shape}, and there are {count:,} actions")
    return _finite(array.ravel().astype(float), field)


def _finite(array: np.ndarray, name: str) -> np.ndarray:
    if array.dtype.kind == "f" and not (is_finite := np.isfinite(array)).all():
        raise ValueError(f"row {np.argwhere(~is_finite)[0, 0]:,} of {name} has NaN or infinite values")
    return array


def _action_indices(array: np.ndarray, task: Task) -> np.ndarray:
    if not array.size:
        raise ValueError("it has no steps")
    space, rows = task.action_space, _finite(array, "actions").reshape(len(array), -1)
    if rows.shape[1] != len(space.sizes):
        if rows.shape[1] == space.count and np.isin(rows, (0, 1)).all() and (rows.sum(1) == 1).all():
            return rows.argmax(1)
        raise ValueError(
            f"actions has shape {array.shape}, and should have one action in each row. If several envs or episodes "
            "lie side by side, put them end to end"
        )
    distinct, first_rows, which = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    indices = []
    for action, row in zip(distinct, first_rows, strict=True):
        try:
            indices.append(space.index(action))
        except ValueError:
            raise ValueError(
                f"row {row:,} of actions is {array[row].tolist()}, which is none of the task's {space.count} actions"
            ) from None
    return np.array(indices, np.int64)[which.ravel()]


def _frames(arrays: Arrays, frames: FrameFormat, count: int, task: Task) -> np.ndarray:
    parts = {path: _part(arrays, path, part, count, task) for path, part in frames.parts.items()}
    read = np.empty((count, *frames.shape), frames.dtype)
    for first in range(0, count, ROWS_AT_ONCE):
        rows = range(first, min(first + ROWS_AT_ONCE, count))
        read[first : rows.stop] = frames.frames([_observation(parts, row) for row in rows])
    return read


def _part(arrays: Arrays, path: KeyPath, part: Description, count: int, task: Task) -> np.ndarray:
    name, array = array_name(OBSERVATIONS, path), _found(arrays, OBSERVATIONS, path)
    if array is None and len(path) == 1 and isinstance(path[0], int):  # a Tuple's numbers, side by side
        table = _found(arrays, OBSERVATIONS)
        array = table[:, path[0]] if table is not None and table.ndim > 1 and path[0] < table.shape[1] else None
    array = _needed(arrays, OBSERVATIONS, path) if array is None else array
    if len(array) not in (count, count + 1):  # the last observation may be there too
        raise ValueError(
            f"{name} has {len(array):,} rows, and there are {count:,} actions. Give the observation before each "
            "action, and leave out the one that ends an episode"
        )
    array = _finite(array[:count], name)
    return _in_shape(array, tuple(part["shape"]), name, task) if part["type"] == "Box" else array


def _in_shape(array: np.ndarray, shape: tuple[int, ...], name: str, task: Task) -> np.ndarray:
    layouts = [array, np.moveaxis(array, 1, -1), np.moveaxis(array, -1, 1)] if array.ndim == 4 else [array]
    for layout in layouts:
        if [side for side in layout.shape[1:] if side > 1] == [side for side in shape if side > 1]:
            return layout.reshape(len(array), *shape)
        if task.kind == "atari" and layout.shape[1:] == (atari.STACK, *shape):
            return layout[:, -1]
    if array.shape[1:] == (np.prod(shape),):
        return array.reshape(len(array), *shape)
    raise ValueError(f"each row of {name} has shape {array.shape[1:]}, and the task's has {shape}")


def _observation(parts: Mapping[KeyPath, np.ndarray], row: int) -> Any:
    if () in parts:
        return parts[()][row]
    tree: dict[Any, Any] = {}
    for (*above, key), array in parts.items():
        branch = tree
        for each in above:
            branch = branch.setdefault(each, {})
        branch[key] = array[row]
    return tree
