"""What a column is, apart from its weights. An agent file stores this as JSON."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from headstart.envs.task import Task
from headstart.errors import UsageError
from headstart.machine import check_memory
from headstart.networks.limits import BYTES_PER_ACTIVATION, MOST_ACTIVATIONS
from headstart.settings.layers import MOST_LAYERS, LayerSpec, parse_encoder
from headstart.settings.schema import Scaling, Settings
from headstart.storage import Frozen

Shape = tuple[int, ...]
Activation = Literal["relu", "tanh", "elu", "leaky_relu", "gelu", "silu", "sigmoid"]

HEAD = "head"
MOST_COLUMNS = 32


class ColumnSpec(Frozen):
    tasks: tuple[Task, ...]  # one, except in a student
    frame_shape: Shape
    stack: Annotated[int, Field(ge=1, le=64)]
    scaling: Scaling
    margin: tuple[int, int] = (0, 0)  # rows and columns added so that the strides reach every pixel
    layers: Annotated[tuple[LayerSpec, ...], Field(min_length=1, max_length=MOST_LAYERS)]
    activation: Activation = "relu"
    layer_norm: bool = False
    actions: tuple[str, ...]
    outputs: Literal["values", "logits"] = "values"
    dueling: bool = False
    laterals: Literal["adapter", "frozen"] | None = None
    reads: tuple[int, ...] = ()  # which of the network's earlier columns feed the laterals

    @property
    def layer_names(self) -> tuple[str, ...]:
        return (*(layer.name for layer in self.layers), HEAD)

    @property
    def input_shape(self) -> Shape:
        if len(self.frame_shape) == 1:
            return (self.stack * self.frame_shape[0],)
        height, width, channels = self.frame_shape
        return height + self.margin[0], width + self.margin[1], self.stack * channels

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


def column_spec(task: Task, settings: Settings) -> ColumnSpec:
    """A plain Q-network for a task."""
    layers = parse_encoder(settings.encoder)
    convs = [layer for layer in layers if layer.kind == "conv"]
    if convs and not task.frames.is_picture:
        raise UsageError(f"The encoder {settings.encoder!r} reads pictures, but {task.name} gives {task.frames}.")
    sides = task.frames.shape[:2]
    spec = ColumnSpec(
        tasks=(task,),
        frame_shape=task.frames.shape,
        stack=settings.frame_stack,
        scaling=settings.scaling,
        margin=(_margin(sides[0], convs), _margin(sides[1], convs)) if convs else (0, 0),
        layers=layers,
        layer_norm=settings.layer_norm,
        actions=task.actions,
        dueling=settings.dueling,
    )
    if max(spec.margin) > max(sides):
        raise UsageError(f"The encoder {settings.encoder!r} needs larger pictures than {task.name}'s {task.frames}.")
    if spec.activation_count > MOST_ACTIVATIONS:
        raise UsageError(
            f"The encoder {settings.encoder!r} would make {spec.activation_count:,} numbers of one input, and the "
            f"limit is {MOST_ACTIVATIONS:,}. Choose a smaller one."
        )
    batch = f"With this encoder, a batch of {settings.batch_size:,}"
    check_memory(BYTES_PER_ACTIVATION * spec.activation_count * settings.batch_size, batch, "Lower batch_size.")
    return spec


def _margin(side: int, convs: Sequence[LayerSpec]) -> int:
    """Strides that do not divide a picture would leave its last pixels unseen: on 64x64, Nature's drop four."""
    reached = side
    for layer in convs:
        reached = max(1, -(-(reached + 2 * layer.padding - layer.kernel) // layer.stride) + 1)
    for layer in reversed(convs):
        reached = (reached - 1) * layer.stride + layer.kernel - 2 * layer.padding
    return max(0, reached - side)
