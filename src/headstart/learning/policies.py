"""Networks as players and teachers: stacks of frames in, arrays out."""

from collections import deque
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from headstart.learning.calls import DeviceCall, download
from headstart.learning.device import Compute
from headstart.networks.network import Network
from headstart.networks.spec import HEAD


class Player:
    def __init__(self, network: Network, compute: Compute, task: int = 0) -> None:
        self.network = network
        self.task = task
        self._dtype = compute.dtype(network)
        self._call = DeviceCall(compute.device, compute.graphs)

    def __call__(self, stacks: np.ndarray) -> np.ndarray:
        """One row of outputs for each stack."""
        return self.ask(stacks)()

    def ask(self, stacks: np.ndarray) -> Callable[[], np.ndarray]:
        """Start on the outputs. The function returned waits for them."""
        return download(self._call(self._outputs, stacks))

    @torch.no_grad()
    def _outputs(self, stacks: Tensor) -> Tensor:
        return self.network(stacks, self.task, self._dtype)


class Remembering:
    """A player whose weights are not changing. One that is stuck sees the same few stacks for thousands of steps."""

    def __init__(self, player: Player) -> None:
        self._player = player
        self._recent: deque[tuple[bytes, np.ndarray]] = deque(maxlen=4)

    def __call__(self, stacks: np.ndarray) -> np.ndarray:
        key = stacks.tobytes()
        for seen, outputs in self._recent:
            if seen == key:
                return outputs
        self._recent.append((key, outputs := self._player(stacks)))
        return outputs


class Teacher(Player):
    """Its outputs are logits over the task's actions, followed by its features if those are wanted."""

    def __init__(self, network: Network, compute: Compute, task: int, temperature: float, features: bool) -> None:
        super().__init__(network, compute, task)
        self.feature_width = network.top.spec.layers[-1].width if features else 0
        self.width = len(network.tasks[task].actions) + self.feature_width
        self._temperature = temperature if network.top.spec.outputs == "values" else 1.0  # a student has logits

    @torch.no_grad()
    def _outputs(self, stacks: Tensor) -> Tensor:
        trace = self.network.top.trace(self.network.prepare(stacks, self.task, self._dtype))
        logits = self.network.of_task(trace.before[HEAD], self.task) / self._temperature
        return torch.cat([logits, trace.features[:, : self.feature_width].float()], dim=1)


def explore(count: int, actions: int, epsilon: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Random actions, and which of them are to be played."""
    exploring = rng.random(count) < epsilon
    return rng.integers(actions, size=count), exploring


def epsilon_greedy(
    player: Player | Remembering | None, stacks: np.ndarray, actions: int, epsilon: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """An action for each stack, and which of them are exploratory. With no player, all are."""
    chosen, exploring = explore(len(stacks), actions, epsilon if player else 1, rng)
    if player and not exploring.all():
        chosen = np.where(exploring, chosen, player(stacks).argmax(1))
    return chosen, exploring
