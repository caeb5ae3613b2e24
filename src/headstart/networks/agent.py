"""An agent: a network that plays from an env's own observations, and the file that holds it."""

import copy
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch
from gymnasium.utils.env_checker import data_equivalence
from pydantic import Field
from torch import nn

from headstart import storage
from headstart.envs.actions import MaskRecorder
from headstart.envs.observations import MASK, Observation
from headstart.envs.task import Task
from headstart.errors import UsageError
from headstart.networks.dynamics import DynamicsHead
from headstart.networks.limits import MOST_ACTIVATIONS, count_weights
from headstart.networks.network import Network
from headstart.networks.spec import MOST_COLUMNS, ColumnSpec

AGENT_FILE = "agent.safetensors"
UNSTORED_WEIGHTS = 10_000_000  # room for the tables that match actions, which are rebuilt
_WEIGHTS = re.compile(r"dynamics\.|columns\.\d+\.(layers\.|branches\.|adapters\.|statistics\.\d+\.(mean|gain))")

# Code is never stored, but within one process an agent that was trained from a factory keeps it.
_SPECS_WITH_FACTORIES: dict[str, list[ColumnSpec]] = {}


class Transfer(storage.Frozen):
    """What an agent took from its sources."""

    copied: tuple[str, ...] = ()
    frozen: tuple[str, ...] = ()
    fresh: tuple[str, ...] = ()
    frozen_columns: tuple[str, ...] = ()
    laterals: tuple[str, ...] = ()  # the layers that read the frozen columns
    actions: dict[str, str] = Field(default_factory=dict)  # for each source, how its actions were matched

    @classmethod
    def of(cls, network: Network, freeze: Sequence[str]) -> Self | None:
        top, (copied, actions) = network.top, (network.inheritance.copied, network.inheritance.actions)
        columns = [" + ".join(task.name for task in each.spec.tasks) or "random" for each in network.all_columns[:-1]]
        return (
            cls(
                copied=tuple(copied),
                frozen=tuple(top.select(freeze)),
                fresh=tuple(layer for layer in top.spec.layer_names if layer not in copied),
                frozen_columns=tuple(columns),
                laterals=tuple(top.feeds),
                actions=actions,
            )
            if actions
            else None
        )

    def lines(self) -> list[str]:
        lists = self.model_dump(exclude={"actions"})
        lines = [f"{name.replace('_', ' ')}: {', '.join(items)}" for name, items in lists.items() if items]
        return lines + [f"actions of {source}: {how}" for source, how in self.actions.items()]


class Origin(storage.Frozen):
    """How an agent came to be, and how it is evaluated."""

    method: str
    preset: str | None = None
    steps: int = 0
    eval_epsilon: float = 0.0
    max_episode_steps: int
    settings: dict[str, Any] = Field(default_factory=dict)
    transfer: Transfer | None = None
    masked: bool = False  # it was trained under action masks, so the values of illegal actions mean nothing


