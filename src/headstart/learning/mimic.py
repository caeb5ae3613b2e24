"""Actor-Mimic: one student learns the policies of several teachers."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from headstart.learning import losses, schedules
from headstart.learning.device import Compute
from headstart.learning.learner import Learner, batches
from headstart.learning.optimizers import Adam
from headstart.learning.replay import Replay
from headstart.networks.inputs import INPUT, scaled_input
from headstart.networks.layers import dense, initialise
from headstart.networks.network import Network
from headstart.networks.spec import HEAD
from headstart.settings.schema import Settings


class MimicLearner(Learner):
    """Each task has its replay, whose notes are the teacher's logits and then its features, if those are regressed."""

    saved_attributes = (*Learner.saved_attributes, "regressors")

    def __init__(
        self,
        student: Network,
        replays: Sequence[Replay],
        feature_widths: Sequence[int],
        settings: Settings,
        compute: Compute,
        rng: np.random.Generator,
    ) -> None:
        self.settings = settings
        self.regressors = nn.ModuleList(dense(student.top.spec.layers[-1].width, w) for w in feature_widths if w)
        initialise(self.regressors, int(rng.integers(2**31)))
        optimizer = Adam(nn.ModuleList([student, self.regressors]).to(compute.device), settings.max_grad_norm)
        share = -(-(settings.distill_batch_size or settings.batch_size) // len(replays))
        super().__init__(student, optimizer, replays, share * len(replays), compute, rng)

    def catch_up(self, step: int) -> None:
        """`step` counts the steps of each task."""
        settings = self.settings
        due = int(step * len(self.replays) / (settings.distill_steps_per_update or settings.steps_per_update))
        rate = settings.distill_learning_rate * schedules.rate_factor(step, settings, settings.distill_steps)
        self.update_until(due, rate)

    def update(self, draws: Tensor, rates: Tensor) -> None:
        count, tasks = draws.shape[1], len(self.replays)
        inputs, notes = [], []
        for task, (replay, share) in enumerate(zip(self.replays, draws[0].chunk(tasks, dim=1), strict=True)):
            numbers = replay.choose(share.flatten())
            inputs.append(batches(self.prepared(replay.stacks(numbers), task), count))
            notes.append(replay.notes(numbers).to(self.device).chunk(count))
        for i, shares in enumerate(zip(*inputs, strict=True)):
            trace = self.network.top.trace({INPUT: torch.cat([scaled_input(share) for share in shares])})
            by_task = zip(trace.before[HEAD].chunk(tasks), trace.features.chunk(tasks), notes, strict=True)
            each = [
                self._loss(task, logits, features, said[i]) for task, (logits, features, said) in enumerate(by_task)
            ]
            self.optimizer.step(torch.stack(each).mean(), rates[0])

    def _loss(self, task: int, logits: Tensor, features: Tensor, notes: Tensor) -> Tensor:
        logits = self.network.of_task(logits, task)
        loss = losses.mimic_loss(logits, notes[:, : logits.shape[1]])
        if self.regressors:
            predicted = self.regressors[task](features).float()
            loss = loss + self.settings.feature_weight * losses.feature_loss(predicted, notes[:, logits.shape[1] :])
        return loss
