"""A column: hidden layers and a head, with laterals from frozen columns if it is progressive."""

from collections.abc import Iterable, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from headstart.envs.observations import FRAME
from headstart.errors import unknown
from headstart.networks.actions import by_position, matching_actions
from headstart.networks.encoder import JOINING_LAYER, Activations, make_encoder
from headstart.networks.inputs import Inputs
from headstart.networks.layers import Adapter, Affine
from headstart.networks.normaliser import Normaliser, resized
from headstart.networks.spec import HEAD, ColumnSpec, Shape
from headstart.settings.layers import LayerSpec

OUTPUT_WEIGHTS = (f"layers.{HEAD}.", f"adapters.{HEAD}.u.")  # each has a row for each action


class Column(nn.Module):
    value_scale: Tensor  # a Q-value, in the env's units, is an output times this
    reward_size: Tensor  # the typical reward that `value_scale` was chosen for; 0 until there is one

    def __init__(self, spec: ColumnSpec, sources: Sequence[ColumnSpec] = ()) -> None:
        super().__init__()
        self.spec = spec
        self.statistics = nn.ModuleList(Normaliser(task) for task in spec.tasks)
        self.register_buffer("value_scale", torch.ones(()))
        self.register_buffer("reward_size", torch.zeros(()))
        self.encoder = make_encoder(spec)
        head = LayerSpec(name=HEAD, kind="dense", width=len(spec.actions) + spec.dueling)
        self.layers = nn.ModuleDict(self.encoder.layers | {HEAD: Affine(head, (spec.layers[-1].width,))})
        self.branches, self.adapters = nn.ModuleDict(self.encoder.branches), nn.ModuleDict()
        # For each layer with a lateral: which source feeds it, from which of its layers.
        self.feeds: dict[str, list[tuple[int, str]]] = {}
        if spec.laterals == "adapter":
            for (previous, shape), layer in zip(spec.output_shapes().items(), (*spec.layers[1:], head), strict=True):
                self._add_adapter(layer, previous, shape, sources)
        if spec.laterals == "frozen":
            self._add_frozen_laterals(sources)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.activations(inputs).before[HEAD]

    def activations(self, inputs: Inputs) -> Activations:
        def add_lateral(name: str, hidden: Tensor) -> Tensor:
            if name not in self.feeds:
                return hidden
            return hidden + (self.adapters[name](inputs[name]) if name in self.adapters else inputs[name])

        activations = self.encoder(inputs, add_lateral)
        activations.before[HEAD] = self._head(activations.features, inputs)
        return activations

    def lateral_inputs(self, sources: Sequence[Activations]) -> Inputs:
        """From the sources' activations. No weight of this column takes part, so its target net can share them."""
        if self.spec.laterals == "adapter":
            parts = {
                name: [resized(sources[i].after[layer], cast(Adapter, self.adapters[name]).sides) for i, layer in feeds]
                for name, feeds in self.feeds.items()
            }
            return {name: torch.cat(each, dim=-1) if len(each) > 1 else each[0] for name, each in parts.items()}
        parts = {name: [sources[i].before[layer] for i, layer in feeds] for name, feeds in self.feeds.items()}
        sums = {name: torch.stack(each).sum(0) for name, each in parts.items() if name != HEAD}
        return sums | {HEAD: torch.cat(parts[HEAD], dim=-1) @ self.get_buffer("same_action")} if parts else {}

    def select(self, names: Iterable[str]) -> list[str]:
        """Layers by name. `conv` and `dense` mean all of that kind, and `all` every layer."""
        groups = {name: [name] for name in self.spec.layer_names} | {"all": list(self.spec.layer_names)}
        for layer in self.spec.layers:
            groups.setdefault(layer.kind, []).append(layer.name)
        for name in (names := list(names)):
            if name not in groups:
                raise unknown("layer", name, groups)
        return [layer for layer in self.spec.layer_names if any(layer in groups[name] for name in names)]

    def parameters_of(self, layers: Iterable[str]) -> dict[str, nn.Parameter]:
        """The weights of some layers, and of the branches and adapters that feed them."""
        wanted = set(layers)
        return {name: parameter for name, parameter in self.named_parameters() if name.split(".")[1] in wanted}

    def buffers_of(self, layers: Iterable[str]) -> dict[str, Tensor]:
        """Only a user's module has any."""
        return {f"{layer}.{name}": each for layer in layers for name, each in self.layers[layer].named_buffers()}

    @torch.no_grad()
    def rescale(self, value_scale: float) -> None:
        """Take another scale and keep the Q-values, as Pop-Art does (van Hasselt et al., 2016)."""
        for name, parameter in self.parameters_of([HEAD]).items():
            if name.startswith(OUTPUT_WEIGHTS):
                parameter.mul_(self.value_scale / value_scale)
        self.value_scale.fill_(value_scale)

    def input_layer(self, array: str = FRAME) -> Affine:
        """The layer that reads a vector."""
        owner = "layers" if array == FRAME else f"branches.{JOINING_LAYER}.{array}"
        return cast(Affine, self.get_submodule(f"{owner}.{JOINING_LAYER}"))

    def forget_tasks(self) -> None:
        """For a column that was trained on nothing."""
        self.spec = self.spec.model_copy(update={"tasks": ()})
        self.statistics = nn.ModuleList()

    def _head(self, features: Tensor, inputs: Inputs) -> Tensor:
        """Always in float32: actions can differ in value by less than bfloat16 tells apart."""
        outputs = self.layers[HEAD](features.float())
        if HEAD in self.adapters:
            outputs = outputs + self.adapters[HEAD](inputs[HEAD].float())
        if self.spec.dueling:
            advantages, value = outputs[:, :-1], outputs[:, -1:]
            outputs = value + advantages - advantages.mean(1, keepdim=True)
        return outputs + inputs[HEAD] if self.spec.laterals == "frozen" else outputs

    def _add_adapter(self, layer: LayerSpec, previous: str, shape: Shape, sources: Sequence[ColumnSpec]) -> None:
        """A layer reads each source's previous layer, if it has one of that name. The head reads the last."""
        feeds, widths = [], []
        for index, source in enumerate(sources):
            name = source.layers[-1].name if layer.name == HEAD else previous
            if source_shape := source.output_shapes().get(name):
                feeds.append((index, name))
                widths.append(source_shape[-1])
        if feeds:
            self.feeds[layer.name] = feeds
            self.adapters[layer.name] = Adapter(layer, shape[:-1], widths)

    def _add_frozen_laterals(self, sources: Sequence[ColumnSpec]) -> None:
        for name in self.spec.layer_names[1:]:
            if not name.startswith("conv"):
                self.feeds[name] = [(index, name) for index in range(len(sources))]
        same_action = torch.zeros(sum(len(source.actions) for source in sources), len(self.spec.actions))
        first_row = 0
        for source in sources:
            # These laterals cannot be unlearned, so they take no guess at which actions are the same.
            is_a_guess = by_position(source.actions, self.spec.actions) and len(source.actions) != len(
                self.spec.actions
            )
            for ours, theirs in () if is_a_guess else matching_actions(source.actions, self.spec.actions):
                same_action[first_row + theirs, ours] = 1
            first_row += len(source.actions)
        self.register_buffer("same_action", same_action, persistent=False)
