"""Getting and setting whole state, as a tree of plain values, arrays and rings."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from headstart.learning.calls import upload


class Ring:
    """The last `capacity` rows of a log that only grows, so that a checkpoint can write just what is new."""

    def __init__(self, capacity: int, shape: tuple[int, ...], dtype: str, device: torch.device) -> None:
        self.capacity = capacity
        if device.type == "cpu":  # NumPy asks for huge pages, which spares most page faults
            self.rows = torch.from_numpy(np.empty((capacity, *shape), dtype))
        else:
            self.rows = torch.empty((capacity, *shape), dtype=getattr(torch, dtype), device=device)
        self.written = 0

    @property
    def first(self) -> int:
        """The number of the oldest row that is still held."""
        return max(0, self.written - self.capacity)

    def append(self, rows: np.ndarray) -> None:
        start = self.written % self.capacity
        fitting = min(len(rows), self.capacity - start)
        upload(rows[:fitting], self.rows, slice(start, start + fitting))
        self.written += fitting
        if fitting < len(rows):
            self.append(rows[fitting:])

    def __getitem__(self, numbers: Tensor) -> Tensor:
        return self.rows.index_select(0, numbers.flatten() % self.capacity).unflatten(0, numbers.shape)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self[torch.arange(start, stop, device=self.rows.device)].cpu().numpy()


class Stateful:
    """Its state is its `saved_attributes`, whose names are part of the checkpoint format."""

    saved_attributes: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> dict[str, Any]:
        return {name: state_of(getattr(self, name)) for name in self.saved_attributes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self.saved_attributes:
            setattr(self, name, restored(getattr(self, name), state[name]))


def state_of(value: Any) -> Any:
    match value:
        case Tensor():
            return (value.float() if value.dtype == torch.bfloat16 else value).detach().cpu().numpy()
        case np.random.Generator():
            return value.bit_generator.state
        case Stateful():
            return value.state_dict()
        case nn.Module():
            return state_of(dict(value.state_dict()))
        case dict():
            return {name: state_of(part) for name, part in value.items()}
        case list():
            return [state_of(part) for part in value]
    return value


def restored(value: Any, state: Any) -> Any:
    """`value` in the saved `state`: changed in place where it can be, since others may hold it too."""
    match value:
        case Tensor():
            value.detach().copy_(torch.from_numpy(state))
        case np.random.Generator():
            value.bit_generator.state = state
        case Stateful():
            value.load_state_dict(state)
        case nn.Module():
            restored(dict(value.state_dict()), state)
        case Ring():
            state.fill(value)
        case dict():
            value.update({name: restored(value.get(name), part) for name, part in state.items()})
        case [Stateful() | Tensor(), *_]:
            for part, part_state in zip(value, state, strict=True):
                restored(part, part_state)
        case _:
            return state
    return value
