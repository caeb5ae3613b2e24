"""From stacks of unscaled frames to what a first layer takes: normalised or one-hot, and laid out for speed."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from headstart.networks.normaliser import Normaliser, resized
from headstart.networks.spec import EncoderSpec

# What a column is called with: the input under INPUT, any factor still to be applied to it under GAIN, and each
# lateral's input under its layer's name.
Inputs = dict[str, Tensor]
INPUT, GAIN = "input", "gain"
LARGEST_SHIFT = 1  # pixels each way. The usual 4 blur what games like Pong depend on: exactly where a thing is


class Reader:
    def __init__(self, spec: EncoderSpec) -> None:
        self._spec, first = spec, spec.layers[0]
        # The first convolution reads tiles of pixels as channels, which is faster: an 8x8 kernel with stride 4 on
        # 84x84x4 is exactly a 2x2 kernel with stride 1 on 21x21x64.
        fits = not first.padding and all(size % first.stride == 0 for size in (first.kernel, *spec.input_shape[:2]))
        self.tile = first.stride if fits else 1

    def __call__(
        self, stacks: Tensor, normaliser: Normaliser, dtype: torch.dtype, shift: Tensor | None = None
    ) -> Inputs:
        spec, stacks = self._spec, stacks[:, -self._spec.stack :]
        if spec.categories:
            return {INPUT: self._arranged(F.embedding(stacks.long(), normaliser.one_hots).flatten(-2)).to(dtype)}
        if shift is not None and normaliser.frames.is_image:
            # The mean goes first, so that a still background stays at 0 however the image is moved.
            centred = stacks.to(torch.int16 if stacks.dtype == torch.uint8 else stacks.dtype, copy=True)
            if spec.scaling == "centre":
                centred -= normaliser.mean.to(centred.dtype)
            moved, gain = self._arranged(shifted(centred, shift)).to(dtype), normaliser.gain_under(spec.scaling)
            return {INPUT: moved, GAIN: gain} if isinstance(gain, Tensor) else {INPUT: moved * gain}
        values, gain = self._arranged(stacks), normaliser.gain_under(spec.scaling)
        mean = normaliser.mean.expand(1, spec.stack, *stacks.shape[2:])
        if spec.scaling == "centre" and (values.dtype, dtype) == (torch.uint8, torch.bfloat16):
            # Arithmetic in bfloat16 is slow. The mean of bytes is whole, and the first weights can take the gain.
            centred = values.short().sub_(self._arranged(mean.byte()).short())
            return {INPUT: centred.to(dtype), GAIN: normaliser.gain}
        scaled = values.to(dtype if values.dtype == torch.uint8 else mean.dtype, copy=True)
        if spec.scaling == "centre":
            scaled -= self._arranged(mean)
        scaled *= gain.repeat(spec.stack) if isinstance(gain, Tensor) and gain.ndim and spec.stack > 1 else gain
        return {INPUT: scaled.to(dtype)}

    def _arranged(self, stacks: Tensor) -> Tensor:
        spec = self._spec
        if stacks.ndim == 3:
            return stacks.flatten(1)
        if stacks.shape[2:4] != spec.frame_shape[:2]:
            stacks = resized(stacks.flatten(0, 1).float(), spec.frame_shape[:2]).unflatten(0, (-1, spec.stack))
        if any(spec.margin):
            stacks = F.pad(stacks, (0, 0, 0, spec.margin[1], 0, spec.margin[0]))
        return _tiled(stacks, self.tile)


def shifted(stacks: Tensor, shift: Tensor) -> Tensor:
    """Move each stack as a whole, filling with zeros (Kostrikov et al., 2021). `shift` is [batch, 2], in [0, 1)."""
    padded = F.pad(stacks, (0, 0, *[LARGEST_SHIFT] * 4))
    sample, frame, row, column, _ = padded.contiguous().stride()
    down, across = (shift * (2 * LARGEST_SHIFT + 1)).long().unbind(1)
    starts = torch.arange(0, padded.numel(), sample, device=stacks.device) + down * row + across * column
    # A crop lies in one stretch of memory, and copying that is several times quicker than indexing its rows.
    length = sample - 2 * LARGEST_SHIFT * (row + column)
    stretches = padded.flatten().unfold(0, length, 1).index_select(0, starts)
    return stretches.as_strided(stacks.shape, (length, frame, row, column, 1)).contiguous()


def with_gain_applied(inputs: Inputs) -> Inputs:
    rest = {name: each for name, each in inputs.items() if name != GAIN}
    return rest | {INPUT: inputs[INPUT] * inputs[GAIN]} if GAIN in inputs else rest


def _tiled(stacks: Tensor, tile: int) -> Tensor:
    """[batch, stack, height, width, channels] to [batch, rows, columns, (stack, tile, tile, channels)]."""
    _, stack, height, width, channels = stacks.shape
    rows = stacks.reshape(-1, stack, height // tile, tile, width // tile, tile * channels)
    if rows.dtype not in (torch.uint8, torch.int16) or tile * channels % 4:
        return _tiles_last(rows)
    # Four pixels at once, and by index: a permuted copy, with its short inner loops, takes four times as long.
    words = rows.view(torch.int32 if rows.dtype == torch.uint8 else torch.int64)
    places = _places_of_tiles(words.shape[1:], words.device)
    tiles = words.flatten(1).gather(1, places.flatten(1).expand(len(words), -1))
    return tiles.view(-1, *places.shape[1:]).view(rows.dtype)


def _tiles_last(rows: Tensor) -> Tensor:
    return rows.permute(0, 2, 4, 1, 3, 5).flatten(3).contiguous()


@cache
def _places_of_tiles(shape: torch.Size, device: torch.device) -> Tensor:
    return _tiles_last(torch.arange(shape.numel(), device=device).view(1, *shape))
