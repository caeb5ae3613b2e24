"""How large a network may be. Its size is found before any of it is allocated."""

from collections.abc import Callable

import torch
from torch import nn

from headstart.errors import UsageError
from headstart.machine import check_memory

MOST_WEIGHTS = 400_000_000
MOST_ACTIVATIONS = 100_000_000  # for one input
BYTES_PER_ACTIVATION = 12  # before and after the nonlinearity, and a gradient
BYTES_PER_WEIGHT = 32  # online and target nets, gradients, optimiser state, and a checkpoint's copy of them


def count_weights(build: Callable[[], nn.Module]) -> int:
    """Of the module that `build` would make, buffers included."""
    with torch.device("meta"):
        module = build()
    return sum(tensor.numel() for tensor in (*module.parameters(), *module.buffers()))


def check_can_train(build: Callable[[], nn.Module]) -> None:
    fix = "Choose a smaller encoder."
    if (count := count_weights(build)) > MOST_WEIGHTS:
        raise UsageError(f"The network would have {count:,} weights, and the limit is {MOST_WEIGHTS:,}. {fix}")
    check_memory(BYTES_PER_WEIGHT * count, f"Training a network of {count:,} weights", fix)
