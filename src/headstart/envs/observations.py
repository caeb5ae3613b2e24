"""From an observation, as an env gives it, to a frame: a float vector, or a picture as height x width x channels."""

import math
import operator
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any, Literal, Self

import numpy as np
from gymnasium import Space, spaces
from PIL import Image
from pydantic import Field, model_validator

from headstart.envs.spaces import (
    Description,
    KeyPath,
    check_shape,
    describe_space,
    flat_size,
    flatten_part,
    needs_float64,
    part_text,
    parts_of,
    path_text,
)
from headstart.errors import UsageError
from headstart.storage import Frozen

SMALLEST_IMAGE = 36  # the Nature CNN's receptive field
LARGEST_UNSHRUNK_IMAGE = 96
SHRUNK_SIDE = 84
BOUNDS_TOLERANCE = 0.01
MOST_VALUES = 10_000_000  # in one frame, a discrete value counting once for each that it can take
_WRONG_SCALE = "lie in 0..1, but its space says 0..255. Correct the space's bounds"

# An observation is a tree of arrays, by name. FRAME is the one that every task has.
Observation = dict[str, np.ndarray]
FRAME = "frame"
MASK = "action_mask"  # 1 for each legal action, where the env says which are
SHIFT = "shift"  # in an update: how far to move each image down and across, as shares of the range of shifts

Layout = Literal["flat", "hw", "hwc", "chw", "shwc"]


class FrameFormat(Frozen):
    space: dict[str, Any]
    layout: Layout
    shape: tuple[int, ...]
    dtype: Literal["uint8", "float32", "float64"]
    bounds: tuple[float, float] | None = None  # the range that is stretched to 0..255
    categories: int = Field(default=0, ge=0, le=256)  # if its cells are kinds of thing: how many, one-hot
    covers_padding: bool = False  # whether a margin is added even where only padding would go unseen

    @model_validator(mode="after")
    def _is_within_limits(self) -> Self:
        flat = sum(map(flat_size, self.parts.values()))
        if not self.is_picture and self.shape != (flat,):
            raise ValueError("a frame's length is not that of its space")
        _check_size(math.prod(self.shape))
        return self

    @cached_property
    def parts(self) -> dict[KeyPath, Description]:
        return dict(parts_of(self.space))

    @property
    def is_picture(self) -> bool:
        return self.layout != "flat"

    @property
    def is_image(self) -> bool:
        return self.is_picture and min(self.shape[:2]) >= SMALLEST_IMAGE

    @property
    def state_count(self) -> float:
        """How many observations there can be. It is infinite unless every part is discrete."""
        return math.prod(float(n) for part in self.parts.values() for n in np.ravel(part.get("n", math.inf)))

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def __str__(self) -> str:
        kind = "grids of categories" if self.categories else "pictures"
        return f"{kind} of {'x'.join(map(str, self.shape))}" if self.is_picture else f"vectors of {self.shape[0]}"

    def difference_from(self, earlier: "FrameFormat") -> str | None:
        """How the observations differ, as a clause for a message. The order of a Dict's keys is no difference."""
        for path in {**earlier.parts, **self.parts}:
            was, now = (part_text(each.parts[path]) if path in each.parts else "absent" for each in (earlier, self))
            if was != now:
                return f"its {path_text(path)} was {was}, and is now {now}"
        if (self.layout, self.bounds) != (earlier.layout, earlier.bounds):
            was, now = (f"{each.layout} in the range {each.bounds}" for each in (earlier, self))
            return f"its pictures were {was}, and are now {now}"
        return None

    def frames(self, observations: Sequence[Any]) -> np.ndarray:
        is_plain = self.space["type"] == "Box" and not self.is_picture  # such envs are quick, so convert all at once
        if is_plain and {getattr(each, "shape", None) for each in observations} == {tuple(self.space["shape"])}:
            return np.array(observations, self.dtype).reshape(len(observations), -1)
        return np.stack([self.frame(observation) for observation in observations])

    def frame(self, observation: Any) -> np.ndarray:
        """Raises ValueError if the observation does not fit the space."""
        if not self.is_picture:
            flat = [
                flatten_part(part, part_at(path, observation), path_text(path)) for path, part in self.parts.items()
            ]
            return np.concatenate(flat, dtype=self.dtype, casting="unsafe")
        ((path, part),) = self.parts.items()
        check_shape(array := np.asarray(part_at(path, observation)), tuple(part["shape"]))
        picture = to_channels_last(array, self.layout)
        if self.bounds and not (self.bounds == (0, 255) and picture.dtype == np.uint8):
            self._check_range(picture)
            picture = self.stretched(picture.astype(np.float32))
        picture = picture.astype(self.dtype, copy=False)
        return picture if picture.shape == self.shape else _shrunk(picture, self.shape)

    def stretched(self, pictures: Any) -> Any:
        """From the space's bounds to 0..255. An export runs this very code, on tensors."""
        low, high = self.bounds or (0, 255)
        stretched = (pictures - low) * (1 if self.categories else 255 / (high - low))
        return stretched.round().clip(0, 255) if self.dtype == "uint8" else stretched

    def _check_range(self, picture: np.ndarray) -> None:
        low, high = self.bounds or (0, 255)
        least, most = float(picture.min()), float(picture.max())
        slack = BOUNDS_TOLERANCE * (high - low) if np.issubdtype(picture.dtype, np.floating) else 0
        if not low - slack <= least <= most <= high + slack:
            raise ValueError(f"an observation runs from {least:g} to {most:g}, but its space says {low:g} to {high:g}")
        if most <= 1 and _would_round_to_black(self, picture):
            raise ValueError(f"the values of a picture {_WRONG_SCALE}")


