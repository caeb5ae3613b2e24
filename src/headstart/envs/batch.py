"""Several envs of one task side by side: frame stacks, whole-game scores, and state that can be restored."""

import math
from array import array
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from headstart.envs.blame import blaming
from headstart.envs.generators import all_generators
from headstart.envs.stepping import AsyncEnv
from headstart.envs.task import Task
from headstart.envs.workers import WorkerEnv, can_start_workers
from headstart.errors import EnvError
from headstart.machine import never_interrupt, usable_cores
from headstart.seeding import derive_seed

# Seeding an emulator reloads its ROM, which costs as much as 200 steps. Other envs are seeded for every game.
ATARI_STEPS_BETWEEN_SEEDS = 8_000


class Episode(NamedTuple):
    """A whole game, with its raw score."""

    lane: int
    score: float
    length: int
    cut_short: bool  # by a cap on steps, rather than by the task's own rules


class Step(NamedTuple):
    frames: np.ndarray  # where each action led, even if that ended the game
    rewards: np.ndarray
    terminal: np.ndarray  # whether the bootstrap ends here
    finished: list[Episode]
    life_lost: np.ndarray


@dataclass
class _Journal:
    """An env's state is its last seed and the actions since."""

    seedings: int = 0
    actions: "array[int]" = field(default_factory=lambda: array("i"))
    score: float = 0.0
    length: int = 0


class EnvBatch:
    def __init__(
        self, task: Task, count: int, seed: int, *, stack: int = 1, max_steps: int, in_workers: bool = False
    ) -> None:
        self.task = task
        self.count = count
        self.stacks = np.zeros((count, stack, *task.frames.shape), task.frames.dtype)
        self._seed = seed
        self._max_steps = max_steps
        self._in_workers = in_workers and can_start_workers()
        self._steps_between_seeds = ATARI_STEPS_BETWEEN_SEEDS if task.kind == "atari" else 0
        self._journals = [_Journal() for _ in range(count)]
        self._lanes: list[AsyncEnv] = []

    @property
    def is_open(self) -> bool:
        return bool(self._lanes and self._journals[0].seedings)

    def start(self, seed: int | None = None) -> None:
        """Begin a new game in every lane; with `seed`, the games of that seed."""
        if seed is not None:
            self._seed, self._journals = seed, [_Journal() for _ in range(self.count)]
        for journal in self._journals:
            journal.seedings += 1
            del journal.actions[:]
        self._reset_from_seeds()

    def restart(self, lane: int) -> None:
        """Begin the next game in a lane whose game has finished."""
        journal = self._journals[lane]
        if reseed := len(journal.actions) >= self._steps_between_seeds:
            journal.seedings += 1
            del journal.actions[:]
        self._reset(lane, reseed)

    def step(self, lanes: Sequence[int], actions: Sequence[int]) -> Step:
        with blaming(self.task.env):
            for lane, action in zip(lanes, actions, strict=True):
                self._lanes[lane].send(action)
                self._journals[lane].actions.append(action)
            outcomes = [self._lanes[lane].receive() for lane in lanes]
            frames = self.task.frames.frames([outcome.observation for outcome in outcomes])
        self._check_finite(frames)
        rows = slice(lanes.start, lanes.stop) if isinstance(lanes, range) else lanes
        self.stacks[rows, :-1], self.stacks[rows, -1] = self.stacks[rows, 1:], frames
        finished = []
        for lane, (_, reward, terminated, truncated, _) in zip(lanes, outcomes, strict=True):
            if not math.isfinite(reward):
                raise EnvError(f"{self.task.env} returned a reward of {reward} (NaN or infinite).")
            journal = self._journals[lane]
            journal.score += reward
            journal.length += 1
            if terminated or truncated or journal.length >= self._max_steps:
                at_frame_cap = self.task.kind == "atari" and journal.length != self.task.time_limit
                by_the_rules = terminated or (truncated and not at_frame_cap)
                finished.append(Episode(lane, journal.score, journal.length, cut_short=not by_the_rules))
        rewards = np.array([outcome.reward for outcome in outcomes], np.float32)
        terminal = np.array([outcome.terminated or outcome.life_lost for outcome in outcomes])
        return Step(frames, rewards, terminal, finished, np.array([outcome.life_lost for outcome in outcomes]))

    def state_dict(self) -> dict[str, Any]:
        return {
            "stacks": self.stacks,
            "seedings": [journal.seedings for journal in self._journals],
            "actions": [np.array(journal.actions, np.int32) for journal in self._journals],
            "scores": [journal.score for journal in self._journals],
        }

    def catch_up(self, state: dict[str, Any]) -> bool:
        """Replay the saved actions from the saved seeds. False if the envs do not arrive where they were."""
        self._journals = [_Journal(seedings) for seedings in state["seedings"]]
        self._reset_from_seeds()
        histories = [actions.tolist() for actions in state["actions"]]
        for moment in range(max(map(len, histories))):
            lanes = [lane for lane, history in enumerate(histories) if moment < len(history)]
            for game in self.step(lanes, [histories[lane][moment] for lane in lanes]).finished:
                self._reset(game.lane, reseed=False)
        return np.array_equal(self.stacks, state["stacks"]) and self.state_dict()["scores"] == state["scores"]

    def share_with(self, borrower: "EnvBatch") -> None:
        """Let it play on our envs, which stay ours to close. `catch_up` brings them back to where they were."""
        self._open_lanes()
        borrower._lanes = self._lanes[: borrower.count]

    def close(self) -> None:
        with ExitStack() as closing_all:  # even if one fails to close
            for lane in self._lanes:
                closing_all.callback(lane.close)
            self._lanes = []

    def _open_lanes(self) -> None:
        if not (missing := range(len(self._lanes), self.count)):
            return
        self.task.check_can_make()  # here, so that a refusal is not taken for a fault in a worker
        generators = all_generators() if self._in_workers else []
        with blaming(self.task.env):
            for _ in missing:
                make_async_env = self.task.make_async_env
                self._lanes.append(WorkerEnv(make_async_env, generators) if self._in_workers else make_async_env())

    def _reset_from_seeds(self) -> None:
        if self.task.kind != "atari":
            self._open_lanes()
            for lane in range(self.count):
                self._reset(lane, reseed=True)
            return
        # Loading a ROM is slow, and frees the GIL.
        with ThreadPoolExecutor(usable_cores(), initializer=never_interrupt) as pool:
            self._lanes += pool.map(lambda _: self.task.make_async_env(), range(len(self._lanes), self.count))
            list(pool.map(lambda lane: self._reset(lane, reseed=True), range(self.count)))

    def _reset(self, lane: int, reseed: bool) -> None:
        journal = self._journals[lane]
        seed = derive_seed(self._seed, lane, journal.seedings) if reseed else None
        with blaming(self.task.env):
            self.stacks[lane] = self.task.frames.frame(self._lanes[lane].reset(seed))
        self._check_finite(self.stacks[lane])
        journal.score, journal.length = 0.0, 0

    def _check_finite(self, frames: np.ndarray) -> None:
        if frames.dtype != np.uint8 and not np.isfinite(frames).all():
            raise EnvError(f"{self.task.env} returned an observation with NaN or infinite values.")