class Agent:
    def __init__(self, network: Network, origin: Origin, name: str = "the agent", task_index: int = 0) -> None:
        self.network = network
        self.origin = origin
        self.name = name
        self.task_index = task_index
        self.dynamics: DynamicsHead | None = None  # only in the network that a run keeps from its practice
        self._history: Observation | None = None
        self._latest: list[Any] = []  # the last observation and mask of the env that `make_env` gave

    @property
    def task(self) -> Task:
        return self.network.tasks[self.task_index]

    @property
    def action_names(self) -> tuple[str, ...]:
        return self.task.actions

    def make_env(self, **extra: Any) -> gym.Env[Any, Any]:
        """The env that this agent expects, Atari preprocessing included."""
        env = self.task.make_env(**extra)
        return MaskRecorder(env, self._latest) if self.task.masked else env

    def reset(self) -> None:
        """Begin a new episode: forget the frame history."""
        self._history = None

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """The best legal action, as the env takes it. The observation joins the frame history: call this once a step.

        `action_mask` is the env's mask, or the `info` that holds it. An env from `make_env` needs neither.
        """
        if action_mask is None and self._latest and data_equivalence(observation, self._latest[0], exact=True):
            action_mask = self._latest[1]
        elif action_mask is None and self.origin.masked and self.task.masked:
            raise UsageError(f"{self.task.name} has illegal actions. Give its mask too: agent.act(observation, info).")
        stacks = self.stack_with(observation)
        values, self._history = self._outputs(stacks, action_mask), stacks
        return self.task.action_space.action(int(values.argmax()))

    def q_values(self, observation: Any, action_mask: Any = None) -> np.ndarray:
        """One float32 value for each action (a student's are logits), or -inf where a mask that is given forbids it.

        The frame history stays as it is.
        """
        return self._outputs(self.stack_with(observation), action_mask)

    def stack_with(self, observation: Any) -> Observation:
        """The network's input, each array as [stack, *frame], if this observation came next."""
        depth, task = self.network.stack, self.task
        already_stacked = task.kind == "atari" and np.shape(observation)[1:] == task.frames.shape[:2]
        try:
            new = task.read(observation if already_stacked else [observation])
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise UsageError(f"That is no observation of {task.name} ({error}). See agent.make_env().") from None
        older = self._history or {name: np.repeat(frames[:1], depth, axis=0) for name, frames in new.items()}
        return {name: np.concatenate([older[name], frames])[-depth:] for name, frames in new.items()}

    def copy(self) -> Self:
        return copy.deepcopy(self)

    def save(self, path: storage.PathLike) -> None:
        storage.write_arrays(Path(path), "agent", self._arrays(), self._document())
        self.remember_factories()

    def remember_factories(self) -> None:
        specs = [column.spec for column in self.network.all_columns]
        if any(task.factory for spec in specs for task in spec.tasks):
            _SPECS_WITH_FACTORIES[_identity(self._document(), self._arrays())] = specs

    def digest(self) -> str:
        """Equal for agents with the same weights. Stored runs hold it, so it may never change."""
        scales = [float(column.value_scale) for column in self.network.all_columns]
        weights = {name: array for name, array in self._arrays().items() if _WEIGHTS.match(name)}
        return storage.digest("" if set(scales) == {1} else str(scales), weights)

    @classmethod
    def load(cls, source: storage.PathLike) -> Self:
        """From a run folder or an agent file."""
        path = Path(source)
        if not path.exists():
            raise UsageError(f"There is no run folder or agent file at {path}.")
        if path.suffix == ".zip":
            raise UsageError(
                f"{path} looks like a Stable-Baselines3 model. Give its env, or convert it with `headstart import`."
            )
        file = path / AGENT_FILE if path.is_dir() else path
        arrays, document = storage.read_arrays(file, "agent")
        with storage.reading(file, RuntimeError, IndexError, ZeroDivisionError):
            specs = _SPECS_WITH_FACTORIES.get(_identity(document, arrays))
            specs = specs or [ColumnSpec.model_validate(spec) for spec in document["columns"]]
            has_dynamics = any(name.startswith("dynamics.") for name in arrays)
            _check_claims(specs, has_dynamics, sum(array.size for array in arrays.values()))
            agent = cls(Network.from_specs(specs), Origin.model_validate(document["origin"]), str(path))
            agent.dynamics = DynamicsHead(specs[-1]) if has_dynamics else None
            agent._modules().load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
            return agent

    @torch.no_grad()
    def _outputs(self, observation: Observation, mask: Any) -> np.ndarray:
        if isinstance(mask, Mapping):
            if self.origin.masked and self.task.masked and MASK not in mask:
                raise UsageError("That info has no action_mask. Give the env's action_masks() in its place.")
            mask = mask.get(MASK)
        try:
            legal = self.task.action_space.legal(mask)
        except ValueError as error:
            raise UsageError(f"That is no mask of {self.task.name}: {error}.") from None
        if not legal.any():
            raise UsageError("The action mask allows no action.")
        tensors = {name: torch.from_numpy(each[None]) for name, each in (observation | {MASK: legal[None]}).items()}
        return self.network(tensors, self.task_index)[0].numpy()

    def _modules(self) -> nn.Module:
        modules = dict(self.network.named_children())
        return nn.ModuleDict(modules | ({"dynamics": self.dynamics} if self.dynamics else {}))

    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: tensor.cpu().numpy() for name, tensor in self._modules().state_dict().items()}

    def _document(self) -> storage.Document:
        columns = [column.spec.model_dump(mode="json") for column in self.network.all_columns]
        return {"columns": columns, "origin": self.origin.model_dump(mode="json")}


def _check_claims(specs: list[ColumnSpec], has_dynamics: bool, stored: int) -> None:
    """A small file must not make us build a large network."""
    if len(specs) > MOST_COLUMNS:
        raise ValueError(f"it has {len(specs)} columns, and the limit is {MOST_COLUMNS}")
    claimed = count_weights(
        lambda: nn.ModuleList([Network.from_specs(specs), *([DynamicsHead(specs[-1])] if has_dynamics else [])])
    )
    if claimed > stored + UNSTORED_WEIGHTS:
        raise ValueError(f"it describes {claimed:,} weights, and holds {stored:,}")
    if (activations := max(spec.activation_count for spec in specs)) > MOST_ACTIVATIONS:
        raise ValueError(f"one input would become {activations:,} numbers, and the limit is {MOST_ACTIVATIONS:,}")


def _identity(document: storage.Document, arrays: dict[str, np.ndarray]) -> str:
    return storage.digest(json.dumps(document["columns"]), arrays)
