"""Replay that stores each frame once, and builds stacks and n-step returns when it is sampled."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from headstart.envs.observations import FrameFormat
from headstart.learning.calls import upload
from headstart.learning.losses import n_step_return
from headstart.learning.novelty import Novelty
from headstart.learning.state import Ring, Stateful

# The columns of `links`, before the numbers of the frames that a transition spans, and those of `values`.
_ACTION, _STOPS_WINDOW, _FRAMES = 0, 1, 2
_REWARD, _DISCOUNT, _NOTES = 0, 1, 2


class Transitions(NamedTuple):
    stacks: Tensor
    actions: Tensor
    returns: Tensor
    discounts: Tensor  # of the value at `next_stacks`; 0 where the bootstrap ends
    next_stacks: Tensor


class Replay(Stateful):
    """Transitions are numbered as they come, lane after lane, so the one after number k is k + lanes.

    A game of T steps takes T + 1 frames. Frames are therefore what runs out, and a transition goes with its oldest.
    """

    saved_attributes = (
        "frames",
        "links",
        "values",
        "oldest_frame_needed",
        "oldest",
        "span",
        "histories",
        "game_begins",
        "novelty",
    )

    def __init__(
        self, size: int, lanes: int, stack: int, frames: FrameFormat, device: torch.device, notes: int = 0
    ) -> None:
        self.lanes = lanes
        self.device = device
        self.frames = Ring(size + 2 * lanes * (stack + 1), frames.shape, frames.dtype, device)
        self.links = Ring(size, (_FRAMES + stack + 1,), "int64", device)
        self.values = Ring(size, (_NOTES + notes,), "float32", device)
        self.oldest_frame_needed = Ring(size, (), "int64", torch.device("cpu"))  # by this or a later transition
        self.oldest = 0
        self.span = torch.zeros(2, dtype=torch.int64, device=device)  # `oldest` and the count written, on the device
        self.histories = np.zeros((lanes, stack), np.int64)
        self.game_begins = np.ones(lanes, np.int64)
        self.novelty: Novelty | None = None

    @staticmethod
    def bytes_needed(size: int, stack: int, frames: FrameFormat, notes: int = 0) -> int:
        return size * (frames.bytes + 8 * (_FRAMES + stack + 2) + 4 * (_NOTES + notes + 1))

    def __len__(self) -> int:
        return self.links.written - self.oldest

    def begin_game(self, lane: int, frame: np.ndarray) -> None:
        """Until a game has enough frames of its own, its first one fills the stack."""
        self.histories[lane] = self.frames.written
        self.game_begins[lane] = 1
        self.frames.append(frame[None])
        self._evict()

    def add(
        self,
        actions: np.ndarray,
        rewards: np.ndarray,
        discounts: np.ndarray,
        frames: np.ndarray,
        notes: np.ndarray,
        off_policy: np.ndarray,
    ) -> None:
        """One step in each of the next few lanes. `frames` is where they led. Returns stop at `off_policy`."""
        first = self.links.written % self.lanes
        lanes = slice(first, first + len(actions))
        numbers = np.arange(self.frames.written, self.frames.written + len(actions))
        links = np.column_stack([actions, self.game_begins[lanes] | off_policy, self.histories[lanes], numbers])
        self.oldest_frame_needed.append(np.full(len(actions), self.histories.min()))
        self.links.append(links)
        self.values.append(np.column_stack([rewards, discounts, notes]).astype(np.float32))
        self.frames.append(frames)
        if self.novelty:
            self.novelty.count(frames)
        self.histories[lanes] = links[:, _FRAMES + 1 :]
        self.game_begins[lanes] = 0
        self._evict()

    def choose(self, draws: Tensor) -> Tensor:
        """Transition numbers, from draws in [0, 1): 0 gives the oldest, and nearly 1 the newest."""
        return self.span[0] + (draws * (self.span[1] - self.span[0])).long()

    def stacks(self, numbers: Tensor) -> Tensor:
        return self.frames[self.links[numbers][:, _FRAMES:-1]]

    def notes(self, numbers: Tensor) -> Tensor:
        return self.values[numbers][:, _NOTES:]

    def transitions(self, numbers: Tensor, n_step: int = 1, reward_unit: Tensor | None = None) -> Transitions:
        """A window is shorter than `n_step` where its game ends, at an off-policy step, or at the newest step."""
        links = self.links[numbers]
        if n_step == 1:
            returns, discounts = self._rewards_and_discounts(numbers, reward_unit)
            last_links = links
        else:
            window = numbers[:, None] + torch.arange(0, n_step * self.lanes, self.lanes, device=self.device)
            goes_on = (window < self.span[1]) & (self.links[window][..., _STOPS_WINDOW] == 0)
            inside = (goes_on | (window == numbers[:, None])).cumprod(1)
            last = numbers + (inside.sum(1) - 1) * self.lanes
            returns, discounts = n_step_return(
                *self._rewards_and_discounts(window.minimum(last[:, None]), reward_unit), inside.bool()
            )
            last_links = self.links[last]
        stacks, next_stacks = self.frames[links[:, _FRAMES:-1]], self.frames[last_links[:, _FRAMES + 1 :]]
        return Transitions(stacks, links[:, _ACTION], returns, discounts, next_stacks)

    def _rewards_and_discounts(self, numbers: Tensor, unit: Tensor | None) -> tuple[Tensor, Tensor]:
        values = self.values[numbers]
        rewards = values[..., _REWARD] if unit is None else values[..., _REWARD] / unit.to(self.device)
        return rewards + self.novelty.bonus(numbers) if self.novelty else rewards, values[..., _DISCOUNT]

    def _evict(self) -> None:
        self.oldest = max(self.oldest, self.links.first)
        needed = self.oldest_frame_needed.rows.numpy()
        while self.oldest < self.links.written and needed[self.oldest % len(needed)] < self.frames.first:
            self.oldest += 1
        upload(np.array([self.oldest, self.links.written]), self.span)


class Priorities(Stateful):
    """Prioritised sampling (Schaul et al., 2016) in two draws: a block of slots, then a slot within it."""

    saved_attributes = ("weights", "largest", "admitted", "evicted")

    def __init__(self, replay: Replay, exponent: float) -> None:
        self._replay, self._exponent = replay, exponent
        side = math.isqrt(replay.links.capacity - 1) + 1
        self.weights = torch.zeros(side, side, device=replay.device)
        self.largest = torch.ones((), device=replay.device)
        self.admitted = self.evicted = 0

    def catch_up(self) -> None:
        """Forget the transitions that have gone, and give new ones the largest priority so far."""
        replay = self._replay
        gone = torch.arange(self.evicted, min(replay.oldest, self.admitted), device=replay.device)
        new = torch.arange(max(self.admitted, replay.oldest), replay.links.written, device=replay.device)
        self.weights.view(-1)[gone % replay.links.capacity] = 0
        self.weights.view(-1)[new % replay.links.capacity] = self.largest
        self.evicted, self.admitted = replay.oldest, replay.links.written

    def choose(self, block_draws: Tensor, slot_draws: Tensor) -> tuple[Tensor, Tensor]:
        """Transition numbers, and their priorities."""
        totals = self.weights.sum(1).double().cumsum(0)
        blocks = torch.searchsorted(totals, (1 - block_draws) * totals[-1])
        within = self.weights[blocks].double().cumsum(1)
        places = torch.searchsorted(within, (1 - slot_draws[:, None]) * within[:, -1:])[:, 0]
        oldest, capacity = self._replay.span[0], self._replay.links.capacity
        return oldest + (blocks * len(self.weights) + places - oldest) % capacity, self.weights[blocks, places]

    def update(self, numbers: Tensor, errors: Tensor) -> None:
        priorities = (errors.abs().nan_to_num(1.0, 1.0) + 1e-6) ** self._exponent
        slots = numbers % self._replay.links.capacity
        self.weights.view(-1).scatter_reduce_(0, slots, priorities, "amax", include_self=False)
        torch.maximum(self.largest, priorities.max(), out=self.largest)
