"""Several envs of one task side by side: frame stacks, episode scores, and state that can be restored."""

import math
from array import array
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from headstart.envs.actions import random_actions
from headstart.envs.blame import blaming
from headstart.envs.generators import all_generators
from headstart.envs.observations import MASK, Observation
from headstart.envs.stepping import AsyncEnv, numbers_in
from headstart.envs.task import Task
from headstart.envs.workers import WorkerEnv, can_start_workers
from headstart.errors import EnvError
from headstart.machine import never_interrupt, usable_cores
from headstart.seeding import derive_seed

# Seeding an emulator reloads its ROM, which costs as much as 200 steps. Other envs are seeded for every episode.
ATARI_STEPS_BETWEEN_SEEDS = 8_000


class Episode(NamedTuple):
    env_index: int
    score: float  # raw
    length: int
    cut_short: bool  # by a cap on steps, rather than by the task's own rules
    info: Mapping[str, float] = {}  # the numbers in the env's last `info`


class Step(NamedTuple):
    """One row for each env that stepped."""

    actions: list[int]  # as they were played
    frames: Observation  # where each action led, even if that ended the episode
    rewards: np.ndarray
    terminal: np.ndarray  # whether the bootstrap ends here
    finished: list[Episode]


class Observed(Observation):
    """The stacks of some envs. `own` has the newest observation of each, as the env gave it."""

    own: list[Any]


@dataclass
class _Journal:
    """An env's state is its last seed and the actions since."""

    seedings: int = 0
    actions: "array[int]" = field(default_factory=lambda: array("i"))
    score: float = 0.0
    length: int = 0
    life_begins: bool = True


