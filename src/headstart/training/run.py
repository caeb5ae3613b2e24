"""A run: what a method builds its phases from, and the state that they share."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from headstart.learning.device import CPU, Compute, choose_device
from headstart.learning.state import Stateful
from headstart.machine import check_memory
from headstart.networks.agent import Agent, Origin, Transfer
from headstart.networks.network import Network
from headstart.seeding import derive_seed, generator
from headstart.settings.schema import MACHINE_SETTINGS, Settings
from headstart.training.folder import RunConfig
from headstart.training.sources import Source


class Ledger(Stateful):
    """What a run has cost, and what it has found out on the way."""

    saved_attributes = ("seconds", "samples", "notes", "choice", "practice_error", "ended")

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self.samples: dict[str, int] = {}
        self.notes: list[str] = []
        self.choice: str | None = None
        self.practice_error: float | None = None
        self.ended = False
        self._account = "start-up"
        self._since = time.perf_counter()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict({"choice": None} | state)  # format 1 has none

    def warn(self, message: str) -> None:
        """Tell the user now, once, and keep it for the summary."""
        if message not in self.notes:
            logging.getLogger("headstart").warning(message)
            self.notes.append(message)

    def end(self) -> None:
        """Finish the run here, whatever is left of its budget."""
        self.ended = True

    def count_samples(self, purpose: str, count: int) -> None:
        self.samples[purpose] = self.samples.get(purpose, 0) + count

    def charge_time_to(self, account: str) -> None:
        now = time.perf_counter()
        self.seconds[self._account] = self.seconds.get(self._account, 0.0) + now - self._since
        self._account, self._since = account, now

    @contextmanager
    def timing(self, account: str) -> Iterator[None]:
        outer = self._account
        self.charge_time_to(account)
        try:
            yield
        finally:
            self.charge_time_to(outer)


class Resources(ExitStack):
    """What a run holds until it ends: its envs, which this closes, and the memory of its replays."""

    replay_bytes = _host_bytes = 0

    def reserve(self, size: int, device: torch.device, setting: str) -> None:
        self.replay_bytes += size
        if device == CPU:
            self._host_bytes += size
            check_memory(self._host_bytes, f"With {setting}, replay", f"Lower it with --set {setting.split('=')[0]}=N.")


class Run:
    def __init__(
        self, folder: Path, config: RunConfig, sources: Sequence[Source], device: torch.device | None = None
    ) -> None:
        self.folder = folder
        self.config = config
        self.settings = settings = Settings.model_validate(config.settings)
        self.task = config.tasks[0]
        self.sources = [source.fitted_to(self.task, settings) for source in sources]
        device = device or choose_device(settings.device)
        self.compute = Compute(
            device, settings.precision, settings.cpu_graphs if device == CPU else settings.cuda_graphs
        )
        self.ledger = Ledger()
        self.resources = Resources()
        self.components: dict[str, Any] = {"ledger": self.ledger}  # none of them may hold the run

    def seed(self, *names: object) -> int:
        return derive_seed(self.settings.seed, *names)

    def rng(self, *names: object) -> np.random.Generator:
        return generator(self.settings.seed, *names)

    def keep[Component: Stateful | nn.Module](self, name: str, component: Component) -> Component:
        """Put something in every checkpoint. A network also moves to the run's device."""
        self.components[name] = component.to(self.compute.device) if isinstance(component, nn.Module) else component
        return component

    def release(self, *names: str) -> None:
        """Drop components that no later phase needs."""
        for name in names:
            self.components.pop(name, None)


def as_agent(run: Run, network: Network, steps: int, method: str | None = None) -> Agent:
    transfer = Transfer.of(network, run.settings.freeze)
    if transfer:  # an agent file may be given to others, so it holds no path
        actions = {f"source-{number}": how for number, how in enumerate(transfer.actions.values(), 1)}
        transfer = transfer.model_copy(update={"actions": actions})
    origin = Origin(
        method=method or run.config.method,
        preset=run.config.preset,
        steps=steps,
        eval_epsilon=run.settings.eval_epsilon,
        max_episode_steps=run.settings.max_episode_steps,
        settings={name: value for name, value in run.config.settings.items() if name not in MACHINE_SETTINGS},
        transfer=transfer,
        masked=any(task.masked for task in network.tasks),
    )
    return Agent(network, origin)
