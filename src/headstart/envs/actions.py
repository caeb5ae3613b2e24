"""An env's actions as one numbered list, and which of them are legal."""

import itertools
import math
from typing import Annotated, Any, NamedTuple, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pydantic import Field

from headstart.storage import Frozen

MOST_ACTIONS = 250_000
MOST_JOINT_ACTIONS = 4_096


class ActionSpace(Frozen):
    """Each combination of a MultiDiscrete or MultiBinary space is one action, and the last entry varies fastest."""

    sizes: tuple[Annotated[int, Field(ge=1)], ...]
    starts: tuple[int, ...]
    shape: tuple[int, ...] | None = None  # None for Discrete
    dtype: str = "int64"

    @classmethod
    def of(cls, space: gym.Space[Any]) -> Self | None:
        match space:
            case spaces.Discrete():
                return cls(sizes=(int(space.n),), starts=(int(space.start),))
            case spaces.MultiDiscrete():
                sizes, starts = space.nvec.ravel().tolist(), space.start.ravel().tolist()
            case spaces.MultiBinary():
                sizes, starts = [2] * math.prod(space.shape), [0] * math.prod(space.shape)
            case _:
                return None
        return cls(sizes=sizes, starts=starts, shape=space.shape, dtype=str(space.dtype))

    @property
    def count(self) -> int:
        return math.prod(self.sizes)

    @property
    def names(self) -> tuple[str, ...]:
        if self.shape is None:
            return tuple(map(str, range(self.count)))
        ranges = (range(start, start + size) for start, size in zip(self.starts, self.sizes, strict=True))
        return tuple(",".join(map(str, each)) for each in itertools.product(*ranges))

    def action(self, index: int) -> Any:
        """What the env's `step` takes."""
        if self.shape is None:
            return self.starts[0] + index
        return np.add(np.unravel_index(index, self.sizes), self.starts).astype(self.dtype).reshape(self.shape)

    def index(self, action: Any) -> int:
        """The inverse of `action`. Raises ValueError for anything that is not one."""
        entries = np.ravel(action).astype(float)
        if len(entries) != len(self.sizes) or (entries % 1).any():
            raise ValueError("it is no action")
        return int(np.ravel_multi_index(tuple(entries.astype(int) - self.starts), self.sizes))

    def legal(self, mask: Any) -> np.ndarray:
        """One truth value for each action, from a mask of all actions or from one for each entry of an action."""
        if mask is None:
            return np.ones(self.count, bool)
        is_by_entry = isinstance(mask, tuple | list) and len(mask) > 0 and np.ndim(mask[0]) > 0
        flat = (np.concatenate([np.ravel(each) for each in mask]) if is_by_entry else np.ravel(mask)) != 0
        if len(flat) == sum(self.sizes):  # as in sb3-contrib
            legal, *others = np.split(flat, np.cumsum(self.sizes)[:-1]) if len(self.sizes) > 1 else [flat]
            for other in others:
                legal = np.logical_and.outer(legal, other).ravel()
            return legal
        if len(flat) != self.count:
            raise ValueError(f"its action mask has {len(flat)} entries, where {sum(self.sizes)} are expected")
        return flat


class Masked(NamedTuple):
    observation: Any
    legal: np.ndarray


def mask_of(env: gym.Env[Any, Any], info: Any) -> Any:
    """As the env gives it, or None."""
    if info and info.get("action_mask") is not None:
        return info["action_mask"]
    method = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
    return method() if callable(method) else None


class MaskRecorder(gym.Wrapper[Any, Any, Any, Any]):
    """Keeps the latest observation and its mask in a list."""

    def __init__(self, env: gym.Env[Any, Any], latest: list[Any]) -> None:
        super().__init__(env)
        self._latest = latest

    def reset(self, **arguments: Any) -> Any:
        return self._recorded(self.env.reset(**arguments))

    def step(self, action: Any) -> Any:
        return self._recorded(self.env.step(action))

    def _recorded(self, result: tuple[Any, ...]) -> tuple[Any, ...]:
        self._latest[:] = result[0], mask_of(self.env, result[-1])
        return result


def random_actions(count: int, legal: np.ndarray | None, size: int, rng: np.random.Generator) -> np.ndarray:
    """`size` of them. `legal` is [size, count], if there is a mask."""
    return rng.integers(count, size=size) if legal is None else ((1 + rng.random(legal.shape)) * legal).argmax(1)
