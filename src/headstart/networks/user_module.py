"""The user's own torch module as an encoder. Its class is stored by name, and its weights as plain arrays."""

from collections.abc import Mapping

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from headstart.envs import references
from headstart.envs.observations import FRAME
from headstart.errors import HeadstartError, UsageError

Shapes = Mapping[str, tuple[int, ...]]  # of each array of the input, channels last


class UserModule(nn.Module):
    """It stays in eval mode, so that dropout and batch statistics cannot make an agent two functions."""

    def __init__(self, reference: str, shapes: Shapes) -> None:
        super().__init__()
        self._reference, self._shapes = reference, dict(shapes)
        self.module = self._built(seed=0).to(torch.get_default_device())

    def initialise(self, generator: torch.Generator) -> None:
        self.module.load_state_dict(
            self._built(int(torch.randint(2**31, (), generator=generator, device="cpu"))).state_dict()
        )

    def forward(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return _call(self.module, inputs)

    def _built(self, seed: int) -> nn.Module:
        boxes = {name: spaces.Box(-np.inf, np.inf, (shape[-1], *shape[:-1])) for name, shape in self._shapes.items()}
        build = references.bound(self._reference, nn.Module)
        with torch.device("cpu"), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            module = build(spaces.Dict(list(boxes.items())) if len(boxes) > 1 else boxes[FRAME]).eval()
            with torch.no_grad():  # which also gives lazy layers their weights
                self.output = _call(
                    module, {name: torch.zeros(2, *shape) for name, shape in self._shapes.items()}
                ).shape
        return module


def feature_count(reference: str, shapes: Shapes) -> int:
    """Build the module and try it, refusing one that does not fit."""
    takes = ", ".join(str([shape[-1], *shape[:-1]]) for shape in shapes.values())
    contract = f"It is built as Class(observation_space), and must map a batch of {takes} to [batch, features]."
    try:
        output = UserModule(reference, shapes).output
    except HeadstartError:
        raise
    except Exception as error:
        raise UsageError(f"The encoder {reference} failed with {type(error).__name__}: {error}. {contract}") from error
    if len(output) != 2 or output[0] != 2:
        raise UsageError(f"The encoder {reference} gives {list(output)} for a batch of 2. {contract}")
    return output[1]


def _call(module: nn.Module, inputs: Mapping[str, Tensor]) -> Tensor:
    channels_first = {name: each.float().movedim(-1, 1).contiguous() for name, each in inputs.items()}
    return module(channels_first if len(inputs) > 1 else channels_first[FRAME])
