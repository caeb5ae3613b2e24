"""Every random stream is derived from the run's seed and a name, so that no two share numbers."""

import hashlib

import numpy as np


def derive_seed(seed: int, *names: object) -> int:
    """A seed of 31 bits, which is what the Atari emulator takes."""
    digest = hashlib.sha256("/".join(map(str, (seed, *names))).encode()).digest()
    return int.from_bytes(digest[:4]) >> 1


def generator(seed: int, *names: object) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, *names))
