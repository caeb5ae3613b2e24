"""Replay that stores each frame once, and builds stacks and n-step returns when it is sampled."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from headstart.envs.observations import FRAME, SHIFT, FrameFormat, Observation
from headstart.learning.calls import upload
from headstart.learning.losses import n_step_return
from headstart.learning.novelty import Novelty
from headstart.learning.state import Ring, Stateful
from headstart.networks.encoder import Tensors


class Transition(NamedTuple):
    """One step in each of a few envs. Replay knows where each began."""

    action: np.ndarray
    reward: np.ndarray
    discount: np.ndarray  # 0 where the bootstrap ends
    next_frames: Observation
    off_policy: np.ndarray  # an n-step return stops before such an action
    extras: Mapping[str, np.ndarray]  # whatever else the policy said


class Fields(Ring):
    """A ring whose rows are named fields side by side, so that one copy stores them all, and one fetches them."""

    def __init__(self, capacity: int, widths: Mapping[str, int], dtype: str, device: torch.device) -> None:
        super().__init__(capacity, (sum(widths.values()),), dtype, device)
        self._widths, self._dtype = widths, dtype

    def add(self, **fields: np.ndarray) -> None:
        self.append(np.column_stack([fields[name] for name in self._widths]).astype(self._dtype, copy=False))

    def fetch(self, numbers: Tensor) -> dict[str, Tensor]:
        """Each field as [*numbers.shape, width]."""
        return dict(zip(self._widths, self[numbers].split(list(self._widths.values()), -1), strict=True))


class ReplaySpec(NamedTuple):
    size: int
    num_envs: int
    stack: int
    formats: Mapping[str, FrameFormat]
    extras: Mapping[str, int]  # the width of each

    @property
    def bytes(self) -> int:
        frames = sum(each.bytes for each in self.formats.values())
        return self.size * (frames + 8 * (self.stack + 4) + 4 * (3 + sum(self.extras.values())))


class Replay(Stateful):
    """Transitions are numbered as they come, env after env, so the one after number k is k + num_envs.

    An episode of T steps takes T + 1 frames. Frames are therefore what runs out, and a transition is evicted with the
    oldest of its own.
    """

    saved_attributes = (
        "frames",
        "links",
        "values",
        "oldest_frame_needed",
        "round_starts",
        "oldest",
        "span",
        "histories",
        "episode_begins",
        "novelty",
    )

    def __init__(self, spec: ReplaySpec, device: torch.device, novelty_bonus: float = 0.0) -> None:
        size, self.num_envs, stack, formats, extras = spec
        self.device = device
        room = size + 2 * self.num_envs * (stack + 1)
        self.frames = {name: Ring(room, each.shape, each.dtype, device) for name, each in formats.items()}
        self.links = Fields(size, {"action": 1, "stops_return": 1, "frames": stack + 1}, "int64", device)
        self.values = Fields(size, {"reward": 1, "discount": 1, **extras}, "float32", device)
        # By this or any later transition. It stays on the host, where eviction is decided.
        self.oldest_frame_needed = Ring(size, (), "int64", device if device.type == "meta" else torch.device("cpu"))
        # The count of frames when each recent round began. Unlike a frame's own number, it is the same however a stop
        # or an evaluation divided the round, so eviction is too.
        self.round_starts = np.zeros(stack + 1, np.int64)
        self.oldest = 0
        self.span = torch.zeros(2, dtype=torch.int64, device=device)  # `oldest` and the count written, on the device
        self.histories = np.zeros((self.num_envs, stack), np.int64)  # the numbers of the frames in each env's stack
        self.episode_begins = np.ones(self.num_envs, np.int64)
        self.novelty = Novelty(novelty_bonus, size, device) if novelty_bonus else None

    def __len__(self) -> int:
        return self.links.written - self.oldest

    def load_state_dict(self, state: dict[str, Any]) -> None:
        oldest_in_use = np.full_like(self.round_starts, state["histories"].min())
        super().load_state_dict({"round_starts": oldest_in_use} | state)  # format 1 has none

    def begin_episode(self, env_index: int, frames: Observation) -> None:
        """Until an episode has enough frames of its own, its first one fills the stack."""
        self.histories[env_index] = self.frames[FRAME].written
        self.episode_begins[env_index] = 1
        for name, ring in self.frames.items():
            ring.append(frames[name][None])
        self._evict()

    def add(self, transition: Transition) -> None:
        """It is of the envs that come next in turn."""
        count, first, frame = len(transition.action), self.links.written % self.num_envs, self.frames[FRAME].written
        envs = slice(first, first + count)
        frames = np.column_stack([self.histories[envs], np.arange(frame, frame + count)])
        if not first:
            self.round_starts = np.append(self.round_starts[1:], frame)
        self.oldest_frame_needed.append(np.full(count, self.round_starts[0]))
        self.links.add(
            action=transition.action, stops_return=self.episode_begins[envs] | transition.off_policy, frames=frames
        )
        self.values.add(reward=transition.reward, discount=transition.discount, **transition.extras)
        for name, ring in self.frames.items():
            ring.append(transition.next_frames[name])
        if self.novelty:
            self.novelty.count(transition.next_frames, transition.reward, left_in_round=self.num_envs - envs.stop)
        self.histories[envs], self.episode_begins[envs] = frames[:, 1:], 0
        self._evict()

    def absorb(self, other: "Replay") -> None:
        """Add the whole rounds of a replay with as many envs, as if they had been played into this one."""
        count, reached = self.num_envs, np.full(self.num_envs, -1)
        for first in range(-(-other.oldest // count) * count, other.links.written - count + 1, count):
            numbers = torch.arange(first, first + count, device=other.device)
            links, values = (each.fetch(numbers) for each in (other.links, other.values))
            before, after = links["frames"][:, -2], links["frames"][:, -1]
            for index in np.flatnonzero(before.cpu().numpy() != reached).tolist():
                self.begin_episode(
                    index, {name: ring[before][index].cpu().numpy() for name, ring in other.frames.items()}
                )
            columns = (links["action"], values["reward"], values["discount"], links["stops_return"])
            action, reward, discount, off_policy = (each[:, 0].cpu().numpy() for each in columns)
            frames = {name: ring[after].cpu().numpy() for name, ring in other.frames.items()}
            self.add(Transition(action, reward, discount, frames, off_policy, {}))
            reached = after.cpu().numpy()

    def rewards(self) -> np.ndarray:
        numbers = torch.arange(self.oldest, self.links.written, device=self.device)
        return self.values.fetch(numbers)["reward"][:, 0].cpu().numpy()

    def keep_newest(self, count: int) -> np.ndarray:
        """Evict all the others. Gives the rewards of those that stay."""
        self.oldest = max(self.oldest, self.links.written - count)
        self._evict()
        return self.rewards()

    def _evict(self) -> None:
        self.oldest = max(self.oldest, self.links.first)
        needed, first_frame = self.oldest_frame_needed.rows.numpy(), self.frames[FRAME].first
        while self.oldest < self.links.written and needed[self.oldest % len(needed)] < first_frame:
            self.oldest += 1
        upload(np.array([self.oldest, self.links.written]), self.span)


@dataclass
class Transitions:
    """Some of a replay's transitions, on the learner's device. Only the fields that are asked for are fetched."""

    replay: Replay
    numbers: Tensor
    device: torch.device
    shifts: Tensor | None = None  # [2, count, 2]: of the images before each transition, and of those after it

    @cached_property
    def observation(self) -> Tensors:
        return self._frames(self._links["frames"][:, :-1], 0)

    @property
    def action(self) -> Tensor:
        return self._links["action"][:, 0].to(self.device)

    def extra(self, name: str) -> Tensor:
        return self.replay.values.fetch(self.numbers)[name].to(self.device)

    def after(
        self, n_step: int = 1, reward_unit: Tensor | None = None, horizon: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensors]:
        """The n-step return, the discount of what follows it, and the observation there.

        A return is shorter where its episode ends, before an off-policy action, and at the newest step.
        `horizon` holds the steps to take for now, up to `n_step`, and a factor on each discount.
        """
        replay, numbers, stride = self.replay, self.numbers, self.replay.num_envs
        if n_step == 1:
            (returns, discounts), last_links = self._rewards_and_discounts(numbers, reward_unit), self._links
        else:
            window = numbers[:, None] + torch.arange(0, n_step * stride, stride, device=replay.device)
            goes_on = (window < replay.span[1]) & (replay.links.fetch(window)["stops_return"][..., 0] == 0)
            if horizon is not None:
                goes_on &= torch.arange(n_step, device=replay.device) < horizon[0]
            inside = (goes_on | (window == numbers[:, None])).cumprod(1)
            last = numbers + (inside.sum(1) - 1) * stride
            rewards, discounts = self._rewards_and_discounts(window.minimum(last[:, None]), reward_unit)
            discounts = discounts if horizon is None else discounts * horizon[1]
            returns, discounts = n_step_return(rewards, discounts, inside.bool())
            last_links = replay.links.fetch(last)
        return returns.to(self.device), discounts.to(self.device), self._frames(last_links["frames"][:, 1:], 1)

    @cached_property
    def _links(self) -> dict[str, Tensor]:
        return self.replay.links.fetch(self.numbers)

    def _frames(self, numbers: Tensor, side: int) -> Tensors:
        frames = {name: ring[numbers].to(self.device) for name, ring in self.replay.frames.items()}
        return frames if self.shifts is None else frames | {SHIFT: self.shifts[side]}

    def _rewards_and_discounts(self, numbers: Tensor, unit: Tensor | None) -> tuple[Tensor, Tensor]:
        values, novelty = self.replay.values.fetch(numbers), self.replay.novelty
        rewards = values["reward"][..., 0] if unit is None else values["reward"][..., 0] / unit.to(numbers.device)
        return rewards + novelty.bonus(numbers) if novelty else rewards, values["discount"][..., 0]
