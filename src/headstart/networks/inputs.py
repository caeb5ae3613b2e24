"""From unscaled frames to a column's input."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from headstart.networks.normaliser import PIXEL_RANGE as PIXEL_RANGE
from headstart.networks.normaliser import Normaliser, resized
from headstart.networks.spec import ColumnSpec

# The observation under INPUT, any factor still to be applied to it under GAIN, and each lateral's under its layer.
Inputs = dict[str, Tensor]
INPUT, GAIN = "input", "gain"


def read_input(stacks: Tensor, spec: ColumnSpec, normaliser: Normaliser, dtype: torch.dtype) -> Inputs:
    """[batch, stack, *frame], unscaled, to what the column's first layer takes."""
    values, gain = _arranged(stacks[:, -spec.stack :], spec), _gain(spec, normaliser)
    mean = normaliser.mean.expand(1, spec.stack, *stacks.shape[2:])
    if spec.scaling == "centre" and (values.dtype, dtype) == (torch.uint8, torch.bfloat16):
        # Arithmetic in bfloat16 is slow. The mean of bytes is whole, and the first layer's weights can take the gain.
        centred = values.short().sub_(_arranged(mean.byte(), spec).short())
        return {INPUT: centred.to(dtype), GAIN: normaliser.gain}
    scaled = values.to(dtype if values.dtype == torch.uint8 else mean.dtype, copy=True)
    if spec.scaling == "centre":
        scaled -= _arranged(mean, spec)
    scaled *= gain.repeat(spec.stack) if isinstance(gain, Tensor) and gain.ndim and spec.stack > 1 else gain
    return {INPUT: scaled.to(dtype)}


def scaled_input(inputs: Inputs) -> Tensor:
    return inputs[INPUT] * inputs[GAIN] if GAIN in inputs else inputs[INPUT]


def change_of_frame(before: Tensor, after: Tensor, spec: ColumnSpec, normaliser: Normaliser) -> Tensor:
    """In the units of the column's input."""
    return (after.to(normaliser.mean.dtype) - before).mul_(_gain(spec, normaliser)).float()


def _gain(spec: ColumnSpec, normaliser: Normaliser) -> Tensor | float:
    if spec.scaling == "centre":
        return normaliser.gain
    return 1 / PIXEL_RANGE if spec.scaling == "unit" and normaliser.frames.is_picture else 1.0


def _arranged(stacks: Tensor, spec: ColumnSpec) -> Tensor:
    if stacks.ndim == 3:
        return stacks.flatten(1)
    if stacks.shape[2:] != spec.frame_shape:
        stacks = resized(stacks.flatten(0, 1).float(), spec.frame_shape[:2]).reshape(-1, spec.stack, *spec.frame_shape)
    if any(spec.margin):
        stacks = F.pad(stacks, (0, 0, 0, spec.margin[1], 0, spec.margin[0]))
    return _tiled(stacks, spec.tile)


def _tiled(stacks: Tensor, tile: int) -> Tensor:
    """[batch, stack, height, width, channels] to [batch, rows, columns, (stack, tile, tile, channels)]."""
    _, stack, height, width, channels = stacks.shape
    rows = stacks.reshape(-1, stack, height // tile, tile, width // tile, tile * channels)
    if rows.dtype != torch.uint8 or tile * channels % 4:
        return _tiles_last(rows)
    # Four bytes at once, and by index: a permuted copy, with its short inner loops, takes four times as long.
    words = rows.view(torch.int32)
    places = _places_of_tiles(words.shape[1:], words.device)
    tiles = words.flatten(1).gather(1, places.flatten(1).expand(len(words), -1))
    return tiles.view(-1, *places.shape[1:]).view(torch.uint8)


def _tiles_last(rows: Tensor) -> Tensor:
    return rows.permute(0, 2, 4, 1, 3, 5).flatten(3).contiguous()


@cache
def _places_of_tiles(shape: torch.Size, device: torch.device) -> Tensor:
    return _tiles_last(torch.arange(shape.numel(), device=device).view(1, *shape))
