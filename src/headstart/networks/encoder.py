"""Encoders: from an observation to the activations of named layers, which the head and any laterals read."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from headstart.envs.observations import FRAME, SHIFT
from headstart.networks.inputs import GAIN, INPUT, Inputs, Reader, with_gain_applied
from headstart.networks.layers import Affine
from headstart.networks.normaliser import Normaliser
from headstart.networks.spec import ColumnSpec, EncoderSpec
from headstart.networks.user_module import UserModule

# An observation on a device: for each of its arrays, unscaled frames as [batch, stack, *frame].
Tensors = dict[str, Tensor]
JOINING_LAYER = "dense1"


class Activations(NamedTuple):
    """What each layer computed, by name."""

    before: dict[str, Tensor]  # pre-activations; the head's are the column's outputs
    after: dict[str, Tensor]

    @property
    def features(self) -> Tensor:
        return next(reversed(self.after.values()))


class Encoder(Protocol):
    layers: dict[str, nn.Module]  # the column owns them, so that they are saved, copied and frozen by name
    branches: dict[str, nn.Module]  # likewise, under the name of the layer that they are added to

    def read(self, observation: Tensors, normaliser: Normaliser, dtype: torch.dtype) -> Inputs:
        """All the work that no weight takes part in. The online and target nets share it."""

    def __call__(self, inputs: Inputs, add_lateral: Callable[[str, Tensor], Tensor]) -> Activations: ...


def make_encoder(spec: ColumnSpec) -> Encoder:
    return UserEncoder(spec) if spec.user_module else LayerStack(spec, spec.branches)


class LayerStack:
    """Convolutions, if any, and then dense layers. Each further array of an observation has a stack of its own."""

    def __init__(self, spec: EncoderSpec, branches: Mapping[str, EncoderSpec] | None = None) -> None:
        self._spec, (first, *rest), self._reader = spec, spec.layers, Reader(spec)
        self.layers: dict[str, nn.Module] = {first.name: Affine(first, spec.input_shape, self._reader.tile, spec.stack)}
        for layer, shape in zip(rest, spec.output_shapes().values(), strict=False):
            self.layers[layer.name] = Affine(layer, shape)
        self._stacks = {name: LayerStack(each) for name, each in (branches or {}).items()}
        joined = nn.ModuleDict({name: nn.ModuleDict(stack.layers) for name, stack in self._stacks.items()})
        self.branches: dict[str, nn.Module] = {JOINING_LAYER: joined} if joined else {}

    def read(self, observation: Tensors, normaliser: Normaliser, dtype: torch.dtype) -> Inputs:
        inputs = self._reader(observation[FRAME], normaliser, dtype, observation.get(SHIFT))
        for name, stack in self._stacks.items():
            inputs[name] = with_gain_applied(
                stack._reader(observation[name], normaliser.of(name), dtype, observation.get(SHIFT))
            )[INPUT]
        return inputs

    def __call__(self, inputs: Inputs, add_lateral: Callable[[str, Tensor], Tensor]) -> Activations:
        spec, (before, after), hidden = self._spec, (activations := Activations({}, {})), inputs[INPUT]
        for layer in spec.layers:
            hidden = self.layers[layer.name](hidden, None if before else inputs.get(GAIN))
            for name, stack in self._stacks.items() if layer.name == JOINING_LAYER else ():
                hidden = hidden + stack({INPUT: inputs[name]}, lambda _, plain: plain).before[JOINING_LAYER]
            hidden = before[layer.name] = add_lateral(layer.name, hidden)
            if spec.layer_norm and layer.kind == "dense":
                hidden = F.layer_norm(hidden, hidden.shape[1:])
            hidden = after[layer.name] = getattr(F, spec.activation)(hidden)
        return activations


class UserEncoder:
    """The user's module, as one layer."""

    def __init__(self, spec: ColumnSpec) -> None:
        assert spec.user_module
        self._name = spec.layers[0].name
        self._readers = {name: Reader(each) for name, each in {FRAME: spec, **spec.branches}.items()}
        self.layers: dict[str, nn.Module] = {self._name: UserModule(spec.user_module, spec.input_shapes)}
        self.branches: dict[str, nn.Module] = {}

    def read(self, observation: Tensors, normaliser: Normaliser, dtype: torch.dtype) -> Inputs:
        return {
            name: with_gain_applied(
                read(observation[name], normaliser.of(name), torch.float32, observation.get(SHIFT))
            )[INPUT]
            for name, read in self._readers.items()
        }

    def __call__(self, inputs: Inputs, add_lateral: Callable[[str, Tensor], Tensor]) -> Activations:
        features = self.layers[self._name]({name: inputs[name] for name in self._readers})
        return Activations({self._name: features}, {self._name: features})
