"""The equations, as pure functions. B is the batch, A the actions."""

import torch
from torch import Tensor
from torch.nn import functional as F


def n_step_return(rewards: Tensor, discounts: Tensor, inside: Tensor) -> tuple[Tensor, Tensor]:
    """The discounted sum over a window, and the discount of what follows it. All are [B, n]; `inside` masks it."""
    compounded = torch.where(inside, discounts, 1).cumprod(1)
    later = torch.where(inside, rewards, 0)[:, 1:] * compounded[:, :-1]
    return rewards[:, 0] + later.sum(1), compounded[:, -1]


def td_target(returns: Tensor, discounts: Tensor, next_values: Tensor, next_selector: Tensor) -> Tensor:
    """Mnih et al. (2015) if the selector is `next_values` [B, A]; double Q if it is the online network's."""
    return returns + discounts * of_actions(next_values, next_selector.argmax(1))


def widen_gap(targets: Tensor, values: Tensor, chosen: Tensor, share: float | Tensor) -> Tensor:
    """Advantage learning (Bellemare et al., 2016). The best action keeps its value; gaps grow by 1 / (1 - share)."""
    gaps = chosen - values.amax(1)
    return targets.addcmul(gaps, share) if isinstance(share, Tensor) else targets.add(gaps, alpha=share)


def of_actions(values: Tensor, actions: Tensor) -> Tensor:
    """[B, A] and [B] to [B]."""
    return values.gather(1, actions[:, None]).squeeze(1)


def td_loss(values: Tensor, targets: Tensor, delta: float, weights: Tensor | None = None) -> Tensor:
    """The mean Huber loss (the practice paper's Eq. 5). All are [B]."""
    if weights is None:
        return F.huber_loss(values, targets, delta=delta)
    return (weights * F.huber_loss(values, targets, delta=delta, reduction="none")).mean()


def importance_weights(priorities: Tensor, exponent: Tensor) -> Tensor:
    """Schaul et al. (2016), scaled so that the largest in each batch, along the last axis, is 1."""
    return (priorities.amin(-1, keepdim=True) / priorities) ** exponent


def dynamics_loss(predicted_change: Tensor, change: Tensor) -> Tensor:
    """The practice paper's Eq. 3, for the action taken."""
    return F.mse_loss(predicted_change, change)


def mimic_loss(student_logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """Cross-entropy from the teacher's softmax to the student's (Parisotto et al., 2016). Both are [B, A]."""
    return F.cross_entropy(student_logits, teacher_logits.softmax(1))


def feature_loss(predicted_features: Tensor, teacher_features: Tensor) -> Tensor:
    """Actor-Mimic's feature regression: the squared distance, averaged over the batch."""
    return (predicted_features - teacher_features).square().sum(1).mean()
