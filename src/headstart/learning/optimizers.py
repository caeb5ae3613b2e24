"""Optimisers whose whole step stays on the device: the rate is a tensor, and nothing is read back."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from headstart.learning.state import Stateful

ADAM_BETAS = (0.9, 0.999)
RMSPROP_DECAY = 0.95
RMSPROP_EPSILON = 0.01
LOSS_SMOOTHING = 0.01
LARGE_GRADIENT = 100_000


class Tensors(NamedTuple):
    """One entry in each list for each parameter that is to change."""

    parameters: list[Tensor]
    gradients: list[Tensor]
    first_moments: list[Tensor]
    second_moments: list[Tensor]


class Optimizer(Stateful):
    saved_attributes = ("first_moments", "second_moments", "count", "locked", "loss")
    decay = 0.0  # of the weights

    def __init__(self, module: nn.Module, max_grad_norm: float | None = None) -> None:
        self.parameters = {name: each for name, each in module.named_parameters() if each.requires_grad}
        self._max_grad_norm = max_grad_norm
        device = next(module.parameters()).device
        self.first_moments = {name: each.new_zeros(each.shape) for name, each in self.parameters.items()}
        self.second_moments = {name: each.new_zeros(each.shape) for name, each in self.parameters.items()}
        self.count = torch.zeros((), device=device)
        self.locked: list[str] = []
        self.loss = torch.zeros((), device=device)  # a moving mean: once not finite, it stays so, which is the flag

    def lock(self, parameters: Iterable[nn.Parameter]) -> None:
        """From now on, leave these as they are."""
        identities = set(map(id, parameters))
        self.locked = [name for name, each in self.parameters.items() if id(each) in identities or name in self.locked]

    def forget(self) -> None:
        """Go on as if no step had been taken."""
        for tensor in (self.count, *self.first_moments.values(), *self.second_moments.values()):
            tensor.zero_()

    def step(self, loss: Tensor, rate: Tensor, measure: bool = False) -> Tensor:
        """With `measure`, it gives the gradient's norm before any clipping."""
        names = [name for name in self.parameters if name not in self.locked]
        self.loss.lerp_(loss.detach(), LOSS_SMOOTHING)
        if not names:
            return torch.zeros_like(rate)
        parameters: list[Tensor] = [self.parameters[name] for name in names]
        gradients = [
            gradient.contiguous() for gradient in torch.autograd.grad(loss, parameters, materialize_grads=True)
        ]
        with torch.no_grad():
            self.count += 1
            moments = [self.first_moments[name] for name in names], [self.second_moments[name] for name in names]
            norm = _norm(gradients) if measure or self._max_grad_norm else rate
            excess = (norm / self._max_grad_norm).clamp_(min=1) if self._max_grad_norm else None
            self._apply(Tensors(parameters, gradients, *moments), rate, excess)
        return norm

    def _apply(self, tensors: Tensors, rate: Tensor, excess: Tensor | None) -> None:
        raise NotImplementedError


def _norm(gradients: list[Tensor]) -> Tensor:
    """With the fewest kernels: large gradients stay where they are, and the small ones go together."""
    large = [each.ravel() for each in gradients if each.numel() > LARGE_GRADIENT]
    small = [each.ravel() for each in gradients if each.numel() <= LARGE_GRADIENT]
    squares = [flat @ flat for flat in (*large, *([torch.cat(small)] if small else []))]
    return sum(squares[1:], squares[0]).sqrt_()


class Adam(Optimizer):
    """torch's fused kernel, called directly: torch.optim takes a second to import, and as long as a small step."""

    def __init__(
        self, module: nn.Module, max_grad_norm: float | None = None, epsilon: float = 1e-8, decay: float = 0.0
    ) -> None:
        super().__init__(module, max_grad_norm)
        self._epsilon, self.decay = epsilon, decay
        self._kernel = _fused_adam if self.count.is_meta or _fused_adam_works(self.count.device) else _plain_adam

    def _apply(self, tensors: Tensors, rate: Tensor, excess: Tensor | None) -> None:
        self._kernel(tensors, self.count, rate, excess, self._epsilon, self.decay)


def _fused_adam(
    tensors: Tensors, count: Tensor, rate: Tensor, excess: Tensor | None, epsilon: float, decay: float
) -> None:
    torch._fused_adamw_(
        *tensors, [], [count] * len(tensors.parameters), lr=rate, grad_scale=excess,
        beta1=ADAM_BETAS[0], beta2=ADAM_BETAS[1], eps=epsilon, weight_decay=decay, amsgrad=False, maximize=False,
    )  # fmt: skip


def _plain_adam(
    tensors: Tensors, count: Tensor, rate: Tensor, excess: Tensor | None, epsilon: float, decay: float
) -> None:
    """Kingma and Ba (2015), algorithm 1, with the decoupled weight decay of Loshchilov and Hutter (2019)."""
    first_correction, second_correction = (-(count * math.log(beta)).expm1() for beta in ADAM_BETAS)
    for parameter, gradient, mean, mean_square in zip(*tensors, strict=True):
        clipped = gradient if excess is None else gradient / excess
        mean.lerp_(clipped, 1 - ADAM_BETAS[0])
        mean_square.lerp_(clipped.square(), 1 - ADAM_BETAS[1])
        parameter *= 1 - rate * decay
        parameter -= rate * (mean / first_correction) / ((mean_square / second_correction).sqrt() + epsilon)


def _fused_adam_works(device: torch.device) -> bool:
    """The kernel is private to torch, so it is tried against the plain formula, on numbers of no consequence."""

    def after_two_steps(kernel: Callable[..., None]) -> Tensor:
        state = torch.linspace(0.1, 2, 3 * 37, device=device).view(3, 37)
        parameter, mean, mean_square = state
        count, rate, excess = (torch.tensor(number, device=device) for number in (3.0, 0.5, 2.0))
        for scale in (excess, None):
            kernel(Tensors([parameter], [parameter - 1], [mean], [mean_square]), count, rate, scale, 0.1, 0.2)
        return torch.cat([state.ravel(), count[None]])

    try:
        return torch.allclose(after_two_steps(_fused_adam), after_two_steps(_plain_adam), atol=1e-5)
    except Exception:
        return False


class CentredRMSProp(Optimizer):
    """As in DeepMind's DQN code: epsilon inside the root, and the loss summed over the batch."""

    def __init__(self, module: nn.Module, batch_size: int, max_grad_norm: float | None = None) -> None:
        super().__init__(module, max_grad_norm)
        self._batch_size = batch_size

    def _apply(self, tensors: Tensors, rate: Tensor, excess: Tensor | None) -> None:
        for parameter, gradient, mean, mean_square in zip(*tensors, strict=True):
            gradient *= self._batch_size if excess is None else self._batch_size / excess
            mean.lerp_(gradient, 1 - RMSPROP_DECAY)
            mean_square.mul_(RMSPROP_DECAY).addcmul_(gradient, gradient, value=1 - RMSPROP_DECAY)
            variance = torch.addcmul(mean_square, mean, mean, value=-1).clamp_(min=0)
            parameter.addcdiv_(gradient.mul_(rate), variance.add_(RMSPROP_EPSILON).sqrt_(), value=-1)
