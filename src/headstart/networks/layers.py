"""Layers on channels-last tensors. Weights stay float32, and each layer computes in the type of its input."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from headstart.networks.spec import Shape
from headstart.networks.user_module import UserModule
from headstart.settings.layers import LayerSpec


class Affine(nn.Module):
    """A dense layer, weights [out, in], or a convolution, weights [out, height, width, in]."""

    def __init__(self, spec: LayerSpec, input_shape: Shape, tile: int = 1, frames: int = 1) -> None:
        super().__init__()
        self.spec = spec
        self._tile, self._frames = tile, frames
        fan_in = (spec.kernel, spec.kernel, input_shape[-1]) if spec.kind == "conv" else (math.prod(input_shape),)
        self.weight = nn.Parameter(torch.zeros(spec.width, *fan_in))
        self.bias = nn.Parameter(torch.zeros(spec.width))

    def initialise(self, generator: torch.Generator) -> None:
        bound = self.weight[0].numel() ** -0.5
        for parameter in (self.weight, self.bias):
            nn.init.uniform_(parameter, -bound, bound, generator)

    def forward(self, inputs: Tensor, input_gain: Tensor | None = None) -> Tensor:
        weight = (self.weight if input_gain is None else self.weight * input_gain).to(inputs.dtype)
        bias = self.bias.to(inputs.dtype)
        if self.spec.kind == "dense":
            return F.linear(inputs.flatten(1), weight, bias)
        stride, padding = self.spec.stride // self._tile, self.spec.padding
        weight = self._tiled(weight)
        # Gradients are quicker with no stride along a row, and neighbouring pixels become channels without a copy.
        merged = 1 if padding else math.gcd(stride, weight.shape[2], inputs.shape[2])
        inputs, weight = (each.unflatten(2, (-1, merged)).flatten(3).permute(0, 3, 1, 2) for each in (inputs, weight))
        return F.conv2d(inputs, weight, bias, (stride, stride // merged), padding).permute(0, 2, 3, 1)

    def _tiled(self, weight: Tensor) -> Tensor:
        """The kernel for an input whose tiles have become channels."""
        if self._tile == 1:
            return weight
        side, tile = self.spec.kernel // self._tile, self._tile
        return (
            weight.view(len(weight), side, tile, side, tile, self._frames, -1).permute(0, 1, 3, 5, 2, 4, 6).flatten(3)
        )


class Adapter(nn.Module):
    """The lateral of Rusu et al. (2016): U relu(V (alpha h)), with h the sources' layers side by side."""

    def __init__(self, receiver: LayerSpec, sides: Shape, widths: Sequence[int]) -> None:
        super().__init__()
        self.sides = sides  # of the feature maps that it takes; none after a dense layer
        self._widths = widths
        reduced = max(1, self._widths[0] // 2)
        self.alpha = nn.Parameter(torch.ones(len(widths)))
        self.v = Affine(LayerSpec(name="v", kind="dense", width=reduced), (sum(self._widths),))
        self.u = Affine(receiver, (*sides, reduced))

    def forward(self, sources: Tensor) -> Tensor:
        alpha = torch.cat([alpha.expand(width) for alpha, width in zip(self.alpha, self._widths, strict=True)])
        # On channels-last pictures this is a 1x1 convolution. Scaling V is cheaper than scaling h.
        reduced = F.linear(sources, (self.v.weight * alpha).to(sources.dtype), self.v.bias.to(sources.dtype))
        return self.u(F.relu(reduced))


def initialise(module: nn.Module, seed: int) -> None:
    """Draw fresh weights, leaving torch's global generator alone."""
    generator = torch.Generator().manual_seed(seed)
    for part in module.modules():
        if isinstance(part, Affine | UserModule) and not any(each.is_meta for each in part.parameters()):
            part.initialise(generator)


def dense(inputs: int, outputs: int) -> Affine:
    return Affine(LayerSpec(name="dense", kind="dense", width=outputs), (inputs,))
