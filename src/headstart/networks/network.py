"""A network: one column that learns, after any number of frozen ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from headstart.envs.observations import MASK
from headstart.envs.task import Task
from headstart.networks.actions import matching_actions
from headstart.networks.column import Column
from headstart.networks.encoder import Activations, Tensors
from headstart.networks.inputs import Inputs
from headstart.networks.normaliser import Normaliser
from headstart.networks.spec import HEAD, ColumnSpec

MISSING_ACTION = -1e9


@dataclass
class Inheritance:
    """What a new network takes from its sources. It is known once the network is built."""

    normalisers: dict[int, list[Normaliser]] = field(default_factory=dict)  # by column: those it was trained with
    copied: Sequence[str] = ()  # layers of the top column
    actions: dict[str, str] = field(default_factory=dict)  # for each source, how its actions were matched
    head_from_logits: bool = False

    @property
    def has_values(self) -> bool:
        """Whether the head's outputs are a source's Q-values, whose unit is to be kept."""
        return HEAD in self.copied and not self.head_from_logits


def only_legal(values: Tensor, observation: Tensors, illegal: float = MISSING_ACTION) -> Tensor:
    """[batch, actions], with the value `illegal` wherever the observation's mask has a 0."""
    return values.masked_fill(observation[MASK][:, -1] == 0, illegal) if MASK in observation else values


class Network(nn.Module):
    """Maps observations to a Q-value, or a logit, for each action."""

    def __init__(self, columns: Sequence[Column]) -> None:
        super().__init__()
        self.columns = nn.ModuleList(columns)
        self.normalisers = nn.ModuleList(Normaliser(self.tasks[0]) for _ in columns[:-1])  # of the frozen columns
        self.inheritance = Inheritance()
        for column in columns[:-1]:
            column.requires_grad_(False)
        for index, task in enumerate(self.tasks):
            matched = dict(matching_actions(self.top.spec.actions, task.actions))
            rows = torch.tensor(
                [matched.get(action, len(self.top.spec.actions)) for action in range(len(task.actions))]
            )
            self.register_buffer(f"action_rows_{index}", rows, persistent=False)

    @classmethod
    def from_specs(cls, specs: Sequence[ColumnSpec]) -> Self:
        return cls([Column(spec, [specs[index] for index in spec.reads]) for spec in specs])

    @property
    def all_columns(self) -> list[Column]:
        return cast(list[Column], list(self.columns))

    @property
    def top(self) -> Column:
        return self.all_columns[-1]

    @property
    def tasks(self) -> tuple[Task, ...]:
        return self.top.spec.tasks

    @property
    def stack(self) -> int:
        return max(column.spec.stack for column in self.all_columns)

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def with_top(self, column: Column) -> Self:
        """A network that has other weights in its top column, and shares all the rest with this one."""
        column.statistics = self.top.statistics
        twin = type(self)([*self.all_columns[:-1], column]).to(column.value_scale.device)
        twin.normalisers, twin.inheritance = self.normalisers, self.inheritance
        return twin

    def forward(
        self, observation: Tensors, task: int = 0, dtype: torch.dtype = torch.float32, masked: bool = True
    ) -> Tensor:
        values = self.of_task(self.top(self.prepare(observation, task, dtype)) * self.top.value_scale, task)
        return only_legal(values, observation, -math.inf) if masked else values

    def of_task(self, outputs: Tensor, task: int) -> Tensor:
        """Keep the outputs for the actions that a task has, in its order. One that the head lacks is never best."""
        if self.tasks[task].actions == self.top.spec.actions:
            return outputs
        return F.pad(outputs, (0, 1), value=MISSING_ACTION).index_select(1, self.get_buffer(f"action_rows_{task}"))

    def prepare(self, observation: Tensors, task: int = 0, dtype: torch.dtype = torch.float32) -> Inputs:
        """All the work before the top column: normalising, and the frozen columns."""
        frozen = self.activations(observation, task, dtype, len(self.columns) - 1)
        return self._inputs(self.top, frozen, observation, task, dtype)

    def activations(
        self, observation: Tensors, task: int = 0, dtype: torch.dtype = torch.float32, columns: int | None = None
    ) -> list[Activations]:
        """Of each column, or of the first few."""
        found: list[Activations] = []
        for column in self.all_columns[:columns]:
            found.append(column.activations(self._inputs(column, found, observation, task, dtype)))
        return found

    def normaliser(self, column: Column, task: int = 0) -> Normaliser:
        found = column.statistics[task] if column is self.top else self.normalisers[self.all_columns.index(column)]
        return cast(Normaliser, found)

    def normalisers_of(self, column: Column) -> list[Normaliser]:
        """One for each task."""
        return [self.normaliser(column, task) for task in range(len(self.tasks))]

    def _inputs(
        self, column: Column, earlier: list[Activations], observation: Tensors, task: int, dtype: torch.dtype
    ) -> Inputs:
        inputs = column.encoder.read(observation, self.normaliser(column, task), dtype)
        return inputs | column.lateral_inputs([earlier[index] for index in column.spec.reads])
