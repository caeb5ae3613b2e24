"""An agent as one ONNX model, from the env's own observations to Q-values and the greedy action."""

import json
import logging
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from headstart.envs.observations import MASK, FrameFormat, to_channels_last
from headstart.envs.spaces import TEXT_FEATURES, one_hot
from headstart.networks.agent import Agent
from headstart.networks.normaliser import PIXEL_RANGE

OPSET = 18
MOST_SPREADS_FROM_ZERO = 10_000  # beyond this, float32 keeps under three digits of how a feature varies
OUTPUTS = ("q_values", "action")


class Input(NamedTuple):
    """One part of the observation. A Dict or Tuple space has several."""

    name: str
    array: str  # that it becomes, or is a part of
    space: dict[str, Any]
    dtype: torch.dtype
    shape: tuple[int, ...]  # after the batch axis


def inputs_of(agent: Agent) -> list[Input]:
    stack, inputs = agent.network.stack, []
    for array, frames in agent.task.formats.items():
        is_bytes = frames.dtype == "uint8" and frames.bounds == (0, PIXEL_RANGE)
        floats = torch.uint8 if is_bytes else torch.float64 if _float32_would_round(agent, array) else torch.float32
        for path, space in frames.parts.items():
            if space["type"] == "Text":
                space = {"type": "Box", "shape": [TEXT_FEATURES]}
            dtype, shape = (
                (floats, tuple(space["shape"])) if space["type"] == "Box" else (torch.int64, np.shape(space["n"]))
            )
            name = ".".join(map(str, ("observation", *path)))
            inputs.append(Input(name, array, space, dtype, (stack, *shape) if stack > 1 else shape))
    return inputs + [Input(MASK, MASK, {}, torch.bool, (len(agent.action_names),))] * agent.task.masked


def to_onnx(agent: Agent, producer: str) -> bytes:
    inputs, task = inputs_of(agent), agent.task
    batch = torch.export.Dim("batch")
    with _quiet_exporter():
        program = torch.onnx.export(
            _Policy(agent).eval(),
            tuple(torch.zeros(2, *each.shape, dtype=each.dtype) for each in inputs),
            input_names=[each.name for each in inputs],
            output_names=OUTPUTS,
            dynamic_shapes=(tuple({0: batch} for _ in inputs),),
            opset_version=OPSET,
            verbose=False,
        )
    assert program
    model = program.model_proto
    for node in model.graph.node:
        node.ClearField("metadata_props")  # stack traces, with the paths of this machine
    model.producer_name, model.producer_version = producer, ""
    metadata = {
        "env": task.name,
        "action_names": json.dumps(task.actions),
        "first_action": str(task.first_action),
        "frame_stack": str(agent.network.stack),
        "outputs": agent.network.top.spec.outputs,
    }
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=value)
    return model.SerializeToString()


class _Policy(nn.Module):
    """The frames of a batch of observations, then the network."""

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.network = agent.network
        self._inputs, self._task_index, space = inputs_of(agent), agent.task_index, agent.task.action_space
        formats = agent.task.formats
        pictures = (each for each in self._inputs if each.array != MASK and formats[each.array].is_picture)
        self._pictures = nn.ModuleDict(
            {each.array: _Pictures(formats[each.array], each.space["shape"]) for each in pictures}
        )
        self.register_buffer("actions", torch.tensor(np.array([space.action(i) for i in range(space.count)], np.int64)))

    def forward(self, *parts: Tensor) -> tuple[Tensor, Tensor]:
        arrays: defaultdict[str, list[Tensor]] = defaultdict(list)
        for part, each in zip(parts, self._inputs, strict=True):
            stacks = part if self.network.stack > 1 and each.array != MASK else part[:, None]
            if each.array in self._pictures:
                stacks = self._pictures[each.array](stacks.float())
            elif each.array != MASK:
                stacks = _flat(stacks, each.space)
            arrays[each.array].append(stacks)
        q_values = self.network({name: torch.cat(each, 2) for name, each in arrays.items()}, self._task_index)
        return q_values, self.get_buffer("actions")[q_values.argmax(1)]


class _Pictures(nn.Module):
    """Stacks of pictures: channels last, stretched to 0..255, and shrunk if they are large."""

    def __init__(self, frames: FrameFormat, given: list[int]) -> None:
        super().__init__()
        self._frames = frames
        sides = given[1:3] if frames.layout in ("chw", "shwc") else given[:2]
        self._shrinks = tuple(sides) != frames.shape[:2]
        self.register_buffer("rows", _shrinking_matrix(sides[0], frames.shape[0]))
        self.register_buffer("columns", _shrinking_matrix(sides[1], frames.shape[1]))

    def forward(self, stacks: Tensor) -> Tensor:
        frames = self._frames
        stacks = frames.stretched(to_channels_last(stacks, frames.layout))
        for axis, matrix in ((3, "columns"), (2, "rows")) if self._shrinks else ():
            stacks = (stacks.movedim(axis, -1) @ self.get_buffer(matrix)).movedim(-1, axis)
            if frames.dtype == "uint8":  # Pillow rounds halves up, after each of its two passes
                stacks = (stacks + 0.501).floor()
        return stacks


def _shrinking_matrix(side: int, shrunk: int) -> Tensor:
    """Shrinking is linear, so what it does to the identity is its matrix."""
    identity = Image.fromarray(np.eye(side, dtype=np.float32))
    return torch.from_numpy(np.array(identity.resize((shrunk, side), Image.Resampling.BOX)))


def _flat(stacks: Tensor, space: dict[str, Any]) -> Tensor:
    values = stacks[..., None].flatten(2)
    return values if space["type"] == "Box" else one_hot(space, values, torch.from_numpy).float()


def _float32_would_round(agent: Agent, array: str) -> bool:
    normaliser = agent.network.normaliser(agent.network.top, agent.task_index).of(array)
    is_far = (normaliser.mean.abs() * normaliser.gain).max() > MOST_SPREADS_FROM_ZERO
    return normaliser.frames.dtype == "float64" and bool(is_far)


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """It warns of its own internals, and of packages that no agent needs."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
