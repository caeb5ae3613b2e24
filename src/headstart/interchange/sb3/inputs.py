"""How a Stable-Baselines3 model's input differs from a Headstart network's: in its order and its scale."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from headstart.envs.observations import FrameFormat, frame_format
from headstart.envs.task import Task
from headstart.errors import UsageError
from headstart.interchange.sb3.archive import Model
from headstart.interchange.sb3.rescaling import WRAPPER_ADVICE, check_not_rescaled
from headstart.networks.normaliser import PIXEL_RANGE
from headstart.settings.schema import Scaling

DEEPEST_STACK = 64


class Reading(NamedTuple):
    """The model's input is `offset + factor * ours.flatten()[places]`, where `ours` is our network's input."""

    frames: FrameFormat
    stack: int
    scaling: Scaling
    places: np.ndarray
    factor: float
    offset: float


def find_reading(model: Model, task: Task, space: Space[Any]) -> Reading:
    """`space` is that of one frame, as the env gives it."""
    shape = _input_shape(model, task, space)
    frames = _lossless_frames(task, space)
    has_pixels = _has_pixels(space)
    stack = math.prod(shape) // math.prod(frames.shape)
    orders = _orders(_numbered_frames(frames, space, stack), has_pixels) if 0 < stack <= DEEPEST_STACK else ()
    places = next((order for order in orders if order.shape == shape), None)
    if places is None:
        raise model.refusal(
            f"it reads observations of shape {shape}, which no stack of those of {task.name} ({frames}) gives. "
            + WRAPPER_ADVICE
        )
    check_not_rescaled(model, task, space, places)
    divisor = PIXEL_RANGE if has_pixels and len(shape) == 3 and model.options.get("normalize_images", True) else 1
    low, high = frames.bounds or (0, 1)
    return Reading(frames, stack, "unit" if frames.bounds else "none", places, (high - low) / divisor, low / divisor)


def _input_shape(model: Model, task: Task, space: Space[Any]) -> tuple[int, ...]:
    """Discrete observations are one-hot here as there, except that Stable-Baselines3 ignores their `start`."""
    kind = str(model.space.get(":type:")).rpartition(".")[2].rstrip("'>")
    if kind in ("Box", "MultiBinary"):
        try:
            return tuple(map(int, model.space.get("_shape") or model.space["shape"]))
        except (KeyError, TypeError, ValueError):
            raise model.refusal("it does not give the shape of its observations. Load it and save it again.") from None
    if kind not in ("Discrete", "MultiDiscrete"):
        raise model.refusal(f"it reads a {kind} space, as MultiInputPolicy does. Only MlpPolicy and CnnPolicy fit.")
    counts = [int(count) for count in re.findall(r"\d+", json.dumps(model.space.get("nvec", model.space.get("n"))))]
    ours = task.frames.space
    if ours["type"] != kind or np.ravel(ours["n"]).tolist() != counts or np.any(ours["start"]):
        raise model.refusal(f"it reads {kind}({counts}) counted from 0, and {task.name} gives {space}. Check --env.")
    return (sum(counts),)


def _lossless_frames(task: Task, space: Space[Any]) -> FrameFormat:
    """Headstart shrinks large pictures and rounds others to bytes. The model must see them as they were."""
    if not task.frames.is_picture:
        return task.frames
    if task.frames.space["type"] != "Box":
        raise UsageError(f"The env's pictures are inside {space}. Give an env whose observation is the picture itself.")
    frames = frame_format(space, task.frames.layout, shrink=False)
    low, high = frames.bounds or (0, 1)
    fits_bytes = not np.issubdtype(space.dtype, np.floating) and PIXEL_RANGE % (high - low) == 0
    return frames if fits_bytes else frames.model_copy(update={"dtype": "float32"})


def _has_pixels(space: Space[Any]) -> bool:
    """Stable-Baselines3 takes these for an image, once they have three axes."""
    is_bytes = isinstance(space, spaces.Box) and space.dtype == np.uint8
    return is_bytes and isinstance(space, spaces.Box) and not space.low.any() and space.high.min() == PIXEL_RANGE


def _numbered_frames(frames: FrameFormat, space: Space[Any], stack: int) -> list[np.ndarray]:
    """Observations, oldest first, in which each value is its own index in our network's flattened input."""
    places = np.arange(stack * math.prod(frames.shape))
    shape = frames.space["shape"] if frames.space["type"] == "Box" else frames.shape
    if not frames.is_picture:
        return list(places.reshape(stack, *shape))
    pictures = places.reshape(*frames.shape[:2], stack, -1).transpose(2, 0, 1, 3)
    if frames.layout == "chw":
        pictures = pictures.transpose(0, 3, 1, 2)
    elif frames.layout == "shwc":
        pictures = pictures.reshape(*pictures.shape[:3], shape[0], -1).transpose(0, 3, 1, 2, 4)
    return list(pictures.reshape(stack, *shape))


def _orders(frames: list[np.ndarray], has_pixels: bool) -> Iterator[np.ndarray]:
    """Each arrangement that the usual stacking, transposing and flattening wrappers could make of the frames."""
    joined = (np.concatenate(frames, -1), np.concatenate(frames, 0))  # VecFrameStack
    for stacked in (*joined, np.stack(frames, 0), np.stack(frames, -1)):  # FrameStackObservation; Atari's WarpFrame
        if has_pixels and stacked.ndim == 3 and np.argmin(stacked.shape) != 0:
            yield stacked.transpose(2, 0, 1)  # VecTransposeImage, which Stable-Baselines3 adds by itself
        yield stacked
    yield np.ravel(frames)  # FlattenObservation
