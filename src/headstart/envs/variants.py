"""Other looks of one Atari game: the "Pong Soup" of Rusu et al. (2016), made from the 84x84 grey frames."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from PIL import Image

NOISE_SPREAD = 25  # grey levels
ZOOM = 0.75
ZOOMED_CORNER = (4, 14)  # from the left and from the top


@cache
def _noise(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).normal(0, NOISE_SPREAD, shape).round().astype(np.int16)


def _noisy(frame: np.ndarray) -> np.ndarray:
    """The same noise on every frame."""
    return np.clip(frame + _noise(frame.shape), 0, 255).astype(np.uint8)


def _on_background(grey: int, frame: np.ndarray) -> np.ndarray:
    return np.where(frame == np.bincount(frame.ravel()).argmax(), np.uint8(grey), frame)


def _zoomed(frame: np.ndarray) -> np.ndarray:
    picture = Image.fromarray(frame)
    canvas = Image.new("L", picture.size)
    canvas.paste(picture.resize([round(side * ZOOM) for side in picture.size], Image.Resampling.BOX), ZOOMED_CORNER)
    return np.array(canvas)


def _flipped(axes: tuple[int, ...], frame: np.ndarray) -> np.ndarray:
    return np.flip(frame, axes).copy()


VARIANTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "noisy": _noisy,
    "black": partial(_on_background, 0),
    "white": partial(_on_background, 255),
    "zoom": _zoomed,
    "h-flip": partial(_flipped, (1,)),
    "v-flip": partial(_flipped, (0,)),
    "vh-flip": partial(_flipped, (0, 1)),
}
