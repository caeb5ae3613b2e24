"""What work in progress tells whoever is watching."""

from collections.abc import Callable
from typing import NamedTuple


class Progress(NamedTuple):
    phase: str
    done: int
    total: int
    unit: str = "steps"
    score: float | None = None


OnProgress = Callable[[Progress], None]
