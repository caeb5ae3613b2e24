"""Gymnasium spaces as JSON, so that an agent can read observations with no env at hand."""

import itertools
import math
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from headstart.errors import UsageError

Description = dict[str, Any]
KeyPath = tuple[Any, ...]  # the keys and indices that lead to a part of an observation
TEXT_FEATURES = 256


def describe_space(space: Space[Any], where: str = "The observation") -> Description:
    """Just enough to flatten an observation: bounds are left out."""
    match space:
        case spaces.Box() | spaces.MultiBinary():
            return {"type": "Box", "shape": list(space.shape)}
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {"type": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist()}
        case spaces.Tuple():
            return {"type": "Tuple", "parts": [describe_space(part, f"{where}[{i}]") for i, part in enumerate(space)]}
        case spaces.Dict():
            parts = [[key, describe_space(part, f"{where}[{key!r}]")] for key, part in space.items()]
            return {"type": "Dict", "parts": parts}
        case _ if is_text(space):
            return {"type": "Text"}
    raise UsageError(
        f"{where} is a {type(space).__name__} space, which has no fixed size that a network could read. Drop or "
        "convert it with gymnasium.wrappers.FilterObservation or TransformObservation."
    )


def is_text(space: Space[Any]) -> bool:
    return space.dtype is not None and np.dtype(space.dtype).kind == "U"  # MiniGrid's mission is no spaces.Text


def text_features(text: str) -> np.ndarray:
    """How often each word, and each pair of neighbouring words, occurs. Hashing them needs no vocabulary."""
    words = re.findall(r"\w+|[^\w\s]", text)
    terms = [*words, *map(" ".join, itertools.pairwise(words))]
    buckets = [zlib.crc32(term.encode(errors="backslashreplace")) % TEXT_FEATURES for term in terms]
    return np.bincount(np.array(buckets, int), minlength=TEXT_FEATURES).astype(np.float32)


def parts_of(space: Description, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Description]]:
    """The arrays and discrete values that make up an observation, in the order that they are flattened."""
    if "parts" not in space:
        yield path, space
        return
    for key, part in space["parts"] if space["type"] == "Dict" else enumerate(space["parts"]):
        yield from parts_of(part, (*path, key))


def flat_size(part: Description) -> int:
    if part["type"] == "Text":
        return TEXT_FEATURES
    return math.prod(part["shape"]) if part["type"] == "Box" else int(np.sum(part["n"], dtype=object))


def flatten_part(part: Description, value: Any, name: str) -> np.ndarray:
    """Discrete values become one-hot. Raises ValueError for a value that would be read as another."""
    if part["type"] == "Text":
        return text_features(str(value))
    array = np.asarray(value)
    if part["type"] == "Box":
        check_shape(array, tuple(part["shape"]), name)
        return array.ravel()
    if array.size != np.size(part["n"]) or (coded := one_hot(part, array.ravel())).sum() != array.size:
        raise ValueError(f"{name} is {array.tolist()}, which its space, {part_text(part)}, excludes")
    return coded


def one_hot(part: Description, values: Any, as_array: Callable[[np.ndarray], Any] = np.asarray) -> Any:
    """Along the last axis of an array, or of a tensor if `as_array` makes those."""
    if part["type"] == "Discrete":
        return values == as_array(np.arange(part["start"], part["start"] + part["n"]))
    counts, starts = np.ravel(part["n"]), np.ravel(part["start"])
    which = np.repeat(np.arange(len(counts)), counts)
    levels = np.arange(len(which)) - (counts.cumsum() - counts - starts)[which]
    return values[..., as_array(which)] == as_array(levels)


def check_shape(array: np.ndarray, shape: tuple[int, ...], name: str = "an observation") -> None:
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, where {shape} is expected")


def part_text(part: Description) -> str:
    if part["type"] == "Text":
        return "Text"
    if part["type"] == "Box":
        return f"Box{tuple(part['shape'])}"
    start = f", start={part['start']}" if np.any(part["start"]) else ""
    return f"{part['type']}({part['n']}{start})"


def path_text(path: KeyPath) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def needs_float64(space: Space[Any]) -> bool:
    """Whether float32 could round its values, as it does a timestamp's last minute."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return any(map(needs_float64, space.values() if isinstance(space, spaces.Dict) else space))
    return isinstance(space, spaces.Box) and not np.can_cast(space.dtype, np.float32)
