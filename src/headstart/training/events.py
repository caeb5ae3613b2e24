"""What a run tells its callback."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple


class Event(NamedTuple):
    """A training episode, or an evaluation, whose figures are means over its episodes."""

    kind: Literal["episode", "evaluation"]
    step: int
    score: float
    length: float
    info: Mapping[str, float]  # the numbers in the env's last `info`
    task: int = 0  # only a student has several

    def stored(self) -> dict[str, Any]:
        return self._asdict() | {"info": list(self.info.items())}  # pairs, as a checkpoint gives some keys a meaning

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> "Event":
        return cls(**stored)._replace(info=dict(stored["info"]))


Callback = Callable[[Event], object]  # False stops the run
