"""From an observation, as an env gives it, to a frame: a float vector, or a picture as height x width x channels."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from gymnasium import Space, spaces
from PIL import Image

from headstart.envs.spaces import describe_space, rebuild_space
from headstart.errors import UsageError
from headstart.storage import Frozen

SMALLEST_IMAGE = 36  # the Nature CNN's receptive field
LARGEST_UNSHRUNK_IMAGE = 96
SHRUNK_SIDE = 84
BOUNDS_TOLERANCE = 0.01

Layout = Literal["flat", "hw", "hwc", "chw", "shwc"]


class FrameFormat(Frozen):
    space: dict[str, Any]
    layout: Layout
    shape: tuple[int, ...]
    dtype: Literal["uint8", "float32"]
    bounds: tuple[float, float] | None = None  # the range that is stretched to 0..255

    @property
    def is_picture(self) -> bool:
        return self.layout != "flat"

    @property
    def is_image(self) -> bool:
        return self.is_picture and min(self.shape[:2]) >= SMALLEST_IMAGE

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def __str__(self) -> str:
        return f"pictures of {'x'.join(map(str, self.shape))}" if self.is_picture else f"vectors of {self.shape[0]}"

    def difference_from(self, earlier: "FrameFormat") -> str | None:
        """How the observations differ, as a clause for a message."""
        return None if self == earlier else f"its observations were {earlier}, and are now {self}"

    def frames(self, observations: Sequence[Any]) -> np.ndarray:
        is_plain = self.space["type"] == "Box" and not self.is_picture  # such envs are quick, so convert all at once
        if is_plain and {getattr(observation, "shape", None) for observation in observations} == {self._array_shape}:
            return np.array(observations, np.float32).reshape(len(observations), -1)
        return np.stack([self.frame(observation) for observation in observations])

    def frame(self, observation: Any) -> np.ndarray:
        """Raises ValueError if the observation does not fit the space."""
        if self.space["type"] != "Box":
            if not self.is_picture:
                return np.asarray(spaces.flatten(self._space, observation), np.float32)
            (observation,) = observation.values() if isinstance(observation, dict) else observation
        array = np.asarray(observation)
        if array.shape != self._array_shape:
            raise ValueError(f"an observation has shape {array.shape}, where {self._array_shape} is expected")
        if not self.is_picture:
            return array.astype(np.float32).ravel()
        picture = self._stretched(_channels_last(array, self.layout))
        return picture if picture.shape == self.shape else _shrunk(picture, self.shape)

    @cached_property
    def _space(self) -> Space[Any]:
        return rebuild_space(self.space)

    @cached_property
    def _array_shape(self) -> tuple[int, ...] | None:
        return _only_part(self._space).shape

    def _stretched(self, picture: np.ndarray) -> np.ndarray:
        if self.bounds is None or (self.bounds == (0, 255) and picture.dtype == np.uint8):
            return picture.astype(self.dtype, copy=False)
        low, high = self.bounds
        least, most, slack = float(picture.min()), float(picture.max()), BOUNDS_TOLERANCE * (high - low)
        if not low - slack <= least <= most <= high + slack:
            raise ValueError(f"an observation runs from {least:g} to {most:g}, but its space says {low:g} to {high:g}")
        stretched = (picture.astype(np.float32) - low) * (255 / (high - low))
        return stretched if self.dtype == "float32" else stretched.round().clip(0, 255).astype(np.uint8)


def frame_format(space: Space[Any], image_layout: str = "auto", shrink: bool = True) -> FrameFormat:
    description = describe_space(space)
    box = _only_part(space)
    if isinstance(box, spaces.MultiBinary):
        box = spaces.Box(0, 1, box.shape, np.uint8)
    if not (isinstance(box, spaces.Box) and _looks_like_a_picture(box)):
        return FrameFormat(space=description, layout="flat", shape=(spaces.flatdim(space),), dtype="float32")
    layout = _layout(box.shape, image_layout)
    height, width, channels = _channels_last(box.low, layout).shape
    is_image = min(height, width) >= SMALLEST_IMAGE
    if shrink and is_image and max(height, width) > LARGEST_UNSHRUNK_IMAGE:
        height, width = min(height, SHRUNK_SIDE), min(width, SHRUNK_SIDE)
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


def check_declared_scale(frames: FrameFormat, observation: Any) -> None:
    """Floats in 0..1 under a space of 0..255 would all round to black."""
    if frames.dtype == "uint8" and frames.bounds == (0, 255) and isinstance(observation, np.ndarray):
        fractional = np.issubdtype(observation.dtype, np.floating) and (observation % 1).any()
        if fractional and observation.max() <= 1:
            raise UsageError("The env's pictures lie in 0..1, but its space says 0..255. Correct the space's bounds.")


def _only_part(space: Space[Any]) -> Space[Any]:
    """A Dict or Tuple that holds one picture and nothing else is that picture."""
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space) == 1:
        (part,) = space.values() if isinstance(space, spaces.Dict) else space
        return part if isinstance(part, spaces.Box) else space
    return space


def _looks_like_a_picture(box: spaces.Box) -> bool:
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


def _channels_last(array: np.ndarray, layout: Layout) -> np.ndarray:
    match layout:
        case "hw":
            return array[:, :, None]
        case "chw":
            return array.transpose(1, 2, 0)
        case "shwc":
            return array.transpose(1, 2, 0, 3).reshape(*array.shape[1:3], -1)
    return array


def _shrunk(picture: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    planes = (Image.fromarray(plane) for plane in picture.transpose(2, 0, 1))
    return np.stack([np.asarray(plane.resize((shape[1], shape[0]), Image.Resampling.BOX)) for plane in planes], axis=-1)
