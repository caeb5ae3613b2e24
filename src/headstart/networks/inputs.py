"""From unscaled frames to a column's input."""

from functools import cache
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from headstart.envs.observations import FrameFormat
from headstart.networks.spec import ColumnSpec

# The observation under INPUT, any factor still to be applied to it under GAIN, and each lateral's under its layer.
Inputs = dict[str, Tensor]
INPUT, GAIN = "input", "gain"

PIXEL_RANGE = 255
LEAST_PIXEL_SPREAD = 8
LEAST_SHARE_OF_RANGE = 0.25
MOST_SHARE_OF_DETAILS = 0.1


class Statistics(nn.Module):
    """The mean frame of random play on one task, and the factor that brings what remains to about unit size."""

    mean: Tensor
    gain: Tensor

    def __init__(self, frames: FrameFormat) -> None:
        super().__init__()
        self.frames = frames
        self.register_buffer("mean", torch.zeros(frames.shape))
        self.register_buffer("gain", torch.ones(() if frames.is_picture else frames.shape))

    def measure(self, samples: Tensor) -> Self:
        """`samples` is [count, *frame]."""
        parts = samples.split(256)  # never all in float64 at once
        mean = torch.stack([part.double().sum(0) for part in parts]).sum(0) / len(samples)
        variance = torch.stack([(part - mean).square().sum(0) for part in parts]).sum(0) / len(samples)
        extent = samples.amax(0).double() - samples.amin(0)
        if self.frames.is_picture:
            pixel_range = PIXEL_RANGE if self.frames.bounds else float(extent.max())
            spread = variance.mean().sqrt().clamp(min=LEAST_PIXEL_SPREAD * pixel_range / PIXEL_RANGE)
        else:
            # Without the floor, a feature that is rarely on would be huge when it is.
            spread = variance.sqrt().clamp(min=LEAST_SHARE_OF_RANGE * extent)
        # Both are rounded to values that bfloat16 holds, so that either precision sees the same input.
        self.mean.copy_(mean.round() if samples.dtype == torch.uint8 else mean)
        self.gain.copy_(torch.where(spread > 1e-12, 1 / spread, 1).bfloat16())
        return self

    def looks_like(self, other: "Statistics") -> bool:
        """Whether two tasks show the same scene, but for a few details."""
        if not (self.frames.is_picture and self.frames == other.frames):
            return False
        return bool(((self.mean - other.mean).abs() * self.gain > 1).float().mean() < MOST_SHARE_OF_DETAILS)


def read_input(stacks: Tensor, spec: ColumnSpec, statistics: Statistics, dtype: torch.dtype) -> Inputs:
    """[batch, stack, *frame], unscaled, to what the column's first layer takes."""
    values, gain = _arranged(stacks[:, -spec.stack :], spec), _gain(spec, statistics)
    mean = statistics.mean.expand(1, spec.stack, *stacks.shape[2:])
    if spec.scaling == "centre" and (values.dtype, dtype) == (torch.uint8, torch.bfloat16):
        # Arithmetic in bfloat16 is slow. The mean of bytes is whole, and the first layer's weights can take the gain.
        centred = values.short().sub_(_arranged(mean.byte(), spec).short())
        return {INPUT: centred.to(dtype), GAIN: statistics.gain}
    scaled = values.to(dtype if values.dtype == torch.uint8 else torch.float32, copy=True)
    if spec.scaling == "centre":
        scaled -= _arranged(mean, spec)
    scaled *= gain.repeat(spec.stack) if isinstance(gain, Tensor) and gain.ndim and spec.stack > 1 else gain
    return {INPUT: scaled.to(dtype)}


def scaled_input(inputs: Inputs) -> Tensor:
    return inputs[INPUT] * inputs[GAIN] if GAIN in inputs else inputs[INPUT]


def change_of_frame(before: Tensor, after: Tensor, spec: ColumnSpec, statistics: Statistics) -> Tensor:
    """In the units of the column's input."""
    return (after.float() - before).mul_(_gain(spec, statistics))


def _gain(spec: ColumnSpec, statistics: Statistics) -> Tensor | float:
    if spec.scaling == "centre":
        return statistics.gain
    return 1 / PIXEL_RANGE if spec.scaling == "unit" and statistics.frames.is_picture else 1.0


def _arranged(stacks: Tensor, spec: ColumnSpec) -> Tensor:
    if stacks.ndim == 3:
        return stacks.flatten(1)
    if stacks.shape[2:] != spec.frame_shape:
        stacks = resized(stacks.flatten(0, 1).float(), spec.frame_shape[:2]).reshape(-1, spec.stack, *spec.frame_shape)
    if any(spec.margin):
        stacks = F.pad(stacks, (0, 0, 0, spec.margin[1], 0, spec.margin[0]))
    return _tiled(stacks, spec.tile)


def resized(pictures: Tensor, sides: tuple[int, ...]) -> Tensor:
    """[batch, height, width, channels], for columns that were trained on pictures of another size."""
    if pictures.shape[1:-1] == sides:
        return pictures
    return F.interpolate(pictures.permute(0, 3, 1, 2), sides, mode="bilinear").permute(0, 2, 3, 1)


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
