"""Encoders: from an observation to the activations of named layers, which the head and any laterals read."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from headstart.envs.observations import FRAME
from headstart.networks.layers import Affine
from headstart.networks.normaliser import Normaliser, resized
from headstart.networks.spec import ColumnSpec

# An observation on a device: for each of its arrays, unscaled frames as [batch, stack, *frame].
Tensors = dict[str, Tensor]
# What a column is called with: the input under INPUT, any factor still to be applied to it under GAIN, and each
# lateral's input under its layer's name.
Inputs = dict[str, Tensor]
INPUT, GAIN = "input", "gain"


class Activations(NamedTuple):
    """What each layer computed, by name."""

    before: dict[str, Tensor]  # pre-activations; the head's are the column's outputs
    after: dict[str, Tensor]

    @property
    def features(self) -> Tensor:
        return next(reversed(self.after.values()))


class Encoder(Protocol):
    layers: dict[str, nn.Module]  # the column owns them, so that they are saved, copied and frozen by name

    def read(self, observation: Tensors, normaliser: Normaliser, dtype: torch.dtype) -> Inputs:
        """All the work that no weight takes part in. The online and target nets share it."""

    def __call__(self, inputs: Inputs, add_lateral: Callable[[str, Tensor], Tensor]) -> Activations: ...


class LayerStack:
    """Convolutions, if any, and then dense layers."""

    def __init__(self, spec: ColumnSpec) -> None:
        self._spec, (first, *rest) = spec, spec.layers
        # The first convolution reads tiles of pixels as channels, which is faster: an 8x8 kernel with stride 4 on
        # 84x84x4 is exactly a 2x2 kernel with stride 1 on 21x21x64.
        fits = not first.padding and all(size % first.stride == 0 for size in (first.kernel, *spec.input_shape[:2]))
        self.tile = first.stride if fits else 1
        self.layers: dict[str, nn.Module] = {first.name: Affine(first, spec.input_shape, self.tile, spec.stack)}
        for layer, shape in zip(rest, spec.output_shapes().values(), strict=False):
            self.layers[layer.name] = Affine(layer, shape)

    def read(self, observation: Tensors, normaliser: Normaliser, dtype: torch.dtype) -> Inputs:
        spec, stacks = self._spec, observation[FRAME]
        values, gain = self._arranged(stacks[:, -spec.stack :]), normaliser.gain_under(spec.scaling)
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

    def __call__(self, inputs: Inputs, add_lateral: Callable[[str, Tensor], Tensor]) -> Activations:
        spec, (before, after), hidden = self._spec, (activations := Activations({}, {})), inputs[INPUT]
        for layer in spec.layers:
            hidden = self.layers[layer.name](hidden, None if before else inputs.get(GAIN))
            hidden = before[layer.name] = add_lateral(layer.name, hidden)
            if spec.layer_norm and layer.kind == "dense":
                hidden = F.layer_norm(hidden, hidden.shape[1:])
            hidden = after[layer.name] = getattr(F, spec.activation)(hidden)
        return activations

    def _arranged(self, stacks: Tensor) -> Tensor:
        spec = self._spec
        if stacks.ndim == 3:
            return stacks.flatten(1)
        if stacks.shape[2:] != spec.frame_shape:
            stacks = resized(stacks.flatten(0, 1).float(), spec.frame_shape[:2]).unflatten(0, (-1, spec.stack))
        if any(spec.margin):
            stacks = F.pad(stacks, (0, 0, 0, spec.margin[1], 0, spec.margin[0]))
        return _tiled(stacks, self.tile)


def with_gain_applied(inputs: Inputs) -> Inputs:
    rest = {name: each for name, each in inputs.items() if name != GAIN}
    return rest | {INPUT: inputs[INPUT] * inputs[GAIN]} if GAIN in inputs else rest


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
