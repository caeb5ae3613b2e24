"""The one update: sample a batch, run the network, add up the loss terms, and take a step."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from headstart.envs.observations import MASK
from headstart.learning.calls import DeviceCall
from headstart.learning.device import Compute
from headstart.learning.optimizers import LOSS_SMOOTHING, Optimizer
from headstart.learning.replay import Transitions
from headstart.learning.samplers import Batch, Sampler
from headstart.learning.state import Stateful
from headstart.networks.column import Column
from headstart.networks.inputs import with_gain_applied
from headstart.networks.network import Network, only_legal
from headstart.networks.spec import HEAD

# A group's batches are sampled and prepared together, which costs less than one at a time.
SAMPLES_PER_GROUP = 512
METRIC_SMOOTHING = 0.05


class Outputs(NamedTuple):
    """The network's, on one task's part of a batch."""

    values: Tensor  # [batch, actions], in reward units; a student's are logits. An illegal action's is very low
    features: Tensor  # of the last hidden layer
    task: int


class LossTerm(Stateful):
    """`prepare` and the call are recorded and replayed, so they may not read a tensor's value or draw at random."""

    logged: ClassVar[tuple[str, ...]] = ()  # the metrics whose moving means go to the logs

    def before_updates(self, step: int) -> dict[str, float]:
        """Work on the host. The numbers that it gives, such as a scheduled weight, join each batch by name."""
        return {}

    def prepare(self, transitions: Transitions) -> Batch:
        """The fields that this term needs, for a whole group of updates. No gradient flows through them."""
        return {}

    def __call__(self, batch: Batch, outputs: Outputs) -> tuple[Tensor, Batch]:
        """The loss, and named metrics."""
        raise NotImplementedError