class EnvBatch:
    def __init__(
        self,
        task: Task,
        count: int,
        seed: int,
        *,
        stack: int = 1,
        max_steps: int,
        in_workers: bool = False,
        preset: str | None = "paper",
    ) -> None:
        """Some Atari games wait for the player. The papers leave that to epsilon; any other preset presses FIRE."""
        self.task = task
        self.count = count
        self.stacks = {
            name: np.zeros((count, stack, *each.shape), each.dtype) for name, each in task.stored_formats.items()
        }
        self.handles_stalls = task.kind == "atari" and preset != "paper"
        self._fire = task.actions.index("FIRE") if self.handles_stalls and "FIRE" in task.actions else None
        self._seed = seed
        self._max_steps = max_steps
        self._in_workers = in_workers and can_start_workers()
        self._steps_between_seeds = ATARI_STEPS_BETWEEN_SEEDS if task.kind == "atari" else 0
        self._journals = [_Journal() for _ in range(count)]
        self._envs: list[AsyncEnv] = []
        self._own: dict[int, Any] = dict.fromkeys(range(count))

    @property
    def has_started(self) -> bool:
        return bool(self._envs and self._journals[0].seedings)

    def observed(self, indices: list[int] | None = None) -> Observed:
        """Of all the envs, or of some."""
        seen = Observed(self.stacks if indices is None else {name: each[indices] for name, each in self.stacks.items()})
        seen.own = [self._own[index] for index in indices or self._own]
        return seen

    def newest_frames(self, rows: Any = slice(None)) -> Observation:
        return {name: stacks[rows, -1] for name, stacks in self.stacks.items()}

    def random_actions(self, count: int, rng: np.random.Generator) -> list[int]:
        """For the first `count` envs."""
        return random_actions(len(self.task.actions), self.newest_frames(slice(count)).get(MASK), count, rng).tolist()

    def start(self, seed: int | None = None) -> None:
        """Begin a new episode in every env; with `seed`, the episodes of that seed."""
        if seed is not None:
            self._seed, self._journals = seed, [_Journal() for _ in range(self.count)]
        self._journals = [_Journal(journal.seedings + 1) for journal in self._journals]
        self._reset_from_seeds()

    def restart(self, index: int) -> None:
        """Begin the next episode in one env."""
        if reseed := len(self._journals[index].actions) >= self._steps_between_seeds:
            self._journals[index] = _Journal(self._journals[index].seedings + 1)
        self._reset(index, reseed)

    def step(self, indices: Sequence[int], actions: list[int]) -> Step:
        if (fire := self._fire) is not None:
            # Also at a reset, as sticky actions can swallow the emulator's own FIRE.
            actions = [fire if self._journals[i].life_begins else a for i, a in zip(indices, actions, strict=True)]
        return self._step(indices, actions)

    def episode_so_far(self, index: int) -> Episode:
        return Episode(index, self._journals[index].score, self._journals[index].length, cut_short=True)

    def state_dict(self) -> dict[str, Any]:
        return {
            "stacks": {name: stacks.copy() for name, stacks in self.stacks.items()},
            "seedings": [journal.seedings for journal in self._journals],
            "actions": [np.array(journal.actions, np.int32) for journal in self._journals],
            "scores": [journal.score for journal in self._journals],
        }

    def restore(self, state: dict[str, Any]) -> bool:
        """Replay the saved actions from the saved seeds. False if the envs do not arrive where they were."""
        self._journals = [_Journal(seedings) for seedings in state["seedings"]]
        self._reset_from_seeds()
        histories = [actions.tolist() for actions in state["actions"]]
        for moment in range(max(map(len, histories))):
            indices = [index for index, history in enumerate(histories) if moment < len(history)]
            for episode in self._step(indices, [histories[index][moment] for index in indices]).finished:
                self._reset(episode.env_index, reseed=False)
        same_frames = all(np.array_equal(stacks, state["stacks"][name]) for name, stacks in self.stacks.items())
        return same_frames and [journal.score for journal in self._journals] == state["scores"]

    def adopt(self, env: AsyncEnv) -> None:
        """Take an env that is open already, in place of the next that would be opened."""
        self._envs.append(env)

    def share_with(self, borrower: "EnvBatch") -> None:
        """Let it play on our envs, which stay ours to close. `restore` brings them back to where they were."""
        self._open_envs()
        borrower._envs = self._envs[: borrower.count]

    def close(self) -> None:
        with ExitStack() as closing_all:  # even if one fails to close
            while self._envs:
                closing_all.callback(self._envs.pop().close)

    def _step(self, indices: Sequence[int], actions: list[int]) -> Step:
        with blaming(self.task.env):
            for index, action in zip(indices, actions, strict=True):
                self._envs[index].send(action)
                self._journals[index].actions.append(action)
            observations, rewards, terminated, truncated, life_lost, infos = zip(
                *[self._envs[index].receive() for index in indices], strict=True
            )
            frames = self._frames(observations)
        self._own.update(zip(indices, observations, strict=True))
        rows = slice(indices.start, indices.stop) if isinstance(indices, range) else indices
        for name, stacks in self.stacks.items():
            stacks[rows, :-1], stacks[rows, -1] = stacks[rows, 1:], frames[name]
        finished = []
        for row, index in enumerate(indices):
            if not math.isfinite(rewards[row]):
                raise EnvError(f"{self.task.env} returned a reward of {rewards[row]} (NaN or infinite).")
            journal = self._journals[index]
            journal.score += rewards[row]
            journal.length += 1
            journal.life_begins = life_lost[row]
            if terminated[row] or truncated[row] or journal.length >= self._max_steps:
                at_frame_cap = self.task.kind == "atari" and journal.length != self.task.time_limit
                by_the_rules = terminated[row] or (truncated[row] and not at_frame_cap)
                finished.append(Episode(index, journal.score, journal.length, not by_the_rules, numbers_in(infos[row])))
        return Step(actions, frames, np.array(rewards, np.float32), np.logical_or(terminated, life_lost), finished)

    def _open_envs(self) -> None:
        if not (missing := range(len(self._envs), self.count)):
            return
        self.task.check_can_make()  # here, so that a refusal is not taken for a fault in a worker
        generators, make = all_generators() if self._in_workers else [], self.task.make_async_env
        with blaming(self.task.env):
            for _ in missing:
                self._envs.append(WorkerEnv(make, generators) if self._in_workers else make())

    def _reset_from_seeds(self) -> None:
        if self.task.kind != "atari":
            self._open_envs()
            for index in range(self.count):
                self._reset(index, reseed=True)
            return
        # Loading a ROM is slow, and frees the GIL.
        with ThreadPoolExecutor(usable_cores(), initializer=never_interrupt) as pool:
            self._envs += pool.map(lambda _: self.task.make_async_env(), range(len(self._envs), self.count))
            list(pool.map(lambda index: self._reset(index, reseed=True), range(self.count)))

    def _reset(self, index: int, reseed: bool) -> None:
        journal = self._journals[index]
        seed = derive_seed(self._seed, index, journal.seedings) if reseed else None
        with blaming(self.task.env):
            self._own[index] = self._envs[index].reset(seed)
            for name, frames in self._frames([self._own[index]]).items():
                self.stacks[name][index] = frames[0]
        journal.score, journal.length, journal.life_begins = 0.0, 0, True

    def _frames(self, observations: Sequence[Any]) -> Observation:
        frames = self.task.read(observations)
        if not all(each.dtype == np.uint8 or np.isfinite(each).all() for each in frames.values()):
            raise EnvError(f"{self.task.env} returned an observation with NaN or infinite values.")
        return frames
