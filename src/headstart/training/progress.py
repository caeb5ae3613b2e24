"""What work in progress tells whoever is watching."""

from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

from headstart.text import format_score


class Progress(NamedTuple):
    phase: str
    done: int
    total: int
    unit: str = "steps"
    score: float | None = None

    def describe(self, speed: float | None) -> str:
        parts = [f"{self.done:,}/{self.total:,} {self.unit}"]
        if speed:
            parts.append(f"{speed:,.0f} {self.unit}/s" if speed >= 1 else f"{1 / speed:,.0f} s each")
            parts.append(f"{timedelta(seconds=round((self.total - self.done) / speed))} left")
        if self.score is not None:
            parts.append(f"score {format_score(self.score)}")
        return ", ".join(parts)


OnProgress = Callable[[Progress], None]
