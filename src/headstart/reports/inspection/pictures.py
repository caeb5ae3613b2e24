"""Arrays as pictures that a page can hold inline."""

import base64
import io
import math

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from PIL import Image

from headstart.envs.observations import FrameFormat

MAPS_IN_A_ROW = 4
SMALLEST_MAP = 60  # pixels, so that the gaps between maps stay thin
GAP = 2


def frame_picture(frame: np.ndarray, frames: FrameFormat) -> str:
    if frames.shape[2] == 3 and frames.bounds and not frames.categories:
        return _inline(frame.clip(0, 255).astype(np.uint8))
    grey = frame.mean(2)
    return _inline(_coloured(grey / 255 if frames.bounds and not frames.categories else _spread(grey), "gray"))


def change_picture(change: np.ndarray, scale: float) -> str:
    """Red where a pixel brightens and blue where it darkens, in the channel that changes most."""
    largest = np.take_along_axis(change, np.abs(change).argmax(2, keepdims=True), 2)[:, :, 0]
    return _inline(_coloured(0.5 + largest / (2 * (scale or 1)), "RdBu_r"))


def maps_picture(maps: np.ndarray) -> str:
    """[rows, columns, channels] as one tile for each channel, each on its own scale."""
    zoom = -(-SMALLEST_MAP // max(maps.shape[:2]))
    tiles = [_coloured(_spread(each), "viridis").repeat(zoom, 0).repeat(zoom, 1) for each in maps.transpose(2, 0, 1)]
    tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % MAPS_IN_A_ROW)
    framed = [np.pad(tile, ((0, GAP), (0, GAP), (0, 0))) for tile in tiles]
    rows = [np.hstack(framed[first : first + MAPS_IN_A_ROW]) for first in range(0, len(framed), MAPS_IN_A_ROW)]
    return _inline(np.vstack(rows))


def units_picture(units: np.ndarray) -> str:
    """A dense layer's activations, wrapped into a wide strip of pixels."""
    rows = max(1, math.isqrt(len(units) // 8))
    band = np.pad(_spread(units), (0, -len(units) % rows), constant_values=np.nan)
    return _inline(_coloured(band.reshape(rows, -1), "viridis"))


def value_colour(value: float, least: float, most: float) -> str:
    """A value's colour, taken from the light end of the colour map so that dark text can be read on it."""
    return to_hex(colormaps["Blues"](0.05 + 0.5 * (value - least) / (most - least or 1)))


def _spread(values: np.ndarray) -> np.ndarray:
    return (values - values.min()) / (np.ptp(values) or 1)


def _coloured(values: np.ndarray, scale: str) -> np.ndarray:
    return np.asarray(colormaps[scale](values.astype(float), bytes=True))


def _inline(pixels: np.ndarray) -> str:
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "PNG")
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
