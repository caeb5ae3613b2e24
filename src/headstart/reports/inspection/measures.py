"""How alike two layers are, and how much each column matters."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor

from headstart.networks.encoder import Tensors
from headstart.networks.network import Network
from headstart.networks.spec import HEAD


def linear_cka(first: Tensor, second: Tensor) -> float | None:
    """Kornblith et al. (2019), on [samples, ...] of any widths. None if either is the same for every sample."""
    centred = [(rows := each.flatten(1).double()) - rows.mean(0) for each in (first, second)]
    ours, theirs = (rows @ rows.T for rows in centred)
    scale = float(ours.norm() * theirs.norm())
    return float((ours * theirs).sum()) / scale if scale else None


def fisher_sensitivities(outputs: Tensor, layers: Sequence[Tensor]) -> list[float]:
    """For each layer h, the trace of E[(d log pi / d h)^2] with h in units of its spread (Rusu et al., 2016).

    pi is the softmax of `outputs`, [samples, actions]. A layer is [samples, ..., features].
    """
    log_policy = outputs.log_softmax(1)
    variances = [layer.detach().flatten(0, -2).double().var(0, correction=0) for layer in layers]
    totals = [0.0] * len(layers)
    for log_chances in log_policy.unbind(1):
        gradients = torch.autograd.grad(log_chances.sum(), layers, retain_graph=True, materialize_grads=True)
        for index, (gradient, variance) in enumerate(zip(gradients, variances, strict=True)):
            of_each_sample = (gradient.square() * variance).flatten(1).sum(1)
            totals[index] += float((log_chances.detach().exp() * of_each_sample).mean())
    return totals


@torch.enable_grad()
def column_shares(network: Network, stacks: Tensors, task: int = 0) -> dict[str, list[float | None]]:
    """For each hidden layer, each column's part of the sensitivity. None where a column has no such layer."""
    columns = copy.deepcopy(network).requires_grad_().activations(stacks, task)  # frozen columns give no gradients
    layers = {(name, index): layer for index, column in enumerate(columns) for name, layer in column.after.items()}
    outputs = network.of_task(columns[-1].before[HEAD], task)
    sensitivity = dict(zip(layers, fisher_sensitivities(outputs, list(layers.values())), strict=True))
    shares = {}
    for name in columns[-1].after:
        parts = [sensitivity.get((name, index)) for index in range(len(columns))]
        total = sum(filter(None, parts))
        shares[name] = [part / total if part is not None and total else None for part in parts]
    return shares
