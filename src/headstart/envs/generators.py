"""Random generators that are no part of an env, but that an env may draw from."""

import gc
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from headstart.seeding import derive_seed


@contextmanager
def seeded_globals() -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch, and put them back afterwards."""
    torch = sys.modules.get("torch")
    states = random.getstate(), np.random.get_state(legacy=False), torch.get_rng_state() if torch else None
    _seed_globals(0)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if torch:
            torch.set_rng_state(states[2])


def all_generators() -> list[Any]:
    """Every generator of this process, such as one at the top of the user's module, or in a class's space."""
    return [each for each in gc.get_objects() if issubclass(type(each), np.random.BitGenerator | random.Random)]


def diverge(generators: list[Any], worker: int) -> None:
    """Reseed a forked worker's generators, which all workers inherit alike. A seeded script stays repeatable."""
    seed = derive_seed(int(np.random.randint(2**31)), worker)
    for each in generators:
        if isinstance(each, random.Random):
            each.seed(f"{each.random()}/{worker}")
        else:
            each.state = type(each)([int(each.random_raw()), worker]).state
    _seed_globals(seed)


def _seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed([seed, 1])  # with the same seed, its stream would be Python's
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
