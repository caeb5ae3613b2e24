"""Learning from a teacher whose outputs the replay holds."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from headstart.learning import losses
from headstart.learning.learner import LossTerm, Outputs
from headstart.learning.policies import TEACHER_FEATURES, TEACHER_LOGITS
from headstart.learning.replay import Transitions
from headstart.learning.samplers import Batch
from headstart.networks.layers import dense


class MimicLoss(LossTerm):
    """Actor-Mimic's policy regression. Q-values become logits when they are divided by `temperature`."""

    def __init__(self, temperature: float = 1.0, weight: Callable[[int], float] = lambda step: 1.0) -> None:
        self._temperature, self._weight = temperature, weight

    def before_updates(self, step: int) -> dict[str, float]:
        return {"teacher_weight": self._weight(step)}

    def prepare(self, transitions: Transitions) -> Batch:
        return {TEACHER_LOGITS: transitions.extra(TEACHER_LOGITS)}

    def __call__(self, batch: Batch, outputs: Outputs) -> tuple[Tensor, Batch]:
        return batch["teacher_weight"] * losses.mimic_loss(
            outputs.values / self._temperature, batch[TEACHER_LOGITS]
        ), {}


class FeatureLoss(LossTerm):
    """Actor-Mimic's feature regression: a linear map for each task, to its teacher's last hidden layer."""

    saved_attributes = ("regressors",)

    def __init__(self, width: int, teacher_widths: Sequence[int], weight: float) -> None:
        self.regressors = nn.ModuleList(dense(width, theirs) for theirs in teacher_widths)
        self._weight = weight

    def prepare(self, transitions: Transitions) -> Batch:
        return {TEACHER_FEATURES: transitions.extra(TEACHER_FEATURES)}

    def __call__(self, batch: Batch, outputs: Outputs) -> tuple[Tensor, Batch]:
        predicted = self.regressors[outputs.task](outputs.features).float()
        return self._weight * losses.feature_loss(predicted, batch[TEACHER_FEATURES]), {}
