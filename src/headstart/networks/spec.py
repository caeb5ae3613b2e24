"""What a column is, apart from its weights. An agent file stores this as JSON."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field

from headstart.envs.modules import Stored
from headstart.envs.observations import FRAME, FrameFormat
from headstart.envs.task import Task
from headstart.errors import UsageError
from headstart.machine import check_memory
from headstart.networks.limits import BYTES_PER_ACTIVATION, MOST_ACTIVATIONS
from headstart.networks.user_module import feature_count
from headstart.settings.layers import MOST_LAYERS, LayerSpec, is_user_encoder, parse_encoder
from headstart.settings.schema import Scaling, Settings
from headstart.storage import Frozen

Shape = tuple[int, ...]
Activation = Literal["relu", "tanh", "elu", "leaky_relu", "gelu", "silu", "sigmoid"]

HEAD = "head"
MOST_COLUMNS = 32


class EncoderSpec(Frozen):
    frame_shape: Shape
    categories: int = 0
    stack: Annotated[int, Field(ge=1, le=64)]
    scaling: Scaling
    margin: tuple[int, int] = (0, 0)  # rows and columns added so that the strides reach every pixel
    layers: Annotated[tuple[LayerSpec, ...], Field(min_length=1, max_length=MOST_LAYERS)]
    activation: Activation = "relu"
    layer_norm: bool = False

    @property
    def input_shape(self) -> Shape:
        if len(self.frame_shape) == 1:
            return (self.stack * self.frame_shape[0],)
        height, width, channels = self.frame_shape
        return height + self.margin[0], width + self.margin[1], self.stack * channels * (self.categories or 1)

    @property
    def activation_count(self) -> int:
        """How many numbers one input becomes on its way through."""
        return sum(map(math.prod, (self.input_shape, *self.output_shapes().values())))

    def output_shapes(self) -> dict[str, Shape]:
        """Of each hidden layer, channels last."""
        shape, shapes = self.input_shape, {}
        for layer in self.layers:
            sides = shape[:2] if layer.kind == "conv" else ()
            sides = tuple((side + 2 * layer.padding - layer.kernel) // layer.stride + 1 for side in sides)
            shape = shapes[layer.name] = (*sides, layer.width)
        return shapes


class ColumnSpec(EncoderSpec):
    tasks: tuple[Task, ...]  # one, except in a student
    # For each further array of an observation: layers whose last is added to the first dense layer of the column.
    branches: dict[str, EncoderSpec] = Field(default_factory=dict)
    actions: tuple[str, ...]
    outputs: Literal["values", "logits"] = "values"
    dueling: bool = False
    laterals: Literal["adapter", "frozen"] | None = None
    reads: tuple[int, ...] = ()  # which of the network's earlier columns feed the laterals

    @property
    def layer_names(self) -> tuple[str, ...]:
        return (*(layer.name for layer in self.layers), HEAD)

    @property
    def user_module(self) -> str | None:
        """It is marked as read from a file, which it may be."""
        return self.layers[0].module and Stored(self.layers[0].module)

    @property
    def input_shapes(self) -> dict[str, Shape]:
        return {FRAME: self.input_shape} | {name: each.input_shape for name, each in self.branches.items()}

    def reading(self, array: str, vectors: FrameFormat) -> Self:
        """With these vectors as one of its arrays."""
        if array == FRAME:
            tasks = tuple(task.model_copy(update={"frames": vectors}) for task in self.tasks)
            return self.model_copy(update={"tasks": tasks, "frame_shape": vectors.shape})
        joined = tuple(layer for layer in self.layers if layer.kind == "dense")[:1]
        branch = EncoderSpec(
            frame_shape=vectors.shape, stack=self.stack, scaling=self.scaling, layers=joined, layer_norm=self.layer_norm
        )
        tasks = tuple(
            task.model_copy(update={"other_frames": task.other_frames | {array: vectors}}) for task in self.tasks
        )
        return self.model_copy(update={"tasks": tasks, "branches": self.branches | {array: branch}})


def column_spec(task: Task, settings: Settings) -> ColumnSpec:
    """A plain Q-network for a task."""
    if is_user_encoder(settings.encoder):
        layers: tuple[LayerSpec, ...] = (LayerSpec(name="encoder", kind="module", module=settings.encoder, width=1),)
    else:
        layers = parse_encoder(settings.encoder)
    if layers[0].kind == "conv" and not task.frames.is_picture:
        raise UsageError(f"The encoder {settings.encoder!r} reads pictures, but {task.name} gives {task.frames}.")
    joined = next(layer for layer in layers if layer.kind != "conv").model_copy(update={"name": "dense1"})
    branches = {
        name: _encoder_spec(frames, (*(_usual_convs(frames) if joined.kind == "dense" else ()), joined), settings)
        for name, frames in task.other_frames.items()
    }
    main = _encoder_spec(task.frames, layers, settings)
    spec = ColumnSpec(**dict(main), tasks=(task,), branches=branches, actions=task.actions, dueling=settings.dueling)
    if layers[0].module:
        width = feature_count(layers[0].module, spec.input_shapes)
        spec = spec.model_copy(update={"layers": (layers[0].model_copy(update={"width": width}),)})
    if max(spec.margin) > max(task.frames.shape[:2]):
        raise UsageError(f"The encoder {settings.encoder!r} needs larger pictures than {task.name}'s {task.frames}.")
    if spec.activation_count > MOST_ACTIVATIONS:
        raise UsageError(
            f"The encoder {settings.encoder!r} would make {spec.activation_count:,} numbers of one input, and the "
            f"limit is {MOST_ACTIVATIONS:,}. Choose a smaller one."
        )
    batch = f"With this encoder, a batch of {settings.batch_size:,}"
    check_memory(BYTES_PER_ACTIVATION * spec.activation_count * settings.batch_size, batch, "Lower batch_size.")
    return spec


def _usual_convs(frames: FrameFormat) -> tuple[LayerSpec, ...]:
    return parse_encoder("nature" if frames.is_image else "small")[:-1] if frames.is_picture else ()


def _encoder_spec(frames: FrameFormat, layers: tuple[LayerSpec, ...], settings: Settings) -> EncoderSpec:
    convs = [layer for layer in layers if layer.kind == "conv"]
    margin = tuple(_margin(side, convs, frames.covers_padding) for side in frames.shape[:2]) if convs else (0, 0)
    return EncoderSpec(
        frame_shape=frames.shape,
        categories=frames.categories,
        stack=settings.frame_stack,
        scaling=settings.scaling,
        margin=margin,
        layers=layers,
        layer_norm=settings.layer_norm,
    )


def _margin(side: int, convs: Sequence[LayerSpec], covers_padding: bool) -> int:
    """Strides that do not divide a picture would leave its last pixels unseen: on 64x64, Nature's drop four."""
    reached = side
    for layer in convs:
        usual = (reached + 2 * layer.padding - layer.kernel) // layer.stride + 1
        to_cover = reached + (1 + covers_padding) * layer.padding
        reached = max(1, usual, -(-(to_cover - layer.kernel) // layer.stride) + 1)
    for layer in reversed(convs):
        reached = (reached - 1) * layer.stride + layer.kernel - 2 * layer.padding
    return max(0, reached - side)
