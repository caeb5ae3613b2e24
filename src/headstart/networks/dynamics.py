"""The head that practice trains: from features and an action to the change of the newest frame."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from headstart.networks.layers import dense
from headstart.networks.spec import ColumnSpec

HIDDEN = 256
# For images: (channels in, side of the block that each position becomes) of two transposed convolutions.
UPSAMPLING = ((32, 3), (16, 4))


class DynamicsHead(nn.Module):
    """Each action gates the features (Oh et al., 2015), and one decoder serves them all.

    That gives one output for each action, of which only the action taken is ever computed. A dense head with the
    same outputs would have 65M weights on Atari; this one has 0.8M.
    """

    def __init__(self, spec: ColumnSpec) -> None:
        super().__init__()
        features, actions, frames = spec.layers[-1].width, len(spec.tasks[0].actions), spec.tasks[0].frames
        self._actions, self._frames = actions, frames
        self.gate = dense(actions, features)
        if frames.is_image:
            zoom = math.prod(side for _, side in UPSAMPLING)
            self._grid = (-(-frames.shape[0] // zoom), -(-frames.shape[1] // zoom))
            self.expand = dense(features, math.prod(self._grid) * UPSAMPLING[0][0])
            channels_out = (UPSAMPLING[1][0], frames.shape[2])
            self.decoder = nn.ModuleList(
                dense(channels, side * side * out)
                for (channels, side), out in zip(UPSAMPLING, channels_out, strict=True)
            )
        else:
            self.expand = dense(features, HIDDEN)
            self.decoder = nn.ModuleList([dense(HIDDEN, math.prod(frames.shape))])

    def forward(self, features: Tensor, actions: Tensor) -> Tensor:
        chosen = (actions[:, None] == torch.arange(self._actions, device=actions.device)).to(features.dtype)
        hidden = self.expand(features * (1 + self.gate(chosen)))
        if not self._frames.is_image:
            return self.decoder[0](F.relu(hidden)).view(-1, *self._frames.shape).float()
        (rows, columns), ((_, coarse), (_, fine)) = self._grid, UPSAMPLING
        # Blocks do not overlap, so each transposed convolution is one matrix product.
        for layer, (channels, _) in zip(self.decoder, UPSAMPLING, strict=True):
            hidden = layer(F.relu(hidden).view(-1, channels))
        blocks = hidden.view(len(features), rows, columns, coarse, coarse, fine, -1).permute(0, 1, 3, 5, 2, 4, 6)
        picture = blocks.reshape(len(features), rows * coarse * fine, columns * coarse * fine, -1)
        return picture[:, : self._frames.shape[0], : self._frames.shape[1]].float()