def frame_format(space: Space[Any], image_layout: str = "auto", shrink: bool = True) -> FrameFormat:
    """Of a space that is read as one array."""
    description = describe_space(space)
    box = spaces.Box(0, 1, space.shape, np.uint8) if isinstance(space, spaces.MultiBinary) else space
    if not (isinstance(box, spaces.Box) and looks_like_a_picture(box)):
        return flat_format(description, needs_float64(space))
    layout = _layout(box.shape, image_layout)
    height, width, channels = to_channels_last(box.low, layout).shape
    is_image = min(height, width) >= SMALLEST_IMAGE
    if shrink and is_image and max(height, width) > LARGEST_UNSHRUNK_IMAGE:
        height, width = min(height, SHRUNK_SIDE), min(width, SHRUNK_SIDE)
    _check_size(height * width * channels)
    low, high = float(box.low.min()), float(box.high.max())
    # Bytes keep a range of up to 256 levels; a wider one, such as a depth map's, stays in floats.
    bounds = (low, high) if 0 < high - low <= 255 else None
    as_bytes = bounds is not None and (is_image or not np.issubdtype(box.dtype, np.floating))
    return FrameFormat(
        space=description,
        layout=layout,
        shape=(height, width, channels),
        dtype="uint8" if as_bytes else "float32",
        bounds=bounds,
    )


def flat_format(description: Description, float64: bool) -> FrameFormat:
    _check_size(size := sum(flat_size(part) for _, part in parts_of(description)))
    return FrameFormat(space=description, layout="flat", shape=(size,), dtype="float64" if float64 else "float32")


def check_declared_scale(frames: FrameFormat, observation: Any) -> None:
    """At an env's first observation, a wrong scale is bad input and not yet a failed run."""
    if isinstance(observation, np.ndarray) and _would_round_to_black(frames, observation):
        raise UsageError(f"The env's pictures {_WRONG_SCALE}.")


def _would_round_to_black(frames: FrameFormat, picture: np.ndarray) -> bool:
    return frames.dtype == "uint8" and frames.bounds == (0, 255) and picture.max() <= 1 and (picture % 1).any()


def _check_size(values: int) -> None:
    if values > MOST_VALUES:
        raise UsageError(
            f"An observation would be {values:,} numbers, with discrete values one-hot, and the limit is "
            f"{MOST_VALUES:,}. Give the env a smaller one, such as a MultiDiscrete of a large Discrete's factors."
        )


def part_at(path: KeyPath, observation: Any) -> Any:
    try:
        return reduce(operator.getitem, path, observation)
    except (LookupError, TypeError):
        raise ValueError(f"the space has {path_text(path)}, which an observation lacks") from None


def looks_like_a_picture(box: Space[Any]) -> bool:
    if isinstance(box, spaces.MultiBinary):
        box = spaces.Box(0, 1, box.shape, np.uint8)
    if not isinstance(box, spaces.Box):
        return False
    if len(box.shape) > 4:
        raise UsageError(f"Observations of shape {box.shape} have too many axes. Wrap the env in FlattenObservation.")
    if len(box.shape) != 2:
        return len(box.shape) > 2
    # A small table of measurements, such as stacked vectors, has no neighbourhoods to convolve.
    one_range = box.is_bounded() and box.low.min() == box.low.max() and box.high.min() == box.high.max()
    return min(box.shape) >= (3 if one_range else SMALLEST_IMAGE)


def _layout(shape: tuple[int, ...], given: str) -> Layout:
    if len(shape) == 2:
        return "hw"
    if len(shape) == 4:
        if shape[3] > 4:
            raise UsageError(f"Stacked pictures must be frames x height x width x channels, and these are {shape}.")
        return "shwc"
    if given != "auto":
        return "hwc" if given == "hwc" else "chw"
    first, middle, last = shape
    clues = [
        (first == middle, last == middle),  # pictures are usually square
        (last <= 4, first <= 4),  # with few channels
        (2 * last <= min(first, middle), 2 * first <= min(middle, last)),
    ]
    for channels_last, channels_first in clues:
        if channels_last != channels_first:
            return "hwc" if channels_last else "chw"
    raise UsageError(
        f"Cannot tell which axis of observations of shape {shape} holds the channels. "
        "Say so with --set image_layout=hwc or --set image_layout=chw."
    )


def to_channels_last(pictures: Any, layout: Layout) -> Any:
    """Of an array or a tensor, after any leading axes."""
    match layout:
        case "hw":
            return pictures[..., None]
        case "chw":
            return pictures.swapaxes(-3, -2).swapaxes(-2, -1)
        case "shwc":
            moved = pictures.swapaxes(-4, -3).swapaxes(-3, -2)
            return moved.reshape(*moved.shape[:-2], -1)
    return pictures


def _shrunk(picture: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    planes = (Image.fromarray(plane) for plane in picture.transpose(2, 0, 1))
    return np.stack([np.asarray(plane.resize((shape[1], shape[0]), Image.Resampling.BOX)) for plane in planes], axis=-1)
