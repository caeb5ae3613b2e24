"""Policies: observations in; actions and named extras out. Each kind of behaviour wraps a simpler one."""

from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from headstart.envs.actions import random_actions
from headstart.envs.batch import Episode
from headstart.envs.observations import FRAME, MASK, Observation
from headstart.learning.calls import DeviceCall, download
from headstart.learning.device import Compute
from headstart.networks.encoder import Tensors
from headstart.networks.network import Network, only_legal
from headstart.networks.spec import HEAD

TEACHER_LOGITS, TEACHER_FEATURES = "teacher_logits", "teacher_features"

Schedule = Callable[[int], float]


class Decision(NamedTuple):
    actions: np.ndarray
    exploratory: np.ndarray  # which of them are not the policy's own choice
    extras: dict[str, np.ndarray]


class Policy:
    stack = 1  # the frames that it needs to see
    extras: Mapping[str, int] = {}  # the width of each, which replay keeps
    network: Network | None = None  # whose normalisers are still to be fitted to the task, such as a teacher's

    @property
    def is_taught(self) -> bool:
        """Whether a source shows it the way, or is on trial for that. Its actions are then to be left alone."""
        return False

    def prepare(self, tick: Callable[[], None]) -> None:
        """Any long work that comes before its first decision. All that it changes is in `network`."""

    def decide(self, observation: Observation, step: int, rng: np.random.Generator) -> Callable[[], Decision]:
        """Start on a batch of stacks. The function returned waits for the answer, so that a GPU can work meanwhile."""
        raise NotImplementedError

    def episode_ended(self, episode: Episode, step: int) -> None:
        """Called by an actor, for a policy that follows how its episodes go. `step` is the last of the round."""

    def scalars(self, step: int) -> dict[str, float]:
        """What is worth logging."""
        return {}


class Wrapping(Policy):
    """It changes some of another policy's actions, and is otherwise that policy."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.stack, self.extras, self.network = policy.stack, policy.extras, policy.network

    def episode_ended(self, episode: Episode, step: int) -> None:
        self._policy.episode_ended(episode, step)

    def scalars(self, step: int) -> dict[str, float]:
        return self._policy.scalars(step)


def legal_at_random(observation: Observation, action_count: int, rng: np.random.Generator) -> np.ndarray:
    legal = observation[MASK][:, -1] if MASK in observation else None
    return random_actions(action_count, legal, len(observation[FRAME]), rng)


class Greedy(Policy):
    network: Network

    def __init__(self, network: Network, compute: Compute, task: int = 0) -> None:
        self.network, self.stack, self._task = network.to(compute.device), network.stack, task
        self._dtype, self._call = compute.dtype(network), DeviceCall(compute.device, compute.graphs)

    def decide(self, observation: Observation, step: int, rng: np.random.Generator) -> Callable[[], Decision]:
        outputs = download(self._call(partial(self._run, list(observation)), *observation.values()))
        return lambda: self._decision(outputs())

    @torch.no_grad()
    def _run(self, names: list[str], *stacks: Tensor) -> Tensor:
        return self._outputs(dict(zip(names, stacks, strict=True)))

    def _outputs(self, observation: Tensors) -> Tensor:
        return self.network(observation, self._task, self._dtype)

    def _decision(self, outputs: np.ndarray) -> Decision:
        return Decision(outputs.argmax(1), np.zeros(len(outputs), bool), {})


class Teacher(Greedy):
    """Also gives its logits over the task's actions, and its features if those are wanted."""

    def __init__(self, network: Network, compute: Compute, task: int, temperature: float, features: bool) -> None:
        super().__init__(network, compute, task)
        self._actions, self._features = len(network.tasks[task].actions), features * network.top.spec.layers[-1].width
        self.extras = {TEACHER_LOGITS: self._actions} | ({TEACHER_FEATURES: self._features} if features else {})
        self._temperature = temperature if network.top.spec.outputs == "values" else 1.0  # a student has logits

    def _outputs(self, observation: Tensors) -> Tensor:
        activations = self.network.activations(observation, self._task, self._dtype)[-1]
        logits = only_legal(self.network.of_task(activations.before[HEAD], self._task), observation) / self._temperature
        return torch.cat([logits, activations.features[:, : self._features].float()], dim=1)

    def _decision(self, outputs: np.ndarray) -> Decision:
        parts = np.split(outputs, [self._actions], axis=1)
        return super()._decision(parts[0])._replace(extras=dict(zip(self.extras, parts, strict=False)))


class EpsilonGreedy(Policy):
    """With no policy to wrap, it plays at random."""

    def __init__(self, action_count: int, greedy: Policy | None = None, epsilon: Schedule | float = 0.0) -> None:
        self._action_count, self._greedy, self.stack = action_count, greedy, greedy.stack if greedy else 1
        self._epsilon = epsilon if greedy else 1.0

    def decide(self, observation: Observation, step: int, rng: np.random.Generator) -> Callable[[], Decision]:
        exploratory = rng.random(len(observation[FRAME])) < self.scalars(step)["epsilon"]
        random = legal_at_random(observation, self._action_count, rng)
        if self._greedy is None or exploratory.all():
            return lambda: Decision(random, exploratory, {})
        greedy = self._greedy.decide(observation, step, rng)
        return lambda: Decision(np.where(exploratory, random, greedy().actions), exploratory, {})

    def scalars(self, step: int) -> dict[str, float]:
        return {"epsilon": self._epsilon(step) if callable(self._epsilon) else self._epsilon}


class Taught(Policy):
    """A teacher is asked once about each step, and picks the share `guidance` of the exploratory actions."""

    def __init__(self, pupil: Policy, teacher: Policy, guidance: Schedule = lambda step: 0.0) -> None:
        self._pupil, self._teacher, self._guidance = pupil, teacher, guidance
        self.stack, self.extras, self.network = max(pupil.stack, teacher.stack), teacher.extras, teacher.network

    def decide(self, observation: Observation, step: int, rng: np.random.Generator) -> Callable[[], Decision]:
        pupil, teacher = (policy.decide(observation, step, rng) for policy in (self._pupil, self._teacher))

        def decision() -> Decision:
            (actions, exploratory, _), advice = pupil(), teacher()
            guided = exploratory & (rng.random(len(actions)) < self._guidance(step))
            return Decision(np.where(guided, advice.actions, actions), exploratory, advice.extras)

        return decision

    def scalars(self, step: int) -> dict[str, float]:
        return self._pupil.scalars(step)


class Cached(Policy):
    """For a network whose weights are not changing. One that is stuck sees the same few stacks again and again."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._recent: deque[tuple[bytes, Decision]] = deque(maxlen=4)

    def decide(self, observation: Observation, step: int, rng: np.random.Generator) -> Callable[[], Decision]:
        key = b"".join(stacks.tobytes() for stacks in observation.values())
        if (decision := next((decision for seen, decision in self._recent if seen == key), None)) is None:
            self._recent.append((key, decision := self._policy.decide(observation, step, rng)()))
        return lambda: decision
