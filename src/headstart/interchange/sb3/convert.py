"""Converting a Stable-Baselines3 model's layers into a Headstart network."""

import math
from collections.abc import Sequence
from typing import Any, get_args

import torch
from gymnasium import Space
from torch import Tensor

from headstart.envs.task import Task
from headstart.errors import UsageError
from headstart.interchange.sb3.archive import AS_AN_OBJECT, Model
from headstart.interchange.sb3.inputs import Reading, find_reading
from headstart.networks.network import Network
from headstart.networks.spec import Activation, ColumnSpec
from headstart.settings.layers import ENCODERS, parse_encoder

_NATURE_CNN = [f"features_extractor.{layer}" for layer in ("cnn.0", "cnn.2", "cnn.4", "linear.0")]
_EXTRACTORS = [f"stable_baselines3.common.torch_layers.{name}" for name in ("FlattenExtractor", "NatureCNN")]
_ACTIVATIONS = {f"torch.nn.modules.activation.{name.replace('_', '')}": name for name in get_args(Activation)}


def convert(model: Model, task: Task, space: Space[Any]) -> Network:
    """A network with the model's Q-values, or its logits. `space` is that of one frame, as the env gives it."""
    reading = find_reading(model, task, space)
    layers = _layer_names(model)
    try:
        spec = _spec(model, layers, task.model_copy(update={"frames": reading.frames}), reading)
    except UsageError:
        raise
    except ValueError as error:
        raise model.refusal(f"its layers are beyond what an agent can have: {error}") from error
    input_shapes = (spec.input_shape, *spec.output_shapes().values())
    _check_shapes(model, layers, spec, input_shapes)
    network = Network.from_specs([spec])
    weights: dict[str, Tensor] = {}
    for theirs, ours, shape in zip(layers, spec.layer_names, input_shapes, strict=True):
        weight, bias = model.weights[f"{theirs}.weight"], model.weights[f"{theirs}.bias"]
        expected = network.top.get_parameter(f"layers.{ours}.weight").shape
        if theirs == layers[0]:
            weight, bias = _first_layer(weight, bias, reading)
        else:
            weight = (weight if weight.ndim == 4 else weight.view(len(weight), shape[-1], *shape[:-1])).movedim(1, -1)
        weights |= {f"{ours}.weight": weight.reshape(expected), f"{ours}.bias": bias}
    network.top.layers.load_state_dict(weights)
    return network


def _check_shapes(model: Model, layers: list[str], spec: ColumnSpec, input_shapes: Sequence[tuple[int, ...]]) -> None:
    """Check before the network is made, since the layers' widths may ask for far more weights than the file holds."""
    for name, layer, shape in zip(layers, (*spec.layers, None), input_shapes, strict=True):
        width = layer.width if layer else len(spec.actions)
        inputs = (shape[-1], layer.kernel, layer.kernel) if layer and layer.kind == "conv" else (math.prod(shape),)
        weight, bias = model.weights[f"{name}.weight"], model.weights[f"{name}.bias"]
        if (weight.shape, bias.shape) != ((width, *inputs), (width,)):
            raise model.refusal(f"its {name} has shape {tuple(weight.shape)}, which does not fit its observations.")


def _first_layer(weight: Tensor, bias: Tensor, reading: Reading) -> tuple[Tensor, Tensor]:
    """Fold the differences in the input's order and scale into the first layer's weight and bias."""
    places = reading.places[:, 0, 0] if weight.ndim == 4 else reading.places.ravel()
    reordered = weight[:, torch.from_numpy(places.argsort())].movedim(1, -1)
    return reordered * reading.factor, bias + reading.offset * weight.flatten(1).sum(1)


def _layer_names(model: Model) -> list[str]:
    extractor = _class_name(model.options.get("features_extractor_class", _EXTRACTORS[0]))
    if extractor not in _EXTRACTORS:
        raise model.refusal(
            f"its features extractor is {extractor}. Only NatureCNN and FlattenExtractor are known. {AS_AN_OBJECT}"
        )
    layers = _NATURE_CNN if f"{_NATURE_CNN[0]}.weight" in model.weights else []
    dense_count = len(model.weights) // 2 - len(layers)
    layers = [*layers, *(f"q_net.{2 * index}" for index in range(max(1, dense_count)))]
    if odd := {f"{layer}.{part}" for layer in layers for part in ("weight", "bias")} ^ set(model.weights):
        raise model.refusal(f"its layers are not those of a plain MlpPolicy or CnnPolicy: see {min(odd)}.")
    if len(layers) == 1:
        raise model.refusal("with net_arch=[] it has no hidden layer, and an agent needs at least one.")
    return layers


def _spec(model: Model, layers: list[str], task: Task, reading: Reading) -> ColumnSpec:
    *hidden, actions = (math.prod(model.weights[f"{layer}.weight"].shape[:1]) for layer in layers)
    if model.is_actor_critic and task.joint_actions:
        raise model.refusal(f"it chooses each entry of an action apart. {AS_AN_OBJECT}")
    if actions != len(task.actions):
        hint = ", or give --env-arg full_action_space=true" if task.kind == "atari" and actions == 18 else ""
        raise model.refusal(f"it has {actions} actions, and {task.name} has {len(task.actions)}. Check --env{hint}.")
    convs = ENCODERS["nature"].split(",")[:-1] if layers[0] in _NATURE_CNN else []
    if convs and not (task.frames.is_image and reading.places.shape[1:] == task.frames.shape[:2]):
        raise model.refusal(
            f"it convolves {reading.places.shape}, channels first, and {task.name} gives {task.frames}."
        )
    return ColumnSpec(
        tasks=(task,),
        frame_shape=task.frames.shape,
        stack=reading.stack,
        scaling=reading.scaling,
        layers=parse_encoder(",".join([*convs, *(f"dense:{width}" for width in hidden[len(convs) :])])),
        activation=_activation(model, layers),
        actions=task.actions,
        outputs="logits" if model.is_actor_critic else "values",
    )


def _activation(model: Model, layers: list[str]) -> Activation:
    if layers[:-1] == _NATURE_CNN:  # NatureCNN's own is always ReLU
        return "relu"
    usual = "torch.nn.modules.activation." + ("Tanh" if model.is_actor_critic else "ReLU")
    name = _class_name(model.options.get("activation_fn", usual))
    if (activation := _ACTIVATIONS.get(name.lower())) is None:
        raise model.refusal(f"its activation is {name}. Those known are {', '.join(_ACTIVATIONS.values())}.")
    if activation != "relu" and layers[0] in _NATURE_CNN:
        raise model.refusal(f"it has ReLU in NatureCNN and {name} after it, and a column has one activation.")
    return activation


def _class_name(text: object) -> str:
    return str(text).removeprefix("<class '").removesuffix("'>")
