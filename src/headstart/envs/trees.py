"""Which arrays an observation becomes: one for each picture in it, and one vector of everything else."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from headstart.envs.observations import FRAME, FrameFormat, flat_format, frame_format, looks_like_a_picture, part_at
from headstart.envs.spaces import Description, KeyPath, describe_space, is_text, needs_float64, part_text, path_text
from headstart.errors import UsageError

USUAL_CATEGORIES = 16  # even if there are fewer, so that tasks which differ in their bounds are read alike
MOST_CATEGORIES = 64

Formats = Mapping[str, FrameFormat]


def formats_of(
    space: Space[Any], image_layout: str, shrink: bool, samples: Callable[[], Sequence[Any]]
) -> tuple[dict[str, FrameFormat], list[str]]:
    """The formats by name, and the parts that are left out. `samples` plays the env, where the space is not enough."""
    whole, parts = describe_space(space), dict(_parts(space))
    left_out = [
        path for path, part in parts.items() if is_text(part) and len({part_at(path, each) for each in samples()}) < 2
    ]
    if len(left_out) == len(parts):
        raise UsageError("The observation is only text that never changes, so there is nothing to act on.")
    pictures = {}
    for path in sorted((path for path, part in parts.items() if looks_like_a_picture(part)), key=str):
        picture = frame_format(parts[path], image_layout, shrink)
        categories = _categories(picture, lambda path=path: [part_at(path, each) for each in samples()])  # type: ignore[misc]
        pictures[path] = picture.model_validate(
            picture.model_dump() | {"space": _pruned(whole, [path]), "categories": categories}
        )
    largest_first = sorted(pictures.values(), key=lambda each: -math.prod(each.shape))
    formats = {f"picture{number}" if number > 1 else FRAME: each for number, each in enumerate(largest_first, 1)}
    if rest := [path for path in parts if path not in pictures and path not in left_out]:
        description = _pruned(whole, rest, sort=bool(pictures))
        formats["vector" if pictures else FRAME] = flat_format(
            description, any(needs_float64(parts[path]) for path in rest)
        )
    return formats, list(map(path_text, left_out))


def difference_between(now: Formats, was: Formats) -> str | None:
    """How two tasks' observations differ, however each is read. Text does not count, as it may be left out."""
    old, new = (
        {path: (part, each) for each in side.values() for path, part in each.parts.items()} for side in (was, now)
    )
    for path in {**old, **new}:
        before, after = (part_text(side[path][0]) if path in side else "absent" for side in (old, new))
        if "Text" not in (before, after) and before != after:
            return f"its {path_text(path)} was {before}, and is now {after}"
        both = [side[path][1] for side in (old, new) if path in side and side[path][1].is_picture]
        if len(both) == 2 and (difference := both[1].difference_from(both[0])):
            return difference
    return None


def _parts(space: Space[Any], path: KeyPath = ()) -> Iterator[tuple[KeyPath, Space[Any]]]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield path, space
        return
    for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        yield from _parts(part, (*path, key))


def _pruned(space: Description, paths: Sequence[KeyPath], sort: bool = False) -> Description:
    """Only these parts. A Tuple that loses some becomes a Dict of its indices."""
    if "parts" not in space:
        return space
    parts = [
        [key, _pruned(part, below, sort)]
        for key, part in (space["parts"] if space["type"] == "Dict" else enumerate(space["parts"]))
        if (below := [path[1:] for path in paths if path[0] == key])
    ]
    if space["type"] == "Tuple" and len(parts) == len(space["parts"]):
        return {"type": "Tuple", "parts": [part for _, part in parts]}
    return {"type": "Dict", "parts": sorted(parts, key=lambda pair: str(pair[0])) if sort else parts}


def _categories(picture: FrameFormat, samples: Callable[[], Sequence[Any]]) -> int:
    """A small grid of a few whole numbers holds kinds of thing. MiniGrid's says 0..255, so its values must tell."""
    if picture.is_image or picture.dtype != "uint8" or not picture.bounds:
        return 0
    low, high = picture.bounds
    if (levels := int(high - low) + 1) <= MOST_CATEGORIES:
        return max(levels, USUAL_CATEGORIES) if levels > 2 else 0
    return USUAL_CATEGORIES if 0 < np.max(samples()) - low < USUAL_CATEGORIES else 0