@dataclass
class Learner(Stateful):
    network: Network
    optimizer: Optimizer
    samplers: list[Sampler]  # one for each of the network's tasks, which share each batch equally
    terms: Mapping[str, LossTerm]
    batch_size: int
    compute: Compute
    rng: np.random.Generator
    schedule: Callable[[int], dict[str, float]]  # of the learning rate, and of any number that a sampler needs
    updates_due: Callable[[int], int] | None = None  # by a step of the loop, if it learns in one
    column: Column | None = None  # one to train in place of the network's top column
    random_shifts: bool = False
    updates: int = 0

    saved_attributes: ClassVar[tuple[str, ...]] = ("optimizer", "samplers", "terms", "updates", "rng", "means")

    def __post_init__(self) -> None:
        logged = ["gradient_norm", *(name for term in self.terms.values() for name in term.logged)]
        self.means = {name: torch.zeros((), device=self.compute.device) for name in ("weight", *logged)}
        self.group_size = max(1, SAMPLES_PER_GROUP // self.batch_size)
        self._dtype, device = self.compute.dtype(self.network), self.samplers[0].replay.device
        self._call = DeviceCall(device, self.compute.graphs and device == self.compute.device)

    def update_to(self, step: int) -> None:
        assert self.updates_due
        self.update_until(self.updates_due(step), step)

    def update_until(self, total: int, step: int = 0) -> None:
        if total <= self.updates:
            return
        for sampler in self.samplers:
            sampler.refresh()
        scalars = self.schedule(step)
        for term in self.terms.values():
            scalars |= term.before_updates(step)
        update, values = partial(self.update, list(scalars)), np.array(list(scalars.values()), np.float32)
        while self.updates < total:
            count = min(self.group_size, total - self.updates)
            draws = self.rng.random((6 if self.random_shifts else 2, count, self.batch_size))
            self._call(update, draws, values, variant=(len(self.optimizer.locked), self.optimizer.decay))
            self.updates += count

    def update(self, names: Sequence[str], draws: Tensor, values: Tensor) -> None:
        """A group of updates. `draws` is [2 for the sampler and any 4 for shifts, updates, batch].

        All that varies comes in as tensors.
        """
        scalars = dict(zip(names, values.to(self.compute.device), strict=True))
        shares, count = draws.chunk(len(self.samplers), dim=2), draws.shape[1]
        numbers, inputs, fields = zip(
            *(self.sample(task, share, scalars) for task, share in enumerate(shares)), strict=True
        )
        metrics = []
        for left, by_task, batches in zip(
            reversed(range(count)), _split(inputs, count), _split(fields, count), strict=True
        ):
            loss, measured = self.loss(by_task, [batch | scalars for batch in batches])
            norm = self.optimizer.step(loss, scalars["learning_rate"], measure=not left)
            metrics.append(measured)
        self._note(measured[0] | {"gradient_norm": norm, "weight": torch.ones_like(norm)})
        for task, sampler in enumerate(self.samplers):
            sampler.feed_back(numbers[task], [each[task] for each in metrics])

    def metrics(self) -> dict[str, float]:
        """Moving means, of the last update of each group. Q-values and their errors are in the env's units."""
        means = {name: float(mean) for name, mean in self.means.items()}
        if not (weight := means.pop("weight")):
            return {}
        unit = float(self.network.top.value_scale)
        means = {name: mean / weight * (unit if name in ("q_value", "td_error") else 1) for name, mean in means.items()}
        return {"loss": float(self.optimizer.loss) / (1 - (1 - LOSS_SMOOTHING) ** self.updates), **means}

    @torch.no_grad()
    def sample(self, task: int, draws: Tensor, scalars: Batch) -> tuple[Tensor, Batch, Batch]:
        """The transitions' numbers, the network's inputs, and the fields that the loss terms ask for."""
        numbers, fields = self.samplers[task].choose(draws[:2], scalars)
        shifts = draws[2:].view(2, -1, 2).to(self.compute.device) if self.random_shifts else None
        transitions = Transitions(self.samplers[task].replay, numbers, self.compute.device, shifts)
        for term in self.terms.values():
            fields |= term.prepare(transitions)
        fields |= {name: stacks for name, stacks in transitions.observation.items() if name == MASK}
        inputs = self.network.prepare(transitions.observation, task, self._dtype)
        is_student = self.network.top.spec.outputs == "logits"  # its tasks share a batch, and may differ in gain
        return numbers, with_gain_applied(inputs) if is_student else inputs, fields

    def loss(self, inputs: Sequence[Batch], batches: Sequence[Batch]) -> tuple[Tensor, list[Batch]]:
        """The mean over the tasks of the sum of the terms, and each task's metrics."""
        alone, column = len(inputs) == 1, self.column or self.network.top
        joined = inputs[0] if alone else {name: torch.cat([each[name] for each in inputs]) for name in inputs[0]}
        activations = column.activations(joined)
        values, features = (
            [each] if alone else each.chunk(len(inputs)) for each in (activations.before[HEAD], activations.features)
        )
        losses, metrics = [], []
        for task, batch in enumerate(batches):
            outputs = Outputs(only_legal(self.network.of_task(values[task], task), batch), features[task], task)
            results = [term(batch, outputs) for term in self.terms.values()]
            losses.append(reduce(torch.add, (loss for loss, _ in results)))
            metrics.append({name: value for _, measured in results for name, value in measured.items()})
        return losses[0] if alone else torch.stack(losses).mean(), metrics

    def _note(self, metrics: Batch) -> None:
        for name, mean in self.means.items():
            mean.lerp_((metrics[name].abs() if name.endswith("error") else metrics[name]).mean(), METRIC_SMOOTHING)


def _split(groups: Sequence[Batch], count: int) -> Iterator[list[Batch]]:
    """From a group for each task to, for each update, a batch for each task."""
    chunks = [
        {name: each.chunk(count) if each.ndim else [each] * count for name, each in group.items()} for group in groups
    ]
    for index in range(count):
        yield [{name: parts[index] for name, parts in group.items()} for group in chunks]
