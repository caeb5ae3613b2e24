"""A run: what a method builds its phases from, and the state that they share."""

import logging
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from torch import nn

from headstart.envs.batch import EnvBatch
from headstart.envs.task import Task
from headstart.learning.device import CPU, Compute, choose_device
from headstart.learning.replay import Replay
from headstart.learning.state import Stateful
from headstart.networks.agent import Agent, Origin, Transfer
from headstart.networks.limits import check_memory
from headstart.networks.network import Network
from headstart.networks.transfer import in_key_order_of
from headstart.seeding import derive_seed, generator
from headstart.settings.schema import MACHINE_SETTINGS, Settings, validate
from headstart.training.folder import RunConfig
from headstart.training.logs import Logs
from headstart.training.loop import Actor, Behaviour
from headstart.training.stalls import handles_stalls, serve_action

Part = TypeVar("Part", bound=Stateful | nn.Module)


class Ledger(Stateful):
    """What a run has cost, and what it has found out on the way."""

    saved_attributes = ("seconds", "samples", "notes", "practice_error", "ended")

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self.samples: dict[str, int] = {}
        self.notes: list[str] = []
        self.practice_error: float | None = None
        self.ended = False
        self._account = "start-up"
        self._since = time.perf_counter()

    def warn(self, message: str) -> None:
        """Tell the user now, and keep it for the summary."""
        logging.getLogger("headstart").warning(message)
        if message not in self.notes:
            self.notes.append(message)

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


class Run:
    logs: Logs  # open while the phases run

    def __init__(self, folder: Path, config: RunConfig, sources: Sequence[Agent] = ()) -> None:
        self.folder = folder
        self.config = config
        self.settings: Settings = validate(config.settings)
        self.task = config.tasks[0]
        self.given_sources = list(sources)
        self.sources = [
            Agent(in_key_order_of(self.task.frames, each.network), each.origin, each.name) for each in sources
        ]
        device = choose_device(self.settings.device)
        graphs = self.settings.cpu_graphs if device == CPU else self.settings.cuda_graphs
        self.compute = Compute(device, self.settings.precision, graphs)
        self.ledger = Ledger()
        self.transfer: Transfer | None = None
        self.parts: dict[str, Any] = {"ledger": self.ledger}
        # Work that takes long and changes nothing until it ends calls this often, so that the run can stop meanwhile.
        self.tick: Callable[..., None] = lambda *_: None
        self._games: list[EnvBatch] = []
        self._host_bytes = 0

    def seed(self, *names: object) -> int:
        return derive_seed(self.settings.seed, *names)

    def rng(self, *names: object) -> np.random.Generator:
        return generator(self.settings.seed, *names)

    def keep(self, name: str, part: Part) -> Part:
        """Make something a part of every checkpoint. A network also moves to the run's device."""
        self.parts[name] = part.to(self.compute.device) if isinstance(part, nn.Module) else part
        return part

    def release(self, *names: str) -> None:
        """Drop parts that no later phase needs."""
        for name in names:
            del self.parts[name]

    def games(self, task: Task, purpose: str, count: int, stack: int = 1, max_steps: int | None = None) -> EnvBatch:
        """Envs that open when first played, and close with the run."""
        workers = task.is_slow if self.settings.env_workers is None else self.settings.env_workers
        cap = min(self.settings.max_episode_steps, max_steps or self.settings.max_episode_steps)
        self._games.append(EnvBatch(task, count, self.seed(purpose), stack=stack, max_steps=cap, in_workers=workers))
        return self._games[-1]

    def actor(self, task: Task, purpose: str, behaviour: Behaviour, stack: int, size_setting: str) -> Actor:
        """An actor with a replay of stacks `stack` deep, whose size is the setting named."""
        settings, teacher = self.settings, behaviour.teacher
        size, notes = max(getattr(settings, size_setting), settings.num_envs), teacher.width if teacher else 0
        needed = Replay.bytes_needed(size, stack, task.frames, notes)
        device = self.compute.replay_device(needed)
        self._host_bytes += needed if device == CPU else 0
        check_memory(
            self._host_bytes, f"With {size_setting}={size:,}, replay", f"Lower it with --set {size_setting}=N."
        )
        replay = Replay(size, settings.num_envs, stack, task.frames, device, notes)
        games = self.games(task, purpose, settings.num_envs, max(stack, teacher.network.stack if teacher else 1))
        serve = serve_action(task) if handles_stalls(task, self.config.preset) else None
        return Actor(games, replay, behaviour, self.rng(purpose, "actions"), settings, self.ledger.warn, serve)

    def agent(self, network: Network, steps: int, method: str | None = None) -> Agent:
        origin = Origin(
            method=method or self.config.method,
            preset=self.config.preset,
            steps=steps,
            eval_epsilon=self.settings.eval_epsilon,
            max_episode_steps=self.settings.max_episode_steps,
            settings={name: value for name, value in self.config.settings.items() if name not in MACHINE_SETTINGS},
            transfer=None if method else self._transfer_without_paths(),
        )
        return Agent(network, origin)

    def end(self) -> None:
        """Finish here, whatever is left of the budget."""
        self.ledger.ended = True

    def close(self) -> None:
        for games in self._games:
            games.close()
        # The parts and the runner refer back to the run, which would keep the replay in memory.
        self.parts.clear()
        self.tick = lambda *_: None

    def _transfer_without_paths(self) -> Transfer | None:
        """An agent file may be given to others, so it names its sources by number, not by path."""
        if self.transfer is None:
            return None
        actions = self.transfer.actions
        for number, source in sorted(enumerate(self.sources, 1), key=lambda each: -len(each[1].name)):
            named = re.compile(rf"(?<!\S){re.escape(source.name)}(?!\S)")
            actions = {named.sub(f"source-{number}", name): how for name, how in actions.items()}
        return self.transfer.model_copy(update={"actions": actions})
