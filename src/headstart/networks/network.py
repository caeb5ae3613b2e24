"""A network: one column that learns, after any number of frozen ones."""

from collections.abc import Sequence
from typing import Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from headstart.envs.task import Task
from headstart.networks.actions import matching_actions
from headstart.networks.column import Column, Trace
from headstart.networks.inputs import Inputs, Statistics, read_input
from headstart.networks.spec import ColumnSpec

MISSING_ACTION = -1e9


class Network(nn.Module):
    """Maps stacks of unscaled frames, [batch, stack, *frame], to one output for each action of a task."""

    def __init__(self, columns: Sequence[Column]) -> None:
        super().__init__()
        self.columns = nn.ModuleList(columns)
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

    def forward(self, stacks: Tensor, task: int = 0, dtype: torch.dtype = torch.float32) -> Tensor:
        return self.of_task(self.top(self.prepare(stacks, task, dtype)), task)

    def of_task(self, outputs: Tensor, task: int) -> Tensor:
        """Keep the outputs for the actions that a task has, in its order. One that the head lacks is never best."""
        if self.tasks[task].actions == self.top.spec.actions:
            return outputs
        return F.pad(outputs, (0, 1), value=MISSING_ACTION).index_select(1, self.get_buffer(f"action_rows_{task}"))

    def prepare(self, stacks: Tensor, task: int = 0, dtype: torch.dtype = torch.float32) -> Inputs:
        """All the work before the top column: scaling, and the frozen columns."""
        return self._inputs(self.top, self.frozen_traces(stacks, task, dtype), stacks, task, dtype)

    def frozen_traces(self, stacks: Tensor, task: int = 0, dtype: torch.dtype = torch.float32) -> list[Trace]:
        traces: list[Trace] = []
        for column in self.all_columns[:-1]:
            traces.append(column.trace(self._inputs(column, traces, stacks, task, dtype)))
        return traces

    def statistics(self, column: Column, task: int = 0) -> Statistics:
        """A column's own on a task that it was trained on, and otherwise those measured for the top column."""
        own = statistics_for(self.tasks[task], [column]) if column is not self.top else None
        return own or cast(Statistics, self.top.statistics[task])

    def _inputs(self, column: Column, traces: list[Trace], stacks: Tensor, task: int, dtype: torch.dtype) -> Inputs:
        scaled = read_input(stacks, column.spec, self.statistics(column, task), dtype)
        return scaled | column.lateral_inputs([traces[index] for index in column.spec.reads])


def statistics_for(task: Task, columns: Sequence[Column]) -> Statistics | None:
    """The input statistics of the first column that was trained on this task with centring."""
    for column in columns:
        for known, statistics in zip(column.spec.tasks, column.statistics, strict=True):
            if column.spec.scaling == "centre" and (known.identity, known.frames) == (task.identity, task.frames):
                return cast(Statistics, statistics)
    return None
