"""What a run tells its callback."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple


class Event(NamedTuple):
    """A training episode, or an evaluation, whose figures are means over its episodes."""

    kind: Literal["episode", "evaluation"]
    step: int
    score: float
    length: float
    info: Mapping[str, float]  # the numbers in the env's last `info`
    task: int = 0  # only a student has several


Callback = Callable[[Event], object]  # False stops the run
